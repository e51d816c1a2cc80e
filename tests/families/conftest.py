from functools import cache, partial

import jax
import pytest

from nllfit.families import likelihood

quick_kernel = cache(likelihood._kernel.__wrapped__)


@pytest.fixture(autouse=True)
def compile_quickly(monkeypatch):
    """These tests make many kernels and run each on few rows, so optimising them would cost more than it saves."""
    monkeypatch.setattr(likelihood, "jit", partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0}))
    monkeypatch.setattr(likelihood, "_kernel", quick_kernel)
