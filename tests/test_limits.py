"""The stated limits, and the promise that no formula or model file gives anything but a result or an InputError."""

import json
import random
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nllfit as nf
from nllfit.storage import archive

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike", "ignore:.* is never negative")

SAVED = Path(__file__).parent / "saved" / "additive.nllfit"


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x" + " " * 200_000, "limit is 200,000"),
        ("y ~ " + "abs(" * 101 + "x" + ")" * 101, "nests more than 100"),
        ("y ~ " + "*".join(f"I(x + {j})" for j in range(15)), "more than 20,000 terms"),
        ("y ~ C(x):C(z):C(amount)", "limit is 1,000,000"),
        ("y ~ x; sigma ~ C(x):C(z)", "limit is 10,000"),
        ("y ~ s(x, k=1001)", "1,?000"),
        ("y ~ poly(x, 21)", "from 1 to 20"),
    ],
    ids=range(7),
)
def test_limits_of_a_formula(table, formula, message):
    with pytest.raises(nf.InputError, match=message):
        nf.fit(formula, table)


def test_an_identifier_under_a_dot_is_refused_by_name(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("customer,x,y\n" + "".join(f"c{i},{i % 7},{i % 5}\n" for i in range(50_000)))
    with pytest.raises(nf.InputError, match=r"'customer' has 50,000 different values.*\. - customer"):
        nf.fit("y ~ .", path)
    assert nf.fit("y ~ . - customer", path).columns == ["x"]


def test_a_model_file_past_the_limit_is_not_unpacked(monkeypatch):
    assert archive.MOST_BYTES == 4 * 2**30
    monkeypatch.setattr(archive, "MOST_BYTES", 1000)
    monkeypatch.setattr(zipfile.ZipFile, "open", None)
    with pytest.raises(nf.InputError, match="unpacks to more than the limit"):
        nf.load(SAVED)


def escapes(cases, attempt):
    """The cases that raised anything but an InputError, after checking that both proper outcomes were common."""
    failures, results = {}, 0
    for label, case in cases:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", nf.FitWarning)
                attempt(case)
            results += 1
        except nf.InputError:
            pass
        except Exception as error:
            failures[label] = repr(error)[:200]
    assert 0.02 * len(cases) < results < 0.9 * len(cases)
    return failures


FORMULAS = [
    "y ~ x + g * z ; sigma ~ log( z )",
    "log( amount ) ~ 0 + C( k , reference= 2 ) : x + poly( z , 2 )",
    "y ~ s( x , k= 5 , by= h ) + re( g ) + offset( z )",
    "y ~ te( x , z , k= 3 ) + s( z , period= 3 )",
    "y | mean_of( z ) ~ I( x ^ 2 > 1 ) + I( g == 'a' ) + min( z , 2 ) + scale( x )",
    "y ~ ( x + z + h ) ^ 2 - x",
    "y ~ .",
]
TOKENS = [
    *" ".join(FORMULAS).split(),
    *"`'\"[]{}/%-é\\#@=&!$",
    *("**", "-1", "1e999", "1e-320", "0.5", "None", "True", "nan", "...", "1j", "[1,2]", "{1:2}", "()", "b'a'"),
    *("lambda:", "x.real", "__import__(", "9**9**9", "%in%", "*x", "\n", "\x00", "\ud800", "1" * 5000, "(" * 300),
]


def broken_formulas(count, seed):
    rng = random.Random(seed)
    for _ in range(count):
        tokens = rng.choice(FORMULAS).split()
        for _ in range(rng.choice([1, 1, 2, 4])):
            at = rng.randrange(len(tokens))
            tokens[at : at + rng.randrange(2)] = rng.choices(TOKENS, k=rng.choice([0, 1, 1]))
            tokens = tokens or ["y"]
        yield (formula := " ".join(tokens).replace("= ", "="))[:200], formula


def test_any_formula_gives_a_model_or_an_input_error(table):
    rows = table[:60]
    assert escapes(list(broken_formulas(1500, 0)), lambda formula: nf.fit(formula, rows).predict(rows).mean()) == {}


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from places(child)


def damaged_models(count, seed, folder):
    rng, whole = random.Random(seed), SAVED.read_bytes()
    with zipfile.ZipFile(SAVED) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for number in range(count):
        path = folder / f"{number}.nllfit"
        if number % 4 == 0:
            content = bytearray(whole[: rng.randrange(1, len(whole))] if number % 16 == 0 else whole)
            content[at := rng.randrange(len(content))] ^= 1 << rng.randrange(8)
            path.write_bytes(content)
            yield f"byte {at} of {len(content)}", path
            continue
        document = json.loads(members["nllfit.json"])
        (node, key), (other, other_key) = rng.choices(list(places(document)), k=2)
        moved, old = json.loads(json.dumps(other[other_key])), node[key]
        node[key] = new = rng.choice([None, -1, 0, 3, 10**12, 0.5, "", "x", "S8", [], {}, [1], True, moved, moved])
        if number % 25 == 1:  # Some are only rewritten, which shows that it is the damage that gets the rest refused.
            node[key] = new = old
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (members | {"nllfit.json": json.dumps(document)}).items():
                archive.writestr(name, content)
        yield f"{key}: {old!r:.60} to {new!r:.60}", path


def test_any_damaged_model_file_gives_a_model_or_an_input_error(tmp_path):
    rows = pd.read_csv(SAVED.with_suffix(".csv"))

    def use(path):
        model = nf.load(path)
        assert model.summary()
        assert np.shape(model.predict(rows).mean()) == np.shape(model.interval(rows).lower) == (len(rows),)

    assert escapes(list(damaged_models(600, 0, tmp_path)), use) == {}
