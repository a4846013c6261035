"""Type aliases."""

from os import PathLike
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
#: A 2-D NumPy array, or a pandas, Polars or Arrow table.
Table: TypeAlias = Any
FilePath: TypeAlias = str | PathLike[str]
