"""A file gives the result of a clean one however it was saved, or else a message that names the place and remedy."""

import csv
import datetime
import gzip
import io
import sys
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nllfit as nf
from nllfit.tables import content as contents
from nllfit.tables.source import open_table
from nllfit.tables.text import delimited

FORMULA = "rent ~ area + city + built + lift"


@pytest.fixture(scope="module")
def flats():
    rng, n = np.random.default_rng(0), 40
    return pd.DataFrame(
        {
            "rent": rng.uniform(500, 2500, n).round(2),
            "area": rng.uniform(-20, 120, n).round(1),
            "city": rng.choice(["Köln", "Zürich", "Washington, DC", "NA"], n),
            "built": pd.Timestamp("2001-01-01") + pd.to_timedelta(rng.integers(0, 7000, n), "D"),
            "lift": rng.random(n) < 0.5,
        }
    )


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def text(table, **options):
    return table.to_csv(index=False, **{"lineterminator": "\n"} | options)


def grouped(table, thousands, decimal):
    return table.assign(rent=[f"{v:,}".translate({44: thousands, 46: decimal}) for v in table.rent])


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def rows_of(table):
    return [list(table), *table.to_numpy(object).tolist()]


SAVED = {
    "clean": text,
    "semicolons": lambda t: text(t, sep=";"),
    "tabs": lambda t: text(t, sep="\t"),
    "bars": lambda t: text(t, sep="|"),
    "decimal commas": lambda t: text(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: text(t, decimal=","),
    "thousands commas": lambda t: text(grouped(t, ",", ".")),
    "thousands points": lambda t: text(grouped(t, ".", ","), sep=";", decimal=","),
    "thousands spaces": lambda t: text(grouped(t, "\u202f", ","), sep=";", decimal=","),
    "thousands apostrophes": lambda t: text(grouped(t, "'", "."), sep=";"),
    "currency": lambda t: text(t.assign(rent=[f"${v:,}" for v in t.rent])),
    "minus sign": lambda t: text(t).replace(",-", ",−"),
    "utf-8 with a mark": lambda t: text(t).encode("utf-8-sig"),
    "utf-16": lambda t: text(t, sep="\t").encode("utf-16"),
    "windows": lambda t: text(t, sep=";", decimal=",", lineterminator="\r\n").encode("cp1252"),
    "separate accents": lambda t: unicodedata.normalize("NFD", text(t)),
    "cr": lambda t: text(t, lineterminator="\r"),
    "title": lambda t: "Wohnungsgrößen, rent and area\n\n" + text(t),
    "padded title": lambda t: "rent;;;;\nExported:;today;;;\n;;;;\n" + text(t, sep=";"),
    "title with commas": lambda t: "Rent, area, city, built, lift, and so on\n" + text(t),
    "sep line": lambda t: "sep=;\n" + text(t, sep=";"),
    "empty rows": lambda t: text(t).replace("\n", "\n\n,,,,\n  \n", 3) + ",,,,\n , ,,,\n\n",
    "stray spaces": lambda t: text(t, sep=";").replace(";", " ; ").replace("\n", " \n"),
    "spaces before quotes": lambda t: text(t, sep=";", quoting=csv.QUOTE_ALL).replace(";", ", "),
    "upper case header": lambda t: text(t.rename(columns=str.upper)),
    "trailing separators": lambda t: text(t).replace("\n", ",\n"),
    "trailing separators below the header": lambda t: text(t).replace("\n", ",\n").replace(",\n", "\n", 1),
    "row numbers": lambda t: t.to_csv(),
    "upper case truths": lambda t: text(t).replace("True", "TRUE").replace("False", "false"),
    "day first": lambda t: text(t, date_format="%d/%m/%Y"),
    "month first": lambda t: text(t, date_format="%m/%d/%y"),
    "dotted dates": lambda t: text(t, date_format="%d.%m.%Y %H:%M"),
    "month names": lambda t: text(t, date_format="%d-%b-%Y"),
    "time zone": lambda t: text(t, date_format="%Y-%m-%dT02:00:00+02:00"),
    "spaces": lambda t: text(t, sep=" "),
    "aligned": lambda t: "  " + text(t, sep="\t").replace("\t", "   ").replace("\n", " \n "),
    "aligned with tabs": lambda t: text(t, sep="\t").replace("\t", "\t\t", 33),
    "tabs after some lines": lambda t: text(t, sep="\t").replace("\n", "\t\t\n", 9),
    "row names from R": lambda t: t.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "unbreakable spaces": lambda t: text(t).replace(", DC", ",\u00a0DC", 2),
    "header as a comment": lambda t: "# " + text(t, sep=" "),
    "many comments": lambda t: "# The rent and area, in no order\n" * 300 + text(t),
    "long preamble": lambda t: "".join(f"Step {n}: {'check ' * (n % 9)}the rent\n" for n in range(90)) + text(t),
    "comments between rows": lambda t: text(t).replace("\n", "\n# checked\n", 3),
    "two-digit years": lambda t: text(t, date_format="%d-%b-%y"),
    "gzip": lambda t: gzip.compress(text(t).encode()),
    "parquet": lambda t: t.rename(columns=str.title).set_axis(t.index[::-1] ** 2).to_parquet(),
    "xlsx": lambda t: workbook(notes=[["Read me"]], flats=[["Title"], [], *rows_of(t)]),
}


@pytest.mark.parametrize("kind", SAVED)
def test_however_it_was_saved(flats, save, kind):
    path, expected = save(SAVED[kind](flats)), nf.fit(FORMULA, flats)
    pd.testing.assert_frame_equal(nf.fit(FORMULA, path).coefficients, expected.coefficients)
    assert_array_equal(expected.predict(path).mean(), expected.predict(flats).mean())
    assert nf.fit("rent ~ .", path).loglik == pytest.approx(expected.loglik, rel=1e-12)
    with pytest.raises(nf.InputError, match=r"(?i)Did you mean 'rent'"):
        nf.fit("rnet ~ .", path)


def test_standard_input_can_be_used_twice(flats, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(text(flats).encode()))))
    file = nf.File("-")
    assert_array_equal(nf.fit(FORMULA, file).predict(file).mean(), nf.fit(FORMULA, flats).predict(flats).mean())


