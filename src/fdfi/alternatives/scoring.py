"""The model's own output on changed rows."""

from dataclasses import dataclass

from fdfi.alternatives.changes import ChangedRows
from fdfi.core.model import Model
from fdfi.core.table import Schema
from fdfi.core.types import Array


@dataclass
class Scorer:
    model: Model
    codes: Array
    output: Array

    def with_schema(self, schema: Schema) -> "Scorer":
        return (
            self
            if schema is self.model.schema
            else Scorer(self.model.with_schema(schema), self.codes, self.output)
        )

    def __call__(self, changed: ChangedRows) -> Array:
        return changed.apply(self.model.predict)
