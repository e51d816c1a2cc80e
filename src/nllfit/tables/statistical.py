"""Stata, SPSS and SAS files, read as the Parquet that they would be saved as."""

import io
import re
from collections.abc import Callable

import pandas as pd

from nllfit.errors import InputError, listed
from nllfit.tables.content import Content

_STARTS = {
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "sav": rb"\$FL[23]",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}


def statistical_format(start: bytes) -> str | None:
    return next((name for name, pattern in _STARTS.items() if re.match(pattern, start)), None)


def as_parquet(content: Content, format_name: str, tell: Callable[[str], None]) -> Content:
    """A column is a factor, in the order of its codes, if all of its values have labels."""
    import pyreadstat

    try:
        read = getattr(pyreadstat, f"read_{format_name}")
        frame, about = read(io.BytesIO(content.read()), encoding=content.file.encoding, dates_as_pandas_datetime=False)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"Cannot read {content.name}: {error}.") from None
    partly = []
    for name, labels in about.variable_value_labels.items():
        codes = sorted(frame[name].dropna().unique())
        if all(code in labels for code in codes):
            frame[name] = pd.Categorical(frame[name].map(labels), dict.fromkeys(map(labels.get, codes)))
        elif any(code in labels for code in codes):
            partly.append(repr(name))
    if partly:
        tell(f"In {content.name}, only some values of {listed(partly)} have labels, so the codes were read instead.")
    return content.converted(frame.to_parquet())
