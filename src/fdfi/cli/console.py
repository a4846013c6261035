"""Results go to standard output, and everything else to standard error."""

import shutil
import sys
import textwrap


def one_line(text: object) -> str:
    return " ".join(str(text).split())


def note(text: str) -> None:
    """Say what was assumed or left out."""
    print(f"note: {one_line(text)}", file=sys.stderr)


def wrapped(*paragraphs: str) -> str:
    """Lines of prose, at the terminal's width if there is a terminal."""
    lines = "\n".join(paragraphs).split("\n")
    if not sys.stdout.isatty():
        return "\n".join(lines)
    width = min(shutil.get_terminal_size().columns, 100)
    return "\n".join(textwrap.fill(line, width, subsequent_indent="  ") for line in lines)
