import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss

from psan_flwr.model import scoring
from psan_flwr.model.familiarity import LESSON_SLACK, Familiarity
from psan_flwr.recipes.registry import RECIPES
from psan_flwr.teaching import confidence, labelling
from psan_flwr.teaching.clusters import crispness, named_clusters
from psan_flwr.teaching.labelling import Balance

SHOWN = Balance(7, 0.08, 4, 0.5, starts_from_demonstrations=True)


def clusters(counts, seed=0):
    """Give the similarities and labels of one demonstration a class, and then `counts` more."""
    labels = np.r_[range(len(counts)), np.repeat(range(len(counts)), counts)]
    rng = np.random.default_rng(seed)
    images = rng.normal(size=(len(counts), 32, 32))[labels] + rng.normal(size=(len(labels), 32, 32))
    images = images.astype(np.float32)
    return RECIPES[2].similarity(images, images.reshape(len(labels), -1)), labels


def test_left_out_predictions_equal_refitting_without_each_row():
    rng = np.random.default_rng(0)
    points, values, weights = rng.normal(size=(9, 4)), rng.normal(size=(9, 2)), rng.uniform(1, 2, 9)
    ours = labelling.left_out_predictions(points @ points.T, values, weights)
    for row, others in enumerate(~np.eye(9, dtype=bool)):
        fit = KernelRidge(alpha=0.1).fit(points[others], values[others], weights[others])
        assert ours[row] == pytest.approx(fit.predict(points[[row]])[0])


@pytest.mark.parametrize("counts", [(12, 12, 12, 12), (24, 13, 7, 4)])
def test_demonstrations_name_the_clusters_against_a_wrong_model(counts):
    similarity, labels = clusters(counts)
    wrong = np.log(np.eye(4)[(labels[4:] + 1) % 4] * 0.8 + 0.05)
    guessed = labelling.guess_labels(similarity, labels[:4], wrong, SHOWN, np.zeros(4, bool))
    assert np.mean(guessed.argmax(axis=1) == labels[4:]) > 0.95


def test_the_captures_worth_labelling_come_from_clusters_that_were_not_shown():
    similarity, labels = clusters((10, 10, 10, 10))
    picks = labelling.worth_labelling(similarity, np.full((len(labels) - 2, 4), 0.25), 2)
    assert sorted(labels[2:][picks]) == [2, 3]


def test_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet([1, 1, 1], 50), rng.choice(3, 50, p=[0.7, 0.2, 0.1])
    ours = scoring.score(probabilities, labels)
    assert ours.balanced_accuracy == balanced_accuracy_score(labels, probabilities.argmax(axis=1))
    assert ours.macro_f1 == pytest.approx(
        f1_score(labels, probabilities.argmax(axis=1), average="macro")
    )
    assert ours.loss == pytest.approx(log_loss(labels, probabilities))


def test_doubt_flags_unsure_and_lopsided_models_only():
    sure = np.eye(4)[np.arange(40) % 4]
    answers = sure, 0.5 * sure + 0.125, np.eye(4)[np.arange(40) % 2]
    assert list(map(confidence.doubt, answers)) == ["", "unsure", "lopsided"]


def test_a_movement_far_from_all_that_were_seen_is_unfamiliar():
    seen, fresh = np.random.default_rng(0).normal(size=(2, 40, 30))
    familiarity = Familiarity.of(seen, seen[:, :0], np.arange(40), LESSON_SLACK)
    assert np.mean(familiarity.strangeness(fresh, fresh[:, :0]) < 1) > 0.8
    assert (familiarity.strangeness(fresh + 1.5, fresh[:, :0]) > 1).all()


def test_clusters_get_their_names_from_a_model_that_errs_on_most_single_captures():
    similarity, labels = clusters((15, 15, 15, 15))
    rng = np.random.default_rng(0)
    logits = np.eye(4)[labels] + rng.normal(size=(len(labels), 4)) + [2, 0, 0, 0]
    assert np.mean(logits.argmax(axis=1) == labels) < 0.5
    named = named_clusters(similarity, logits, rng)
    assert np.mean(named.argmax(axis=1) == labels) > 0.95
    assert crispness(named) == 1
