"""Writing a table with new columns beside its own."""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

from nllfit.tables.table import Table
from nllfit.writing import write_atomically


def write_table(table: Table, added: dict[str, Any], out: Path | None) -> None:
    prefix = ""
    while any(prefix + name in table.names for name in added):
        prefix += "predicted_"
    frame = pd.DataFrame({name: table.column(name) for name in table.names} | {prefix + k: v for k, v in added.items()})
    if out is None:
        frame.to_csv(sys.stdout, index=False)
        return
    with write_atomically(out) as file:
        frame.to_csv(file, index=False)
