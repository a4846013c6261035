"""Immutable values, and the file format that stores them without pickle.

A file is a zip archive: ``record.json`` holds the format version and the fields, and each
numeric array is a ``.npy`` member. Class and field names are part of the format.
"""

import datetime
import json
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from fdfi.core.files import replacing
from fdfi.core.types import Array, FilePath

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """Base of frozen dataclasses that can be saved. Array fields become read-only.

    Fields may hold records, arrays, scalars, dates, and tuples, lists and dicts of those. A
    field with ``metadata={"saved": False}`` is left out of files and must have a default.
    """

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if isinstance(value, np.ndarray) and value.flags.writeable:
                view = value.view()
                view.flags.writeable = False
                object.__setattr__(self, name, view)

    def saved_fields(self) -> dict[str, Any]:
        return {
            f.name: getattr(self, f.name) for f in fields(self) if f.metadata.get("saved", True)
        }


class _OtherKindError(Exception):
    """A file names a class that its reader may not build."""


def save_record(record: Record, path: FilePath) -> None:
    arrays: list[Array] = []
    content = {"format": "fdfi", "version": FORMAT_VERSION, "record": _pack(record, arrays)}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr("record.json", json.dumps(content))
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load_record(path: FilePath, classes: Iterable[type[Record]]) -> Any:
    """Read a file, building no class other than those given."""
    by_name = {cls.__name__: cls for cls in classes}
    try:
        with zipfile.ZipFile(path) as archive:
            content = json.loads(archive.read("record.json"))
            if content["version"] <= FORMAT_VERSION:
                return _unpack(content["record"], archive, by_name)
    except _OtherKindError as error:
        raise ValueError(
            f"{path} holds a saved {error}, which this function does not read. Results are read "
            "by fdfi.load, and flows by FlowMatchingModel.load."
        ) from None
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError, EOFError) as error:
        raise ValueError(f"{path} is damaged, or was not saved by fdfi: {error}") from error
    raise ValueError(
        f"{path} has format version {content['version']}, and this fdfi reads up to "
        f"{FORMAT_VERSION}. Upgrade fdfi to open it."
    )


def _pack(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Record):
        packed = {name: _pack(item, arrays) for name, item in value.saved_fields().items()}
        return {"record": type(value).__name__, "fields": packed}
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "OT":
            return {"objects": _pack(value.ravel().tolist(), arrays), "shape": value.shape}
        arrays.append(np.asarray(value))
        return {"array": len(arrays) - 1}
    if isinstance(value, Mapping):
        return {"dict": [[_pack(key, arrays), _pack(item, arrays)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_pack(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, datetime.date):
        return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"seconds": value.total_seconds()}
    return str(value)  # labels such as intervals and periods


def _unpack(value: Any, archive: zipfile.ZipFile, classes: dict[str, type[Record]]) -> Any:
    def unpack(item: Any) -> Any:
        return _unpack(item, archive, classes)

    match value:
        case list():
            return [unpack(item) for item in value]
        case {"record": name} if name not in classes:
            raise _OtherKindError(name)
        case {"record": name, "fields": packed}:
            return classes[name](**{field: unpack(item) for field, item in packed.items()})
        case {"array": index}:
            with archive.open(f"{index}.npy") as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
            return array if array.ndim else array[()]
        case {"objects": items, "shape": shape}:
            return np.fromiter(unpack(items), dtype=object, count=len(items)).reshape(shape)
        case {"dict": pairs}:
            return {unpack(key): unpack(item) for key, item in pairs}
        case {"tuple": items}:
            return tuple(unpack(items))
        case {"datetime": text}:
            return datetime.datetime.fromisoformat(text)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case {"seconds": seconds}:
            return datetime.timedelta(seconds=seconds)
    return value
