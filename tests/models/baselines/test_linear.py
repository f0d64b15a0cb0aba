import numpy as np
import pytest
import torch
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import scale

from gleason.grades import decide_grade
from gleason.models.base import Bag, Target
from gleason.models.baselines.linear import PENALTIES
from tests.helpers.networks import build_network, make_random_bag


def make_examples(slides, noise):
    return [
        (Bag(noise * make_random_bag(index + 1).tiles[:2] + index % 6), Target(index % 6))
        for index in range(slides)
    ]


@pytest.mark.parametrize("slides", [20, 90])
def test_ridge_equals_scikit_learn_ridge_cv(slides):
    network, examples = build_network("linear"), make_examples(slides, 8)
    network.prepare(examples)
    means = scale([bag.tiles.double().mean(0).numpy() for bag, _ in examples])
    ridge = RidgeCV(PENALTIES).fit(means, [target.grade for _, target in examples])
    predicted = [network(bag).evidence["activation"].mean() for bag, _ in examples]
    np.testing.assert_allclose(predicted, ridge.predict(means), atol=1e-4)
    assert network.error.item() == pytest.approx((-ridge.best_score_) ** 0.5, rel=1e-4)


@pytest.mark.parametrize("slides", [1, 2, 30])
def test_ridge_fits_clean_cohort_of_any_size(slides):
    network, examples = build_network("linear"), make_examples(slides, 0.1)
    network.prepare(examples)
    for bag, target in examples:
        probabilities = network(bag).logits.exp()
        torch.testing.assert_close(probabilities.sum(), torch.tensor(1.0))
        assert decide_grade(probabilities.tolist()) == target.grade


def test_ridge_fits_expected_grade_of_soft_labels():
    network, distribution = build_network("linear"), torch.tensor([0, 0, 0.25, 0, 0.75, 0])
    examples = [(bag, Target(0, grade_distribution=distribution)) for bag, _ in make_examples(8, 1)]
    network.prepare(examples)
    assert network(examples[0][0]).evidence["activation"].mean().item() == pytest.approx(3.5)
