import numpy as np
import pandas as pd
import pytest

import fdfi
from fdfi import EOTExplainer, Huber, OTExplainer, importance_sensitivity
from validation.worlds import CONTINUOUS, linear

X, Y, _ = CONTINUOUS["two correlated pairs"].sample(400, np.random.default_rng(0))
GRID = {
    "explainer_class": [OTExplainer, EOTExplainer],
    "epsilon": [0.01, 0.5],
    "loss": ["mse", Huber(2)],
    "method": ["cpi", "scpi"],
    "sampling_method": ["resample", "normal"],
}


@pytest.fixture(scope="module")
def result():
    return importance_sensitivity(linear, X[:250], X[250:], Y[250:], grid=GRID, nsamples=6)


def test_every_row_is_kept_and_equals_a_direct_run(result):
    table = result.table
    assert len(table) == 32 * 10
    assert (
        table["unused"] == np.where(table["explainer_class"] == "OTExplainer", "epsilon", "")
    ).all()
    options = {"epsilon": 0.5, "loss": Huber(2), "method": "scpi", "sampling_method": "normal"}
    direct = EOTExplainer(linear, X[:250], nsamples=6, **options)(X[250:], Y[250:])
    np.testing.assert_array_equal(table["score"][-10:], direct["phi_X"])
    assert result.summary_table.loc["X0", "worst_rank"] == 1


def test_a_plot_needs_one_exact_slice(result):
    with pytest.raises(ValueError, match="Refusing to average"):
        result.plot("epsilon", show=False)
    filters = {
        "explainer_class": EOTExplainer,
        "loss": "mse",
        "method": "cpi",
        "sampling_method": "normal",
    }
    line = result.plot("epsilon", filters, features=["X0"], show=False).lines[0]
    assert list(line.get_xdata()) == [0.01, 0.5]
    assert line.get_ydata()[0] > line.get_ydata()[1]


def test_it_saves_and_reports(result, tmp_path):
    result.save(tmp_path / "grid.fdfi")
    loaded = fdfi.load(tmp_path / "grid.fdfi")
    pd.testing.assert_frame_equal(loaded.table, result.table)
    loaded.report(tmp_path / "grid.html")
    assert "Significant in all 32" in (tmp_path / "grid.html").read_text()


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"explainer_class": EOTExplainer, "epsilon": [0.1, -1]}, "stopped at .*epsilon=-1"),
        ({"epsilon": [0.1, 1]}, "An option of these explainers"),
        ({"method": ["cpi", "both"]}, "method='both'"),
        ({}, "grid is empty"),
    ],
)
def test_an_invalid_grid_stops_before_the_model_is_called(grid, message):
    with pytest.raises(ValueError, match=message):
        importance_sensitivity(lambda _: pytest.fail("called"), X, X, grid=grid)