def test_sheets(flats, save):
    path = save(workbook(old=rows_of(flats[:20]), new=rows_of(flats)), "flats.xlsx")
    assert nf.fit(FORMULA, nf.File(path, sheet="old")).n_rows == 20
    assert nf.fit(FORMULA, nf.File(path, sheet="new", decimal=",")).loglik == nf.fit(FORMULA, flats).loglik
    with pytest.raises(nf.InputError, match=r"'old' and 'new'.*--sheet"):
        nf.fit(FORMULA, path)
    with pytest.raises(nf.InputError, match="Did you mean 'new'"):
        nf.fit(FORMULA, nf.File(path, sheet="New"))


def test_typed_cells_keep_their_types_and_merged_cells_their_value(tmp_path):
    book, hours = openpyxl.Workbook(), datetime.timedelta(hours=6)
    for row in (["site", "x", "took"], ["a", 1.234, hours], [None, "1,5", 2 * hours], ["b", 2.5, 5 * hours]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "t.xlsx")
    table = open_table(tmp_path / "t.xlsx", ["x"])
    assert list(table.numbers("x")) == [1.234, 1.5, 2.5] and list(table.numbers("took")) == [0.25, 0.5, 1.25]
    assert list(table.column("site")) == ["a", "a", "b"]


@pytest.mark.parametrize("cell", ["CV1000000", "XFD1048576"])
def test_a_stray_cell_does_not_make_a_sheet_huge(flats, tmp_path, cell):
    book = openpyxl.load_workbook(io.BytesIO(workbook(flats=rows_of(flats))))
    book["Sheet"]["A1"] = book["Sheet"][cell] = "stray"
    book["flats"]["Z900000"].number_format = "0.00"  # An empty cell is harmless.
    book.save(path := tmp_path / "t.xlsx")
    assert nf.fit(FORMULA, path).n_rows == len(flats)
    with pytest.raises(nf.InputError, match=f"'Sheet' .* reaches {cell}"):
        nf.fit(FORMULA, nf.File(path, sheet="Sheet"))


@pytest.mark.parametrize("start", [b"y,x\n", b"PAR1", b"PK\x03\x04"])
@pytest.mark.parametrize("is_streamed", [True, False])
def test_a_small_file_that_unpacks_to_a_huge_one_is_refused(save, monkeypatch, start, is_streamed):
    monkeypatch.setattr(contents, "_ALWAYS_UNPACKED", 2**20)
    with pytest.raises(nf.InputError, match="unpacks to over 100 times"):
        nf.fit("y ~ x", nf.File(save(gzip.compress(start + b"1,2\n" * 2**20)), stream=is_streamed))


