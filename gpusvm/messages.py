"""Text for users. A message knows which arguments it mentions, so that the command line can show its flags instead."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self


class Mention(NamedTuple):
    text: str  # as a Python user reads it
    name: str
    value: Any  # None if the message leaves it open


class Message(str):
    """An ordinary string, for an error, a warning or a note. Joining with + keeps the mentions, as f-strings don't."""

    parts: tuple[str | Mention, ...]

    def __new__(cls, *pieces: str | Mention) -> Self:
        parts = tuple(part for piece in pieces for part in (piece.parts if isinstance(piece, Message) else [piece]))
        message = super().__new__(cls, "".join(part.text if isinstance(part, Mention) else part for part in parts))
        message.parts = parts
        return message

    def __add__(self, other: str) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message(other, self)

    def worded(self, wording: Callable[[Mention], str]) -> str:
        return "".join(wording(part) if isinstance(part, Mention) else part for part in self.parts)


def argument(name: str, value: Any = None, text: str | None = None) -> Message:
    """By default it reads name=value, or name=... without a value."""
    shown = f"{value:g}" if isinstance(value, float) else repr(value)
    return Message(Mention(text or f"{name}={'...' if value is None else shown}", name, value))


def message_of(source: object) -> Message:
    """That of an error or a warning, or a note itself."""
    text = source.args[0] if isinstance(source, BaseException) and len(source.args) == 1 else source
    return text if isinstance(text, Message) else Message(str(source))


def printable(text: str) -> str:
    """With control characters, which a file may bring, spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def json_types(value: Any, keeps_infinity: bool = False) -> Any:
    """NaN becomes null. So does infinity, unless it is kept as a string."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: json_types(item, keeps_infinity) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_types(item, keeps_infinity) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value) if keeps_infinity and math.isinf(value) else None
    return value if isinstance(value, str | int | float | None) else str(value)
