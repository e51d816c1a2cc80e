from nllfit.methods.base import Method


class Function(Method):
    name = "function"
