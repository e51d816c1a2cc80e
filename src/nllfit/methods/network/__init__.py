from nllfit.methods.base import Method


class Network(Method):
    name = "network"
