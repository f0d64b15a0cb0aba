"""A model file loaded for grading: its folds' networks, its postprocessor and its parent."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from gleason.arrays import Float32Array
from gleason.errors import ModelError
from gleason.features.tileset import TileSet
from gleason.grades import Specimen
from gleason.inference.bags import build_bag
from gleason.inference.calibration import Calibration
from gleason.inference.inheritance import combine_estimates
from gleason.inference.out_of_distribution import OutOfDistributionDetector
from gleason.inference.postprocessing import (
    GradePostprocessor,
    SlideEstimate,
    build_slide_grade,
    check_stain,
)
from gleason.inference.prediction import Prediction, predict_bag
from gleason.models.base import Bag, InMemoryCache, Network
from gleason.models.serialisation import (
    Arrays,
    ModelInfo,
    compute_arrays_digest,
    read_model_info,
    read_model_tensors,
)
from gleason.results import ModelCard, SlideGrade, TileMaps
from gleason.runtime.resources import WorkerResources
from gleason.runtime.torch_device import configure_torch_device

DETECTOR_PART = "familiarity"
SHIFT_PART = "feature_shift"
PARENT_PREFIX = "parent/"


class Ensemble:
    """Grades slides with every fold of a model.

    Args:
        path: The model file.
        specimen: The scoring rules to apply.
        resources: The device and thread count to use.

    Raises:
        ModelError: The file is corrupt, or its tensors do not match its method.
    """

    def __init__(self, path: Path, specimen: Specimen, resources: WorkerResources) -> None:
        self.info, parts = read_model_info(path), read_model_tensors(path)
        self.device = configure_torch_device(resources)
        try:
            self._folds = FoldEnsemble(self.info, parts, specimen, resources)
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise ModelError(
                f"{path}: its tensors do not match method {self.info.blueprint.method!r}. "
                "Train the model again."
            ) from error
        self._card = self.info.to_card()
        self._training_digests = frozenset(self.info.training_slides)

    @property
    def networks(self) -> list[Network]:
        return self._folds.networks

    def estimate_slide(self, tiles: TileSet) -> SlideEstimate:
        """Return the model's calibrated estimate for `tiles`, which must not be empty."""
        return self._folds.estimate_slide(tiles, build_bag(tiles, self.device, InMemoryCache()))

    def grade(
        self,
        slide_id: str,
        tiles: TileSet,
        content_digest: str,
        estimate: SlideEstimate | None = None,
    ) -> tuple[SlideGrade, TileMaps | None]:
        """Grade one slide, and add the model's caveats to its result.

        Args:
            slide_id: The id for the result.
            tiles: The slide's tiles, which must be compatible with the model and not empty.
            content_digest: The slide's digest, by which a training slide is recognised.
            estimate: The result of `estimate_slide(tiles)`, if the caller has it already.

        Returns:
            The result, and the per-tile maps if the tiles' positions are known.

        Raises:
            SlideError: The slide is not stained with H&E.
            FeatureError: The features overflow the model.
        """
        check_stain(slide_id, tiles)
        grade, maps = build_slide_grade(slide_id, tiles, estimate or self.estimate_slide(tiles))
        used_in_training = content_digest in self._training_digests
        caveats = self._card.get_caveats()
        notes = [grade.message, *caveats]
        if used_in_training:
            notes.append("the model was trained on this slide")
        if not tiles.fingerprint.encoder:
            notes.append("only the dimension of these features could be checked")
        if grade.isup_grade == 0 and _can_rule_out_cancer(self._card):
            caveats = []
        result = replace(
            grade,
            message="; ".join(filter(None, notes)),
            review_reasons=(*grade.review_reasons, *caveats),
            used_in_training=used_in_training,
        )
        return result, maps


def _can_rule_out_cancer(card: ModelCard) -> bool:
    """Whether the model saw real benign tissue, and both low-grade and high-grade cancer.

    A grade that such a model lacks makes its cancer grades doubtful, but not its benign results.
    """
    seen = set(card.grades_seen)
    return not card.synthetic and all(seen & grades for grades in ({0}, {1, 2}, {3, 4, 5}))


