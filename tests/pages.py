"""Running the manual's examples. As a program, this remakes the manual's pictures."""

import contextlib
import os
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if _EXAMPLE.search(page.read_text(encoding="utf-8"))
]


def run_page(page, folder):
    """Run a page's examples in order, in one namespace, and return the files that they wrote."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    with contextlib.chdir(folder):
        for example in _EXAMPLE.finditer(text):
            # Blank lines keep the page's own line numbers in tracebacks.
            source = "\n" * text.count("\n", 0, example.start(1)) + example[1]
            exec(compile(source, page, "exec"), namespace)
    return list(folder.iterdir())


if __name__ == "__main__":
    import shutil
    import tempfile

    os.environ["MPLBACKEND"] = "Agg"
    for page in PAGES:
        with tempfile.TemporaryDirectory() as scratch:
            for written in run_page(page, Path(scratch)):
                if f"]({written.name})" in page.read_text(encoding="utf-8"):
                    shutil.copy(written, page.parent)
