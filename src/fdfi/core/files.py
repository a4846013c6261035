"""Writing files whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fdfi.core.types import FilePath


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path that takes the place of ``path`` once the block succeeds."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    scratch = target.with_name(f".{os.urandom(4).hex()}-{target.name}")
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
