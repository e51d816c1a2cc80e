"""Units, totals and notes are left out with a warning, and rows of data never are."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import nllfit as nf
from nllfit.tables.source import open_source, open_table
from nllfit.tables.text import delimited


def sales(rows):
    rng = np.random.default_rng(rows)
    columns = {"x": rng.integers(1, 50, rows), "y": rng.gamma(2, 500, rows).round(2)}
    return pd.DataFrame({"site": [f"s{row}" for row in range(rows)]} | columns)


FOOTERS = [
    "Total,{x},{y:.2f}",
    "Grand Total,,{y:.0f}",
    ",{x},{y:.2f}",
    ",,{y:.2f}",
    "Portfolio,{x},{y:.2f}",
    "Total,{x},{y:.2f}\nMax,49,9000\n\nSource: our own survey",
    "Average,{mean:.1f},",
    ",,\nSource: our own survey,,",
    "(40 rows)",
    "Note: in euros, net, before tax, and so on",
    "\nExported:,2024-01-31,",
    '"* Provisional\nfigures",,',
]


@pytest.mark.parametrize("footer", FOOTERS)
@pytest.mark.parametrize(("rows", "is_streamed"), [(6, False), (3000, False), (3000, True)])
def test_a_footer_is_left_out(footer, rows, is_streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**14)
    table, path, notes = sales(rows), tmp_path / "t.csv", []
    path.write_text(table.to_csv(index=False) + footer.format(x=table.x.sum(), y=table.y.sum(), mean=table.x.mean()))
    source = open_source(nf.File(path, stream=is_streamed), ["x", "y"], tell=notes.append)
    assert_array_equal(np.concatenate([*source.tables(["y"]).each(lambda block: block.numbers("y"))]), table.y)
    line = rows + 2 + footer.startswith((",,\n", "\n"))
    assert len(notes) == 1 and notes[0].startswith(f"Line {line:,} of")


@pytest.mark.parametrize(
    "last",
    ["Total,20,900", "Average,49,9000", "s9,,", ",20,900", "Star Wars: a new hope,20,900", "s9,20,1e9", "\ns9,20,900"],
)
def test_a_last_row_of_data_stays(last, tmp_path):
    (tmp_path / "t.csv").write_text(sales(40).to_csv(index=False) + last)
    assert open_table(tmp_path / "t.csv", ["y"]).n_rows == 41


def test_a_level_called_total_stays(tmp_path):
    (tmp_path / "t.csv").write_text("sex,y\nF,1\nM,2\nTotal,3\nF,4\nM,5\nTotal,9\n")
    assert open_table(tmp_path / "t.csv", ["y"]).n_rows == 6


def test_small_counts_seldom_pass_for_totals(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(40):
        counts = pd.DataFrame(rng.poisson(0.7, (rng.integers(3, 9), 3)), columns=list("abc"))
        counts.to_csv(tmp_path / "t.csv", index=False)
        assert open_table(tmp_path / "t.csv", ["a"]).n_rows == len(counts)


@pytest.mark.parametrize("units", [",mg,cm", "5s,10n,14n", ",,[%]", "name,kg,m\n,Avg,Max", "----,---,---"])
def test_units_are_left_out(units, tmp_path):
    table = sales(12)
    (tmp_path / "t.csv").write_text(table.to_csv(index=False).replace("\n", f"\n{units}\n", 1))
    with pytest.warns(nf.FitWarning, match="Line 2 .* units"):
        assert nf.fit("y ~ x", tmp_path / "t.csv").loglik == nf.fit("y ~ x", table).loglik


@pytest.mark.parametrize("first", ["s,oops,", "s,ND,ND", "s,<5,<0.5"])
def test_a_bad_first_row_is_not_taken_for_units(first, tmp_path):
    (tmp_path / "t.csv").write_text(sales(12).to_csv(index=False).replace("\n", f"\n{first}\n", 1))
    with pytest.raises(nf.InputError, match="in data row 1 "):
        nf.fit("y ~ x", tmp_path / "t.csv")
