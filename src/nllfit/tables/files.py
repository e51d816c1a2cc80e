"""Reading a table from a file."""

from collections.abc import Collection

import pandas as pd

from nllfit.errors import InputError
from nllfit.tables.source import from_pandas
from nllfit.tables.table import Table


def read_file(path: str, wanted: Collection[str] = ()) -> Table:
    try:
        if path.endswith(".parquet"):
            frame = pd.read_parquet(path)
        elif path.endswith(".xlsx"):
            frame = pd.read_excel(path, engine="calamine")
        else:
            frame = pd.read_csv(path, sep="\t" if path.endswith(".tsv") else ",")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    return from_pandas(frame, path)
