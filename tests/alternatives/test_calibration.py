import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LinearRegression, LogisticRegression

from fdfi import CalibratedExplainer
from validation.alternatives import coverage, noisy_rows, true_mean


def first_column(x):
    return x[:, 0]


def isotonic_interval(scores, labels, query):
    return [
        IsotonicRegression().fit([*scores, query], [*labels, added]).predict([query])[0]
        for added in (0, 1)
    ]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(1, 8), st.booleans()), min_size=1, max_size=30))
@pytest.mark.filterwarnings("ignore:y_cal holds only")
def test_venn_abers_equals_isotonic_refits_with_ties(pairs):
    scores, labels = np.array(pairs).T
    scores, queries = scores / 9, np.arange(19) / 18
    explainer = CalibratedExplainer(first_column, scores[:, None], labels, "classification")
    proba, (low, high) = explainer.predict_proba(queries[:, None], uq_interval=True)
    p0, p1 = np.transpose([isotonic_interval(scores, labels, query) for query in queries])
    np.testing.assert_allclose([low, high, proba[:, 1]], [p0, p1, p1 / (1 - p0 + p1)], atol=1e-12)
    np.testing.assert_allclose(proba.sum(axis=1), 1)


@pytest.mark.parametrize("values", [[1 / 3, 2 / 3], [1e-30, 2e-30, 0.5, 0.50001], [-3.0, 0.0, 7.5]])
def test_ties_survive_rounding_error_and_close_scores_stay_apart(values):
    rng = np.random.default_rng(0)
    ranks = rng.integers(len(values), size=200)
    labels = rng.random(200) < (ranks + 1) / (len(values) + 1)
    scores = np.array(values)[ranks, None]
    explainer = CalibratedExplainer(first_column, scores, labels, "classification")
    expected = np.transpose([isotonic_interval(ranks, labels, r) for r in range(len(values))])
    for noise in (1, 1 + 3e-16, 1 - 3e-16):
        _, interval = explainer.predict_proba(np.array(values)[:, None] * noise, uq_interval=True)
        np.testing.assert_allclose(interval, expected, atol=1e-12)


@pytest.mark.parametrize(("summary", "share"), [("lower", 0), ("mean", 0.5), ("upper", 1)])
def test_interval_summary(cancer, summary, share):
    explainer = CalibratedExplainer(
        cancer.model, cancer.x_cal, cancer.y_cal, interval_summary=summary
    )
    proba, (low, high) = explainer.predict_proba(cancer.x, uq_interval=True)
    np.testing.assert_allclose(proba[:, 1], low + share * (high - low))


@pytest.mark.parametrize("absent", [None, 0])
def test_multiclass_is_normalised_clipped_and_aligned_on_the_model(wine, absent):
    kept = (wine.y_cal != absent).to_numpy()
    x_cal, y_cal = wine.x_cal[kept], wine.y_cal[kept]
    proba, (low, high) = CalibratedExplainer(wine.model, x_cal, y_cal).predict_proba(wine.x, True)
    scores = wine.model.predict_proba(x_cal)
    ends = [
        [isotonic_interval(scores[:, k], y_cal == k, row[k]) for k in range(3)]
        for row in wine.model.predict_proba(wine.x)
    ]
    p0, p1 = np.moveaxis(ends, 2, 0)
    p = p1 / (1 - p0 + p1)
    expected = np.array([p, p0, p1]) / p.sum(axis=1, keepdims=True)
    np.testing.assert_allclose([proba, low, high], np.minimum(expected, 1), atol=1e-12)


def test_mondrian_groups_are_calibrated_apart(loans):
    groups = loans.x_cal["housing"]
    by_bins = CalibratedExplainer(loans.model, loans.x_cal, loans.y_cal, bins=groups)
    found = by_bins.predict_proba(loans.x, bins=loans.x["housing"])
    for mc in ("housing", lambda x: x["housing"]):
        by_rows = CalibratedExplainer(loans.model, loans.x_cal, loans.y_cal, mc=mc)
        np.testing.assert_array_equal(by_rows.predict_proba(loans.x), found)
    alone = CalibratedExplainer(
        loans.model, loans.x_cal[groups == "own"], loans.y_cal[groups == "own"]
    )
    owners = (loans.x["housing"] == "own").to_numpy()
    np.testing.assert_array_equal(found[owners], alone.predict_proba(loans.x[owners]))


