"""The models that the command fits. Each takes a table as it was read."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from fdfi.cli.reading.values import whole_if_possible
from fdfi.core.columns import times_to_seconds

_MOST_LEVELS = 30
_MOST_ROWS_PER_TREE = 25_000


def make_model(name: str, features: pd.DataFrame, classifies: bool, seed: int) -> Pipeline:
    """An unfitted Pipeline, of steps that the tree and linear fast paths can read."""
    levels, times, numbers = (
        [name for name, dtype in features.dtypes.items() if dtype.kind in kinds]
        for kinds in ("O", "mM", "fiu")
    )
    encoder = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=_MOST_LEVELS, sparse_output=False
    )
    # Scaling makes NaN of pandas' gaps, and keeps trees' float32 from merging close values.
    branches = [("levels", encoder, levels), ("numbers", StandardScaler(), numbers)]
    if times:
        days = make_pipeline(FunctionTransformer(_days), StandardScaler())
        branches.append(("times", days, times))
    steps: list[Any] = [ColumnTransformer(branches)]
    if name in ("linear", "boosting"):  # boosting takes gaps, but not a fold of nothing else
        steps.append(SimpleImputer(add_indicator=True, keep_empty_features=True))
    return make_pipeline(*steps, _estimator(name, classifies, len(features), seed % 2**32))


def dates_as_days(features: pd.DataFrame) -> pd.DataFrame:
    """The table with numbers for dates, which keeps a model on its fast path."""
    times = [name for name, dtype in features.dtypes.items() if dtype.kind in "mM"]
    features = features.copy()
    for name in times:
        features[name] = whole_if_possible(_days(features[[name]])[:, 0])
    return features


def _days(times: pd.DataFrame) -> np.ndarray:
    seconds = [times_to_seconds(column.to_numpy()) for _, column in times.items()]
    return np.column_stack(seconds) / 86_400


def _estimator(name: str, classifies: bool, n_rows: int, seed: int) -> Any:
    if name == "linear":
        if classifies:
            return linear_model.LogisticRegression(max_iter=1000)
        return linear_model.RidgeCV(np.logspace(-2, 4, 13))
    kind = "Classifier" if classifies else "Regressor"
    if name == "boosting":
        return getattr(ensemble, f"HistGradientBoosting{kind}")(
            learning_rate=0.05,
            max_iter=150,
            max_leaf_nodes=int(np.clip(n_rows**0.5 / 3, 12, 63)),
            min_samples_leaf=10,
            max_features=0.3,
            l2_regularization=3.0,
            early_stopping=False,  # its stratified split fails on rare classes
            random_state=seed,
        )
    is_large = n_rows > _MOST_ROWS_PER_TREE
    family, share = ("RandomForest", 1 / 3) if name == "forest" else ("ExtraTrees", 1 / 2)
    return getattr(ensemble, family + kind)(
        min_samples_leaf=3,
        max_features=share,
        bootstrap=name == "forest" or is_large,
        max_samples=_MOST_ROWS_PER_TREE / n_rows if is_large else None,
        random_state=seed,
    )
