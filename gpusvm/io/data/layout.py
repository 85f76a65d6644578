"""Finds a text table's delimiter, its header if it has one, and its first row."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from gpusvm.io.data.dataset import listing
from gpusvm.io.data.fields import MISSING, tidy
from gpusvm.messages import argument

HEAD = 200  # lines that decide the delimiter and the header
NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
NUMBER_WITH_COMMA = re.compile(r"[+-]?\d+(\.\d{3})*,\d+")
QUOTED_THEN_SPACE = re.compile(r'"[^",;|\t]+" +[^\s,;|]')  # as R's write.table starts a line
SPACED_NUMBERS = re.compile(r"[\d.] {2,}[-+.\d]|\.\d+ [-+.\d]")
QUOTED = r' *"(?:[^"]|"")*'  # a field up to its closing mark
TABBED_FIELD = rf'(?:{QUOTED}"|(?! *")[^\t]*)'
TABBED_LINE = re.compile(rf"(?:{TABBED_FIELD}\t)*{TABBED_FIELD}")
UNCLOSED_LINE = re.compile(rf"(?:{TABBED_FIELD}\t)*{QUOTED}")

Record = tuple[int, list[str]]  # a row's line and its fields
Header = bool | Sequence[str] | None


class Layout(NamedTuple):
    names: list[str]  # "" where the header gives none
    first: int  # the first record that is data
    has_header: bool


def numbered(count: int) -> list[str]:
    """The names of columns that have no header."""
    return [f"column {j + 1}" for j in range(count)]


def records(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    reader = _reader(lines, delimiter, strict=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: a quotation mark is unclosed or misplaced ({error})") from None


def _reader(lines: Iterable[str], delimiter: str, strict: bool) -> Any:
    if delimiter == " ":
        lines = (_spaced(line) + "\n" for line in lines)
    elif delimiter == "\t":
        lines = _tabbed(iter(lines))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _tabbed(lines: Iterator[str]) -> Iterator[str]:
    """Many programs quote nothing between tabs, so there a mark that doesn't enclose its field is part of the text.

    An unclosed one starts a field of several lines, unless its line and the next are both whole rows.
    """
    head = list(islice(lines, HEAD))
    tabs = next((line.count("\t") for line in head if "\t" in line), 0)
    is_open = False
    for line, following in pairwise(chain(head, lines, ["\t" * tabs])):
        text = line.rstrip("\n")
        if is_open:
            is_open = bool(UNCLOSED_LINE.fullmatch('"' + text))
        elif '"' in text and not TABBED_LINE.fullmatch(text):
            are_rows = 0 < tabs <= min(text.count("\t"), following.count("\t"))
            if not (is_open := bool(UNCLOSED_LINE.fullmatch(text)) and not are_rows):
                line = "\t".join(map(_quoted, text.split("\t"))) + "\n"
        yield line


def _quoted(field: str) -> str:
    return field if TABBED_LINE.fullmatch(field) else '"' + field.replace('"', '""') + '"'


def _spaced(line: str) -> str:
    """Where spaces part the fields, so do tabs outside quotes."""
    return re.sub(r'("[^"]*")|\t', lambda found: found[1] or " ", line.strip())


def find_delimiter(head: list[str], decimal: str | None) -> str:
    """The candidate that splits the most lines into equally many fields. Commas lose ties: numbers hold them too."""
    lines = [line.strip() for line in head if line.strip()]

    def widths(delimiter: str) -> list[int]:
        try:
            return [len(row) for row in _reader(lines if delimiter == " " else head, delimiter, strict=False)]
        except csv.Error:
            return []

    def agreement(delimiter: str) -> int:
        return max((count for width, count in Counter(widths(delimiter)).items() if width > 1), default=0)

    if any(map(QUOTED_THEN_SPACE.match, lines[:2])) and not all("\t" in line for line in lines):
        return " "
    best = max("\t;|,", key=agreement)
    if not agreement(best):  # One column of text has spaces too, but not so regularly.
        first, *rest = widths(" ") or [0]
        return " " if rest and min(rest) >= 3 and set(rest) in ({first}, {first + 1}) else ","
    if best == "\t" and len(spaced := set(widths(" ")) - {0}) == 1:
        # Tabs alone leave ragged rows, or leave runs of spaces between numbers.
        tabbed = set(widths("\t")) - {0, 1}
        if len(tabbed) > 1 or (max(tabbed) < max(spaced) and any(map(SPACED_NUMBERS.search, lines))):
            return " "
    commas = [line for line in lines if "," in line]
    if best == "," and "," not in lines[0] and all(map(NUMBER_WITH_COMMA.fullmatch, commas)):
        if decimal:
            return "\t"  # which no line has, so there is one column
        line = [line.strip() for line in head].index(commas[0]) + 1
        raise ValueError(
            f"line {line}: {commas[0]!r} is one number or two fields; if the file has one column, name the decimal "
            "mark (" + argument("decimal", ",") + "), and otherwise the delimiter (" + argument("delimiter", ",") + ")"
        )
    return best


def find_layout(
    start: list[Record], header: Header, target: str | int | None, used: Collection[str | int], notes: list[str]
) -> Layout:
    filled = [at for at, (_, row) in enumerate(start) if any(map(tidy, row))]
    if not filled:
        raise ValueError("the file has no rows")
    lines = [start[at][0] for at in filled]
    rows = [[tidy(cell) for cell in start[at][1]] for at in filled]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    top, named = _top(rows, width, target)
    untitled = next((k for k, row in enumerate(rows[:top]) if not _is_title(row, width)), top)
    if header is None and not named:
        header = _settled(rows[top:], lines[top], target, untitled < top, notes)
    if has_header := header is None or header is True:
        names = [""] * _has_row_names(rows[top], rows[top + 1 :], target) + rows[top]
    else:
        top = untitled
        names = numbered(width) if header is False else _given(header, width, target, used)
    if top:
        role = "header" if has_header else "first row"
        notes.append(
            f"Took line {lines[top]} as the {role}, and skipped the text above it (line {listing(lines[:top])})."
        )
    return Layout(names, filled[top] + has_header, has_header)


def _top(rows: list[list[str]], width: int, target: str | int | None) -> tuple[int, bool]:
    """The first row below any title, and whether it names the target."""
    counts = [sum(map(bool, row)) for row in rows]
    fullest = max(count for count, row in zip(counts, rows, strict=True) if len(row) == width)
    wide = [k for k, count in enumerate(counts) if 2 * count > fullest or count == fullest - 1 > 1]
    # Below the first full row, a cell that spells the target is a value. So may a number be that is a position.
    last = next(k for k, count in enumerate(counts) if count == fullest and len(rows[k]) == width)
    is_position = isinstance(target, int) and target <= width
    name = None if target is None or is_position else tidy(str(target))
    if named := [k for k in wide if k <= last and name in rows[k]]:
        return named[0], True
    top = wide[0]
    if top and any(map(NUMBER.fullmatch, rows[top])) and _has_row_names(rows[top - 1], rows[top:], target):
        return top - 1, False  # one name, which isn't a title
    return top, False


def _is_title(row: list[str], width: int) -> bool:
    """A spreadsheet pads a title with empty fields."""
    return len(row) < width or not (any(row[1:]) or NUMBER.fullmatch(row[0]))


def _settled(
    rows: list[list[str]], line: int, target: str | int | None, has_gaps_above: bool, notes: list[str]
) -> bool:
    """Whether the first row is a header. Lines with gaps above it could be a title, or rows with missing values."""
    row = rows[0]
    by_position = isinstance(target, int)
    verdict = _is_header(row, rows[1:])
    if verdict or _has_row_names(row, rows[1:], target):
        return True
    mostly_words = 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in row) <= sum(map(bool, row))
    counter = [str(j) for j in range(len(row) + 1)]
    if row == counter[:-1] or (verdict is None and mostly_words and not by_position):  # pandas counts from 0
        notes.append(f"Took line {line} as the header; if it is a row, say so (" + argument("header", False) + ").")
        return True
    if verdict is None or has_gaps_above or (row == counter[1:] and by_position):
        raise ValueError(
            f"line {line} could be column names or a row; say which it is ("
            + argument("header", True)
            + " or "
            + argument("header", False)
            + ")"
        )
    notes.append(
        f"Took line {line} as a row, and numbered the columns; if it names them, say so ("
        + argument("header", True)
        + ")."
    )
    return False


def _is_header(row: list[str], below: list[list[str]]) -> bool | None:
    """None if it is doubtful. A row holds numbers, and words that occur again below them."""
    cells = {j: cell for j, cell in enumerate(row) if cell.lower() not in MISSING}
    numbers = [cell for cell in cells.values() if NUMBER.fullmatch(cell)]
    words = {j: cell for j, cell in cells.items() if cell not in numbers}
    below = [other for other in below if other != row and len(other) >= len(row)]
    again = [j for j, word in words.items() if any(other[j] == word for other in below)]
    if len(again) == len(words):
        return False
    over_numbers = any(2 * sum(bool(NUMBER.fullmatch(other[j])) for other in below) > len(below) for j in words)
    return True if not (numbers or again) or (over_numbers and 2 * len(numbers) <= len(cells)) else None


def _has_row_names(names: list[str], rows: list[list[str]], target: str | int | None) -> bool:
    """R's write.table gives its row names no field in the header.

    A matrix's may repeat. Unless they are the labels, the extra field might then come from a decimal comma instead.
    """
    longer = [row for row in rows if len(row) == len(names) + 1]
    last = max(j for j, name in enumerate(names) if name) + 1  # empty in every row if lines just end in a delimiter
    if 2 * len(longer) <= len(rows) or not any(row[last] for row in longer):
        return False
    if len({row[0] for row in longer}) == len(longer):
        return True
    joined = ([",".join(pair) for pair in pairwise(row)] for row in longer)
    has_comma = any(all(map(NUMBER_WITH_COMMA.fullmatch, column)) for column in zip(*joined, strict=True))
    return len(longer) == len(rows) and (target in (1, "column 1") or not has_comma)


def _given(names: Iterable[str], width: int, target: str | int | None, used: Collection[str | int]) -> list[str]:
    """Rows that are one field short are taken to lack the label. They may also have only the fields that are `used`."""
    names = [tidy(name) for name in names]
    if width == len(needed := [name for name in names if name in used]) < len(names):
        return needed
    if width == len(names) - 1:
        names = [name for name in names if name != str(target)]
    if width < len(names):
        raise ValueError(f"the rows have {width} fields, but {len(names)} are expected")
    return names