@pytest.mark.parametrize("difficulty", [None, lambda x: 1 + x[:, 0]])
def test_intervals_are_order_statistics_of_scaled_errors(difficulty):
    rng = np.random.default_rng(0)
    (x_cal, y_cal), (x, _) = noisy_rows(rng, 100), noisy_rows(rng, 5)
    scale = difficulty or (lambda x: np.ones(len(x)))
    errors = np.sort((y_cal - true_mean(x_cal)) / scale(x_cal))
    explainer = CalibratedExplainer(true_mean, x_cal, y_cal, difficulty_estimator=difficulty)
    value, (low, high) = explainer.predict(x, uq_interval=True)
    quantiles = np.array([(errors[49] + errors[50]) / 2, errors[4], errors[95]])
    np.testing.assert_allclose([value, low, high], true_mean(x) + np.outer(quantiles, scale(x)))


def test_open_sides_are_infinite(diabetes):
    _, (low, high) = diabetes.explainer.predict(
        diabetes.x, True, low_high_percentiles=(-np.inf, 90)
    )
    assert (low == -np.inf).all() and np.isfinite(high).all()
    _, (low, high) = diabetes.explainer.predict(diabetes.x, True, low_high_percentiles=(10, np.inf))
    assert (high == np.inf).all() and np.isfinite(low).all()


@pytest.mark.parametrize(("n_cal", "options"), [(45, {}), (200, {}), (200, {"mc": 3})])
def test_intervals_cover(n_cal, options):
    found = coverage(n_cal, 200, **options)[:, : 3 if options else 1]
    errors = found.std(axis=0) / np.sqrt(len(found))
    assert (found.mean(axis=0) > 0.9 - 3 * errors).all()
    assert (found.mean(axis=0) < 0.95).all()


def test_default_difficulty_follows_the_noise_and_leaves_predictions_alone():
    rng = np.random.default_rng(0)
    calibration, (x, _) = noisy_rows(rng, 1500), noisy_rows(rng, 500)
    value, (low, high) = CalibratedExplainer(true_mean, *calibration).predict(x, True)
    assert np.corrcoef(high - low, (0.2 + 1.5 * x[:, 0]) * (1 + 2 * x[:, 3]))[0, 1] > 0.9
    plain = CalibratedExplainer(true_mean, *calibration, difficulty_estimator=None)
    np.testing.assert_allclose(value, plain.predict(x))


def test_a_perfect_model_has_intervals_of_no_width():
    x = np.random.default_rng(0).random((90, 4))
    value, interval = CalibratedExplainer(true_mean, x, true_mean(x)).predict(x[:3], True)
    np.testing.assert_allclose([value, *interval], [true_mean(x[:3])] * 3)


@pytest.mark.parametrize("options", [{}, {"mc": "sex"}])
def test_threshold_probabilities_never_fall(diabetes, options):
    explainer = CalibratedExplainer(diabetes.model, diabetes.x_cal, diabetes.y_cal, **options)
    curves = [explainer.predict_proba(diabetes.x, True, threshold=t) for t in range(0, 400, 4)]
    curves = np.array([[proba[:, 1], *interval] for proba, interval in curves])
    assert (np.diff(curves, axis=0) >= 0).all()
    assert curves[0, 0].max() < 0.5 < curves[-1, 0].min()


def test_one_threshold_is_venn_abers_on_the_output(diabetes):
    _, interval = diabetes.explainer.predict_proba(diabetes.x, True, threshold=150)
    scores, labels = -diabetes.model.predict(diabetes.x_cal), diabetes.y_cal <= 150
    expected = [isotonic_interval(scores, labels, -s) for s in diabetes.model.predict(diabetes.x)]
    np.testing.assert_allclose(interval, np.transpose(expected), atol=1e-12)


