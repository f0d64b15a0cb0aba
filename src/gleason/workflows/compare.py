"""`compare`: several methods on the same folds, with paired intervals for their differences."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Unpack

from gleason.cohort.tables.table import TableSource
from gleason.configuration import validate_options
from gleason.errors import SettingsError
from gleason.evaluation.comparison import Comparison, compare_methods
from gleason.experiment.artifacts import TrainingRun, execute_run
from gleason.experiment.config import ExperimentConfig
from gleason.experiment.data import ExperimentData, restrict_splits
from gleason.experiment.lifecycle import run_experiment
from gleason.experiment.method_config import MethodConfig
from gleason.experiment.model_file import check_existing_model
from gleason.experiment.run import Run
from gleason.files import claim_output_directory
from gleason.models.registry import METHOD_SETS
from gleason.options import CompareOptions
from gleason.path_types import StrPath
from gleason.reports.pages.comparison import write_comparison
from gleason.training.distributed import DistributedContext


@dataclass(frozen=True)
class ComparedRuns:
    """The paired `comparison`, each method's run by name, and the path of the `report`."""

    comparison: Comparison
    runs: dict[str, TrainingRun]
    report: Path


def compare(
    labels: TableSource, *, out: StrPath, **options: Unpack[CompareOptions]
) -> ComparedRuns:
    """Train each method into `out/<method>` on shared folds, and compare it with the first.

    Finished methods and folds are not trained again.

    Args:
        labels: A CSV, TSV or XLSX file, or a pandas DataFrame, of slide ids and grades.
        out: The output directory. It also receives `comparison.csv` and `report.html`.
        **options: The options of `train`. `method` is required, here or in the `config` file:
            one name or a list of names, each a method or a set of methods.

    Returns:
        The comparison, each method's run, and the path of the report.

    Raises:
        GleasonError: As for `train`.
    """
    options = validate_options(CompareOptions, options)
    config, requested = ExperimentConfig.from_options(options), options.get("method", [])
    items = [requested] if isinstance(requested, str) else requested
    names = dict.fromkeys(name for item in items for name in METHOD_SETS.get(item, [item]))
    if not names:
        raise SettingsError(f"--method is required: methods, or one of {', '.join(METHOD_SETS)}.")
    methods = [MethodConfig.resolve(name, config.training) for name in names]
    return run_experiment("compare", labels, Path(out), config, partial(_run_methods, methods))


def _run_methods(
    methods: Sequence[MethodConfig], data: ExperimentData, distributed: DistributedContext
) -> ComparedRuns:
    config, directory = data.config, data.output_directory
    with ExitStack() as claims:
        for method in methods:
            claims.enter_context(
                claim_output_directory(directory / method.name, "train", inputs=config.input_paths)
            )
            check_existing_model(
                directory / method.name, method.matches_model, overwrite=config.training.overwrite
            )
        manifests, results = [data.load_manifest(method) for method in methods], {}
        for method, manifest in zip(methods, manifests, strict=True):
            splits = data.build_splits(manifests, methods[0].method.folds, method.recipe)
            run = Run(
                data=data,
                method=method,
                manifest=manifest,
                splits=restrict_splits(splits, manifest),
                output_directory=directory / method.name,
            )
            results[method.name] = execute_run(run, distributed)
    comparison = compare_methods(
        data.labels,
        {name: result.grades for name, result in results.items()},
        {slide: fold for result in results.values() for slide, fold in result.fold_of.items()},
        splits.groups,
        thresholded={name: result.thresholded for name, result in results.items()},
        config=config.evaluation,
    )
    provenance = run.build_provenance()
    provenance["options"] = {
        name: (result.metrics.get("provenance") or {}).get("options")
        for name, result in results.items()
    }
    write_comparison(
        directory,
        comparison,
        notes=[*data.notes, splits.description, *splits.notes],
        left_out=data.left_out,
        provenance=provenance,
        curves={name: result.history for name, result in results.items()},
        synthetic=run.is_synthetic,
    )
    return ComparedRuns(comparison, results, directory / "report.html")
