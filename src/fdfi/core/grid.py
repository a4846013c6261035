"""A declared grid of analysis choices: every combination runs, and none is dropped."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fdfi.core.parallel import run_tasks

R = TypeVar("R")
#: Each parameter's declared values.
Grid: TypeAlias = Mapping[str, Sequence[Any]]
#: One value for each parameter.
Specification: TypeAlias = dict[str, Any]

MAX_SPECIFICATIONS = 100_000


def declared_values(name: str, values: Any) -> tuple[Any, ...]:
    """One parameter's values, in the order given. A lone value stands for a list of one."""
    if isinstance(values, str | type) or not isinstance(values, Iterable):
        values = [values]
    declared = tuple(
        value.item() if isinstance(value, np.generic) else value
        for value in itertools.islice(values, MAX_SPECIFICATIONS + 1)
    )
    if not declared:
        raise ValueError(f"{name} is empty; declare at least one value.")
    if len(declared) > MAX_SPECIFICATIONS:
        raise ValueError(f"{name} has more than {MAX_SPECIFICATIONS:,} values, the limit.")
    seen = set()
    for value in declared:
        if (key := repr(value)) in seen:
            raise ValueError(f"{name} lists {value_label(value)!r} more than once.")
        seen.add(key)
    return declared


def value_label(value: Any) -> Any:
    """What stands for a value in a table: classes and functions go by their names."""
    return getattr(value, "__name__", value)


def specifications(grid: Grid) -> list[Specification]:
    """The Cartesian product, with the last parameter varying fastest."""
    if (size := math.prod(map(len, grid.values()))) > MAX_SPECIFICATIONS:
        raise ValueError(
            f"The grid has {size:,} specifications; the limit is {MAX_SPECIFICATIONS:,}."
        )
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def run_grid(
    evaluate: Callable[[Specification], R],
    grid: Grid,
    *,
    check: Callable[[Specification], object] | None = None,
    n_jobs: int | None = 1,
    progress: str | None = None,
) -> list[R]:
    """Evaluate every specification, in the order of `specifications`.

    Args:
        check: A quick test that every specification must pass before any is evaluated.

    Raises:
        ValueError: One specification was invalid. The message names it.
    """
    tasks = specifications(grid)
    if check is not None:
        for specification in tasks:
            _or_abort(check, specification)
    return list(run_tasks(partial(_or_abort, evaluate), tasks, n_jobs, progress=progress))


def _or_abort(function: Callable[[Specification], R], specification: Specification) -> R:
    try:
        return function(specification)
    except (ValueError, TypeError, ArithmeticError) as error:
        named = ", ".join(f"{name}={value_label(value)!r}" for name, value in specification.items())
        raise ValueError(f"The grid was stopped at {named}: {error}") from error
