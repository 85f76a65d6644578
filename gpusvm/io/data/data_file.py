"""Opens a data file and hands it to the reader of its format."""

import bz2
import gzip
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from gpusvm.io.data.dataset import MAX_INDEX, Dataset, listing
from gpusvm.io.data.libsvm_data import read_libsvm
from gpusvm.io.data.tables import Wanted, read_delimited, read_parquet
from gpusvm.messages import argument, message_of

FORMATS = ("libsvm", "precomputed", "csv", "tsv", "parquet", "npz")
SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".parquet": "parquet", ".pq": "parquet", ".npz": "npz"}
OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def read_data(
    path: str | os.PathLike[str],
    *,
    target: str | int | None = None,
    header: bool | Sequence[str] | None = None,
    format: str | None = None,
    zero_based: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    text_columns: Collection[str] = (),
    verbatim_columns: Collection[str] = (),
    for_prediction: bool = False,
    used_columns: Collection[str | int] | None = None,
) -> Dataset:
    """Read a LIBSVM, CSV, TSV, Parquet or `.npz` file.

    Parameters
    ----------
    path : path
        A text file may be compressed, with the suffix `.gz`, `.bz2` or `.xz`.
    target : str or int, optional
        A table's label column, or the array of labels in a `.npz` file (there, `y` by default). An int that is no
        column's name is a position: 1 is the first column, and -1 the last.
    header : bool or sequence of str, optional
        Whether a text table starts with column names. By default its first line decides. Without a header the
        columns are "column 1", "column 2" and so on. A sequence names them instead, and its target may be absent.
    format : {"libsvm", "precomputed", "csv", "tsv", "parquet", "npz"}, optional
        By default the suffix decides, and an unknown one means LIBSVM's format. "precomputed" is LIBSVM's format
        with `0:id` first in each row.
    zero_based : bool, optional
        Whether LIBSVM indices start at 0. By default they do if index 0 occurs. For a test file, pass the training
        file's value.
    delimiter : str, optional
        What separates a table's fields. By default a comma, semicolon, tab or bar, whichever fits, or else spaces.
    decimal : {".", ","}, optional
        The decimal mark. By default the numbers decide, and it is an error if they can't.
    encoding : str, optional
        By default UTF-8, with or without a byte-order mark.
    text_columns : collection of str
        Columns that stay text even if they look like numbers. The target may be one.
    verbatim_columns : collection of str
        Columns of text in which nothing is taken as missing, such as ids. A target among them also stays in X.
    for_prediction : bool
        Keep the rows that have no label, and allow the target to be absent. `y` is None unless every row has one.
    used_columns : collection of str or int, optional
        The columns that are needed, each found as `target` is. The others stay as they are, so nothing in them is
        an error.

    Returns
    -------
    Dataset

    Raises
    ------
    ValueError
        If the file is malformed or ambiguous. The message names the line, and the option that settles it.
    OSError
        If the file can't be read.
    """
    path = Path(path)
    opener = OPENERS.get(path.suffix.lower())
    suffix = (path.with_suffix("") if opener else path).suffix.lower()
    if format is None and suffix in (".xlsx", ".xls", ".ods", ".zip", ".npy", ".json"):
        raise ValueError(f"{path}: {suffix} files aren't read; save the data as CSV, Parquet or .npz")
    is_table = delimiter or header is not None or (target is not None and suffix in (".txt", ".data"))
    format = format or SUFFIXES.get(suffix, "csv" if is_table else "libsvm")
    if format not in FORMATS:
        raise ValueError(f"the format must be one of {listing(FORMATS)}, not {format!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    if not (header is None or isinstance(header, bool) or (np.ndim(header) == 1 and len(header))):
        raise ValueError(f"header must be True, False or a list of column names, not {header!r}")
    if isinstance(text_columns, str):
        text_columns = [text_columns]
    verbatim = [verbatim_columns] if isinstance(verbatim_columns, str) else list(verbatim_columns)
    wanted = Wanted(target, text_columns, verbatim, used_columns, for_prediction)
    try:
        if format in ("parquet", "npz"):
            with (opener or open)(path, "rb") as stream:
                if format == "npz":
                    return read_npz(stream, None if target is None else str(target), for_prediction)
                return read_parquet(stream, wanted)
        with (opener or open)(path, "rt", encoding=encoding or "utf-8-sig") as stream:
            if format in ("csv", "tsv"):
                return read_delimited(stream, wanted, header, delimiter, decimal)
            return read_libsvm(stream, zero_based, format == "precomputed")
    except UnicodeError as error:
        raise ValueError(
            f"{path}: not {encoding or 'UTF-8'} text; name its encoding ("
            + argument("encoding")
            + "), such as cp1252 or utf-16"
        ) from error
    except (ValueError, LookupError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as e:
        message = message_of(e)
        raise ValueError(f"{path}: " + (message.replace("\n", " ") if "\n" in message else message)) from e
    except OSError as error:
        if error.filename is None:
            raise OSError(f"{path}: {' '.join(str(error).splitlines())}") from error
        raise


def read_npz(stream: Any, target: str | None, for_prediction: bool) -> Dataset:
    """Arrays `X` and `y` from `numpy.savez`, or a matrix from `scipy.sparse.save_npz`."""
    if not zipfile.is_zipfile(stream):
        raise ValueError("not a .npz archive, or a truncated one")
    stream.seek(0)
    with np.load(stream, allow_pickle=False) as arrays:
        names = arrays.files
        y = arrays[target or "y"] if (target or "y") in names else None
        if y is None and target not in (None, "y") and not for_prediction:
            raise ValueError(f"no array is named {target!r}; there are {listing(names)}")
        if "X" in names or "x" in names:
            X = arrays["X" if "X" in names else "x"]
        elif "format" in names and "shape" in names:
            if arrays["shape"].max() > MAX_INDEX:
                raise ValueError(f"the matrix has more than {MAX_INDEX:,} rows or columns, which is the limit")
            stream.seek(0)
            X = sparse.csr_matrix(sparse.load_npz(stream))
            X.check_format()
        else:
            raise ValueError(f"expected arrays named X and y, as from numpy.savez(file, X=X, y=y): {listing(names)}")
    if X.ndim != 2 or X.dtype.kind not in "biuf" or 0 in X.shape:
        raise ValueError(f"X must be a 2-D array of numbers, but has shape {X.shape} and type {X.dtype}")
    if y is not None:
        if y.shape not in ((X.shape[0],), (X.shape[0], 1)):
            raise ValueError(f"X has {X.shape[0]} rows, but the labels have shape {y.shape}")
        y = y.ravel().astype(str) if y.dtype.kind == "S" else y.ravel()
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            if not for_prediction:
                raise ValueError(f"the label at index {np.isfinite(y).argmin()} is missing or infinite")
            y = None
    return Dataset(X, y, None, False, None, [])
