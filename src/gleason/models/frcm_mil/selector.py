"""FRCM-MIL's first stage: the selection of discriminative features."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Self

import torch
from pydantic import Field
from torch import Tensor

from gleason.models.base import Bag, Example, Task
from gleason.models.baselines.abmil import Abmil, AbmilSettings
from gleason.models.recipe import Recipe


class SelectorSettings(AbmilSettings):
    hidden: int = Field(1024, ge=1)
    attention: int = Field(512, ge=1)
    dropout: float = Field(0.25, ge=0, lt=1)


class Selector(Abmil):
    """Scores tiles by gated attention (FRCM-MIL, Eq. 2). Alone, it is the ablation's Model 0.

    Keeping the top scores passes them no gradient, so it is first trained as an ABMIL.
    """

    settings_type = SelectorSettings
    recipe = Recipe(epochs=12, learning_rate=1e-4, weight_decay=4e-4)

    def __init__(self, task: Task, settings: SelectorSettings) -> None:
        super().__init__(task, settings)
        self._digest: str | None = None
        self.register_load_state_dict_post_hook(Selector._invalidate_digest)  # type: ignore[no-untyped-call]

    def compute_scores(self, bag: Bag) -> Tensor:
        """Return each tile's score before the softmax, (N,), with no gradient."""
        return self.get_or_compute(bag, "scores", lambda: self.score_tiles(bag.tiles)[1][0])

    def get_or_compute(self, bag: Bag, name: str, compute: Callable[[], Tensor]) -> Tensor:
        """Return `compute()`, cached in eval mode by `bag`, `name` and the selector's weights."""
        with torch.no_grad(), torch.autocast(bag.tiles.device.type, enabled=False):
            if self.training:
                return compute()
            return bag.get_or_compute(f"{name}-{self._get_weights_digest()}", compute)

    def prepare(self, training: Sequence[Example]) -> None:
        super().prepare(training)
        self._invalidate_digest()

    def train(self, mode: bool = True) -> Self:
        self._invalidate_digest()
        return super().train(mode)

    def _get_weights_digest(self) -> str:
        if self._digest is None:
            digest = hashlib.sha256()
            for tensor in self.state_dict().values():
                digest.update(tensor.cpu().numpy().tobytes())
            self._digest = digest.hexdigest()[:20]
        return self._digest

    def _invalidate_digest(self, *_: object) -> None:
        self._digest = None


def select_top_percent(scores: Tensor, percent: int) -> Tensor:
    """Return the sorted indices of the top `percent` of `scores`, rounded up.

    Ties go to the lower index.
    """
    count = (percent * len(scores) + 99) // 100
    return scores.argsort(descending=True, stable=True)[:count].sort().values
