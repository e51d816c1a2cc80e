"""A document on disk: a zip of one JSON file and its arrays, with a format number and a checksum."""

import hashlib
import json
import math
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from nllfit.errors import InputError
from nllfit.plumbing.writing import write_atomically
from nllfit.storage.document import Node

MOST_BYTES = 4 * 2**30
"""Unpacked."""
MOST_JSON_BYTES = 128 * 2**20
"""JSON takes up to thirty times its size once it is parsed. A million named groups take a quarter of this."""
MOST_JSON_COMPRESSION = 100
"""Names and numbers shrink less than twenty times. Only text that was made to exhaust memory shrinks this much."""
_SMALL_JSON_BYTES = 8 * 2**20
_JSON = "nllfit.json"


def write_archive(document: Any, version: int, path: str | os.PathLike[str]) -> None:
    arrays: list[np.ndarray] = []
    model = _to_json(document, arrays)
    contents = [array.tobytes() for array in arrays]
    text = json.dumps({"format": version, "sha256": _digest(model, contents), "model": model}, allow_nan=False)
    if len(text) > MOST_JSON_BYTES:
        raise InputError(f"The model's names and levels take more than the limit of {MOST_JSON_BYTES // 2**20} MB.")
    with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        # Large text is stored as it is, so that no file of ours can pass for one that was made to exhaust memory.
        packing = zipfile.ZIP_DEFLATED if len(text) <= _SMALL_JSON_BYTES else zipfile.ZIP_STORED
        archive.writestr(zipfile.ZipInfo(_JSON), text, packing)
        for number, content in enumerate(contents):
            archive.writestr(zipfile.ZipInfo(f"arrays/{number}"), content)


def read_archive(path: str | os.PathLike[str], newest: int) -> tuple[Any, int]:
    """The document, and its format."""
    name = os.fspath(path)
    with zipfile.ZipFile(Path(path).expanduser()) as archive:
        if _JSON not in archive.namelist():
            raise InputError(f"{name} is not an nllfit model.")
        _check_sizes(archive, name)
        whole = json.loads(archive.read(_JSON))
        if whole["format"] > newest:
            raise InputError(
                f"{name} was saved by a newer nllfit, in format {whole['format']}. "
                f"This one reads up to format {newest}: upgrade nllfit to open it."
            )
        count = sum(member.startswith("arrays/") for member in archive.namelist())
        contents = [archive.read(f"arrays/{number}") for number in range(count)]
    if whole.get("sha256") != _digest(whole["model"], contents):
        raise InputError(f"{name} was changed or damaged after it was saved.")
    return _from_json(whole["model"], contents), whole["format"]


def _check_sizes(archive: zipfile.ZipFile, name: str) -> None:
    if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
        raise InputError(f"{name} unpacks to more than the limit of {MOST_BYTES // 2**30} GB.")
    text = archive.getinfo(_JSON)
    most = min(MOST_JSON_BYTES, max(MOST_JSON_COMPRESSION * text.compress_size, _SMALL_JSON_BYTES))
    if text.file_size > most:
        raise InputError(
            f"{name} unpacks to {text.file_size // 2**20} MB of JSON. The limit for a file of its size is "
            f"{most // 2**20} MB."
        )


def _digest(model: Any, contents: list[bytes]) -> str:
    digest = hashlib.sha256(json.dumps(model).encode())
    for content in contents:
        digest.update(content)
    return digest.hexdigest()


def _to_json(part: Any, arrays: list[np.ndarray]) -> Any:
    """JSON in which every object has one key, which says what it holds."""
    match part:
        case np.ndarray():
            arrays.append(part.astype(part.dtype.newbyteorder("<"), copy=False))
            return {"array": [len(arrays) - 1, arrays[-1].dtype.str, part.shape]}
        case float() if not math.isfinite(part):
            return {"float": repr(float(part))}
        case Node(tag, dict() as content):
            return {tag: {key: _to_json(item, arrays) for key, item in content.items()}}
        case Node(tag, content):
            return {tag: _to_json(content, arrays)}
        case list():
            return [_to_json(item, arrays) for item in part]
        case tuple():
            return _to_json(Node("tuple", list(part)), arrays)
        case dict():
            return _to_json(Node("dict", part), arrays)
    return part


def _from_json(part: Any, contents: list[bytes]) -> Any:
    if isinstance(part, list):
        return [_from_json(item, contents) for item in part]
    if not isinstance(part, dict):
        return part
    ((tag, content),) = part.items()
    match tag:
        case "array":
            number, dtype, shape = content
            return np.frombuffer(contents[number], dtype).reshape(shape).copy()
        case "float":
            return float(content)
        case "tuple":
            return tuple(_from_json(content, contents))
    if not isinstance(content, dict):
        return Node(tag, _from_json(content, contents))
    values = {key: _from_json(item, contents) for key, item in content.items()}
    return values if tag == "dict" else Node(tag, values)
