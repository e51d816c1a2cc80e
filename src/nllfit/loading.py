"""Opening a saved file, whichever kind of model it holds."""

import os
from collections.abc import Callable
from typing import Any

from nllfit import storage
from nllfit.families.base import Family
from nllfit.forecaster import Forecaster
from nllfit.methods.series.record import SeriesRecord
from nllfit.model import Model


def load(path: str | os.PathLike[str], function: Callable[..., Any] | None = None, family: Family | None = None) -> Any:
    """Open a saved `Model` or `Forecaster`.

    The file holds no code, so a `function` or `family` of your own has to be given again.
    """
    record = storage.load_any(path, function, family)
    return Forecaster(record) if isinstance(record, SeriesRecord) else Model(record)
