"""The entropic and flow explainers: error rates, curved and mixed data, and a comparison."""

from functools import partial
from time import process_time

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from sklearn.ensemble import RandomForestRegressor

from benchmarks.harness import print_table
from fdfi import Crossfitting, EOTExplainer, FlowExplainer, OTExplainer
from validation.shapes import SHAPES
from validation.worlds import CONTINUOUS, World, equicorrelated

EXPLAINERS = {
    "OT": (OTExplainer, {}),
    "EOT": (EOTExplainer, {}),
    "EOT, automatic ε": (EOTExplainer, {"auto_epsilon": True}),
    "EOT, automatic ε, stochastic": (
        EOTExplainer,
        {"auto_epsilon": True, "stochastic_transport": True},
    ),
    "Gower": (EOTExplainer, {"cost_metric": "gower"}),
    "flow": (FlowExplainer, {}),
}
COMPARED = ("OT", "EOT", "Gower", "flow")


def build(name, model, data, **options):
    kind, own = EXPLAINERS[name]
    return kind(model, data, n_jobs=1, **own, **options)


def shrinkage(explainer, is_stochastic):
    """What ε does to a linear model's scores on Gaussian data."""
    if not isinstance(explainer, EOTExplainer) or explainer.target != "gaussian":
        return 1.0
    s = 2 / (2 + explainer.epsilon)
    variance = s**2 + 1 - s
    return (s / variance) ** 2 * (s**2 / variance) ** (1 if is_stochastic else 2)


def flagged(result, null, method=None):
    """The share of null features flagged by two-sided and by one-sided tests."""
    tests = (result.conf_int(method=method, alternative=side) for side in ("two-sided", "greater"))
    return [test["reject_null"][null].mean() for test in tests]


def error_rates(name, world, runs, crossfit=False):
    """Coverage and false positives on Gaussian data, by labels and method."""
    truth, records = world.truth("cpi", False), {}
    for seed in range(runs):
        rng, options = np.random.default_rng(seed), {"method": "both", "random_state": seed}
        (data, labels, _), (X, y, _) = (
            world.sample(n, rng) for n in (world.n_background, world.n_explained)
        )
        if crossfit:
            kind, own = EXPLAINERS[name]
            results = {"yes": Crossfitting(world.signal, data, kind, y=labels, **own, **options)()}
            target = truth * results["yes"].attenuation
        else:
            explainer = build(name, world.signal, data, **options)
            results = {"no": explainer(X), "yes": explainer(X, y)}
            target = truth * shrinkage(explainer, "stochastic" in name)
        for labelled, result in results.items():
            for method in ("cpi", "scpi"):
                test = result.conf_int(method=method)
                covered = (test["ci_lower"] <= target) & (target <= test["ci_upper"])
                record = [*flagged(result, truth == 0, method), *covered[truth > 0]]
                records.setdefault((labelled, method), []).append(record)
    means = {key: np.mean(values, axis=0) for key, values in records.items()}
    return [
        {
            "explainer": name,
            "labels": labelled,
            "method": method,
            "coverage": mean[2:].mean(),
            "worst feature": mean[2:].min(),
            "false positives": mean[:2].max(),
        }
        for (labelled, method), mean in means.items()
    ]


