"""The arrays that series are made of. They come in several widths, since a panel may have many millions of cells."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nllfit.tables.columns import Labels

Floats: TypeAlias = NDArray[np.floating]
Integers: TypeAlias = NDArray[np.integer]
Mask: TypeAlias = NDArray[np.bool_]
Values: TypeAlias = NDArray[np.number]
"""Draws. Counts are kept in the smallest type that holds them."""
Column: TypeAlias = Floats | Labels


def as_series(column: Column) -> pd.Series:
    """A column's own values, with whole numbers as integers."""
    if isinstance(column, Labels):
        return pd.Series(np.array([*column.levels, None], object)[column.codes]).infer_objects()
    return pd.Series(column.astype(int) if (column == np.floor(column)).all() else column)
