"""Kernels for `GaussianProcess`, which add and multiply: `RBF() + Periodic("hour", period=24) * Linear()`."""

from nllfit.methods.gp.kernels import RBF, Kernel, Linear, Matern32, Matern52, Periodic, Stationary

__all__ = ["RBF", "Kernel", "Linear", "Matern32", "Matern52", "Periodic", "Stationary"]
