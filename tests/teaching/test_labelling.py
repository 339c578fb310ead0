import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss

from psan_flwr.model import scoring
from psan_flwr.model.novelty import Descriptors, NoveltyDetector
from psan_flwr.recipes.registry import RECIPES
from psan_flwr.teaching import confidence, label_propagation


def clusters(counts, seed=0):
    """Return the similarities and labels of one demonstration a class, and then `counts` more."""
    labels = np.r_[range(len(counts)), np.repeat(range(len(counts)), counts)]
    rng = np.random.default_rng(seed)
    images = rng.normal(size=(len(counts), 32, 32))[labels] + rng.normal(size=(len(labels), 32, 32))
    images = images.astype(np.float32)
    return RECIPES[2].similarity(images, images.reshape(len(labels), -1)), labels


def test_left_out_predictions_equal_refitting_without_each_row():
    rng = np.random.default_rng(0)
    points, values = rng.normal(size=(9, 4)), rng.normal(size=(9, 2))
    ours = label_propagation.left_out_smoother(points @ points.T) @ values
    for row, others in enumerate(~np.eye(9, dtype=bool)):
        fit = KernelRidge(alpha=0.1).fit(points[others], values[others])
        assert ours[row] == pytest.approx(fit.predict(points[[row]])[0])


@pytest.mark.parametrize("counts", [(12, 12, 12, 12), (24, 13, 7, 4), (30, 8, 0, 0)])
def test_demonstrations_name_the_clusters_against_a_wrong_model(counts):
    similarity, labels = clusters(counts)
    wrong = np.log(np.eye(4)[(labels[4:] + 1) % 4] * 0.8 + 0.05)
    predicted = label_propagation.propagate_labels(
        similarity, labels[:4], wrong, np.zeros(4, bool), model_weight=0.08
    )
    assert np.mean(predicted.argmax(axis=1) == labels[4:]) > 0.95


def test_the_captures_worth_labelling_come_from_clusters_that_were_not_shown():
    similarity, labels = clusters((10, 10, 10, 10))
    picks = label_propagation.worth_labelling(similarity, np.full((len(labels) - 2, 4), 0.25), 2)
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
    answers = sure, 0.4 * sure + 0.15, np.eye(4)[np.arange(40) % 2]
    assert list(map(confidence.doubt, answers)) == ["", "unsure", "lopsided"]


def test_a_movement_far_from_all_that_were_seen_is_unfamiliar():
    seen, fresh = np.random.default_rng(0).normal(size=(2, 40, 30))
    detector = NoveltyDetector.fit(described(seen), np.arange(40), is_cut=True)
    assert np.mean(detector.scores(described(fresh)) < 1) > 0.8
    assert (detector.scores(described(fresh + 1.5)) > 1).all()


def described(embeddings):
    return Descriptors(embeddings, *[embeddings[:, :0]] * 3)


def adapted(similarity, logits):
    """Return the pseudo-labels of a receiver without labels, and whether they are trusted."""
    scores, no_labels = log_softmax(logits, axis=1), np.zeros(0, int)
    found = label_propagation.propagate_labels(
        similarity, no_labels, scores, np.zeros(4, bool), evenness=5
    )
    return found.argmax(axis=1), confidence.is_safe_to_adapt(scores, found)


@pytest.mark.parametrize("seed", range(5))
def test_balanced_clusters_correct_a_biased_model(seed):
    similarity, labels = clusters((14, 14, 14, 14), seed)
    noise = np.random.default_rng(seed).normal(0, 1.5, (len(labels), 4))
    logits = 8 * np.eye(4)[labels] + noise + [7, 0, 0, 0]
    assert np.mean(logits.argmax(axis=1) == labels) < 0.9
    found, is_trusted = adapted(similarity, logits)
    assert is_trusted
    assert np.mean(found == labels) > 0.97


@pytest.mark.parametrize("confidence_of_model", [6, 60])
@pytest.mark.parametrize("counts", [(30, 30), (50, 2, 2, 2)])
def test_adapting_is_unsafe_if_classes_are_rare_or_absent(counts, confidence_of_model):
    similarity, labels = clusters(counts)
    assert not adapted(similarity, confidence_of_model * np.eye(4)[labels])[1]


@pytest.mark.parametrize("seed", range(5))
def test_a_source_takes_no_pseudo_label_for_a_movement_that_is_no_gesture(seed):
    similarity, labels = clusters((12, 12, 12, 40), seed)
    labelled = np.concatenate([np.flatnonzero(labels == label)[:3] for label in range(3)])
    order = np.r_[labelled, np.setdiff1d(np.arange(len(labels)), labelled)]
    kept, found = label_propagation.nearby_pseudo_labels(
        similarity[np.ix_(order, order)], labels[labelled]
    )
    assert len(kept) >= 15
    assert (found == labels[order[9:]][kept]).all()


def test_one_label_per_class_gives_a_source_no_pseudo_labels():
    similarity, labels = clusters((5, 5))
    assert not len(label_propagation.nearby_pseudo_labels(similarity, labels[:2])[0])
