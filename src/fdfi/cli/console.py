"""Results go to standard output, and everything else to standard error."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

_OPTION_NAMES = {
    "cv": "--folds",
    "directions": "--increase or --decrease",
    "ranges": "--range",
    "allowed_levels": "--levels",
    "categorical_features": "--categorical",
}
_QUOTED_OR_WORD = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|\w+""")


def one_line(text: object) -> str:
    return " ".join(str(text).split())


def note(text: str) -> None:
    """Say what was assumed or left out."""
    print(f"note: {one_line(text)}", file=sys.stderr)


@contextmanager
def errors_in_option_names() -> Iterator[None]:
    """Let the library's errors name the command's options, instead of its own arguments."""
    try:
        yield
    except ValueError as error:
        text = _QUOTED_OR_WORD.sub(lambda match: _OPTION_NAMES.get(match[0], match[0]), str(error))
        raise ValueError(text) from error


def wrapped(*paragraphs: str) -> str:
    """Lines of prose, at the terminal's width if there is a terminal."""
    lines = "\n".join(paragraphs).split("\n")
    if not sys.stdout.isatty():
        return "\n".join(lines)
    width = min(shutil.get_terminal_size().columns, 100)
    return "\n".join(textwrap.fill(line, width, subsequent_indent="  ") for line in lines)
