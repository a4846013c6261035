"""Cross-fitted importance on public tables, each with added columns of noise.

Needs ``--data FOLDER`` with a ``tables`` folder of the files named below.
"""

from time import perf_counter

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from benchmarks.harness import print_table
from fdfi import Crossfitting

ADULT = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours", "country", "income"),
]
CTG = [
    *("LB", "AC", "FM", "UC", "DL", "DS", "DP", "ASTV", "MSTV", "ALTV", "MLTV", "Width", "Min"),
    *("Max", "Nmax", "Nzeros", "Mode", "Mean", "Median", "Variance", "Tendency", "NSP", "FileName"),
]


def encoded(model):
    text = make_column_selector(dtype_exclude=["number", "bool"])
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(make_column_transformer((encoder, text), remainder="passthrough"), model)


def forest():
    return encoded(RandomForestClassifier(min_samples_leaf=3))


#: File, how to read it, target (the last column if ``None``), and model.
TABLES = {
    "German credit": ("german.csv", {"header": None}, None, forest()),
    "Adult": (
        "adult-test.csv",
        {"names": ADULT, "skipinitialspace": True, "na_values": "?"},
        None,
        LGBMClassifier(verbose=-1),
    ),
    "Ames": ("ames_housing.csv", {"index_col": 0}, "SalePrice", LGBMRegressor(verbose=-1)),
    "California": (
        "california_housing.csv",
        {},
        "median_house_value",
        encoded(HistGradientBoostingRegressor()),
    ),
    "penguins": ("penguins.csv", {}, "species", forest()),
    "glass": ("glass.csv", {}, None, forest()),
    "cardiotocography": ("CTG-raw.csv", {"usecols": CTG}, "NSP", forest()),
    "HIV": ("hiv_sens50.csv", {}, "sens50", forest()),
}


def noise(n_rows, rng):
    gapped = np.where(rng.random(n_rows) < 0.2, np.nan, rng.standard_normal(n_rows))
    return {
        "noise normal": rng.standard_normal(n_rows),
        "noise skewed": rng.lognormal(size=n_rows),
        "noise count": rng.poisson(3, n_rows),
        "noise flag": rng.random(n_rows) < 0.3,
        "noise level": rng.choice(list("abcdef"), n_rows),
        "noise gapped": gapped,
    }


def analyse(folder, name, seed):
    file, reading, target, model = TABLES[name]
    table = pd.read_csv(folder / file, **reading).rename(columns=str)
    y = table.pop(target or table.columns[-1])
    clusters = table.pop("FileName") if "FileName" in table else None
    table = pd.concat(
        [table, pd.DataFrame(noise(len(table), np.random.default_rng(seed)), table.index)], axis=1
    )
    if not hasattr(model, "steps"):  # native categories
        text = table.select_dtypes(exclude=["number", "bool"])
        table = table.astype(dict.fromkeys(text, "category"))
    start = perf_counter()
    result = Crossfitting(model, table, y=y, clusters=clusters, method="scpi", random_state=seed)()
    return result, perf_counter() - start


def hiv_correlations(folder):
    """The mean error of the strong correlations, after decoding shuffled latents."""
    from fdfi import OTExplainer

    table = pd.read_csv(folder / "hiv_sens50.csv").drop(columns="sens50")
    transport = OTExplainer(lambda t: np.zeros(len(t)), table).transport
    before = np.triu(table.corr(), 1)
    strong, errors = np.abs(before) > 0.5, []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        decoded = transport.decode(rng.permuted(transport.background_latents, axis=0), rng)
        after = transport.background.schema.decode(decoded).corr().fillna(0).to_numpy()
        errors.append(np.abs(after - before)[strong].mean())
    row = {
        "pairs": strong.sum(),
        "mean error": np.mean(errors),
        "worst of 10 shuffles": max(errors),
    }
    print_table("HIV: correlations above 0.5", [row])


def run(options):
    if options.data is None:
        return
    folder, rows = options.data / "tables", []
    for name in (name for name in TABLES if options.only in name):
        runs = [analyse(folder, name, seed) for seed in range(options.runs or 1)]
        tests = [result.conf_int(alternative="greater").to_frame() for result, _ in runs]
        flagged = np.array([test["reject_null"].filter(like="noise") for test in tests])
        result = runs[0][0]
        rows.append(
            {
                "table": name,
                "shape": f"{result.settings['rows']:,} x {len(result.feature_names)}",
                "path": result.path,
                "seconds": np.median([seconds for _, seconds in runs]),
                "held-out R²": result.fit["r2"],
                "significant": tests[0]["reject_null"].sum(),
                "noise flagged": f"{flagged.sum()} of {flagged.size}",
                "largest": ", ".join(tests[0]["score"].nlargest(4).index),
            }
        )
        if name == "HIV":
            groups = pd.read_csv(folder / "hiv_feature_groups.csv").groupby("group")["feature"]
            print(
                result.conf_int(
                    alternative="greater",
                    groups=groups.agg(list).to_dict(),
                    multitest_method="fdr_bh",
                )
            )
            hiv_correlations(folder)
    print_table("Real tables", rows)
