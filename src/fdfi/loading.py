"""Reading saved results."""

from typing import Any

from fdfi.alternatives.explanations import RECORDS as ALTERNATIVES
from fdfi.core.records import Record, load_record
from fdfi.core.types import FilePath
from fdfi.importance.result import ImportanceResult
from fdfi.inference.estimate import Estimate
from fdfi.inference.intervals import Intervals
from fdfi.sensitivity import ImportanceSensitivity
from fdfi.shapley.result import ShapleyResult
from fdfi.transfer_entropy.design import Design, Null
from fdfi.transfer_entropy.results import (
    TransferEntropyEstimate,
    TransferEntropySensitivity,
    TransferEntropyTest,
)
from fdfi.transport.diagnostics import Diagnostics

#: The only classes that a file can make `load` build.
RECORDS: tuple[type[Record], ...] = (
    *(ImportanceResult, ImportanceSensitivity, ShapleyResult, Intervals, Estimate, Diagnostics),
    *(TransferEntropyEstimate, TransferEntropyTest, TransferEntropySensitivity, Design, Null),
    *ALTERNATIVES,
)


def load(path: FilePath) -> Any:
    """Read a result that ``result.save(path)`` wrote.

    The file holds only JSON and arrays of numbers, so reading it runs no code from it. The result
    gives the same tables, intervals, filters, plots and report as the one that was saved.

    Raises:
        ValueError: The file is damaged, was not saved by fdfi, or has a newer format.
    """
    return load_record(path, RECORDS)
