"""LIBSVM's data format, parsed a block of lines at a time by Arrow's string kernels."""

import re
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gpusvm.io.data.dataset import MAX_INDEX, MAX_LEVELS, NUL_CHARACTERS, Dataset, FromIndexOne, FromIndexZero
from gpusvm.messages import argument

BLOCK = 1 << 22  # characters
LIKE_A_TABLE = (
    "no index:value pairs; this looks like a table (" + argument("format", "csv") + ", with " + argument("target") + ")"
)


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
    lines, label_counts, all_labels, counts, indices, values = (
        np.concatenate(part) for part in zip(*blocks, strict=True)
    )
    del blocks
    indptr = np.concatenate([[0], np.cumsum(counts)])
    X = sparse.csr_matrix((values, indices, indptr), shape=(len(lines), int(indices.max(initial=0)) + 1))
    X.sort_indices()

    def line_of(entry: int) -> int:
        return int(lines[np.searchsorted(indptr, entry, side="right") - 1])

    if not X.has_canonical_format:
        again = np.setdiff1d(np.flatnonzero(np.diff(X.indices) == 0) + 1, indptr)[0]
        raise ValueError(f"line {line_of(again)}: index {X.indices[again]} occurs twice")
    if (several := label_counts > 1).any() and not counts[several].any():
        raise ValueError(f"line {lines[several.argmax()]}: " + LIKE_A_TABLE)
    labels = _labels(all_labels, label_counts, lines)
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
    if labels is not None and labels.ndim > 1:
        notes.append(f"Rows have several labels, so each label from 0 to {labels.shape[1] - 1} gets a column.")
    if not (zero_based or has_zero):
        X = sparse.csr_matrix((X.data, X.indices - 1, X.indptr), shape=(len(lines), max(X.shape[1] - 1, 1)))
    X.eliminate_zeros()
    if zero_based is None:
        X = (FromIndexZero if has_zero else FromIndexOne)(X)
    return Dataset(X, labels, bool(zero_based or has_zero), False, None, notes)


def _labels(labels: np.ndarray, counts: np.ndarray, lines: np.ndarray) -> np.ndarray | None:
    """`counts` says how many of them each row has. Where some rows have several, others may have none."""
    if counts.max() > 1:
        return indicator_table(np.arange(counts.size).repeat(counts), labels, counts.size)
    if counts.any() and not counts.all():
        raise ValueError(f"line {lines[counts.argmin()]}: the row has no label, but other rows have one")
    return labels if counts.any() else None


def indicator_table(row: np.ndarray, labels: np.ndarray, rows: int) -> np.ndarray:
    """Column k is 1 where a row has the label k."""
    if (wrong := labels[(labels % 1 != 0) | (labels < 0) | (labels >= MAX_LEVELS)]).size:
        raise ValueError(
            f"where rows have several labels, each must be a whole number from 0 to {MAX_LEVELS - 1:,}, "
            f"unlike {wrong[0]:g}"
        )
    table = np.zeros((rows, max(int(labels.max()) + 1, 2)), np.int8)
    table[row, labels.astype(int)] = 1
    return table


def _parse(text: list[str], first: int) -> tuple[np.ndarray, ...]:
    """Each row's line and number of labels, all the labels, each row's number of entries, all indices and values."""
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
    label_lists = pc.split_pattern(words.take(starts[:-1][labelled]), ",")
    labels = label_lists.flatten().cast(pa.float64()).to_numpy()
    label_counts = np.zeros(len(filled), np.int64)
    label_counts[labelled] = np.diff(label_lists.offsets.to_numpy())
    is_pair = np.ones(len(words), bool)
    is_pair[starts[:-1][labelled]] = False
    pairs = pc.split_pattern(words.filter(is_pair), ":")
    if (np.diff(pairs.offsets.to_numpy()) != 2).any():
        raise ValueError("not index:value")
    indices = pc.list_element(pairs, 0).cast(pa.uint32()).to_numpy()
    values = pc.list_element(pairs, 1).cast(pa.float64()).to_numpy()
    usable = np.isfinite(values) | (np.isnan(values) & (indices == 0))
    if indices.max(initial=0) > MAX_INDEX or not (usable.all() and np.isfinite(labels).all()):
        raise ValueError("out of range")
    return filled + first, label_counts, labels, np.diff(starts) - labelled, indices.astype(np.int32), values


def _fails(text: list[str]) -> bool:
    try:
        _parse(text, 0)
    except ValueError:
        return True
    return False


def _bisect(items: list[str], prefix: str = "") -> int:
    """The position of the first item that doesn't parse as a line."""
    low = 0
    high = len(items)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _fails([prefix + item for item in items[low:middle]]) else (middle, high)
    return low


def _first_fault(text: list[str], first: int) -> ValueError:
    at = _bisect(text)
    row = text[at].partition("#")[0]
    words = row.split()
    cause: str
    if "\0" in row:
        cause = NUL_CHARACTERS
    elif ":" not in row and (len(words) > 1 or re.search("[,;|]", row)):
        cause = LIKE_A_TABLE
    elif ":" not in words[0] and _fails(words[:1]):
        cause = f"the label {words[0][:40]!r} isn't a finite number, or several with commas between them"
    else:
        pairs = words[":" not in words[0] :]
        word = pairs[_bisect(pairs, "0 ")]
        index = word.partition(":")[0]
        if ":" in word and index.isdecimal() and float(index) > MAX_INDEX:
            cause = f"index {index[:40]} is above the limit of {MAX_INDEX:,}"
        else:
            cause = f"{word[:40]!r} isn't index:value, with a whole index from 0 up and a finite value such as 1.5"
    return ValueError(f"line {first + at}: " + cause)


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
