from nllfit.methods.base import Method


class GaussianProcess(Method):
    name = "gp"
