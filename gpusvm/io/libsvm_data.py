"""LIBSVM's data format, parsed a block of lines at a time by Arrow's string kernels."""

import re
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gpusvm.io.dataset import MAX_INDEX, Dataset

BLOCK = 1 << 22  # characters


def read_libsvm(stream: TextIO, zero_based: bool | None, precomputed: bool) -> Dataset:
    blocks = []
    first = 1
    while text := stream.readlines(BLOCK):
        try:
            blocks.append(_parse(text, first))
        except ValueError:
            raise _first_fault(text, first) from None
        first += len(text)
    if not any(len(block[0]) for block in blocks):
        raise ValueError("the file has no rows")
    lines, y, counts, indices, values = (np.concatenate(part) for part in zip(*blocks, strict=True))
    del blocks
    indptr = np.concatenate([[0], np.cumsum(counts)])
    X = sparse.csr_matrix((values, indices, indptr), shape=(len(y), int(indices.max(initial=0)) + 1))
    X.sort_indices()

    def line_of(entry: int) -> int:
        return int(lines[np.searchsorted(indptr, entry, side="right") - 1])

    if not X.has_canonical_format:
        again = np.setdiff1d(np.flatnonzero(np.diff(X.indices) == 0) + 1, indptr)[0]
        raise ValueError(f"line {line_of(again)}: index {X.indices[again]} occurs twice")
    unlabelled = np.isnan(y)
    if unlabelled.any() and not unlabelled.all():
        raise ValueError(f"line {lines[unlabelled.argmax()]}: the row has no label, but other rows have one")
    labels = None if unlabelled.all() else y
    has_zero = bool((X.indices == 0).any())
    if precomputed or (not zero_based and has_zero and _is_kernel(X, zero_based)):
        return _kernel(X, labels, lines)
    if np.isnan(X.data).any():
        raise ValueError(f"line {line_of(int(np.isnan(X.data).argmax()))}: the value of index 0 isn't a number")
    if zero_based is False and has_zero:
        raise ValueError(
            f"line {line_of(int(X.indices.argmin()))}: index 0, where indices are taken to start at 1; add 1 to every "
            "index or, for a precomputed kernel, give each row a whole id there and all of its values"
        )
    notes = ["Index 0 occurs, so it is the first column."] if zero_based is None and has_zero else []
    if not (zero_based or has_zero):
        X = sparse.csr_matrix((X.data, X.indices - 1, X.indptr), shape=(len(y), max(X.shape[1] - 1, 1)))
    X.eliminate_zeros()
    return Dataset(X, labels, bool(zero_based or has_zero), False, None, notes)


def _parse(text: list[str], first: int) -> tuple[np.ndarray, ...]:
    """Each row's line, label (NaN if none) and number of entries, then all indices and values."""
    rows = pa.array(text, pa.large_string())
    whole = "".join(text)
    if "#" in whole or "qid:" in whole:
        rows = pc.replace_substring_regex(rows, r"#.*|\sqid:\S+", "")
    if "+" in whole:
        rows = pc.replace_substring_regex(rows, r"\s\+(\d+:)", r" \1")
    if "?" in whole:  # LIBSVM's spelling of a test row's id
        rows = pc.replace_substring_regex(rows, r"(^|\s)0:\?(\s|$)", r" 0:nan ")
    rows = pc.utf8_trim_whitespace(rows)
    filled = np.flatnonzero(pc.binary_length(rows).to_numpy())
    words = pc.utf8_split_whitespace(rows.take(filled))
    starts = words.offsets.to_numpy()
    words = words.flatten()
    labelled = ~pc.match_substring(words.take(starts[:-1]), ":").to_numpy(zero_copy_only=False)
    y = np.full(len(filled), np.nan)
    y[labelled] = words.take(starts[:-1][labelled]).cast(pa.float64()).to_numpy()
    is_pair = np.ones(len(words), bool)
    is_pair[starts[:-1][labelled]] = False
    pairs = pc.split_pattern(words.filter(is_pair), ":")
    if (np.diff(pairs.offsets.to_numpy()) != 2).any():
        raise ValueError("not index:value")
    indices = pc.list_element(pairs, 0).cast(pa.uint32()).to_numpy()
    values = pc.list_element(pairs, 1).cast(pa.float64()).to_numpy()
    usable = np.isfinite(values) | (np.isnan(values) & (indices == 0))
    if indices.max(initial=0) > MAX_INDEX or not (usable.all() and np.isfinite(y[labelled]).all()):
        raise ValueError("out of range")
    return filled + first, y, np.diff(starts) - labelled, indices.astype(np.int32), values


def _fails(text: list[str]) -> bool:
    try:
        _parse(text, 0)
    except ValueError:
        return True
    return False


def _bisect(items: list[str], prefix: str = "") -> int:
    """The position of the first item that doesn't parse as a line."""
    low, high = 0, len(items)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _fails([prefix + item for item in items[low:middle]]) else (middle, high)
    return low


def _first_fault(text: list[str], first: int) -> ValueError:
    at = _bisect(text)
    row = text[at].partition("#")[0]
    words = row.split()
    if "\0" in row:
        cause = "NUL characters; if this is text, name its encoding (encoding=...), such as utf-16"
    elif ":" not in row and (len(words) > 1 or re.search("[,;|]", row)):
        cause = "no index:value pairs; this looks like a table (format='csv', with target=...)"
    elif ":" not in words[0] and _fails(words[:1]):
        cause = f"the label {words[0][:40]!r} isn't one finite number"
    else:
        pairs = words[":" not in words[0] :]
        word = pairs[_bisect(pairs, "0 ")]
        index = word.partition(":")[0]
        if ":" in word and index.isdecimal() and float(index) > MAX_INDEX:
            cause = f"index {index[:40]} is above the limit of {MAX_INDEX:,}"
        else:
            cause = f"{word[:40]!r} isn't index:value, with a whole index from 0 up and a finite value such as 1.5"
    return ValueError(f"line {first + at}: {cause}")


def _is_kernel(X: sparse.csr_matrix, zero_based: bool | None) -> bool:
    """Whether full rows start with an id. With the base unknown, they must also form a symmetric matrix."""
    n, width = X.shape
    if X.nnz != n * width or width < 2:
        return False
    rows = X.data.reshape(n, width)
    ids = rows[:, 0]
    if zero_based is False or np.isnan(ids).all():
        return not (np.nan_to_num(ids) % 1).any()
    if n < 2 or len(np.unique(ids)) < n or not np.isin(ids, np.arange(1, width)).all():
        return False
    corner = rows[:200, ids[:200].astype(int)]
    return bool(np.allclose(corner, corner.T, rtol=1e-4, atol=1e-6))


def _kernel(X: sparse.csr_matrix, y: np.ndarray | None, lines: np.ndarray) -> Dataset:
    n, width = X.shape
    short = np.diff(X.indptr) != width
    if short.any():
        raise ValueError(f"line {lines[short.argmax()]}: a precomputed row needs 0:id and every index to {width - 1}")
    rows = X.data.reshape(n, width)
    ids = np.nan_to_num(rows[:, 0])
    wrong = (ids != np.round(ids)) | (np.abs(ids) > MAX_INDEX)
    if wrong.any():
        raise ValueError(f"line {lines[wrong.argmax()]}: {ids[wrong.argmax()]:g} isn't a row's id")
    notes = ["The rows start with 0:id, so they are read as a precomputed kernel."]
    return Dataset(np.ascontiguousarray(rows[:, 1:]), y, False, True, ids.astype(np.int64), notes)