def test_another_alphabet(save):
    path = save("k,y\nМосква,1\nКиїв,2\n".encode("cp1251"))
    assert open_table(nf.File(path, encoding="cp1251"), ["k"]).labels("k").levels == ["Москва", "Київ"]
    with pytest.warns(nf.FitWarning, match="another alphabet.*--encoding"):
        open_table(path, ["k"])
    with pytest.raises(nf.InputError, match="not utf-8 text"):
        open_table(nf.File(path, encoding="utf-8"), ["k"])
    with pytest.raises(nf.InputError, match="no encoding 'rot13'"):
        nf.File(path, encoding="rot13")


def test_a_header_that_is_one_name_short(save):
    with pytest.warns(nf.FitWarning, match="one name short"):
        assert list(open_table(save("x\ty\nFiat 128\t1\t2\nValiant\t3\t4\n"), ["x"]).numbers("x")) == [1, 3]


def test_lines_that_lost_their_last_tabs(save):
    with pytest.warns(nf.FitWarning, match="stop short"):
        table = open_table(save("y\tx\tk\n1\t2\ta\n2\t\tb\n3\t4\n4\n5\t6\tc\n"), ["x"])
    assert_array_equal(table.numbers("x"), [2, np.nan, 4, np.nan, 6])


def test_a_word_far_down_a_sheet_is_seen(save):
    path = save(workbook(only=[["x"], *([i + 0.5] for i in range(1500)), ["oops"]]))
    with pytest.raises(nf.InputError, match=r"'oops' in data row 1,501 .*line 1,502"):
        open_table(path, ["x"]).numbers("x")


