"""The container of model files and checkpoints: a ZIP file of one JSON document and the arrays that it names.

Nothing in it is a pickle, so reading it runs no code. docs/file-formats.md describes the encoding.
"""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.storage.atomic import atomic_write

DOCUMENT = "document.json"


def write_archive(path: str | os.PathLike[str], kind: str, version: int, content: dict[str, Any]) -> None:
    arrays: list[np.ndarray] = []
    document = {"format": kind, "version": version, "content": _encode(content, arrays)}
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(path: str | os.PathLike[str], kind: str, version: int) -> dict[str, Any]:
    with open(path, "rb") as file:
        if not b"PK".startswith(file.read(2)):
            raise ValueError(f"{path} is not a {kind} file.")
        with reporting_damage(path, kind), zipfile.ZipFile(file) as archive:
            document = json.loads(archive.read(DOCUMENT))
            readable = document["format"] == kind and document["version"] <= version
            content = _decode(document["content"], archive) if readable else {}
    if document["format"] != kind:
        raise ValueError(f"{path} is a {document['format']} file, not a {kind} file.")
    if not readable:
        raise ValueError(
            f"{path} has format version {document['version']}, and this gpusvm reads up to {version}. Upgrade gpusvm."
        )
    return content


def kind_of(path: str | os.PathLike[str]) -> str | None:
    """None unless the file is an archive of ours."""
    with suppress(ValueError), reporting_damage(path, "gpusvm"), zipfile.ZipFile(path) as archive:
        return str(json.loads(archive.read(DOCUMENT))["format"])
    return None


@contextmanager
def reporting_damage(path: str | os.PathLike[str], kind: str) -> Iterator[None]:
    faults = ValueError, LookupError, TypeError, AttributeError, EOFError, OSError, RuntimeError, OverflowError
    try:
        yield
    except (*faults, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is truncated or corrupt, or is not a {kind} file ({error}).") from error


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": _encode(list(value), arrays)}
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _encode(item, arrays) for key, item in value.items()}
        return {"$pairs": _encode([list(pair) for pair in value.items()], arrays)}
    if sp.issparse(value):
        parts = [value.data, value.indices, value.indptr, list(value.shape)]
        return {"$csr_matrix" if isinstance(value, sp.spmatrix) else "$csr": _encode(parts, arrays)}
    if not isinstance(value, np.ndarray):
        raise TypeError(f"A value of type {type(value).__name__} can't be stored without a pickle.")
    if value.dtype == object:
        return {"$objects": _encode(value.tolist(), arrays)}
    arrays.append(value)
    return {"$array": len(arrays) - 1}


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    match {key: _decode(item, archive) for key, item in value.items()}:
        case {"$float": text}:
            return float(text)
        case {"$tuple": items}:
            return tuple(items)
        case {"$pairs": pairs}:
            return dict(pairs)
        case {"$objects": items}:
            return np.array(items, dtype=object)
        case {"$csr": [*parts, shape]} | {"$csr_matrix": [*parts, shape]}:
            matrix = (sp.csr_array if "$csr" in value else sp.csr_matrix)(tuple(parts), shape=tuple(shape))
            matrix.check_format(full_check=True)
            return matrix
        case {"$array": number}:
            with archive.open(f"{number}.npy") as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                if member.read(1):  # the checksum is only compared at the end
                    raise ValueError(f"array {number} is longer than its header says")
            return array.astype(array.dtype.newbyteorder("="), copy=False)
        case plain:
            return plain
