"""The ``--groups`` option."""

from collections.abc import Collection, Sequence
from pathlib import Path

from fdfi.cli.console import note
from fdfi.cli.reading.options import ReadOptions
from fdfi.cli.reading.source import Source
from fdfi.core.checks import listing


def group_files(words: Sequence[str]) -> list[Path]:
    return [Path(word) for word in words if _is_file(word)]


def read_groups(
    words: Sequence[str], source: Source, features: Collection[str], encoding: str
) -> dict[str, list[str]] | None:
    """Each group's features, less the columns that are not among ``features``."""
    groups: dict[str, list[str]] = {}
    for word in words:
        name, _, members = word.partition("=")
        pairs = _file_pairs(Path(word), encoding) if _is_file(word) else [(name, members)]
        for group, columns in pairs:
            found = source.find_all([columns], f"In the group {group!r},")
            groups.setdefault(group, []).extend(column for column in found if column in features)
    if empty := [name for name, members in groups.items() if not members]:
        if len(empty) == len(groups):
            raise ValueError("No group in --groups has any of the features that are analysed.")
        note(f"Left out the group {listing(empty)}: none of its columns is a feature.")
    return {name: members for name, members in groups.items() if members} or None


def _is_file(word: str) -> bool:
    return "=" not in word or (len(word) < 255 and Path(word).is_file())


def _file_pairs(path: Path, encoding: str) -> list[tuple[str, str]]:
    file = Source(
        path, ReadOptions(header=None if path.suffix == ".parquet" else True, encoding=encoding)
    )
    names = [
        file.find(name, "--groups needs the columns group and feature:")
        for name in ("group", "feature")
    ]
    return list(file.read(names, categorical=names).dropna().itertuples(index=False, name=None))