@pytest.mark.parametrize("threshold", [2.0, (1.0, 3.0)])
def test_conformal_score_splits_the_rows(threshold):
    rng = np.random.default_rng(0)
    (x_cal, y_cal), (x, _) = noisy_rows(rng, 81), noisy_rows(rng, 6)
    lower, upper = threshold if isinstance(threshold, tuple) else (-np.inf, threshold)
    first, rest = np.split(np.random.default_rng(42).permutation(81), [40])

    def score(rows):
        outcomes = true_mean(rows)[:, None] + (y_cal - true_mean(x_cal))[first]
        return ((outcomes > lower) & (outcomes <= upper)).sum(axis=1)

    labels = (y_cal[rest] > lower) & (y_cal[rest] <= upper)
    expected = [isotonic_interval(score(x_cal[rest]), labels, query) for query in score(x)]
    explainer = CalibratedExplainer(
        true_mean, x_cal, y_cal, difficulty_estimator=None, threshold_score="conformal", seed=42
    )
    _, interval = explainer.predict_proba(x, True, threshold=threshold)
    np.testing.assert_allclose(interval, np.transpose(expected), atol=1e-12)


@pytest.mark.parametrize("thresholds", [[100, 200, 100], [(90, 150), (120, 250), (50, 99)]])
def test_each_row_may_have_its_own_threshold(diabetes, thresholds):
    explainer, x = diabetes.explainer, diabetes.x[:3]
    alone = [
        explainer.predict_proba(x[i : i + 1], threshold=t)[0] for i, t in enumerate(thresholds)
    ]
    np.testing.assert_array_equal(explainer.predict_proba(x, threshold=thresholds), alone)
    np.testing.assert_array_equal(
        explainer.predict(x, threshold=thresholds), np.array(alone)[:, 1] >= 0.5
    )


def test_uncalibrated_output_is_the_models(case):
    found = case.explainer.predict(case.x, calibrated=False)
    np.testing.assert_array_equal(found, case.model.predict(case.x))


def test_mode_is_inferred():
    x = np.random.default_rng(0).random((60, 2))
    y = (x[:, 0] > 0.5).astype(int)
    bounded = LinearRegression().fit(x, 0.25 + y / 2)
    assert CalibratedExplainer(bounded, x, y).mode == "regression"
    assert (
        CalibratedExplainer(LogisticRegression().fit(x, y).predict, x, y).mode == "classification"
    )
    named = CalibratedExplainer(first_column, x, np.where(y, "yes", "no"))
    assert named.predict([[0.9, 0.0], [0.1, 0.0]]).tolist() == ["yes", "no"]


@pytest.mark.parametrize("percentiles", [(49, 51), (50, np.inf), (-np.inf, 50)])
def test_an_interval_around_the_median_holds_the_prediction(percentiles):
    rng = np.random.default_rng(0)
    explainer = CalibratedExplainer(true_mean, *noisy_rows(rng, 300))
    x, _ = noisy_rows(rng, 500)
    value, (low, high) = explainer.predict(x, True, low_high_percentiles=percentiles)
    assert ((low <= value) & (value <= high)).all()
    np.testing.assert_array_equal(value, explainer.predict(x))


def test_rows_may_mix_single_thresholds_and_open_or_closed_intervals(diabetes):
    explainer, x = diabetes.explainer, diabetes.x[:4]
    found = explainer.explore_alternatives(x, [(100, 200), 150, (-np.inf, 120), (150, np.inf)])
    for row, threshold in enumerate([(100, 200), 150, 120, (150, np.inf)]):
        alone = explainer.explore_alternatives(x[row : row + 1], threshold)[0]
        assert found[row].rules == alone.rules
    assert found[3].quantity == "probability that y > 150"
    above, below = (
        explainer.predict_proba(diabetes.x, threshold=t)[:, 1] for t in [(150, np.inf), 150]
    )
    assert np.abs(above + below - 1).mean() < 0.1
