"""Results go to standard output; notes, warnings and progress to standard error."""

import json
import logging
import sys
from collections.abc import Callable, Iterable
from typing import Any

from gpusvm.cli.options import Running
from gpusvm.messages import Mention, json_types, message_of, printable

# The arguments that have no flag of the same name.
OTHER_WORDS = {
    "C": "--cost",
    "estimator": "-s epsilon-svr",
    "pos_label": "--positive",
    "scaler": "--scale",
    "warm_start": "a rerun with --checkpoint",
}
PYTHON_ONLY = "max_iter", "multi_class"


def tell(kind: str, message: object) -> None:
    """As one line."""
    text = " ".join(with_flags(message).split())
    print(f"{kind}: {printable(text)}", file=sys.stderr, flush=True)


def notes(messages: Iterable[str], running: Running) -> None:
    if not running.quiet:
        for message in messages:
            tell("note", message)


def warning_printer() -> Callable[..., None]:
    """A `warnings.showwarning` that says each thing once, however many folds raise it."""
    seen = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            tell("warning", message)

    return show


class _Notes(logging.Handler):
    """What the library says about its compiled code."""

    running = Running()

    def emit(self, record: logging.LogRecord) -> None:
        if shows_progress(self.running) or not hasattr(record, "progress"):
            notes([record.getMessage()], self.running)


library_notes = _Notes()


def hear_library(running: Running) -> None:
    library_notes.running = running
    logging.getLogger("gpusvm").addHandler(library_notes)


def shows_progress(running: Running) -> bool:
    return sys.stderr.isatty() and not running.quiet


def result(text: str, fields: dict[str, Any], as_json: bool) -> None:
    if as_json:
        text = json.dumps(json_types(fields, keeps_infinity=True), allow_nan=False)
    if text:
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def listing(fields: dict[str, Any]) -> str:
    """A line for each field that has a value."""
    plain = json_types(fields, keeps_infinity=True)
    rows = {key.replace("_", " "): _shown(value) for key, value in plain.items() if value not in (None, [])}
    width = max(map(len, rows))
    return "\n".join(f"{key:{width}}  {value}" for key, value in rows.items())


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_shown, value[:30])) + f" and {len(value) - 30:,} more" * (len(value) > 30)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else printable(str(value))


def with_flags(source: object) -> str:
    """The message of an error, a warning or a note. Where the library mentions an argument, this shows its flag."""
    return message_of(source).worded(_as_flag)


def flag_of(name: str) -> str:
    return OTHER_WORDS.get(name) or "--" + name.replace("_", "-")


def _as_flag(mention: Mention) -> str:
    flag = flag_of(mention.name)
    value = mention.value
    if mention.name in PYTHON_ONLY:
        return f"{mention.text} in Python"
    if value is None or value is True:
        return flag
    if value is False:
        return "--no-" + flag.removeprefix("--")
    return f"{flag} {value:g}" if isinstance(value, float) else f"{flag} {value}"
