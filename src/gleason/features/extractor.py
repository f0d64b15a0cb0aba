"""The conversion of one slide to tile features, and the resolution of its settings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Pixels
from gleason.errors import ModelError, SettingsError, SlideError
from gleason.extraction_config import DEFAULT_ENCODER, ExtractionConfig, Precision
from gleason.features.compatibility import describe_incompatibility
from gleason.features.encoders.base import EncoderRuntime, TileValues
from gleason.features.encoders.encoder import (
    Encoder,
    EncoderLibrary,
    resolve_encoder,
    resolve_stored_encoder,
)
from gleason.features.encoders.names import PIXELS
from gleason.features.encoders.runtimes import PixelRuntime, load_encoder_runtime
from gleason.features.fingerprint import Fingerprint
from gleason.features.tileset import SlideProvenance, SlideRecord, TileLayout, TileSet
from gleason.runtime.executor import JobExecutor
from gleason.runtime.progress import ProgressCallback
from gleason.runtime.resources import WorkerResources
from gleason.slides.discovery import SlideSource
from gleason.slides.tiling.config import MOSAIC_TILING, TilingConfig


@dataclass(frozen=True)
class Extractor:
    """The resolved settings of an extraction.

    Attributes:
        tiling: The tiles' scale and size.
        encoder: The encoder; None keeps the tiles' pixels.
        precision: The encoder's precision class.
        normalises_stain: Whether each slide's optical density is matched to the reference.
        augments: Whether an augmented copy of each tile is encoded too. The tiles' own features
            do not depend on it, so it is not in the fingerprint.
    """

    tiling: TilingConfig
    encoder: Encoder | None = None
    precision: Precision | None = None
    normalises_stain: bool = False
    augments: bool = False

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.from_settings(
            self.tiling, self.encoder, self.precision, normalises_stain=self.normalises_stain
        )

    @property
    def has_large_encoder(self) -> bool:
        """Whether the encoder should be loaded only once per device."""
        return bool(self.encoder and self.encoder.is_large)

    def encode_slide(
        self,
        source: SlideSource,
        provenance: SlideProvenance,
        resources: WorkerResources,
        report_progress: ProgressCallback,
    ) -> tuple[TileSet, Pixels]:
        """Find a slide's tissue, and encode its tiles.

        Args:
            source: The slide.
            provenance: The provenance of `source`, for the record.
            resources: The device and the number of threads to use.
            report_progress: Receives the completed fraction.

        Returns:
            The readable tiles, and the slide's overview image.

        Raises:
            SlideError: The slide cannot be read, or the encoder's output is not finite.
            ModelError: The encoder cannot be loaded.
        """
        from gleason.slides.augmentation import augment_tile
        from gleason.slides.opening import open_slide
        from gleason.slides.segmentation.tissue import find_tissue
        from gleason.slides.segmentation.tissue_hash import compute_tissue_hash
        from gleason.slides.stain_normalisation import StainNormaliser
        from gleason.slides.tiling.grid import plan_tiles
        from gleason.slides.tiling.scan import scan_tiles

        rows: TileValues = {}

        def encode_tile(index: int, tile: Pixels) -> None:
            tile = normaliser.normalise_tile(tile) if normaliser else tile
            runtime.add(rows, index, tile)
            if self.augments:
                rng = np.random.default_rng([index, *provenance.content.encode()])
                runtime.add(rows, len(plan) + index, augment_tile(tile, rng))
            report_progress(index / len(plan), source.slide_id)

        with open_slide(source) as slide:
            tissue = find_tissue(slide, source.region)
            plan = plan_tiles(slide, tissue, self.tiling)
            normaliser = StainNormaliser.from_tissue(tissue) if self.normalises_stain else None
            runtime = self._load_runtime(resources)
            try:
                scan = scan_tiles(
                    slide, tissue, plan, encode_tile, size=runtime.size, threads=resources.threads
                )
            finally:
                runtime.finish(rows)
        indices = np.flatnonzero(scan.readable)
        values = _pop_rows(rows, indices)
        augmented_values = _pop_rows(rows, len(plan) + indices) if self.augments else None
        if not all(np.isfinite(v).all() for v in (values, augmented_values) if v is not None):
            raise SlideError(
                f"{source.path.name}: the encoder's output contains NaN or infinity on device "
                f"{resources.device}. Check its weights, or try --device cpu."
            )
        record = SlideRecord(
            origin=provenance,
            mpp=slide.mpp,
            size=slide.size,
            corner=slide.origin,
            overview_scale=tissue.downsample,
            quality=scan.quality,
            tissue_hash=compute_tissue_hash(tissue.overview, tissue.mask).hex(),
            scenes=slide.scenes,
        )
        layout = TileLayout(plan.coords, plan.side, plan.tissue).select_tiles(indices)
        tiles = TileSet(
            values,
            self.fingerprint,
            layout,
            record,
            unassessed_regions=scan.unassessed_regions,
            augmented_values=augmented_values,
        )
        return tiles, tissue.overview

    def _load_runtime(self, resources: WorkerResources) -> EncoderRuntime:
        if self.encoder and self.precision:
            return load_encoder_runtime(self.encoder, self.precision, resources)
        return PixelRuntime(self.tiling.size)


def _pop_rows(rows: TileValues, indices: NDArray[np.intp]) -> NDArray[Any]:
    if not len(indices):
        return np.zeros((0, 0), np.float32)
    return np.stack([rows.pop(index) for index in indices.tolist()])


def build_extractor(
    config: ExtractionConfig, executor: JobExecutor, reference: Fingerprint | None = None
) -> Extractor:
    """Build an `Extractor`. Precedence: `config`, then `reference`, then the defaults.

    Args:
        config: The user's options.
        executor: Its devices decide the default precision.
        reference: The fingerprint of a model or of an existing features directory. That of
            third-party features counts only through its declaration.

    Raises:
        SettingsError: The tile geometry is out of range, or the encoder has no int8 form.
        ModelError: The encoder cannot be resolved.
    """
    reference = _get_reference_settings(reference)
    name = config.encoder or reference.encoder or DEFAULT_ENCODER
    default = MOSAIC_TILING if name == PIXELS else TilingConfig()
    mpp, size = config.resolve_tile_geometry(
        reference.tile_mpp or default.mpp, reference.tile_size or default.size
    )
    tiling = TilingConfig(mpp=mpp, size=size, mosaic=default.mosaic)
    if name == PIXELS:
        return Extractor(tiling)
    encoder = (
        resolve_encoder(name)
        if config.encoder
        else resolve_stored_encoder(name, reference.weights, reference.preprocessing)
    )
    devices = executor.devices  # An invalid --device is an error at any precision.
    if config.precision != "auto":
        precision = config.precision
    elif reference.precision and reference.weights in (None, encoder.weights):
        precision = reference.precision
    else:
        precision = "int8" if devices == ["cpu"] and encoder.int8_ranges else "float"
    if precision == "int8" and not encoder.int8_ranges:
        raise SettingsError(f"Encoder {name} has no int8 calibration. Use --precision float.")
    return Extractor(
        tiling,
        encoder,
        precision,
        normalises_stain=_resolve_stain_normalisation(config, reference, encoder),
        augments=config.augmentation == "on",
    )


def _resolve_stain_normalisation(
    config: ExtractionConfig, reference: Fingerprint, encoder: Encoder
) -> bool:
    if config.stain_normalisation != "auto":
        return config.stain_normalisation == "on"
    if reference.encoder:
        return reference.stain_normalisation is not None
    # A pathology model was trained on unnormalised tiles from many laboratories, and a plug-in
    # defines its own preprocessing.
    return not (encoder.preset.is_pathology_model or encoder.library is EncoderLibrary.PLUGIN)


def build_model_extractor(
    config: ExtractionConfig, executor: JobExecutor, expected: Fingerprint
) -> Extractor:
    """Build the `Extractor` that gives a model its features from raw slides.

    Args:
        config: The user's options. They may name another copy of the encoder, or a precision.
        executor: As for `build_extractor`.
        expected: The model's fingerprint.

    Raises:
        ModelError: gleason cannot extract the model's features, or `config` gives other ones.
    """
    if not expected.is_reproducible:
        raise ModelError(
            f"This model was trained on {expected}, which gleason cannot extract from a slide. "
            "Grade feature files from the same tool, or train again and declare how the features "
            "were made with --encoder, --tile-mpp and --tile-size."
        )
    extractor = build_extractor(config, executor, expected)
    if difference := describe_incompatibility(extractor.fingerprint, expected, config.precision):
        raise ModelError(f"The model cannot use this encoder's features ({difference}).")
    return extractor


def _get_reference_settings(reference: Fingerprint | None) -> Fingerprint:
    if reference and reference.declaration:
        return Fingerprint(tool="gleason", precision="float", **dict(reference.declaration))
    return reference if reference and reference.tool == "gleason" else Fingerprint()