def gaussian_data(options):
    runs = options.runs or 150
    cases = {"two correlated pairs": list(EXPLAINERS)[1:], "AR(1)": ["EOT", "flow"]}
    for title, names in cases.items():
        rows = [row for name in names for row in error_rates(name, CONTINUOUS[title], runs)]
        print_table(f"Gaussian data, {title}", rows)
    world = CONTINUOUS["two correlated pairs"]
    rows = [row for name in ("EOT", "flow") for row in error_rates(name, world, runs // 5, True)]
    print_table("Gaussian data, cross-fitted", rows)


def null_features(options):
    """On curved data, for the true model and for a forest that also splits on noise."""
    shape, rows = SHAPES["curved"], []
    for name in COMPARED[1:]:
        rates = []
        for seed in range(options.runs or 60):
            rng = np.random.default_rng(seed)
            data, X = shape.sample(400, rng), shape.sample(200, rng)
            fitted, y = (shape.model(part) + rng.standard_normal(len(part)) for part in (data, X))
            forest = RandomForestRegressor(10, min_samples_leaf=5, random_state=0).fit(data, fitted)
            exact = build(name, shape.model, data, method="scpi", random_state=seed)
            reuse = {"flow_model": exact.flow_model} if name == "flow" else {}
            learned = build(name, forest, data, method="scpi", random_state=seed, **reuse)
            rates.append([flagged(r, [2, 4, 5]) for r in (exact(X), exact(X, y), learned(X, y))])
        titles = ("no labels", "labels", "forest, labels")
        worst = np.mean(rates, axis=0).max(axis=1)
        rows.append({"explainer": name, **dict(zip(titles, worst, strict=True))})
    print_table("False positives on curved data", rows)


def parabola(options):
    """x₁ = x₀² + noise among 18 columns of noise, in odd units. The model reads x₁."""
    rows, runs = [], options.runs or 20
    for name in COMPARED:
        records = []
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            X = rng.standard_normal((3000, 20))
            X[:, 1] = X[:, 0] ** 2 + 0.3 * X[:, 1]
            X[:, 0] *= 10.0 ** rng.integers(-4, 5)
            explainer = build(name, lambda X: X[:, 1], X[:2000], random_state=seed)
            result, checks = explainer(X[2000:]), explainer.diagnostics
            records.append(
                {
                    "x₀'s share": result["phi_X"][0] / result["phi_X"].sum(),
                    "x₀ detected": result.conf_int(alternative="greater")["reject_null"][0],
                    "worst dCor": checks.latent_independence_worst,
                    "independence GOOD": checks.latent_independence_label == "GOOD",
                    "fidelity GOOD": checks.distribution_fidelity_label == "GOOD",
                }
            )
        rows.append({"explainer": name, **pd.DataFrame(records).mean()})
    print_table("A parabola among 18 columns of noise", rows)


_CUTS = {"flag": [0.3], "grade": [-0.5, 0.6], "colour": [-0.8, 0, 0.7]}
_KINDS = ("float", "flag", "count", "grade", "colour") * 4
_LEVELS = {"grade": ["low", "mid", "high"], "colour": ["teal", "amber", "plum", "grey"]}
_SLOPES = np.array([1.0, 2.0, 0.5, 1.0, 0.7] * 4) * (np.arange(20) % 3 < 2)


def _numbers(gaussians):
    counts = np.rint(2 * np.exp(gaussians / 2))
    return np.column_stack(
        [
            np.digitize(u, _CUTS[kind]) if kind in _CUTS else count if kind == "count" else u
            for kind, u, count in zip(_KINDS, gaussians.T, counts.T, strict=True)
        ]
    )


def _mixed_table(gaussians):
    def column(kind, values):
        if kind in _LEVELS:
            return pd.Categorical.from_codes(values.astype(int), _LEVELS[kind], kind == "grade")
        return values.astype({"float": float, "flag": bool, "count": int}[kind])

    pairs = enumerate(zip(_KINDS, _numbers(gaussians).T, strict=True))
    return pd.DataFrame({f"{kind} {j}": column(kind, values) for j, (kind, values) in pairs})


def _mixed_model(table, reference):
    """Refuses any row that the population could not hold."""
    numbers = np.column_stack(
        [column.cat.codes if hasattr(column, "cat") else column for _, column in table.items()]
    )
    assert (table.dtypes == reference.dtypes).all() and np.isfinite(numbers).all()
    assert (numbers[:, np.array(_KINDS) != "float"] >= 0).all()
    return numbers @ _SLOPES


MIXED_CORRELATIONS = {
    "ten pairs at 0.7": block_diag(*[equicorrelated(2, 0.7)] * 10),
    "ten pairs at 0.9": block_diag(*[equicorrelated(2, 0.9)] * 10),
    "five blocks of four at 0.6": block_diag(*[equicorrelated(4, 0.6)] * 5),
    "one chain, AR(1) at 0.6": 0.6 ** np.abs(np.subtract.outer(range(20), range(20))),
    "all pairs at 0.4": equicorrelated(20, 0.4),
}


def mixed_world(correlation):
    return World(correlation, lambda u: _numbers(u) @ _SLOPES, _mixed_table)


def mixed_truth(world, n=20_000):
    """Half the mean squared change when each of the population's own latents is redrawn."""
    (z, redrawn), root = np.random.default_rng(0).standard_normal((2, n, 20)), world.root()
    gaussians = z @ root
    moved = [
        world.signal(gaussians + np.outer(*step))
        for step in zip((redrawn - z).T, root, strict=True)
    ]
    return root**2 @ np.mean((moved - world.signal(gaussians)) ** 2, axis=1) / 2


def gower_scores(world, seed):
    rng = np.random.default_rng(seed)
    data, X = world.sample(1000, rng)[0], world.sample(500, rng)[0]
    return build("Gower", partial(_mixed_model, reference=data), data, random_state=seed)(X)[
        "phi_X"
    ]


def mixed_tables(options):
    rows = []
    for title, correlation in MIXED_CORRELATIONS.items():
        world = mixed_world(correlation)
        truth = mixed_truth(world)
        scores = np.array([gower_scores(world, seed) for seed in range(options.runs or 5)])
        kept = scores.sum(axis=1) / truth.sum()
        misplaced = np.abs(scores / scores.sum(axis=1)[:, None] - truth / truth.sum()).sum(axis=1)
        rows.append(
            {
                "dependence": title,
                "total kept": kept.mean(),
                "least": kept.min(),
                "share misplaced": misplaced.mean() / 2,
            }
        )
    print_table("Gower on 20 mixed columns", rows)


def _compare_once(name, shape, seed):
    rng, seen = np.random.default_rng(seed), []
    data, X = shape.sample(1000, rng), shape.sample(500, rng)

    def model(table):
        seen.append(shape.numbers(table)[:, :3].copy())
        return shape.model(table)

    start = process_time()
    explainer = build(name, model, data, random_state=seed)
    result = explainer(X)
    seconds, checks = process_time() - start, explainer.diagnostics
    # Rows moved along the first three latents are those whose first three columns are new.
    moved = np.vstack(seen)
    moved = moved[~np.isin(moved[:, 1], np.r_[shape.numbers(X)[:, 1]])]
    limit = np.quantile(shape.surprise(shape.draw(100_000, rng)), 0.999)
    return {
        "worst dCor": checks.latent_independence_worst,
        "worst MMD": checks.distribution_fidelity_worst,
        "both GOOD": checks.latent_independence_label
        == checks.distribution_fidelity_label
        == "GOOD",
        "unrealistic rows": np.mean(shape.surprise(moved) > limit),
        "φ₀": result["phi_X"][0],
        "φ₁": result["phi_X"][1],
        "se₀": result["se_X"][0],
        "se₁": result["se_X"][1],
        "CPU seconds": seconds,
    }


def comparison(options):
    rows = []
    for title, shape in SHAPES.items():
        for name in COMPARED:
            records = pd.DataFrame(_compare_once(name, shape, s) for s in range(options.runs or 30))
            row = {"data": title, "explainer": name, **records.mean().round(3)}
            row["CPU seconds"] = records["CPU seconds"].median()
            for j in "₀₁":
                spread = records[f"φ{j}"].std()
                row[f"se / spread of φ{j}"] = row.pop(f"se{j}") / spread if spread else np.nan
            rows.append(row)
    print_table("Five shapes of data", rows)


def diagnostics(options):
    """How often either label is not GOOD on Gaussian data."""
    rows = []
    for n, d, runs in [
        (100, 2, 300),
        (100, 10, 300),
        (400, 10, 300),
        (100_000, 5, 5),
        (100, 800, 5),
    ]:
        alarms, runs = 0, options.runs or runs
        for seed in range(runs):
            X = np.random.default_rng(seed).standard_normal((n, d))
            X[:, 1] += X[:, 0]
            checks = build("OT", lambda X: X[:, 0], X).diagnostics
            alarms += {checks.latent_independence_label, checks.distribution_fidelity_label} != {
                "GOOD"
            }
        rows.append({"rows": n, "columns": d, "false alarms": f"{alarms} of {runs}"})
    print_table("Diagnostics on Gaussian data", rows)


def run(options):
    for case in (gaussian_data, null_features, parabola, mixed_tables, comparison, diagnostics):
        if options.only in case.__name__:
            case(options)
