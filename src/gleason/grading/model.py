"""A loaded model that grades one input at a time, without an output directory."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from gleason.arrays import Pixels
from gleason.errors import FeatureError, SlideError
from gleason.extraction_config import (
    DEFAULT_DEVICE,
    DEFAULT_PRECISION,
    ExtractionConfig,
    PrecisionOption,
)
from gleason.features.compatibility import check_feature_compatibility
from gleason.features.extraction import compute_provenance
from gleason.features.extractor import Extractor, build_model_extractor
from gleason.features.io.loading import read_tiles, validate_tiles
from gleason.features.io.store import read_overview
from gleason.features.tileset import TileLayout, TileSet
from gleason.files import resolve_file
from gleason.grading.slide_prediction import SlidePrediction
from gleason.ids import FEATURE_SUFFIXES, parse_slide_id
from gleason.inference.ensemble import Ensemble
from gleason.models.serialisation import MODEL_FILE_NAME, read_model_info
from gleason.path_types import StrPath
from gleason.results import ModelCard, SlideGrade
from gleason.runtime.executor import create_executor
from gleason.runtime.progress import ignore_progress
from gleason.runtime.resources import WorkerResources
from gleason.slides.discovery import find_slides

_ARRAY_ID = "array"


class Model:
    """A trained model in memory. Create one with `load_model`."""

    def __init__(self, path: Path, config: ExtractionConfig) -> None:
        self._config, self._executor = config, create_executor(config)
        self._resources = WorkerResources(self._executor.devices[0], torch.get_num_threads())
        self._ensemble = Ensemble(path, read_model_info(path).blueprint.specimen, self._resources)

    @property
    def card(self) -> ModelCard:
        """The model's method, training cohort and out-of-fold metrics."""
        return self._ensemble.info.to_card()

    @cached_property
    def _extractor(self) -> Extractor:
        return build_model_extractor(self._config, self._executor, self._ensemble.info.fingerprint)

    def predict(
        self, source: StrPath | ArrayLike, *, slide_mpp: float | None = None
    ) -> SlidePrediction:
        """Grade one slide in this process, and write nothing.

        Args:
            source: The path of a slide or of a feature file, or an (N, D) array of features.
                Only the dimension of an array can be checked against the model.
            slide_mpp: The slide's resolution in um per pixel, if its metadata lacks it or is wrong.

        Returns:
            The result, with the model's output for each tile. A slide without tissue has the
            status `no_tissue` and no grade.

        Raises:
            SlideError: The slide cannot be read, or is not stained with H&E.
            FeatureError: The features are corrupt, or incompatible with the model.
            ModelError: The model's features cannot be extracted from a slide.
        """
        if not isinstance(source, str | os.PathLike):
            values = source.numpy(force=True) if isinstance(source, torch.Tensor) else source
            tiles = TileSet(np.asarray(values), self._ensemble.info.fingerprint)
            if tiles.fingerprint.is_pixels:
                raise FeatureError(f"Method {self.card.method!r} takes a slide, not an array.")
            return self._predict_tiles(_ARRAY_ID, validate_tiles(_ARRAY_ID, tiles), "", None)
        path = Path(source)
        if path.suffix.lower() in FEATURE_SUFFIXES:
            tiles = read_tiles(path, slide_mpp)
            overview = read_overview(path) if tiles.record else None
            slide_id = parse_slide_id(path.name)
        else:
            slides = find_slides([path])
            if len(slides) != 1:
                raise SlideError(f"{path}: expected one slide; found {len(slides)}.")
            slide = replace(slides[0], mpp=slide_mpp)
            tiles, overview = self._extractor.encode_slide(
                slide, compute_provenance(slide), self._resources, ignore_progress
            )
            slide_id = slide.slide_id
        return self._predict_tiles(slide_id, tiles, tiles.get_content_digest(path), overview)

    def _predict_tiles(
        self, slide_id: str, tiles: TileSet, content_digest: str, overview: Pixels | None
    ) -> SlidePrediction:
        if not len(tiles.values):
            return SlidePrediction(**vars(SlideGrade.create_no_tissue(slide_id, tiles.quality)))
        info = self._ensemble.info
        check_feature_compatibility(
            tiles,
            info.fingerprint,
            info.blueprint.width,
            subject=slide_id,
            precision=self._config.precision,
        )
        estimate = self._ensemble.estimate_slide(tiles)
        grade, maps = self._ensemble.grade(slide_id, tiles, content_digest, estimate)
        if maps:
            maps = replace(maps, unassessed_regions=tiles.unassessed_regions)
        else:
            placeholder = TileLayout(np.zeros((len(tiles.values), 2), np.int64), 1)
            maps = estimate.prediction.to_tile_maps(placeholder)
        return SlidePrediction(
            **vars(grade),
            maps=maps,
            has_positions=tiles.layout is not None,
            overview=overview,
            downsample=tiles.record.overview_scale if tiles.record else 1.0,
        )


def load_model(
    path: StrPath,
    *,
    device: str = DEFAULT_DEVICE,
    encoder: str | None = None,
    precision: PrecisionOption = DEFAULT_PRECISION,
) -> Model:
    """Load a trained model, to grade slides, feature files or arrays with `Model.predict`.

    Args:
        path: A model.safetensors file, or the run directory that holds one.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        encoder: Another copy of the model's encoder, such as a local directory.
        precision: `int8` or `float`, to use features of another precision than the model's.

    Returns:
        The model. Its encoder is loaded when the first slide is predicted.

    Raises:
        ModelError: The file is missing or corrupt, or comes from a later release.
        SettingsError: `device` is invalid, or the model's method is a plug-in that is missing.
    """
    config = ExtractionConfig(device=device, encoder=encoder, precision=precision)
    return Model(resolve_file(path, MODEL_FILE_NAME), config)
