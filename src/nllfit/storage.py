"""The model file: a zip of one JSON document and its arrays. Opening one runs no code.

The document is a tree of the dataclasses in `STORED`, by class and field name. Those names are therefore the format:
renaming one needs a new `FORMAT` and a migration.
"""

import dataclasses
import hashlib
import json
import math
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from nllfit.errors import InputError
from nllfit.families import get_family
from nllfit.families.base import Family
from nllfit.formula.design import Design
from nllfit.formula.frame import Variable
from nllfit.formula.response import Response
from nllfit.formula.smooths import RandomIntercept, Smooth
from nllfit.formula.splines import Spline
from nllfit.formula.terms import Factor, Numeric, Polynomial, Product
from nllfit.methods import METHODS
from nllfit.methods.base import Estimates, Fit, Record
from nllfit.methods.series import record as series
from nllfit.methods.series.record import SeriesRecord
from nllfit.writing import write_atomically

FORMAT = 1
MOST_BYTES = 4 * 2**30
"""Unpacked."""
_DOCUMENT = "nllfit.json"

STORED: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Record, Fit, Estimates, Response, Variable),
        *(Design, Product, Numeric, Polynomial, Factor, Smooth, Spline, RandomIntercept),
        *(kind for method in METHODS.values() for kind in method.stored()),
        *series.STORED,
    )
}


def save(record: Record | SeriesRecord, path: str | os.PathLike[str]) -> None:
    arrays: list[np.ndarray] = []
    model = _encode(record, arrays)
    contents = [array.tobytes() for array in arrays]
    document = json.dumps({"format": FORMAT, "sha256": _digest(model, contents), "model": model}, allow_nan=False)
    with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document, zipfile.ZIP_DEFLATED)
        for number, content in enumerate(contents):
            archive.writestr(zipfile.ZipInfo(f"arrays/{number}"), content)


def load(path: str | os.PathLike[str], function: Any = None, family: Family | None = None) -> Record:
    """The record of a model of a table."""
    if isinstance(record := load_any(path, function, family), SeriesRecord):
        raise InputError(f"{os.fspath(path)} holds a forecaster. Use it with: nllfit forecast DATA --model FILE.")
    return record


def load_any(path: str | os.PathLike[str], function: Any = None, family: Family | None = None) -> Record | SeriesRecord:
    name = os.fspath(path)
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            if _DOCUMENT not in archive.namelist():
                raise InputError(f"{name} is not an nllfit model.")
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise InputError(f"{name} unpacks to more than the limit of {MOST_BYTES // 2**30} GB.")
            document = json.loads(archive.read(_DOCUMENT))
            if document["format"] > FORMAT:
                raise InputError(
                    f"{name} was saved by a newer nllfit, in format {document['format']}. "
                    f"This one reads up to format {FORMAT}: upgrade nllfit to open it."
                )
            count = sum(member.startswith("arrays/") for member in archive.namelist())
            contents = [archive.read(f"arrays/{number}") for number in range(count)]
        if document.get("sha256") != _digest(document["model"], contents):
            raise InputError(f"{name} was changed or damaged after it was saved.")
        record: Record | SeriesRecord = _Decoder(contents, family).decode(document["model"])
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


def _digest(model: Any, contents: list[bytes]) -> str:
    digest = hashlib.sha256(json.dumps(model).encode())
    for content in contents:
        digest.update(content)
    return digest.hexdigest()


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON in which every object has one key, which says what it holds."""
    match value:
        case np.ndarray():
            arrays.append(value.astype(value.dtype.newbyteorder("<"), copy=False))
            return {"array": [len(arrays) - 1, arrays[-1].dtype.str, value.shape]}
        case np.generic():
            return _encode(value.item(), arrays)
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | str() | int() | float():
            return value
        case list():
            return [_encode(item, arrays) for item in value]
        case tuple():
            return {"tuple": [_encode(item, arrays) for item in value]}
        case dict():
            return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
        case Family() if re.match(r"(\w+\()*custom\(", repr(value)):
            return {"own_family": [repr(value), _encode(_probe(value), arrays)]}
        case Family():
            return {"family": repr(value)}
    kind = STORED[type(value).__name__]
    return {
        kind.__name__: {field.name: _encode(getattr(value, field.name), arrays) for field in dataclasses.fields(kind)}
    }


@dataclasses.dataclass
class _Decoder:
    contents: list[bytes]
    own_family: Family | None

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        match kind:
            case "array":
                number, dtype, shape = content
                return np.frombuffer(self.contents[number], dtype).reshape(shape).copy()
            case "float":
                return float(content)
            case "tuple":
                return tuple(self.decode(content))
            case "family":
                return get_family(content)
            case "own_family":
                return self.recognised(*self.decode(content))
        fields = {key: self.decode(item) for key, item in content.items()}
        return fields if kind == "dict" else STORED[kind](**fields)

    def recognised(self, spelling: str, probe: np.ndarray) -> Family:
        family = self.own_family
        if not isinstance(family, Family):
            raise InputError(
                f"This model has a family of your own, {spelling}, and a model file holds no code. "
                "Open it in Python with nllfit.load(path, family=your_family)."
            )
        if repr(family) != spelling or not np.allclose(_probe(family), probe, rtol=1e-6, equal_nan=True):
            raise InputError(f"This model was fitted with {spelling}, and the {family} given is not the same family.")
        return family


def _probe(family: Family) -> np.ndarray:
    """A few log densities, by which to recognise a family of the user's own."""
    steps, raw = np.array([0.0, 1.0, 2.0]), np.linspace(0.3, 0.9, len(family.labels))
    y = steps if family.support.discrete else family.support.from_real(steps - 0.7)[0]
    with np.errstate(all="ignore"):
        return np.asarray(family.logpdf(y, **family.linked(np.tile(raw, (3, 1)))))
