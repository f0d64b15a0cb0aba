"""The life cycle of an experiment: its process group, its output directory and its clean-up."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from gleason.cohort.labels import LabelTable
from gleason.cohort.tables.table import TableSource, get_source_path
from gleason.experiment.artifacts import TrainingRun, execute_run
from gleason.experiment.config import ExperimentConfig
from gleason.experiment.data import ExperimentData
from gleason.experiment.method_config import MethodConfig
from gleason.experiment.model_file import check_existing_model
from gleason.experiment.run import Run
from gleason.files import Verb, claim_output_directory
from gleason.runtime.executor import create_executor
from gleason.training.distributed import DistributedContext, init_distributed
from gleason.training.scheduler import serve_broadcast_jobs

Result = TypeVar("Result")


def run_experiment(
    verb: Verb,
    labels: "TableSource | LabelTable",
    output_directory: Path,
    config: ExperimentConfig,
    execute: Callable[[ExperimentData, DistributedContext], Result],
) -> Result:
    """Load an experiment's data, claim its output directory, and call `execute`.

    Under `torchrun`, only rank 0 calls `execute`. The other ranks train the folds that it
    broadcasts, and then receive its result.

    Args:
        verb: The verb that owns the output directory.
        labels: The label table.
        output_directory: The value of `--out`.
        config: The resolved options.
        execute: Trains the methods, and writes their results.

    Returns:
        The result of `execute`.

    Raises:
        GleasonError: The data or the options are invalid, or `execute` failed.
    """
    with init_distributed() as distributed:
        result = None
        if distributed.is_main_process:
            data = ExperimentData(labels, output_directory.absolute(), config)
            label_path = labels.path if isinstance(labels, LabelTable) else get_source_path(labels)
            inputs = [label_path, *config.input_paths]
            with claim_output_directory(data.output_directory, verb, inputs=inputs):
                result = execute(data, distributed)
                shutil.rmtree(data.cache_directory, ignore_errors=True)
                with suppress(OSError):  # It may still hold the checkpoints of another run.
                    data.checkpoint_directory.rmdir()
            distributed.broadcast_object(None)
        else:
            serve_broadcast_jobs(create_executor(config.extraction), distributed)
        return cast(Result, distributed.broadcast_object(result))


def train_method(
    method_name: str | None,
    labels: "TableSource | LabelTable",
    output_directory: Path,
    config: ExperimentConfig,
) -> TrainingRun:
    """Cross-validate one method, and write its model and results to `output_directory`.

    Args:
        method_name: The method, or None for the parent model's or the default.
        labels: The label table.
        output_directory: The value of `--out`.
        config: The resolved options.

    Returns:
        The out-of-fold results.

    Raises:
        GleasonError: The data or the options are invalid, or training failed.
    """
    method = MethodConfig.resolve(method_name, config.training)

    def execute(data: ExperimentData, distributed: DistributedContext) -> TrainingRun:
        # Another method's model is refused before the extraction, which may take hours.
        check_existing_model(
            data.output_directory, method.matches_model, overwrite=config.training.overwrite
        )
        manifest = data.load_manifest(method)
        run = Run(
            data=data,
            method=method,
            manifest=manifest,
            splits=data.build_splits([manifest], method.method.folds, method.recipe),
            output_directory=data.output_directory,
        )
        return execute_run(run, distributed)

    return run_experiment("train", labels, output_directory, config, execute)