def days(*date):
    return (datetime.date(*date) - datetime.date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x,k\n1,a\nNA,a\nn/a,a\n#N/A,a\nNULL,a\n.,a\n-,a\nNone,a\n ,a\n?,a\n", {}, [1, *[np.nan] * 9]),
        ("x,k\n1.5,a\n-999,a\n", {"missing": "-999"}, [1.5, np.nan]),
        ("x,k\nyes,a\nNo,a\nY,a\nNA,a\n", {}, [1, 0, 1, np.nan]),
        ("x,k\nT,a\nF,a\n", {}, [1, 0]),
        ('x\n1,5\n""\n\n2\n', {}, [1.5, np.nan, 2]),
        ("x\n1.234\n", {}, [1.234]),
        ("x,k\n1.234,a\n", {}, [1.234]),
        ("x;k\n1.234;1.5\n", {}, [1.234]),
        ("x;k\n1,234;1,5\n", {}, [1.234]),
        ('x,k\n"1,234",1.5\n', {}, [1234]),
        ('x,k\n"12,34,567",a\n', {}, [1234567]),
        ("x;k\n1.234;2.000,5\n", {}, [1234]),
        ("x;k\n1.234;a\n1.234.567;a\n", {}, [1234, 1234567]),
        ("x;k\n1.234;1,5\n", {"decimal": ","}, [1234]),
        ("x;k\n1.234;1,5\n", {"decimal": "."}, [1.234]),
        ("x,k\n03/04/2024,a\n", {"day_first": True}, [days(2024, 4, 3)]),
        ("x,k\n03/04/2024,a\n", {"day_first": False}, [days(2024, 3, 4)]),
        ('x,k\n"Mar 4, 2024 6:00 PM",a\n2024/3/5,a\n', {}, [days(2024, 3, 4) + 0.75, days(2024, 3, 5)]),
        ("x,k\n9999-12-31,a\n", {}, [days(9999, 12, 31)]),
        ("x,k\n7%,a\n-12.5 %,a\n0,a\n", {}, [0.07, -0.125, 0]),
        ("x;k\n7,5%;a\n", {}, [0.075]),
        ("X,x\n1,2\n", {}, [2]),
        ('k,x\n"two\nlines",1\n5" wide,2\n', {}, [1, 2]),
    ],
)
def test_values(save, content, options, expected):
    assert_allclose(open_table(nf.File(save(content), **options), ["x"]).numbers("x"), expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("y;x\n1,5;7\n2,5;1.234\n", r"'1\.234' in data row 2 .*\(line 3\).*--decimal"),
        ("y;x\n1;7,5\n2;1.234\n", r"'1\.234' in data row 2 .*--decimal"),
        ("y;x\n1;7\n2;1.234\n", r"'1\.234' in data row 2 .*--decimal"),
        ('y,x\n1,7\n2,"1,234"\n', r"'1,234' in data row 2 .*--decimal"),
        ("y;x\n1;7,5\n2;8,5\n3;9.5\n", r"'9\.5' in data row 3"),
        ("y,x\n1,01/01/2024\n2,03/04/2024\n", r"'03/04/2024' in data row 2 .*--day-first"),
        ("y,x\n1,13/01/2024\n2,01/13/2024\n", "--day-first"),
        ("y,x\n1,2024-01-31\n2,2024-02-31\n", r"'2024-02-31' in data row 2 .*should hold dates"),
        ("y,x\n1,2024-01-31\n2,2024-13-01\n", r"'2024-13-01' in data row 2 .*should hold dates"),
        ("y,x\n1,2024-01-31\n2,soon\n", r"'soon' in data row 2 .*should hold dates"),
        ("Title\n\ny,x\n1,0\n\n2,1\n3,oops\n", r"'oops' in data row 3 .*\(line 7\).*C\(x\)"),
        ("y,x\n1,true\n2,false\n3,oops\n", "'oops' in data row 3"),
        ("y,x\n1,12%\n2,15\n", "'15' in data row 2"),
        ("y,x\n1,12\n2,(3)\n", r"'\(3\)' in data row 2"),
        ("x,y\n1,<0.5\n2,0.7\n3,0.9\n", r"'<0.5' in data row 1 .*y \| censored\(lower="),
        ("x,y\n1,0.7\n2,0.9\n3,ND<10\n", r"'ND<10' in data row 3 .*censored"),
        ("y,x\n1,2,5\n2,3,5\n3,1,5\n", r"Line 2 .* has 3 value"),
        ("y x\n1 2\n3 4\n5\n6 7\n", r"Line 4 .* has 1 value"),
        ("y,x,k\n1,2,a\n3,4,b\n5,6", r"Line 4 .* has 2 value"),
        ('y,x\n1,"a\n2,"b\n3,c\n', "Line 2 .* quote that is not closed"),
        ("id,y,x\n#1,1,2\n#2,3\n#3,5,6\n", "Line 3 .* has 2 value"),
        (b"<stata_dta> cut short", "Cannot read"),
        ("y,x\n1,$12\n2,€15\n", "'€15' in data row 2"),
        ("y,x\n1,north\n2,south\n3,North\n", r"'North' in data row 3 .*only in case from 'north'.*--keep-case"),
        ("y,X ,X\n1,2,3\n", "2 columns called 'x'"),
        ("y,x\n1,2\n3\n4,5\n", r"Line 3 .* has 1 value\(s\), but the header has 2"),
        ('y,x\n1,"a\nb"\n3,4,5\n', r"Line 4 .* has 3 value\(s\)"),
        ('y,x\n1,a\n2,"b\n3,c\n', "Line 3 .* quote that is not closed"),
        ('y,x\n1,"a\n2,"b"\n3,c\n', "Line 2 .* quote that is not closed"),
        (workbook(only=[["y", "x"], [1, 2], [2, "#DIV/0!"]]), "'#DIV/0!' in data row 2"),
        ("y,x\n", "no rows"),
        ("y,x", "no rows"),
        ("", "is empty"),
        (b"\x81\x8d\x00", "Save it as CSV in UTF-8"),
        (gzip.compress(b"y,x\n1,2\n")[:-9], "Cannot read"),
        ("y,x\n1,2\n".encode("utf-16-le"), "Save it as CSV in UTF-8"),
        (b"PAR1 cut short", "as Parquet"),
        (b"PK\x03\x04 cut short", "as a workbook"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_what_is_refused(save, content, message):
    with pytest.raises(nf.InputError, match=message):
        nf.fit("y ~ x", save(content))


def test_two_columns_that_differ_only_in_case(save):
    with pytest.raises(nf.InputError, match=r"'Age' \(column 2\) or 'AGE' \(column 3\)"):
        nf.fit("y ~ age", save("y,Age,AGE\n1,2,3\n"))


def test_a_file_that_is_not_there(tmp_path):
    with pytest.raises(nf.InputError, match=r"absent\.csv: No such file"):
        nf.fit("y ~ x", tmp_path / "absent.csv")


def test_a_degree_sign_in_utf8(save):
    assert open_table(save("y;x\n0.75;°\n")).labels("x").levels == ["°"]


@pytest.mark.parametrize(
    ("words", "options", "levels"),
    [
        (["NA", "None", "DE", "", "#N/A"], {}, ["NA", "None", "DE"]),
        (["NA", "DE"], {"missing": ["NA"]}, ["DE"]),
        (["Yes", "No", "None"], {}, ["Yes", "No", "None"]),
        (["01234", "1234", "NA"], {}, ["01234", "1234"]),
        (["01234", "12345", "A1234"], {}, ["01234", "12345", "A1234"]),
        (["1", "1.0", "2.5", "NA"], {}, [1, 2.5]),
        (["9007199254740993", "9007199254740992"], {}, [2**53 + 1, 2**53]),
        (["Aa", "AA"], {"keep_case": True}, ["Aa", "AA"]),
        (["'=a", "'-b", "'t Zand"], {}, ["=a", "-b", "'t Zand"]),
        (["F", "N", "T"], {}, ["F", "N", "T"]),
        (["31/01/2024", "1/2/2024"], {}, ["2024-01-31", "2024-02-01"]),
    ],
)
def test_levels(save, words, options, levels):
    path = save("k,y\n" + "".join(f"{word},1\n" for word in words))
    table = open_table(nf.File(path, **options), ["k"])
    assert table.labels("k").levels == levels
    assert table.is_factor("k") == (isinstance(levels[0], str) and "/" not in words[0])


@pytest.mark.parametrize(
    ("levels", "words", "places"),
    [
        (["01234", "12345"], ["12345"], [1]),
        (["NA", "1.0", "1.10", "a", "b"], ["1.10", "NA", "1.0", ""], [2, 0, 1, None]),
        (["NA", "DE"], ["NA"], [0]),
        (["FR", "DE"], ["NA", "DE"], [None, 1]),
        (["true", "false", "maybe"], ["false"], [1]),
        ([1234, 2], ["01234", "2.0", "NA"], [0, 1, None]),
        ([False, True], ["yes", "NO"], [1, 0]),
    ],
)
@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_a_factor_matches_the_models_levels_however_its_column_looks(save, levels, words, places):
    codes = np.arange(4 * len(levels)) // 4
    model = nf.fit("y ~ C(k)", {"k": [levels[code] for code in codes], "y": codes + np.resize([-0.5, 0.5], len(codes))})
    path = save("id,K\n" + "".join(f"1,{word}\n" for word in words))
    assert_allclose(model.predict(path).mean(), np.array(places, float), atol=1e-9)


def test_a_file_of_several_blocks(save):
    x = np.arange(700_000) % 1000 + 1.0
    table = open_table(save("x,k,note\n" + "".join(f"{v:.0f},12345,{'.' * 16}\n" for v in x) + "1.5,01234,\n"), ["x"])
    assert_array_equal(table.numbers("x"), [*x, 1.5])
    assert table.is_factor("k") and table.labels("k").levels == ["12345", "01234"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_file_longer_than_the_start_that_settles_its_layout(save, monkeypatch, encoding):
    monkeypatch.setattr(delimited, "_START_BYTES", 100)
    for title in ("a", "ab", "abc"):
        table = open_table(
            save(f"{title}\nk;x\n".encode(encoding) + ("äöü;1\n" * 50).encode(encoding).removeprefix(b"\xff\xfe")),
            ["k"],
        )
        assert table.n_rows == 50 and table.labels("k").levels == ["äöü"]


@pytest.mark.filterwarnings("ignore::nllfit.FitWarning")
def test_damaged_files_give_a_table_or_an_input_error(flats, save):
    rng, read = np.random.default_rng(0), 0
    for kind in ("clean", "windows", "utf-16", "spaces before quotes", "day first", "gzip", "parquet", "xlsx"):
        whole = save(SAVED[kind](flats[:8])).read_bytes()
        for _ in range(25):
            content = bytearray(whole[: rng.integers(1, len(whole))] if rng.random() < 0.2 else whole)
            content[rng.integers(len(content))] = rng.choice(list(b'",;\n\x00\xff.-/9'))
            try:
                table = open_table(save(bytes(content)), list(flats))
                for name in flats:
                    column = table.labels(name).codes if table.is_factor(name) else table.numbers(name)
                    assert len(column) == table.n_rows
                read += 1
            except nf.InputError:
                pass
    assert 20 < read < 180


def test_a_stray_word_is_still_reported_after_a_split(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{i},{i % 3}\n" for i in range(19)) + "oops,1\n")
    parts = sorted(nf.split(tmp_path / "t.csv", (0.5, 0.5)), key=lambda part: "oops" in list(part.x))
    assert len(nf.fit("y ~ x", parts[0]).coefficients) == 3
    with pytest.raises(nf.InputError, match="oops"):
        nf.fit("y ~ x", parts[1])


def test_a_year_that_could_be_in_either_century_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("born,y\n2/20/75,1\n1/31/65,2\n4/15/69,4\n")
    with pytest.raises(nf.InputError, match=r"1/31/65.*four digits"):
        nf.fit("y ~ born", tmp_path / "t.csv")
