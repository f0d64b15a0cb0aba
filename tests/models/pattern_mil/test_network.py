import copy
from dataclasses import replace

import pytest
import torch

from gleason.grades import SCORES, decide_grade
from gleason.models.base import Bag, Target, Task
from gleason.models.pattern_mil.network import PatternMil, PatternMilSettings

FEATURE_DIM = 16
POSITIONS = torch.cartesian_prod(torch.arange(15.0), torch.arange(4.0))


def generate_slide(score, generator):
    """Return a core with tumour at one end, its label, and its tiles' true classes.

    Each class lies at both ends of its own axis, so no linear classifier separates them.
    """
    classes = torch.zeros(len(POSITIONS)).long()
    if score.grade:
        tumour_count = 4 * int(torch.randint(5, 12, (), generator=generator))
        classes[:tumour_count] = score.primary - 2
        classes[: tumour_count // 3] = score.secondary - 2
    sign = 2 * torch.randint(2, (4, 1), generator=generator) - 1
    tiles = torch.randn(len(classes), FEATURE_DIM, generator=generator)
    tiles += 3 * (sign * torch.eye(4).repeat(1, FEATURE_DIM // 4))[classes]
    return Bag(tiles, POSITIONS, torch.ones(len(classes))), Target(score.grade, score), classes


def generate_cohort(seed, scores=SCORES, repeats=5):
    generator = torch.Generator().manual_seed(seed)
    return [generate_slide(score, generator) for score in scores * repeats]


def train_network(slides, parent=None, step_count=100, **settings):
    torch.manual_seed(0)
    examples = [(bag, target) for bag, target, *_ in slides]
    if parent:
        network = copy.deepcopy(parent)
        network.prepare_fine_tuning(examples)
    else:
        network = PatternMil(Task(FEATURE_DIM), PatternMilSettings(**settings))
        network.prepare(examples)
    optimiser = torch.optim.Adam(
        {"params": group.parameters, "lr": network.recipe.learning_rate * group.learning_rate_scale}
        for group in network.train().get_parameter_groups()
    )
    for _ in range(step_count):
        optimiser.zero_grad()
        indices = torch.randperm(len(examples))[: network.recipe.batch]
        network.compute_batch_loss([examples[index] for index in indices]).backward()
        optimiser.step()
    return network.eval()


def measure_tile_accuracy(network):
    matches = [network(bag).patterns.argmax(1) == classes for bag, _, classes in generate_cohort(1)]
    return torch.cat(matches).float().mean()


def measure_grade_accuracy(network):
    slides = generate_cohort(1)
    grades = [decide_grade(network(bag).logits.exp().tolist()) for bag, *_ in slides]
    return sum(g == slide[1].grade for g, slide in zip(grades, slides, strict=True)) / len(slides)


@pytest.fixture(scope="module")
def network():
    return train_network(generate_cohort(0))


def test_pattern_mil_learns_nonlinear_tile_classes_from_slide_labels(network):
    assert measure_tile_accuracy(network) > 0.93
    assert measure_grade_accuracy(network) >= 0.9


def test_pattern_mil_learns_from_grades_without_scores():
    slides = [(bag, Target(target.grade)) for bag, target, _ in generate_cohort(0)]
    assert measure_tile_accuracy(train_network(slides)) > 0.9


def test_pattern_mil_tolerates_wrong_labels():
    slides = generate_cohort(0, repeats=10)
    for index in range(0, len(slides), 7):
        slides[index] = slides[index][0], slides[index - 4][1]
    assert measure_grade_accuracy(train_network(slides)) >= 0.9


def test_pattern_mil_learns_benign_class_from_masks_without_benign_slides():
    cancers = generate_cohort(0, SCORES[1:])
    assert not train_network(cancers, step_count=2)(cancers[0][0]).patterns[:, 0].any()
    masked = [(b, replace(t, mask_fractions=torch.eye(5)[classes])) for b, t, classes in cancers]
    assert measure_tile_accuracy(train_network(masked)) > 0.93


@pytest.mark.parametrize("scores", [SCORES[:1], SCORES[1:2], SCORES[:2]])
def test_pattern_mil_gives_no_probability_to_absent_patterns(scores):
    network = train_network(generate_cohort(0, scores), step_count=3)
    assert network(generate_cohort(1)[-1][0]).patterns[:, 2:].max() < 1e-6
    assert all(parameter.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("scores", [SCORES[:2], SCORES[5:7]], ids=["low grades", "high grades"])
def test_fine_tuning_keeps_classes_that_new_labels_lack(network, scores):
    child = train_network(generate_cohort(2, scores), parent=network, step_count=20)
    assert measure_tile_accuracy(child) > 0.9
    assert measure_grade_accuracy(child) >= 0.85


def test_fine_tuning_learns_class_that_parent_lacks():
    parent = train_network(generate_cohort(0, SCORES[:2]), step_count=20)
    assert measure_tile_accuracy(train_network(generate_cohort(2), parent=parent)) > 0.9


@pytest.mark.parametrize("context", [False, True])
def test_batch_loss_equals_sum_of_slide_losses(context):
    slides = generate_cohort(0, repeats=1)
    network = train_network(slides, step_count=3, context=context)
    examples = [
        slides[2][:2],
        (Bag(slides[0][0].tiles[:3]), slides[0][1]),
        (Bag(slides[9][0].tiles[:20], POSITIONS[:20]), Target(5, None, torch.rand(20, 5) / 5)),
    ]
    expected = sum(network.loss(network(bag), target) for bag, target in examples)
    assert network.compute_batch_loss(examples).item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("tile_count", [1, 2, 35_000])
def test_pattern_mil_returns_probabilities_for_any_bag_size(network, tile_count):
    generator = torch.Generator().manual_seed(0)
    output = network(Bag(torch.randn(tile_count, FEATURE_DIM, generator=generator)))
    assert output.logits.exp().sum().item() == pytest.approx(1, abs=1e-4)
    assert torch.allclose(output.patterns.sum(1), torch.ones(tile_count), atol=1e-5)


def test_pattern_mil_is_invariant_to_tile_order_translation_and_reloading(network):
    bag = generate_cohort(1)[2][0]
    reloaded = PatternMil(Task(FEATURE_DIM), PatternMilSettings()).eval()
    reloaded.load_state_dict(network.state_dict())
    flipped = Bag(bag.tiles.flip(0), bag.grid_positions.flip(0) + 1000.25, bag.tissue)
    assert torch.allclose(reloaded(flipped).logits, network(bag).logits, atol=1e-3)
