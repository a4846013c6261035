"""Readers of single command-line values."""

import re
from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

_MOST_NUMBERS = 1_000_000


class WholeNumbers(Action):
    """Collects words such as ``1 2``, ``1,2`` and ``1-4`` into one list, without repeats."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, words: Any, option: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest)
        numbers = [] if earlier is self.default else list(earlier)
        for word in ",".join(words).replace(",", " ").split() or [""]:
            match = re.fullmatch(r"(\d+)(?:-(\d+))?", word)
            span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
            if not 0 < span.stop - span.start <= _MOST_NUMBERS:
                raise ArgumentError(self, f"{word!r} is not a whole number or a range such as 1-4")
            numbers += span
        setattr(namespace, self.dest, list(dict.fromkeys(numbers)))


def count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def positive(text: str) -> int:
    if not count(text):
        raise ArgumentTypeError("it must be at least 1")
    return int(text)


def rate(text: str) -> float:
    if not 0 < float(text) < 1:
        raise ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def separator(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}.get(text, text)
    if len(text) != 1:
        raise ArgumentTypeError("give one character, or tab or space")
    return text


def decimal_mark(text: str) -> str:
    text = {"point": ".", "comma": ","}.get(text, text)
    if text not in (".", ","):
        raise ArgumentTypeError("give point or comma")
    return text


def assignment(text: str) -> tuple[str, str]:
    """``NAME=VALUE``. The value may hold further equals signs, as the level ``<=50K`` does."""
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"{text!r} does not have the form COLUMN=VALUE")
    return name, value
