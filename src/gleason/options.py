"""Each verb's options, declared once for the command line, the Python API and --config files.

An unset option follows the model, the feature directory or the method, in that order.
"""

from typing import Annotated

from typing_extensions import TypedDict

from gleason.extraction_config import (
    DEFAULT_ENCODER,
    DEFAULT_TILE_MPP,
    DEFAULT_TILE_SIZE,
    MOSAIC_TILE_MPP,
    MOSAIC_TILE_SIZE,
    PrecisionOption,
    SwitchOption,
)
from gleason.grades import Specimen
from gleason.path_types import StrPath

DEFAULT_METHOD = "pattern-mil"
DEFAULT_SPECIMEN: Specimen = "biopsy"
DEFAULT_COVERAGE = 0.9
DEFAULT_SENSITIVITY = 0.98


class IdColumnOptions(TypedDict, total=False):
    id_column: Annotated[str, "The name of the table's slide id column."]


class ColumnOptions(IdColumnOptions, total=False):
    grade_column: Annotated[str, "The name of the label table's grade column."]
    patient_column: Annotated[str, "The name of the label table's patient column."]
    case_column: Annotated[str, "The name of the label table's case column."]
    reader_column: Annotated[
        str | list[str],
        "The column that names each row's reader. Repeat it to name one grade column per reader.",
    ]
    centre: Annotated[str, "The name of the label table's centre column."]


class SlideOptions(TypedDict, total=False):
    slide_mpp: Annotated[float, "The slides' resolution in um per pixel. Overrides their metadata."]
    regions: Annotated[
        StrPath, "A directory of QuPath <slide>.geojson files that limit the tissue."
    ]
    cluster: Annotated[str, "The address of a Dask scheduler whose workers run the jobs."]


class TilingOptions(TypedDict, total=False):
    tile_mpp: Annotated[
        float,
        f"The tiles' resolution in um per pixel. Default: {DEFAULT_TILE_MPP}; "
        f"mosaics {MOSAIC_TILE_MPP}.",
    ]
    tile_size: Annotated[
        int,
        f"The width of a tile in pixels. Default: {DEFAULT_TILE_SIZE}; mosaics {MOSAIC_TILE_SIZE}.",
    ]


class EncodingOptions(SlideOptions, total=False):
    encoder: Annotated[
        str,
        f"A preset, a timm or Hugging Face model, or a directory. Default: {DEFAULT_ENCODER}.",
    ]
    precision: Annotated[
        PrecisionOption,
        "auto follows the model or the existing features, else uses int8 where it is available.",
    ]
    device: Annotated[str, "auto (the default), cpu, cuda, cuda:N or mps."]


class StainOptions(TypedDict, total=False):
    stain_normalisation: Annotated[
        SwitchOption,
        "Match each slide's stain to a reference. auto follows the model or the existing features, "
        "else is on except for pathology presets and plug-ins.",
    ]
    augmentation: Annotated[
        SwitchOption,
        "Also encode an augmented copy of each tile, to train on. auto follows the existing "
        "features, and is on when training extracts slides with stain normalisation.",
    ]


class InspectOptions(SlideOptions, TilingOptions, ColumnOptions, total=False):
    labels: Annotated[StrPath, "A label table to match against the slides."]


class ExtractOptions(EncodingOptions, StainOptions, TilingOptions, IdColumnOptions, total=False):
    table: Annotated[StrPath, "A table with each slide's mpp."]


class GradeOptions(EncodingOptions, IdColumnOptions, total=False):
    table: Annotated[StrPath, "A table with each slide's case, mpp, or both."]
    case_column: Annotated[str, "The name of the table's case column."]
    specimen: Annotated[Specimen, "The scoring rules for slides and cases. Default: the model's."]
    overwrite: Annotated[
        bool,
        "Grade the inputs again, and discard the results of another model. Corrections are kept.",
    ]
    watch: Annotated[bool, "Keep running, and grade each input once it has finished arriving."]


class CohortOptions(TypedDict, total=False):
    slides: Annotated[StrPath, "The directory of slides."]
    features: Annotated[
        StrPath | list[StrPath],
        "A directory of gleason, CLAM, TRIDENT, STAMP or .npy features. Repeat it to pool cohorts.",
    ]
    masks: Annotated[StrPath, "A directory of PANDA masks or QuPath annotations for some slides."]
    specimen: Annotated[
        Specimen, f"The scoring rules that the labels follow. Default: {DEFAULT_SPECIMEN}."
    ]


class SplitOptions(TypedDict, total=False):
    folds: Annotated[
        int,
        "The number of cross-validation folds; 1 is a single 80/20 split. "
        "Default: 5, but 1 for mcms-paper and the table2 presets.",
    ]
    group: Annotated[str, "A column, or a table, of groups whose slides stay in one fold."]
    leave_centre_out: Annotated[bool, "Use each centre as the test set of one fold."]
    splits: Annotated[StrPath, "A table of predefined folds, which is checked for leakage."]
    seed: Annotated[int, "The seed of the splits and the training. Default: 0."]


class MetricOptions(TypedDict, total=False):
    subgroup: Annotated[
        str | list[str], "A column of the label table to break the metrics down by. Repeatable."
    ]
    threshold: Annotated[
        float | list[float],
        "A probability threshold for the operating points. Repeatable. Default: 0.05, 0.1, 0.5.",
    ]


class FittingOptions(TypedDict, total=False):
    epochs: Annotated[int, "The number of training epochs. Default: the method's."]
    sensitivity: Annotated[
        float,
        "The fraction of cancers that must be called cancer or sent to review. "
        f"Default: {DEFAULT_SENSITIVITY}.",
    ]
    overwrite: Annotated[bool, "Replace the model that a different run wrote to --out."]


class AdaptOptions(ColumnOptions, EncodingOptions, FittingOptions, total=False):
    seed: Annotated[int, "The seed of the fine-tuning and the bootstrap. Default: 0."]


class ExperimentOptions(
    CohortOptions,
    SplitOptions,
    ColumnOptions,
    MetricOptions,
    EncodingOptions,
    StainOptions,
    TilingOptions,
    FittingOptions,
    total=False,
):
    coverage: Annotated[
        float,
        f"The fraction of grade sets that should hold the true grade. Default: {DEFAULT_COVERAGE}.",
    ]
    init: Annotated[StrPath, "A parent model to fine-tune."]
    config: Annotated[StrPath, "A TOML file of these options, with [network] and [recipe] tables."]
    network: dict[str, object]
    recipe: dict[str, object]


class MethodOptions(TypedDict, total=False):
    method: Annotated[str, f"frcm-mil, mcms, abmil, ... Default: {DEFAULT_METHOD}."]


class TrainOptions(MethodOptions, ExperimentOptions, total=False):
    pass


class MethodListOptions(TypedDict, total=False):
    method: Annotated[
        str | list[str],
        "A method, or a set: mcms-table2, frcm-comparison or frcm-ablation. Repeatable.",
    ]


class CompareOptions(MethodListOptions, ExperimentOptions, total=False):
    pass


class EvaluateOptions(ColumnOptions, MetricOptions, total=False):
    prediction_column: Annotated[str, "The name of the column of predicted grades."]
    group: Annotated[str, "A column, or a table, of groups whose slides are resampled together."]
    seed: Annotated[int, "The seed of the bootstrap. Default: 0."]
