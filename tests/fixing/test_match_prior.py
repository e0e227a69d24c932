import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax

from fwba_jax import match_prior
from fwba_jax._correction import offsets as _offsets
from fwba_jax.metrics import total_variation
from fwba_jax.mitigations import balancing_threshold


def scored(n, shares, seed=0):
    """Logits that are right for equal classes."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n, p=shares)
    return 1.5 * (rng.normal(size=(n, len(shares))) + 1.5 * np.eye(len(shares))[y]), y


def shares_of(logits, offsets):
    return np.bincount((logits + offsets).argmax(axis=1), minlength=len(offsets)) / len(logits)


@pytest.mark.parametrize("prior", [[0.996, 0.004], [0.99, 0.01], [0.98, 0.01, 0.01]])
def test_rare_classes_beside_a_dominant_one_get_their_share(prior):
    logits = scored(2500, prior)[0]
    found = shares_of(logits, match_prior(logits, prior=prior))
    assert 1 - found[0] == pytest.approx(1 - prior[0], rel=0.1)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_planted_offsets_are_found_without_labels(scale):
    logits, planted = scored(4000, [0.25] * 4)[0], np.array([0, 3, -2, -500])
    offsets = match_prior(scale * (logits + planted), prior="uniform")
    np.testing.assert_allclose(offsets / scale, -planted, atol=0.25)


@pytest.mark.parametrize("classes", [2, 5])
def test_labels_give_the_prior_or_are_weighted_to_another(classes):
    uneven = np.arange(1, classes + 1) ** 2 / np.sum(np.arange(1, classes + 1) ** 2)
    (logits, y), deployed = scored(25_000, uneven), scored(20_000, uneven[::-1], 1)[0]
    np.testing.assert_allclose(shares_of(logits, match_prior(logits, y=y)), uneven, atol=0.012)
    aimed = match_prior(logits, y=y, prior=uneven[::-1])
    np.testing.assert_allclose(shares_of(deployed, aimed), uneven[::-1], atol=0.03)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("labeled", [False, True])
def test_far_tails_do_not_move_the_shares(classes, labeled):
    logits, y = scored(4000, [1 / classes] * classes)
    logits = (
        np.sinh(2 * (logits - logits.max(axis=1, keepdims=True))) * np.arange(1, classes + 1) ** 3
    )
    offsets = match_prior(logits, **{"y": y} if labeled else {"prior": np.bincount(y) / 4000})
    np.testing.assert_allclose(shares_of(logits, offsets), np.bincount(y) / 4000, atol=0.012)


def test_many_rows_are_refined_past_their_sample(monkeypatch):
    monkeypatch.setattr(_offsets, "_ROWS_TO_START", 300)
    logits = scored(20_000, [0.7, 0.2, 0.1])[0].astype(np.float32)
    np.testing.assert_allclose(
        shares_of(logits, match_prior(logits, prior="uniform")), 1 / 3, atol=0.005
    )


def test_names_and_one_column():
    logits, y = scored(500, [0.5, 0.5])
    frame, expected = (
        pd.DataFrame(logits, columns=["no", "yes"]),
        match_prior(logits, y=y, prior=0.2),
    )
    named = match_prior(frame, y=np.where(y, "yes", "no"), prior={"yes": 0.2, "no": 0.8})
    np.testing.assert_allclose(named, expected)
    np.testing.assert_allclose(match_prior(np.diff(logits)[:, 0], y=y, prior=0.2), expected)


def test_zero_probabilities_work_and_what_cannot_be_matched_is_said():
    logits = scored(3000, [0.6, 0.3, 0.1])[0]
    logits[logits < np.minimum(logits.max(axis=1, keepdims=True), -1)] = -np.inf
    np.testing.assert_allclose(
        shares_of(logits, match_prior(logits, prior="uniform")), 1 / 3, atol=0.015
    )
    with pytest.warns(UserWarning, match="still 50.0 points from the prior"):
        match_prior(np.zeros((1000, 2)), prior="uniform")


@given(arrays(float, (9, 3), elements=st.sampled_from([-np.inf, -2, 0, 0.5, 1e9])))
@pytest.mark.filterwarnings("ignore:The predicted shares")
def test_offsets_are_always_finite(logits):
    logits[:, 1] = np.maximum(logits[:, 1], -5)
    assert np.isfinite(match_prior(logits, prior=[0.2, 0.3, 0.5])).all()


def test_a_threshold_is_midway_in_a_gap_and_takes_the_nearer_side_of_a_tie():
    assert balancing_threshold(np.array([0, 1, 9, 10.0]), np.arange(4) > 1) == pytest.approx(5)
    scores = np.repeat([0, 1, 2.0], 100)
    for ones, side in ((110, 1), (190, -1)):
        assert 0 < side * (balancing_threshold(scores, np.arange(300) >= 300 - ones) - 1) < 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give the prior"),
        ({"prior": [0.5, 0.5]}, "each of the 3 classes"),
        ({"prior": [50, 30, 20]}, "between 0 and 1"),
        ({"prior": {0: 0.5, 1: 0.5}}, "share for each"),
        ({"y": list("abc")}, "data frame"),
        ({"y": [0, 1, 1]}, "3 unnamed columns"),
        ({"logits": pd.DataFrame(np.eye(3), columns=[*"abc"]), "y": [*"bbb"]}, "No labeled row"),
        ({"y": [0, 1]}, "same number of rows"),
        ({"logits": [[np.nan, 1]], "prior": 0.5}, "missing"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ValueError, match=message):
        match_prior(**{"logits": np.eye(3)} | arguments)


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_many_classes_get_the_offsets_that_the_dense_solver_finds(monkeypatch, dtype):
    shares = np.geomspace(1, 8, 120) / np.geomspace(1, 8, 120).sum()
    rng = np.random.default_rng(1)
    logits = (2 * scored(6000, shares)[0] + 4 * rng.normal(size=120)).astype(dtype)
    found = match_prior(logits, prior=shares)
    assert total_variation(shares_of(logits, found) - shares) < 0.02
    monkeypatch.setattr(_offsets, "MANY_CLASSES", 1000)
    assert np.std(found - match_prior(logits, prior=shares)) < 0.1


def test_probabilities_are_not_taken_for_logits():
    logits, y = scored(300, [0.6, 0.3, 0.1])
    chances = softmax(logits, axis=1)
    for scores, message in ((chances, "are probabilities"), (-np.log(chances), "are losses")):
        with pytest.raises(ValueError, match=message):
            match_prior(scores, prior="uniform")
    with pytest.raises(ValueError, match="worse than chance"):
        match_prior(-logits, y=y)
    found = match_prior(chances, y=y, kind="probabilities")
    np.testing.assert_allclose(found, match_prior(logits, y=y), atol=1e-6)


def test_a_prior_is_not_forced_on_a_few_rows():
    with pytest.raises(ValueError, match="too few rows"):
        match_prior([[4.0, 0.0]], prior="uniform")
    with pytest.warns(UserWarning, match="too few rows"):
        match_prior(scored(10, [0.5, 0.5])[0], prior="uniform")


def test_a_language_models_scores(data_dir):
    table = pd.read_csv(data_dir / "scores/news_zero_shot.csv")
    logits = table.drop(columns="label")
    said = (logits[1::2] + match_prior(logits[::2], prior="uniform")).idxmax(axis=1)
    truth = table.label[1::2]
    assert (said == truth).mean() >= 0.57
    assert (said.value_counts() - truth.value_counts()).abs().sum() / 2 / len(said) < 0.08
