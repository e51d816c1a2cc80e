import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def test_the_script_computes_the_books_numbers_and_draws_the_pages_figures(tmp_path):
    command = [sys.executable, ROOT / "examples" / "tutorial.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | {"MPLBACKEND": "agg"})
    assert done.stdout.splitlines() == [
        "beta_1 = 0.27: likelihood 0.022, NLL 3.826, squares 1.411",
        "sigma = 0.265: likelihood 0.155, NLL 1.864, squares 1.411",
    ]
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in ROOT.glob("docs/figures/tutorial-*")}
