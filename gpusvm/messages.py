"""Messages that know which arguments they mention, so that the command line can show its flags in their place."""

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
