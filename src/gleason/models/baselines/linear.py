"""Ridge regression on each slide's mean feature."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gleason.grades import GRADES
from gleason.models.base import Bag, Example, Network, Output, Task
from gleason.models.layers.ordinal import compute_grade_logits
from gleason.models.recipe import Recipe, Settings
from gleason.models.standardise import compute_inverse_std, sample_evenly

MAX_SLIDES = 16_384
PENALTIES = [10 ** (power / 4) for power in range(25)]
MIN_ERROR = 0.1


class Ridge(Network):
    """Predicts the grade as a number y, with a normal error whose SD is measured by leave-one-out.

        P(grade >= g) = Phi((y - (g - 1/2)) / SD)

    A tile's evidence is its own y, and the slide's y is their mean. A soft label is fitted by its
    expected grade.
    """

    error: Tensor
    recipe = Recipe(mixed_precision=False)

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.regression = nn.Linear(task.width, 1).requires_grad_(False)
        self.register_buffer("error", torch.ones(()))

    def stages(self) -> Sequence[Network]:
        return []

    def prepare(self, training: Sequence[Example]) -> None:
        rows = torch.empty(min(len(training), MAX_SLIDES), self.regression.in_features).double()
        grades = torch.empty_like(rows[:, 0])
        grade_values = torch.arange(len(GRADES), dtype=torch.float32)
        for index, (bag, target) in enumerate(sample_evenly(training, MAX_SLIDES)):
            rows[index] = bag.tiles.mean(0)
            grades[index] = target.get_distribution(rows.device) @ grade_values
        variance, mean = torch.var_mean(rows, 0, correction=0)
        gain = compute_inverse_std(variance)
        weights, error = fit_ridge(rows.sub_(mean).mul_(gain), grades - grades.mean())
        self.regression.weight.copy_(weights * gain)
        self.regression.bias.copy_(grades.mean() - mean @ (weights * gain))
        self.error.copy_(error.clamp_min(MIN_ERROR))

    def forward(self, bag: Bag) -> Output:
        predicted = self.regression(bag.tiles)[:, 0].float()
        thresholds = torch.arange(1, len(GRADES), device=predicted.device) - 0.5
        at_least = torch.special.ndtr((predicted.mean() - thresholds) / self.error)
        return Output(compute_grade_logits(at_least), {"activation": predicted})


def fit_ridge(rows: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a ridge regression at the penalty with the lowest leave-one-out error.

    The result equals that of scikit-learn's `RidgeCV`, which takes over twice as long on
    thousands of rows.

    Args:
        rows: (n, D) centred features.
        values: (n,) centred targets.

    Returns:
        The weights, (D,), and the leave-one-out RMSE.
    """
    eigenvalues, eigenvectors = torch.linalg.eigh(rows.T @ rows)
    rotated = rows @ eigenvectors
    inverses = 1 / (eigenvalues[:, None] + rows.new_tensor(PENALTIES))
    weights = inverses * (values @ rotated)[:, None]
    leverage = 1 / len(rows) + rotated.square() @ inverses
    residuals = (values[:, None] - rotated @ weights) / (1 - leverage).clamp_min(1e-12)
    error, best_index = residuals.square().mean(0).min(0)
    return eigenvectors @ weights[:, best_index], error.sqrt()
