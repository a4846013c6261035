"""Importance through each kind of table, and what users then do with a result."""

import io
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.harness import PEERS, best_time, call_in, print_table


def mixed_table(n_rows):
    import pandas as pd

    rng = np.random.default_rng(n_rows)
    u = rng.standard_normal((n_rows, 16)) + np.repeat(rng.standard_normal((n_rows, 4)), 4, axis=1)
    table = pd.DataFrame(u).add_prefix("x")
    for name in ("x1", "x6", "x11"):
        table[name] = np.array(list("abcde"))[np.digitize(table[name], [-1.5, -0.5, 0.5, 1.5])]
    table["x2"], table["x7"] = np.rint(5 * u[:, 2]).astype(int), table["x7"].mask(u[:, 8] > 1.5)
    return table, u[:, :8].sum(axis=1) + rng.standard_normal(n_rows)


def containers(n_rows):
    """Seconds on the fast path, and the generic path's time over that of its model calls."""
    import polars as pl
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OrdinalEncoder

    from fdfi import OTExplainer

    frame, y = mixed_table(2 * n_rows)
    row = {"rows": f"{n_rows:,}"}
    for name, table in {
        "objects": frame.to_numpy(),
        "pandas": frame,
        "Polars": pl.from_pandas(frame),
    }.items():
        data, X = table[:n_rows], table[n_rows:]
        encoder = make_column_transformer((OrdinalEncoder(), [1, 6, 11]), remainder="passthrough")
        model = make_pipeline(encoder, HistGradientBoostingRegressor(max_iter=20)).fit(
            data, y[:n_rows]
        )
        row[f"{name} (s)"] = best_time(lambda m=model, d=data, X=X: OTExplainer(m, d)(X))[0]
        if n_rows <= 2_000 or name != "objects":
            row[f"{name}, generic / model"] = overhead(model, data, X)
    return row


def overhead(model, data, X):
    from fdfi import OTExplainer

    calls = []

    def timed(table):
        start = perf_counter()
        predictions = model.predict(table)
        calls.append(perf_counter() - start)
        return predictions

    return best_time(lambda: OTExplainer(timed, data)(X), repeats=1)[0] / sum(calls)


def afterwards(n_rows, n_features, is_peer):
    """Milliseconds for each use of a result, with whichever fdfi is installed."""
    import matplotlib.pyplot as plt

    from fdfi import plots
    from fdfi.explainers import OTExplainer

    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_features)) + rng.standard_normal((n_rows, 1))
    explainer = OTExplainer(lambda rows: rows[:, 0], X, nsamples=2)
    result, ci = explainer(X), explainer.conf_int()

    def drawn(plot, *arguments):
        plot(*arguments, max_display=20, show=False)
        plt.gcf().savefig(io.BytesIO(), format="png")
        plt.close("all")

    uses = {
        "conf_int": explainer.conf_int,
        "construction and diagnostics": lambda: OTExplainer(lambda rows: rows[:, 0], X).diagnostics,
        "summary_bar": lambda: drawn(plots.summary_bar, result["phi_X"], result["se_X"]),
        "confidence_interval_plot": lambda: drawn(plots.confidence_interval_plot, ci),
    }
    with tempfile.TemporaryDirectory() as folder:
        if not is_peer:
            from fdfi import load

            path = Path(folder) / "result"
            uses["save"], uses["load"] = lambda: result.save(path), lambda: load(path)
            uses["report"] = lambda: result.report(path)
        return {name: 1000 * best_time(use, budget=1.5)[0] for name, use in uses.items()}


def run(options):
    if options.only in "tables":
        print_table("A Pipeline on 16 mixed columns", [containers(n) for n in (200, 2_000, 20_000)])
    if options.only in "results":
        rows = []
        for shape in ((200, 10), (2_000, 50), (20_000, 100)):
            ours, theirs = (
                call_in(None, afterwards, *shape, False),
                call_in(PEERS, afterwards, *shape, True),
            )
            cells = {
                use: f"{ms:.3g} ({theirs[use] / ms:.2g}x)" if use in theirs else ms
                for use, ms in ours.items()
            }
            rows.append({"rows x features": "{:,} x {}".format(*shape), **cells})
        print_table("Milliseconds, and the speed-up over PyPI's fdfi", rows)
