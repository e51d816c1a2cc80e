"""Saving a record to a model file, and opening one of any released format. Opening a file runs no code.

A record becomes a `document` of tagged nodes, which `migrations` bring up to date and an `archive` holds.
"""

import dataclasses
import os
from typing import Any

import nllfit.combining.blended
import nllfit.combining.calibrated
import nllfit.methods  # noqa: F401  Importing a method declares what it stores.
from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.fits.record import Record
from nllfit.series.record import SeriesRecord
from nllfit.storage.archive import read_archive, write_archive
from nllfit.storage.document import from_document, to_document
from nllfit.storage.migrations import FORMAT, migrate


def save(record: Record | SeriesRecord, path: str | os.PathLike[str]) -> None:
    write_archive(to_document(record), FORMAT, path)


def load(path: str | os.PathLike[str], function: Any = None, family: Family | None = None) -> Record:
    """The record of a model of a table."""
    if isinstance(record := load_any(path, function, family), SeriesRecord):
        raise InputError(f"{os.fspath(path)} holds a forecaster. Use it with: nllfit forecast DATA --model FILE.")
    return record


def load_any(path: str | os.PathLike[str], function: Any = None, family: Family | None = None) -> Record | SeriesRecord:
    name = os.fspath(path)
    try:
        record: Record | SeriesRecord = from_document(migrate(*read_archive(path, FORMAT)), family)
        if isinstance(record, SeriesRecord):
            return record
        predictor = record.fit.predictor
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    except Exception as error:  # Damage can show as almost any error, from the zip's checksums down.
        raise InputError(f"{name} is not an nllfit model, or is damaged or cut short ({error}).") from None
    return dataclasses.replace(record, fit=dataclasses.replace(record.fit, predictor=predictor.with_function(function)))
