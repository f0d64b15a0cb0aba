"""Pattern-mil: a Gleason pattern for every tile, and the grade that follows from the patterns."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector
from torch.nn.utils.rnn import pad_sequence

from gleason.grades import GRADES
from gleason.models.base import Bag, Example, Network, Output, ParameterGroup, Target, Task
from gleason.models.pattern_mil.gleason_rule import EPSILON, SoftGleasonRule, select_top_logits
from gleason.models.pattern_mil.labels import LabelModel
from gleason.models.pattern_mil.neighbours import smooth_over_neighbours
from gleason.models.recipe import Recipe, Settings
from gleason.models.standardise import Standardise

ABSENT_CLASS_BIAS = -1e4
MAX_TUMOUR_LOGIT = 30.0
MIN_TISSUE_FRACTION = 0.01
MAX_BATCH_TILES = 8192
NOISE_VECTOR_COUNT = 128
REFERENCE_FEATURE_DIM = 128
RULE_LEARNING_RATE_SCALE = 5
OUTPUT_INIT_SCALE = 0.3


class PatternMilSettings(Settings):
    """The `[network]` settings of pattern-mil, which docs/pattern-mil.md describes."""

    hidden: int = Field(128, ge=1)
    smoothing: float = Field(0.45, ge=0, lt=1)
    feature_noise: float = Field(1, ge=0)
    label_noise: float = Field(0.15, ge=0, lt=1)
    tile_loss_weight: float = Field(2, ge=0)
    context: bool = True


class BatchOutput(NamedTuple):
    """Score probabilities (B, 10), class probabilities (B, N, 4) and tile weights (B, N).

    A slide's tile weights are its tiles' fractions of its tissue, and 0 for padding.
    """

    scores: Tensor
    classes: Tensor
    tile_weights: Tensor


class SlideContext(nn.Module):
    """Shifts every tile of a slide towards pattern 3 or 5, by the slide's mean feature.

    It helps where single tiles say little, but can learn stain or site in place of morphology.
    """

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.projection = nn.Linear(feature_dim, 1)
        self.log_scale = nn.Parameter(torch.zeros(()))
        self.offsets = nn.Parameter(torch.zeros(3))
        for parameter in self.projection.parameters():
            nn.init.zeros_(parameter)

    def forward(self, pattern_logits: Tensor, centred_means: Tensor) -> Tensor:
        """Return the shifted `pattern_logits`, (B, N, 3), for `centred_means`, (B, D)."""
        shift = self.projection(F.normalize(centred_means))
        offsets = self.offsets + torch.cat([-shift, torch.zeros_like(shift), shift], 1)
        return self.log_scale.exp() * pattern_logits + offsets[:, None]


class PatternMil(Network):
    """A tile classifier under a differentiable Gleason rule, trained end to end.

    z       = standardised features, scaled to length sqrt(D), smoothed over neighbours  (N, D)
    classes = softmax(W2 gelu(W1 z)): benign, pattern 3, 4, 5                            (N, 4)
    scores  = rule(top tumour logits, the tumour's pattern fractions)                    (10,)
    loss    = -log P(label | scores) - tile_loss_weight * mean log P(label | tile)

    Training adds Gaussian noise to z. A class that the training labels do not show has the bias
    `ABSENT_CLASS_BIAS`, and so probability 0.
    """

    slide_count: Tensor
    update_scale: Tensor
    settings_type: ClassVar[type[Settings]] = PatternMilSettings
    recipe: ClassVar[Recipe] = Recipe(
        epochs=20,
        max_steps=3000,
        batch=8,
        optimiser="adamw",
        learning_rate=1e-2,
        weight_decay=0.05,
        weighted_sampling=False,
        validation_share=0,
        mixed_precision=False,
    )

    def __init__(self, task: Task, settings: PatternMilSettings) -> None:
        super().__init__(task, settings)
        self.settings, self.feature_dim = settings, task.width
        self.standardise = Standardise(task.width)
        self.hidden_layer = nn.Linear(task.width, settings.hidden)
        self.output_layer = nn.Linear(settings.hidden, 4)
        self.context = SlideContext(task.width) if settings.context else None
        self.rule = SoftGleasonRule(task.specimen)
        self.label_model = LabelModel(settings.label_noise)
        self.register_buffer("slide_count", torch.zeros(()))
        self.register_buffer("update_scale", torch.ones(()))

    def forward(self, bag: Bag) -> Output:
        """Return the grade logits, the tumour map and the class probabilities of `bag`."""
        batch_output = self._forward_batch([bag])
        grades = self.label_model.sum_by_grade(batch_output.scores[0])
        classes = batch_output.classes[0]
        return Output(
            logits=((grades + EPSILON) / (1 + len(GRADES) * EPSILON)).log(),
            evidence={"tumour": classes[:, 1:].sum(1).clamp_max(1)},
            patterns=classes,
            extras=batch_output._asdict(),
        )

    def loss(self, output: Output, target: Target) -> Tensor:
        """Return the sum of the slide loss and the weighted mean tile loss."""
        return self._compute_loss(BatchOutput(**output.extras), [target])

    def can_batch(self, examples: Sequence[Example]) -> bool:
        """Return whether the padded batch has at most `MAX_BATCH_TILES` tiles."""
        return len(examples) * max(len(bag.tiles) for bag, _ in examples) <= MAX_BATCH_TILES

    def compute_batch_loss(self, examples: Sequence[Example]) -> Tensor:
        """Return the sum of `loss` over `examples`, from one forward pass."""
        bags, targets = zip(*examples, strict=True)
        return self._compute_loss(self._forward_batch(bags), targets)

    @torch.no_grad()
    def prepare(self, training: Sequence[Example]) -> None:
        """Fit the standardisation, the label prior and the class biases to `training`."""
        self.standardise.fit(training)
        self.output_layer.weight.mul_(OUTPUT_INIT_SCALE)
        self.output_layer.bias.fill_(ABSENT_CLASS_BIAS)
        self.prepare_fine_tuning(training)

    @torch.no_grad()
    def prepare_fine_tuning(self, training: Sequence[Example]) -> None:
        """Fit the label prior, enable the classes that `training` adds, and scale the updates.

        The learning rate is scaled by the square root of the new slides' fraction of all slides
        that the network has trained on, so a few labels cannot overwrite a large cohort.
        """
        fractions = self.label_model.fit(target for _, target in training)
        bias = self.output_layer.bias
        is_new_class = (fractions > 0) & (bias < ABSENT_CLASS_BIAS / 2)
        bias.copy_(torch.where(is_new_class, fractions.log(), bias))
        self.slide_count += len(training)
        self.update_scale.copy_((len(training) / self.slide_count).sqrt())

    def get_parameter_groups(self) -> list[ParameterGroup]:
        """Return the weights, the biases and the rule as groups. Only the weights decay."""
        scale = self.update_scale.item()
        # Adam moves a hidden unit's input in proportion to the feature dimension.
        classifier_scale = scale * min(1, REFERENCE_FEATURE_DIM / self.feature_dim)
        parameters = [*self.hidden_layer.parameters(), *self.output_layer.parameters()]
        return [
            ParameterGroup([each for each in parameters if each.ndim > 1], classifier_scale),
            ParameterGroup([each for each in parameters if each.ndim == 1], classifier_scale, 0),
            ParameterGroup(self._get_slide_parameters(), scale * RULE_LEARNING_RATE_SCALE, 0),
        ]

    @property
    def _has_benign_class(self) -> Tensor:
        return self.output_layer.bias[0] > ABSENT_CLASS_BIAS / 2

    def _get_slide_parameters(self) -> list[nn.Parameter]:
        return [*self.rule.parameters(), *(self.context.parameters() if self.context else ())]

    def _forward_batch(self, bags: Sequence[Bag]) -> BatchOutput:
        tissue = [_get_tissue(bag) for bag in bags]
        tile_weights = F.normalize(pad_sequence(tissue, batch_first=True), p=1)
        logits = self._classify_tiles(bags, torch.cat(tissue)).split([len(t) for t in tissue])
        benign_logits, pattern_logits = pad_sequence(logits, batch_first=True).split([1, 3], -1)
        tumour_logits = pattern_logits.logsumexp(-1, keepdim=True) - benign_logits
        tumour_logits = tumour_logits.clamp(-MAX_TUMOUR_LOGIT, MAX_TUMOUR_LOGIT)
        if self.context:
            means = [t @ bag.tiles / t.sum() for bag, t in zip(bags, tissue, strict=True)]
            centred_means = torch.stack(means) - self.standardise.mean
            pattern_logits = self.context(pattern_logits, centred_means)
        patterns = tumour_logits.sigmoid() * pattern_logits.softmax(-1)
        fractions = F.normalize((tile_weights[..., None] * patterns).sum(1), p=1, eps=1e-30)
        scores = self.rule(select_top_logits(tumour_logits[..., 0], tile_weights > 0), fractions)
        benign = self._has_benign_class * (-tumour_logits).sigmoid()
        return BatchOutput(scores, torch.cat([benign, patterns], -1), tile_weights)

    def _classify_tiles(self, bags: Sequence[Bag], tissue: Tensor) -> Tensor:
        """Return the class logits of the concatenated tiles of `bags`, (sum of N, 4).

        Scaling, smoothing and noise commute with the first layer, so they are applied to its
        output, which is narrower than the features.
        """
        features = self.standardise(torch.cat([bag.tiles for bag in bags]))
        scales = self.feature_dim**0.5 / features.norm(dim=1, keepdim=True).clamp_min(1e-12)
        activations = self.hidden_layer.bias + scales * F.linear(features, self.hidden_layer.weight)
        activations = smooth_over_neighbours(activations, bags, tissue, self.settings.smoothing)
        if self.training and self.settings.feature_noise:
            activations = activations + self._sample_noise(len(activations))
        logits: Tensor = self.output_layer(F.gelu(activations))
        return logits

    def _sample_noise(self, tile_count: int) -> Tensor:
        """Return the first layer's response to feature noise, (tile_count, hidden).

        Tiles share `NOISE_VECTOR_COUNT` vectors, because one per tile would double the cost.
        """
        weight = self.hidden_layer.weight
        std = self.settings.feature_noise * (self.feature_dim / REFERENCE_FEATURE_DIM) ** 0.5
        vector_count = min(tile_count, NOISE_VECTOR_COUNT)
        vectors = torch.randn(vector_count, self.feature_dim, device=weight.device)
        responses: Tensor = std * F.linear(vectors, weight)
        return responses.repeat(-(-tile_count // vector_count), 1)[:tile_count]

    def _compute_loss(self, output: BatchOutput, targets: Sequence[Target]) -> Tensor:
        label_model = self.label_model
        labels = torch.stack([label_model.encode_target(target) for target in targets])
        tile_losses = label_model.compute_tile_losses(
            output.classes, labels, self._has_benign_class
        )
        for index, target in enumerate(targets):
            if target.mask_fractions is not None:
                tiles = index, slice(len(target.mask_fractions))
                mask_losses, confidence = label_model.compute_mask_losses(
                    output.classes[tiles], target.mask_fractions
                )
                tile_losses[tiles] = (
                    tile_losses[tiles] * (1 - confidence) + mask_losses * confidence
                )
        tile_loss = (output.tile_weights * tile_losses).sum()
        slide_loss = label_model.compute_slide_losses(output.scores, labels).sum()
        # A standard normal prior, shared among the slides, so that it fades as the cohort grows.
        squared_norm = parameters_to_vector(self._get_slide_parameters()).square().sum()
        prior_loss = len(targets) * squared_norm / (2 * self.slide_count.clamp_min(1))
        return slide_loss + self.settings.tile_loss_weight * tile_loss + prior_loss


def _get_tissue(bag: Bag) -> Tensor:
    if bag.tissue is None:
        return bag.tiles.new_ones(len(bag.tiles))
    return bag.tissue.clamp_min(MIN_TISSUE_FRACTION)
