import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import digamma

import fdfi

ONE = {"target_history": 1, "source_history": 1, "source_lag": 1}


def embed(x, y, z, k, length, d):
    """Next value, context and window; NaN before the series starts."""
    x, y, z = ((s - np.nanmean(s)) / np.nanstd(s, ddof=1) for s in (x, y, z))

    def past(series, ages):
        return np.column_stack([np.r_[[np.nan] * a, series[: len(series) - a]] for a in ages])

    context = np.hstack([past(y, range(1, k + 1)), past(z, [1])])
    return past(y, [0]), context, past(x, range(d, d + length))


def plain_ksg(following, context, window):
    def distances(*parts):
        points = np.hstack(parts)
        return np.abs(points[:, None] - points).max(axis=2)

    radii = np.sort(distances(following, context, window), axis=1)[:, [4]]
    spaces = [(context,), (following, context), (context, window)]
    given_all, outcome, history = (digamma((distances(*s) < radii).sum(axis=1)) for s in spaces)
    return (digamma(4) + given_all - outcome - history) / math.log(2)


def plain_gaussian(following, context, window):
    def log_density(*parts):
        design = np.hstack([np.ones_like(following), *parts])
        errors = (following - design @ np.linalg.lstsq(design, following)[0])[:, 0]
        return -0.5 * (errors**2 / errors.var() + np.log(errors.var()))

    return (log_density(context, window) - log_density(context)) / math.log(2)


@pytest.mark.parametrize(("name", "plain"), [("ksg", plain_ksg), ("gaussian", plain_gaussian)])
@given(
    seed=st.integers(0, 1000),
    n=st.sampled_from([50, 67, 300]),
    embedding=st.tuples(st.integers(1, 3), st.integers(1, 2), st.integers(1, 3)),
    gaps=st.booleans(),
)
def test_agrees_with_brute_force(name, plain, seed, n, embedding, gaps):
    x, y, z = np.random.default_rng(seed).normal(size=(3, n)).cumsum(axis=1)
    if gaps:
        x[[7, 30]] = y[20] = np.nan
    options = dict(zip(ONE, embedding, strict=True))
    test = fdfi.transfer_entropy_circular_shift_test(
        x, y, **options, condition=z, shifts=[17], estimator=name
    )
    observed, rolled = (embed(s, y, z, *embedding) for s in (x, np.roll(x, 17)))
    rows = ~np.isnan(np.hstack(observed)).any(axis=1)
    local = plain(*(part[rows] for part in observed))
    assert test.observed.local_transfer_entropy_bits == pytest.approx(local, abs=1e-9)
    rows = ~np.isnan(np.hstack(rolled)).any(axis=1)
    expected = plain(*(part[rows] for part in rolled)).mean()
    assert test.surrogate_mean_bits == pytest.approx(expected, abs=1e-9)


@pytest.fixture(scope="module")
def linear():
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    return x, np.roll(x, 1) + noise


def bits(*series, **options):
    return fdfi.continuous_transfer_entropy(*series, **ONE, **options).transfer_entropy_bits


@pytest.mark.parametrize("estimator", ["gaussian", "ksg"])
def test_equal_signal_and_noise_give_half_a_bit(linear, estimator):
    x, y = linear
    found = bits(x, y, estimator=estimator)
    assert found == pytest.approx(0.5, abs=0.03)
    assert bits(y, x, estimator=estimator) == pytest.approx(0, abs=0.02)
    assert bits(1e200 * x, 1e-200 * (y + 1000), estimator=estimator) == pytest.approx(found, 1e-5)
    assert bits(x.round(1), y.round(1), estimator=estimator) == pytest.approx(0.5, abs=0.03)
    assert bits(x, y, estimator=estimator, n_jobs=1) == bits(x, y, estimator=estimator, n_jobs=3)


def test_only_ksg_finds_a_square(linear):
    x, y = linear
    square = np.roll(x, 1) ** 2 + y - np.roll(x, 1)
    assert bits(x, square, estimator="gaussian") < 0.002
    assert bits(x, square) > 0.4
    assert bits(x, square, n_neighbors=10) != bits(x, square)


def test_degenerate_series(linear):
    x, y = linear
    with pytest.raises(ValueError, match="infinite"):
        bits(x, np.roll(x, 1), estimator="gaussian")
    assert bits(x, y, condition=2 * x, estimator="gaussian") == 0
    assert bits(x, np.arange(len(x)), estimator="gaussian") == 0
    with pytest.raises(ValueError, match=r"leaves 4 windows.*at least 5"):
        bits(x[:5], y[:5])


def test_quantile_bins():
    assert fdfi.quantile_bins([4, 1, 3, 2, 2.5], 2).tolist() == [1, 0, 1, 0, 0]
    first, second = fdfi.quantile_bins([[1, 2, None], [3, 4]], 4)
    np.testing.assert_array_equal(np.r_[first, second], [0, 1, np.nan, 2, 3])
    with pytest.raises(ValueError, match="all would fall in one"):
        fdfi.quantile_bins([0, 5, 5, 5, 5], 2)


@given(st.integers(0, 100), st.integers(2, 4), st.integers(1, 3))
def test_ordinal_patterns_number_the_rankings(seed, order, delay):
    x = np.random.default_rng(seed).integers(6, size=60)
    codes, span = fdfi.ordinal_patterns(x, order, delay=delay), (order - 1) * delay
    rankings = list(itertools.permutations(range(order)))
    windows = (x[t - span : t + 1 : delay] for t in range(span, 60))
    assert np.isnan(codes[:span]).all()
    assert codes[span:].tolist() == [
        rankings.index(tuple(window.argsort(stable=True).argsort())) for window in windows
    ]


def test_ordinal_patterns_respect_trials_and_gaps():
    codes = fdfi.ordinal_patterns([1, 9, 2, 8, np.nan, 7, 3, 6], 2, trial=list("abababab"))
    np.testing.assert_array_equal(codes, [np.nan, np.nan, 0, 1, np.nan, 1, np.nan, 1])
