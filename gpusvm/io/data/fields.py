"""Decides whether a column of a text table holds numbers, and what they are."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpusvm.messages import argument

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "(null)", "\\n", "?")
# Among words, these may be levels.
MISSING_NUMBER = r"(?i)^(none|nil|missing|unknown|n\.?d\.?|\.+|-+|–|—|#(div/0!|value!|num!|ref!|null!|name\?))$"
MARKS = (".", ",")


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().strip("\ufeff\u200b")


def lookalikes(words: Iterable[str]) -> list[str]:
    """The words that are probably one word typed in several ways."""
    groups: dict[str, list[str]] = {}
    for word in words:
        groups.setdefault(unicodedata.normalize("NFKC", word).casefold().rstrip(". "), []).append(word)
    return [word for group in groups.values() if len(group) > 1 for word in group]


def _matches(words: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(words, pattern).to_numpy(zero_copy_only=False)


def _numbers(words: pa.Array, mark: str) -> np.ndarray:
    """The words' values under one decimal mark, with NaN for those that have none."""
    group = "[, ']" if mark == "." else "[. ']"
    point = re.escape(mark)
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    valid = _matches(words, rf"(?i)^[+-]?(({whole}({point}\d*)?|{point}\d+)(e[+-]?\d+)?%?|inf|infinity)$")
    chosen = words.filter(valid)
    plain = pc.replace_substring(pc.replace_substring_regex(chosen, f"{group}|%", ""), mark, ".")
    values = np.full(len(words), np.nan)
    values[valid] = plain.cast(pa.float64()).to_numpy() / np.where(_matches(chosen, "%"), 100, 1)
    return values


class Column:
    """A column as its distinct spellings, each read once under both decimal marks."""

    def __init__(self, name: str, cells: pa.ChunkedArray, lines: np.ndarray) -> None:
        self.name = name
        self.lines = lines
        encoded = cells.combine_chunks().dictionary_encode()
        self.codes = encoded.indices.to_numpy()
        self.words = words = pc.utf8_trim_whitespace(encoded.dictionary)
        self.missing = pc.is_in(pc.ascii_lower(words), pa.array(MISSING)).to_numpy(zero_copy_only=False)
        self.counts = np.bincount(self.codes, minlength=len(words))
        try:
            point = words.filter(~self.missing).cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            for pattern, plain in (
                ("−", "-"),
                ("[\u00a0\u202f\u2009]", " "),
                ("’", "'"),
                (r"^([(+-]?)[$€£¥] ?", r"\1"),
                (r" ?[$€£¥]$", ""),
                (" %$", "%"),
                (r"^\(([\d.,]+)\)$", r"-\1"),
            ):
                words = pc.replace_substring_regex(words, pattern, plain)
            self.values = {mark: _numbers(words, mark) for mark in MARKS}
            self.blank = self.missing | _matches(words, MISSING_NUMBER)
        else:
            self.values = {mark: np.full(len(words), np.nan) for mark in MARKS}
            self.values["."][~self.missing] = point
            rest = ~self.missing & _matches(words, r"^[^.]*$|^[+-]?[1-9]\d{0,2}\.\d{3}$")
            self.values[","][rest] = _numbers(words.filter(rest), ",")
            self.blank = self.missing
        self.fits = [mark for mark in MARKS if (~np.isnan(self.values[mark]) | self.blank).all()]

    def where(self, spellings: np.ndarray) -> str:
        """Names the first cell with one of these spellings."""
        row = spellings[self.codes].argmax()
        return f"line {self.lines[row]}: {self.words[self.codes[row]].as_py()[:40]!r} in column {self.name!r}"

    def has_comma(self) -> bool:
        return bool(_matches(self.words, ",").any())

    def text(self) -> pd.Series:
        words = np.array([tidy(word) for word in self.words.to_pylist()], object)
        words[self.missing] = None
        return pd.Series(words[self.codes], dtype=object)

    def numbers(self, marks: list[str], decimal: str | None, notes: list[str]) -> np.ndarray | None:
        """The values, or None for text. `marks` are those that the rest of the file allows."""
        fits = [mark for mark in self.fits if decimal in (None, mark)]
        if not fits:
            self._check_text(decimal, notes)
            return None
        if len(fits) == 2:
            differs = (self.values["."] != self.values[","]) & ~self.blank
            if differs.any() and len(marks) != 1:
                raise ValueError(
                    f"{self.where(differs)} has either a decimal mark or a thousands separator; "
                    "name the decimal mark (" + argument("decimal", ".") + " or " + argument("decimal", ",") + ")"
                )
            fits = marks or fits
        values = self.values[fits[0]]
        if np.isinf(values).any():
            raise ValueError(f"{self.where(np.isinf(values))} is infinite; correct it, or leave the cell empty")
        return values[self.codes]

    def _check_text(self, decimal: str | None, notes: list[str]) -> None:
        """A stray word mustn't quietly turn a column of measurements into levels."""
        unread = min((np.isnan(self.values[mark]) for mark in ([decimal] if decimal else MARKS)), key=self.counts.dot)
        numeric = ~(np.isnan(self.values["."]) & np.isnan(self.values[","]))
        stray = unread & ~self.blank
        share = self.counts[numeric].sum() / self.counts[~self.blank].sum()
        if share == 1:
            raise ValueError(
                f"{self.where(stray)} has another decimal mark than expected; use one (" + argument("decimal") + ")"
            )
        if share >= 0.9 and numeric.sum() > 10:
            raise ValueError(
                f"{self.where(stray)} isn't a number, unlike the rest; correct it, or drop the column ("
                + argument("drop")
                + ")"
            )
        if share >= 0.5:
            notes.append(f"Read a column as text because of {self.where(stray)}, which isn't a number.")
