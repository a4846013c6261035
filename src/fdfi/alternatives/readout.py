"""Rules as columns of values that people read, each computed when it is first needed."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fdfi.alternatives import evidence, wording
from fdfi.alternatives.tables import EXAMPLE, GREATEST, LEAST, Cases, Context, RuleTable
from fdfi.alternatives.verdicts import Verdicts
from fdfi.core.types import Array

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Readout:
    """One value per rule in each attribute."""

    context: Context
    cases: Cases
    rules: RuleTable

    @property
    def is_factual(self) -> bool:
        return self.context.kind == "factual"

    @cached_property
    def verdicts(self) -> Verdicts:
        return Verdicts(self.context, self.cases, self.rules)

    @cached_property
    def numbers(self) -> Array:
        """As in `RuleTable`, except that a factual rule repeats its row's own prediction."""
        if not self.is_factual:
            return self.rules.numbers
        own = self.cases.triples[self.rules.owner]
        return np.hstack([own, own, self.rules.numbers[:, [LEAST, GREATEST]]])

    @cached_property
    def part_texts(self) -> Array:
        return wording.part_texts(self.context, self.cases, self.rules)

    @cached_property
    def texts(self) -> list[str]:
        return wording.join_parts(self.part_texts, " & ")

    @cached_property
    def features(self) -> Array:
        return evidence.features_of(self.context, self.rules)

    @cached_property
    def example_codes(self) -> Array:
        return evidence.example_codes(self.context, self.cases, self.rules)

    @cached_property
    def support(self) -> Array:
        return evidence.calibration_support(self.context, self.rules)

    @cached_property
    def plausibility(self) -> Array:
        return evidence.plausibility(self.context, self.cases, self.rules)

    @cached_property
    def change_texts(self) -> list[str]:
        """Each example as ``feature = value`` pairs."""
        texts = np.full(self.features.shape, None)
        for position in np.unique(self.features[self.features >= 0]).tolist():
            cells, name = self.features == position, self.context.columns[position].name
            codes, members = np.unique(self.example_codes[cells], return_inverse=True)
            words = [f"{name} = {wording.value_text(self.context, position, c)}" for c in codes]
            texts[cells] = np.array(words, dtype=object)[members]
        return wording.join_parts(texts, ", ")

    def changes(self, rule: int) -> dict[Hashable, Any]:
        columns = self.context.columns
        cells = zip(self.features[rule].tolist(), self.example_codes[rule].tolist(), strict=True)
        return {columns[j].name: self.context.value(j, code) for j, code in cells if j >= 0}

    def frame(self, with_row: bool) -> "pd.DataFrame":
        import pandas as pd

        verdicts, numbers = self.verdicts, self.numbers
        table: dict[str, Any] = {"row": self.cases.names[self.rules.owner]} if with_row else {}
        table |= {"rule": self.texts, "size": self.rules.sizes}
        if self.is_factual:
            table["value"] = self.change_texts
            table |= zip(("weight", "weight_low", "weight_high"), verdicts.weights.T, strict=True)
        else:
            table |= {"verdict": verdicts.names, "ensured": verdicts.is_ensured}
        names = ("prediction", "uncertainty_low", "uncertainty_high")
        table |= zip(names, numbers.T[:3], strict=True)
        if not self.is_factual:
            table |= {"weight": verdicts.weights[:, 0], "changes": self.change_texts}
            table["example_prediction"] = numbers[:, EXAMPLE]
        table |= {"calibration_support": self.support, "plausibility": self.plausibility}
        return pd.DataFrame(table)

    def summary(self) -> "pd.DataFrame":
        """One line per explained row."""
        import pandas as pd

        cases, context, verdicts = self.cases, self.context, self.verdicts
        table: dict[str, Any] = {"row": cases.names}
        if context.class_names:
            table["class"] = np.array(context.class_names, dtype=object)[cases.labels]
        names = ("prediction", "uncertainty_low", "uncertainty_high")
        table |= zip(names, cases.triples.T, strict=True)
        counted: dict[str, Array | slice] = {"rules": slice(None)}
        if not self.is_factual:
            flipped = "lower" if context.task == "regression" else "counter"
            counted |= {flipped: verdicts.is_counter, "ensured": verdicts.is_ensured}
        for name, chosen in counted.items():
            table[name] = np.bincount(self.rules.owner[chosen], minlength=len(cases.labels))
        return pd.DataFrame(table)
