"""The inputs, outputs and base class of every network."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gleason.grades import GRADES, GleasonScore, Specimen
from gleason.models.recipe import Recipe, Settings

TensorCache = Callable[[str, Callable[[], Tensor]], Tensor]


def compute_uncached(key: str, compute: Callable[[], Tensor]) -> Tensor:
    """Return `compute()` and ignore `key`: the `TensorCache` that stores nothing."""
    return compute()


class InMemoryCache(dict[str, Tensor]):
    """A `TensorCache` for one slide. A missing key is requested from `fallback`, then stored."""

    def __init__(self, fallback: TensorCache = compute_uncached) -> None:
        super().__init__()
        self._fallback = fallback

    def __call__(self, key: str, compute: Callable[[], Tensor]) -> Tensor:
        if key not in self:
            self[key] = self._fallback(key, compute)
        return self[key]


@dataclass(frozen=True)
class Bag:
    """One slide's tiles.

    Attributes:
        tiles: (N, D) float32 features, or (N, H, W, 3) uint8 pixels sorted darkest first.
        grid_positions: (N, 2), each tile's x and y in tile widths. Other tools' features may
            have none.
        tissue: (N,), each tile's tissue fraction. Other tools' features may have none.
        get_or_compute: Caches a tensor for this slide across epochs and folds. The key must
            identify everything else that the tensor depends on.
        seed: In training, the seed for this slide's augmentation in this step. It does not depend
            on how slides are divided among micro-batches and processes.
    """

    tiles: Tensor
    grid_positions: Tensor | None = None
    tissue: Tensor | None = None
    get_or_compute: TensorCache = compute_uncached
    seed: int | None = None


@dataclass(frozen=True)
class Target:
    """A slide's labels.

    Attributes:
        grade: The ISUP grade, 0 to 5.
        score: The Gleason score, if the label has one.
        mask_fractions: (N, 5), the fraction of each tile that a mask marks as benign, pattern 3,
            4 or 5, or cancer of no stated pattern. The remainder of a row is unannotated.
        grade_distribution: (6,), soft-label probabilities from a reader panel or a parent model.
            If present, losses train on it in place of `grade`.
    """

    grade: int
    score: GleasonScore | None = None
    mask_fractions: Tensor | None = None
    grade_distribution: Tensor | None = None

    def get_distribution(self, device: torch.device) -> Tensor:
        """Return `grade_distribution`, or else `grade` as a one-hot vector, (6,), on `device`."""
        if self.grade_distribution is None:
            return _get_one_hot_vectors(device)[self.grade]
        return self.grade_distribution.to(device)


@cache
def _get_one_hot_vectors(device: torch.device) -> tuple[Tensor, ...]:
    with torch.inference_mode(False):
        return torch.eye(len(GRADES), device=device).unbind()


Example = tuple[Bag, Target]


@dataclass(frozen=True)
class Output:
    """A network's prediction for one slide.

    Attributes:
        logits: (6,). Their softmax is the grade probabilities.
        evidence: Named per-tile maps, (N,) or (N, h, w), with NaN for a tile that was not scored.
            Reports show the first.
        patterns: (N, 4), each tile's probabilities of benign and of patterns 3, 4 and 5.
        extras: Any other tensors that the network's `loss` needs.
    """

    logits: Tensor
    evidence: dict[str, Tensor] = field(default_factory=dict)
    patterns: Tensor | None = None
    extras: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Task:
    """What a network is built for.

    Attributes:
        width: The feature dimension, or 3 for pixels.
        specimen: The specimen type, which selects the Gleason rules.
    """

    width: int
    specimen: Specimen = "biopsy"


@dataclass(frozen=True)
class ParameterGroup:
    """Parameters that train at multiples of the recipe's learning rate and weight decay."""

    parameters: Iterable[nn.Parameter]
    learning_rate_scale: float = 1.0
    weight_decay_scale: float = 1.0


def compute_cross_entropy(logits: Tensor, distribution: Tensor) -> Tensor:
    """Return the cross-entropy of `logits` (..., 6) against `distribution` (..., 6), as (...,)."""
    # The mask keeps a logit of -inf for an impossible grade from giving 0 * inf = NaN.
    log_probabilities = F.log_softmax(logits.float(), -1).masked_fill(distribution == 0, 0)
    return -(distribution * log_probabilities).sum(-1)


class Network(nn.Module):
    """A method's network, loss and default recipe.

    A subclass must implement `forward`; every other method is optional. The constructor does no
    I/O, and everything that the network learns is in its `state_dict`.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    recipe: ClassVar[Recipe] = Recipe()

    def __init__(self, task: Task, settings: Any) -> None:
        super().__init__()

    def forward(self, bag: Bag) -> Output:
        """Return the prediction for the slide in `bag`."""
        raise NotImplementedError

    def loss(self, output: Output, target: Target) -> Tensor:
        """Return one slide's scalar loss. The default is the cross-entropy of `output.logits`."""
        return compute_cross_entropy(output.logits, target.get_distribution(output.logits.device))

    def can_batch(self, examples: Sequence[Example]) -> bool:
        """Return whether `examples`, two or more slides of one step, may share a forward pass.

        The trainer adds slides to a micro-batch while this is true, so it bounds the memory of
        `compute_batch_loss`. The default passes one slide at a time.
        """
        return False

    def compute_batch_loss(self, examples: Sequence[Example]) -> Tensor:
        """Return the sum of the training losses of `examples`, one micro-batch, as a scalar.

        Override this together with `can_batch` to compute several slides at once. Validation
        always uses `forward` and `loss`.
        """
        first, *others = (self.loss(self(bag), target) for bag, target in examples)
        return sum(others, first)

    @property
    def pretrained_backbone(self) -> str | None:
        """The Hugging Face repository of the weights for `load_backbone`, if any."""
        return None

    def load_backbone(self, weights: Mapping[str, Tensor]) -> None:
        """Load `weights`, the state dictionary of `pretrained_backbone`."""
        raise NotImplementedError

    def prepare(self, training: Sequence[Example]) -> None:
        """Fit, before gradient descent, on `training`, whose items are read from disk on access."""

    def prepare_fine_tuning(self, training: Sequence[Example]) -> None:
        """Adapt a parent model's loaded weights to `training`. It replaces `prepare`."""

    def stages(self) -> Sequence["Network"]:
        """Return the networks that gradient descent trains, in order."""
        return [self]

    def get_trainable_parameters(self) -> Iterable[nn.Parameter]:
        """Return the parameters that this stage updates."""
        return (parameter for parameter in self.parameters() if parameter.requires_grad)

    def get_parameter_groups(self) -> Sequence[ParameterGroup]:
        """Return the optimiser's groups. The default is one, of `get_trainable_parameters`."""
        return [ParameterGroup(self.get_trainable_parameters())]
