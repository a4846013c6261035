import numpy as np
import polars as pl
import pytest

import fdfi

ONE = {"target_history": 1, "source_history": 1, "source_lag": 1}
N = 1000
RNG = np.random.default_rng(0)
X = RNG.integers(4, size=N)
Y = np.where(RNG.random(N) < 0.9, np.roll(X, 1), RNG.integers(4, size=N))
SHIFTS = fdfi.spread_shifts(N, 19)


def shift_test(source, target, **options):
    return fdfi.transfer_entropy_circular_shift_test(source, target, **ONE | options, shifts=SHIFTS)


@pytest.mark.parametrize("estimator", ["discrete", "gaussian", "ksg"])
def test_coupling_is_found_in_a_source_that_stops_early(estimator):
    test = shift_test(np.ma.array(X, mask=np.arange(N) > 300), Y, estimator=estimator)
    assert test.upper_tail_p_value == 0.05
    assert abs(test.surrogate_mean_bits) < 0.15


def test_the_grid_follows_the_definitions_with_gaps():
    source, target = np.where(np.random.default_rng(1).random((2, N)) < 0.1, np.nan, [X, Y])
    grid = {"target_histories": (1, 3), "source_histories": (1, 2), "source_lags": (1, 3)}
    table = fdfi.transfer_entropy_parameter_sensitivity(source, target, **grid, shifts=SHIFTS).table
    bits = table["transfer_entropy_bits"].to_numpy()
    rolled = np.array(
        [
            fdfi.transfer_entropy_parameter_sensitivity(np.roll(source, s), target, **grid).columns[
                "transfer_entropy_bits"
            ]
            for s in SHIFTS
        ]
    )
    centered = table["surrogate_centered_transfer_entropy_bits"].to_numpy()
    assert centered == pytest.approx(bits - rolled.mean(axis=0), abs=1e-12)
    assert table["upper_tail_p_value"].tolist() == list((1 + (rolled >= bits).sum(axis=0)) / 20)


def test_common_dropouts_are_no_finding_in_a_sparse_specification():
    both = np.random.default_rng(2).integers(12, size=(2, N))
    test = shift_test(*np.where(np.arange(N) % 347 < 120, np.nan, both), target_history=2)
    assert (test.surrogate_transfer_entropy_bits < test.observed.transfer_entropy_bits).all()
    assert test.upper_tail_p_value > 0.05
    assert "rows that both have" in test.reporting_text()


def test_surrogates_without_windows_tie_and_are_reported():
    source, target = np.where(np.arange(N) > 320, np.nan, [X, Y])
    test = shift_test(source, target)
    assert np.isnan(test.surrogate_transfer_entropy_bits).sum() == test.null.n_empty == 7
    assert test.upper_tail_p_value >= 8 / 20
    assert "7 surrogates too few windows" in test.reporting_text()
    assert np.isfinite(test.surrogate_mean_bits)
    assert sum(bar.get_height() for bar in test.plot().patches) == 12
    with pytest.raises(ValueError, match="k=1, l=1, d=1, gaps leave every surrogate"):
        fdfi.transfer_entropy_circular_shift_test(source, target, **ONE, shifts=[500])


@pytest.mark.filterwarnings("ignore:.*converting a masked element")
def test_gaps_do_not_merge_large_codes_or_hide_masks():
    masked, codes = np.ma.array(X, mask=np.arange(N) == 10), (2**60 + X).tolist()
    with_none, with_nan = ([*codes[:10], gap, *codes[11:]] for gap in (None, np.nan))
    expected = fdfi.discrete_transfer_entropy(masked, Y, **ONE).transfer_entropy_bits
    for source in (pl.Series(with_none), pl.Series(with_none).to_arrow(), with_nan, list(masked)):
        found = fdfi.discrete_transfer_entropy(source, Y, **ONE).transfer_entropy_bits
        assert found == pytest.approx(expected, abs=1e-12)


def test_a_dict_of_conditions_may_name_columns():
    data = {"x": X, "y": Y, "z": X}
    estimate = fdfi.discrete_transfer_entropy("x", "y", data=data, condition={"copy": "z"}, **ONE)
    assert estimate.transfer_entropy_bits == 0
