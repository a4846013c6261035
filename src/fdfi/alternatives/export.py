"""Explanations as plain Python values."""

import datetime
import math
from typing import TYPE_CHECKING, Any

from fdfi.alternatives import narrative
from fdfi.alternatives.readout import Readout
from fdfi.alternatives.tables import Context

if TYPE_CHECKING:
    from fdfi.alternatives.explanations import Explanation


def header(context: Context) -> dict[str, Any]:
    return {"kind": context.kind, "task": context.task, "settings": _plain(context.settings)}


def row_records(readout: Readout) -> list[dict[str, Any]]:
    """Each row's prediction, with a list of its rules."""
    context, cases = readout.context, readout.cases
    rows: list[dict[str, Any]] = []
    for case, (name, triple) in enumerate(
        zip(cases.names.tolist(), cases.triples.tolist(), strict=True)
    ):
        record = {
            "row": name,
            "quantity": narrative.quantity(context, cases.take(slice(case, case + 1))),
            "predicted_class": context.classes[cases.labels[case]] if context.classes else None,
        }
        record |= zip(("prediction", "uncertainty_low", "uncertainty_high"), triple, strict=True)
        rows.append(_plain(record) | {"rules": []})
    frame = readout.frame(with_row=False)
    frame["value" if readout.is_factual else "changes"] = [
        _plain(readout.changes(rule)) for rule in range(len(frame))
    ]
    columns = [
        _plain(series.tolist())
        if series.dtype.kind == "f" and not math.isfinite(series.abs().sum())
        else series.tolist()
        for _, series in frame.items()
    ]
    names = list(frame.columns)
    for owner, values in zip(readout.rules.owner.tolist(), zip(*columns, strict=True), strict=True):
        rows[owner]["rules"].append(dict(zip(names, values, strict=True)))
    return rows


def rule_lists(explanation: "Explanation") -> dict[str, list[Any]]:
    """``feature`` and ``value`` are the position and the row's own value, or lists of them."""
    readout = explanation._readout
    context, own = readout.context, readout.cases.codes[0].tolist()
    features = [[j for j in parts if j >= 0] for parts in readout.features.tolist()]
    values = [[context.value(j, own[j]) for j in parts] for parts in features]
    lists: dict[str, list[Any]] = {
        "rule": list(readout.texts),
        "feature": [parts[0] if len(parts) == 1 else parts for parts in features],
        "value": [parts[0] if len(parts) == 1 else parts for parts in values],
        "is_conjunctive": [len(parts) > 1 for parts in features],
    }
    triples = {
        "predict": readout.numbers,
        "weight": readout.verdicts.weights,
        "base_predict": readout.cases.triples,
    }
    for name, numbers in triples.items():
        lists |= {name + end: numbers[:, i].tolist() for i, end in enumerate(("", "_low", "_high"))}
    return lists


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.isoformat() if isinstance(value, datetime.date) else str(value)
