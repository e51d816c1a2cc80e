"""The manual's examples run, its links lead somewhere, and it builds as a site that has the whole API.

The guides run on simulated tables. If NLLFIT_DATA names a folder of the public data, they run on those, and have to
print what their `text` blocks show.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from stand_ins import STAND_INS

import nllfit as nf

ROOT = Path(__file__).resolve().parents[1]
PUBLIC_DATA = os.environ.get("NLLFIT_DATA") and Path(os.environ["NLLFIT_DATA"]).resolve()
BLOCK = re.compile(r"^```(python|console|text)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))}


def supply_data(text):
    for place, simulate in STAND_INS.items():
        name = Path(place).name
        if name in text and PUBLIC_DATA:
            shutil.copyfile(PUBLIC_DATA / place, name)
        elif name in text:
            simulate(np.random.default_rng(0)).to_csv(name, index=False)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if BLOCK.search(page.read_text("utf-8"))])
@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")  # Some pages show new groups and far rows.
def test_examples_run(name, tmp_path, monkeypatch, request, capsys):
    request.addfinalizer(lambda: plt.close("all"))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, names = PAGES[name].read_text("utf-8"), {"__name__": "example"}
    supply_data(text)
    for kind, code in BLOCK.findall(text):
        if kind == "python":
            capsys.readouterr()
            exec(compile(code, name, "exec"), names)
        elif kind == "console":
            for line in re.findall(r"^\$ (.*)", code.replace("\\\n", ""), re.MULTILINE):
                done = subprocess.run(line, shell=True, capture_output=True, text=True, check=False)
                assert done.returncode == 0, f"{line}\n{done.stderr}"
        elif PUBLIC_DATA and PAGES[name].parent.name == "guides":
            assert capsys.readouterr().out.split() == code.split()


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere_in_the_repository(name):
    prose = re.sub(r"```.*?```|`[^`]*`", "", PAGES[name].read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []


def test_the_readme_lists_every_page():
    linked = re.findall(r"([\w-]+\.md)[)#]", PAGES["README.md"].read_text("utf-8"))
    assert set(PAGES) - set(linked) == {"README.md"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder], cwd=ROOT, check=True)
    return {page.name: page.read_text("utf-8") for page in folder.rglob("*.html")}


def test_the_api_page_has_every_public_name(site):
    members = [
        f"{owner}.{member}"
        for owner in ("Model", "Distribution", "Forecaster", "Forecast")
        for member in dir(getattr(nf, owner))
        if not member.startswith("_") and member != "map_rows"  # That one is for nllfit's own scores.
    ]
    assert [name for name in (*nf.__all__, *members) if f'id="nllfit.{name}"' not in site["api.html"]] == []


def test_the_site_fetches_nothing_from_other_hosts(site):
    fetched = re.findall(r'<(?:link|script|img|iframe)\b[^>]*\b(?:href|src)="([^"]*)"', "".join(site.values()))
    assert fetched
    assert [address for address in fetched if "//" in address] == []


def test_bars_in_tables_lose_their_escapes(site):
    assert "<code>y | trials(n)</code>" in site["formulas.html"]
