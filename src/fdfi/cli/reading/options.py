"""What a user can say about a file, where the file itself leaves doubt."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command-line option of the same name. ``None`` leaves it to the file."""

    header: bool | None = None
    names: Sequence[str] = ()
    skip_lines: Collection[int] = ()
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Collection[str] = ()
    encoding: str = "utf-8"
    sheet: str | None = None
