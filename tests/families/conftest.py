from functools import cache

import jax
import pytest

from nllfit.families import likelihood

kernel = likelihood._kernel


@cache
def quickly_compiled(family, kind):
    return jax.jit(kernel(family, kind), compiler_options={"xla_backend_optimization_level": 0})


@pytest.fixture(autouse=True)
def compile_quickly(monkeypatch):
    """These tests make many kernels and run each on few rows, so optimising them would cost more than it saves."""
    monkeypatch.setattr(likelihood, "_kernel", quickly_compiled)
