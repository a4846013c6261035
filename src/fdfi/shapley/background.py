"""Reading the rows to explain so that they line up with the background."""

from fdfi.core.checks import listing
from fdfi.core.containers import container_of
from fdfi.core.model import Model
from fdfi.core.table import Schema
from fdfi.core.types import Array, Table


def read_beside(model: Model, X: Table) -> tuple[Schema, Array]:
    """The codes of ``X`` in the model's schema, and a schema that covers them."""
    # An array background is matched by position, which a reordered table would defeat.
    if model.schema.container == "numpy" and (container := container_of(X)) != "numpy":
        given = list(X.column_names if container == "pyarrow" else X.columns)
        trained = list(model.input_schema()[0].names)
        if given != trained and set(given) == set(trained):
            raise ValueError(
                "data is an array, so the columns of X must be in the order of training: "
                f"{listing(trained)}."
            )
    return model.schema.read(X)