class FoldEnsemble:
    """The networks and postprocessor of a model, with the parent that a fine-tuned one defers to.

    Args:
        info: The model's metadata.
        parts: Its tensors, by part.
        specimen: The scoring rules to apply.
        resources: The device and thread count to use.
    """

    def __init__(
        self,
        info: ModelInfo,
        parts: Mapping[str, Arrays],
        specimen: Specimen,
        resources: WorkerResources,
    ) -> None:
        spec = info.blueprint.model_copy(update={"specimen": specimen})
        self.networks = []
        for weights in (parts[f"fold{index}"] for index in range(info.folds)):
            network = spec.build(weights).to(resources.device).eval()
            if info.fingerprint.is_pixels and resources.device == "cpu":
                key = compute_arrays_digest(spec.model_dump_json(), weights)
                compile_mosaic_encoder(network, key, resources.threads)
            self.networks.append(network)
        self._postprocessor = GradePostprocessor(
            calibration=Calibration(**info.calibration),
            detectors=tuple(
                OutOfDistributionDetector(**parts[name])
                for name in sorted(parts)
                if name.startswith(DETECTOR_PART)
            ),
            is_declared=info.fingerprint.declaration is not None,
            minimum_area=info.minimum_area,
            specimen=specimen,
        )
        self._shift = None
        if SHIFT_PART in parts:
            self._shift = torch.tensor(parts[SHIFT_PART]["offset"], device=resources.device)
        self._grade_weights, self._parent = info.grade_weights, None
        if info.parent:
            parent_parts = {
                name.removeprefix(PARENT_PREFIX): arrays
                for name, arrays in parts.items()
                if name.startswith(PARENT_PREFIX)
            }
            self._parent = FoldEnsemble(info.parent, parent_parts, specimen, resources)

    def estimate_slide(self, tiles: TileSet, bag: Bag) -> SlideEstimate:
        """Return the calibrated estimate for `tiles`, whose tensors are `bag`."""
        estimate = self._postprocessor.estimate_slide(tiles, self._predict_bag(bag))
        if not self._parent:
            return estimate
        parent_estimate = self._parent.estimate_slide(tiles, bag)
        return combine_estimates(parent_estimate, estimate, self._grade_weights)

    def predict_logits(self, bag: Bag) -> list[Float32Array]:
        """Return the (folds, 6) logits of the model for `bag`, then those of each ancestor."""
        inherited = self._parent.predict_logits(bag) if self._parent else []
        return [self._predict_bag(bag).logits, *inherited]

    def _predict_bag(self, bag: Bag) -> Prediction:
        if self._shift is not None:
            bag = replace(bag, tiles=bag.tiles - self._shift, get_or_compute=InMemoryCache())
        return predict_bag(self.networks, bag)


def compile_mosaic_encoder(network: Network, key: str, threads: int) -> None:
    """Make a mosaic network run its CNN through OpenVINO.

    Args:
        network: A `MosaicNetwork` in evaluation mode, which is changed in place.
        key: A digest of its settings and weights, for the compilation cache.
        threads: The number of inference threads.

    Raises:
        ModelError: The network cannot be compiled.
    """
    from gleason.models.mcms.network import MosaicNetwork
    from gleason.runtime.compilation import ANY_SIZE, CompiledNetwork

    assert isinstance(network, MosaicNetwork)
    compiled = CompiledNetwork(
        [key], lambda: network.reader, size=ANY_SIZE, threads=threads, streams=1
    )

    def encode_mosaic(mosaic: Tensor) -> tuple[Tensor, Tensor]:
        maps, gate = map(torch.from_numpy, compiled(mosaic.numpy()))
        return maps, gate

    network.compiled = encode_mosaic


@lru_cache(maxsize=1)
def load_ensemble(path: Path, run: str, specimen: Specimen, resources: WorkerResources) -> Ensemble:
    """Return an `Ensemble`, loaded once per process. `run` tells models at one `path` apart."""
    return Ensemble(path, specimen, resources)
