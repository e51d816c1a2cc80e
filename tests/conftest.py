import subprocess
import sys
from pathlib import Path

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
