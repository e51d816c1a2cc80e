import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture
def command(tmp_path):
    """Run `nllfit` in a scratch folder."""

    def run(*arguments, **options):
        program = Path(sys.executable).with_name("nllfit")
        options = {"capture_output": True, "text": True, "check": False, "cwd": tmp_path} | options
        return subprocess.run([program, *map(str, arguments)], **options)

    return run


@pytest.fixture
def table():
    """Inputs of every ordinary kind, and responses of several supports."""
    rng, n = np.random.default_rng(1), 240
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 4, n),
            "g": rng.choice(list("abc"), n),
            "h": rng.choice(["no", "yes"], n),
            "k": rng.integers(1, 5, n),
        }
    )
    eta = 0.3 + 0.5 * frame.x - 0.2 * frame.z + 0.4 * (frame.g == "b")
    return frame.assign(
        y=rng.normal(eta, 0.3 * frame.z),
        amount=rng.gamma(4, np.exp(eta) / 4),
        count=rng.poisson(frame.z * np.exp(eta) * rng.gamma(3, 1 / 3, n)),
        flag=1 * (rng.random(n) < 1 / (1 + np.exp(-eta))),
    )
