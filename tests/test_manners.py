"""nllfit changes nothing global, and imports only what it needs."""

import io
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import nllfit as nf
from nllfit.plumbing import progress


def test_every_public_name_exists():
    assert all(getattr(nf, name) for name in nf.__all__)


def test_fitting_from_threads_changes_nothing_global(table):
    def state():
        threads = [library["num_threads"] for library in threadpool_info()]
        return jax.config.jax_enable_x64, np.random.get_state()[1].sum(), list(warnings.filters), np.geterr(), threads  # noqa: NPY002

    def loglik(_):
        return nf.fit("y ~ s(x); sigma ~ z", table).loglik

    expected, before = loglik(0), state()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(loglik, range(6))) == [expected] * 6
    assert state() == before


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import nllfit.cli", "numpy pandas jax"),
        (
            "nf.load(sys.argv[1] + '.nllfit').interval(sys.argv[1] + '.csv')",
            "jax formulaic matplotlib sklearn scipy.stats",
        ),
    ],
)
def test_heavy_imports_wait_until_needed(code, absent):
    script = f"import sys, nllfit as nf; {code}; print(*set({absent.split()}) & set(sys.modules))"
    saved = Path(__file__).parent / "saved" / "additive"
    assert (
        subprocess.run([sys.executable, "-c", script, saved], capture_output=True, text=True, check=True).stdout == "\n"
    )


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_on_terminals_only(table, monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    nf.fit("y ~ x", table)
    assert ("Fitting" in stream.getvalue()) == is_terminal
