"""Measure how the default method carries to another laboratory. docs/encoders.md has the results.

    python -m benchmarks.laboratories transfer DATA --out results
    python -m benchmarks.laboratories perturbation DATA --out results
    python -m benchmarks.laboratories cost SLIDES

DATA holds `mixed`, `composed-train` and `composed-test`, each with `labels.csv` and `slides`.
Features and models are kept in --out, and reused.
"""

import argparse
import logging
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import tifffile

import gleason
from benchmarks.accuracy import (
    CANCER_AUC,
    bootstrap_metric,
    format_estimate,
    join_predictions,
    read_labels,
)
from benchmarks.timing import print_header, print_row
from gleason.extraction_config import ExtractionConfig
from gleason.features.extraction import compute_provenance
from gleason.features.extractor import build_extractor
from gleason.jpeg import decode_jpeg, encode_jpeg
from gleason.runtime.executor import create_executor
from gleason.runtime.resources import allocate_slide_workers
from gleason.slides.discovery import SlideSource
from gleason.slides.pyramid import write_pyramid
from gleason.slides.stain_normalisation import StainNormaliser

COMPOSED_MPP = 0.5
COMPOSED_GLASS = 245
TRANSFERS = (("mixed", "composed-test"), ("composed-train", "mixed"))
# The optical densities of haematoxylin and eosin in R, G and B, from two publications.
RUIFROK_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
MACENKO_STAINS = np.array([[0.5626, 0.7201, 0.4062], [0.2159, 0.8012, 0.5581]])


def replace_stains(image, stains):
    """Unmix `image` into Ruifrok's stains, and mix it again from the rows of `stains`."""
    matrix = np.eye(3) + np.linalg.pinv(RUIFROK_STAINS) @ (stains - RUIFROK_STAINS)
    log_transmission = np.log(np.maximum(np.arange(256, dtype=np.float32), 1) / COMPOSED_GLASS)
    mixed = cv2.transform(cv2.LUT(image, log_transmission), matrix.T)
    return cv2.convertScaleAbs(cv2.exp(mixed), alpha=COMPOSED_GLASS)


def change_scanner(image):
    """Apply a gamma of 1.4 and a warm white balance."""
    table = 255 * (np.arange(256)[:, None] / 255) ** 1.4 * [1, 0.97, 0.92]
    return cv2.LUT(image, np.rint(table).astype(np.uint8)[None])


def defocus_image(image):
    """Convolve with a disc of radius 2 pixels, which is 1 um."""
    disc = (np.hypot(*np.mgrid[-2:3, -2:3]) <= 2).astype(np.float32)
    return cv2.filter2D(image, -1, disc / disc.sum())


PERTURBATIONS = {
    "other-dyes": partial(replace_stains, stains=(RUIFROK_STAINS + MACENKO_STAINS) / 2),
    "stain-balance": partial(replace_stains, stains=RUIFROK_STAINS * [[1.3], [0.7]]),
    "scanner": change_scanner,
    "defocus": defocus_image,
    "jpeg-40": lambda image: decode_jpeg(encode_jpeg(image, quality=40)),
}


# The values of --stain-normalisation and --augmentation. The last is the default.
VARIANTS = {"raw": ("off", "off"), "normalised": ("on", "off"), "augmented": ("on", "on")}


@dataclass(frozen=True)
class Experiment:
    """The cached features and models for one tile scale and one of `VARIANTS`."""

    arguments: argparse.Namespace
    variant: str

    @property
    def stain_normalisation(self):
        return VARIANTS[self.variant][0]

    @property
    def directory(self):
        return self.arguments.out / f"{self.stain_normalisation}-{self.arguments.tile_mpp}"

    def extract_features(self, data_set, perturbation=None):
        """Return the features directory of `data_set`, or of its perturbed first slides."""
        directory = self.directory / "-".join(filter(None, (data_set, perturbation)))
        slides = sorted((self.arguments.data / data_set / "slides").glob("*.tiff"))
        slides = slides[: self.arguments.slides] if perturbation else slides
        missing = [path for path in slides if not (directory / f"{path.stem}.h5").exists()]
        if not missing:
            return directory
        with tempfile.TemporaryDirectory() as temporary_directory:
            for path in missing if perturbation else ():
                image = PERTURBATIONS[perturbation](tifffile.imread(path, key=0))
                write_pyramid(Path(temporary_directory, path.name), image, COMPOSED_MPP)
            gleason.extract(
                temporary_directory if perturbation else missing,
                out=directory,
                tile_mpp=self.arguments.tile_mpp,
                stain_normalisation=self.stain_normalisation,
                augmentation="off" if data_set == "composed-test" else self.stain_normalisation,
            )
        return directory

    def train_model(self, data_set, seed):
        """Return the default method's model of `data_set`."""
        run_directory = self.directory / f"run-{self.variant}-{data_set}-{seed}"
        if not (run_directory / "model.safetensors").exists():
            gleason.train(
                self.arguments.data / data_set / "labels.csv",
                features=self.extract_features(data_set),
                out=run_directory,
                seed=seed,
                augmentation=VARIANTS[self.variant][1],
                device="cpu",
            )
        return gleason.load_model(run_directory, device="cpu")

    def grade_slides(self, model, data_set, perturbation=None, slide_count=None):
        """Return the labels and predictions of the first `slide_count` slides of `data_set`."""
        labels = read_labels(self.arguments.data / data_set)[:slide_count]
        directory = self.extract_features(data_set, perturbation)
        grades = [model.predict(directory / f"{slide_id}.h5") for slide_id in labels.slide_id]
        rows = pd.DataFrame(grade.to_row() | {"review": grade.review} for grade in grades)
        return join_predictions(labels, rows)


def report_transfer(arguments):
    """Print the cancer AUC of models that are trained on one laboratory, on the other."""
    print_header("Training", "Test", "Variant", "Cancer AUC (95% interval)", "By seed")
    for training_set, test_set in TRANSFERS:
        for variant in arguments.variants:
            experiment = Experiment(arguments, variant)
            models = (experiment.train_model(training_set, seed) for seed in range(arguments.seeds))
            tables = [experiment.grade_slides(model, test_set) for model in models]
            values, draws = bootstrap_metric(CANCER_AUC, tables)
            by_seed = ", ".join(f"{value:.3f}" for value in values)
            print_row(
                training_set, test_set, variant, format_estimate(values.mean(), draws), by_seed
            )


def report_perturbations(arguments):
    """Print how many `composed-test` grades each perturbation changes, summed over seeds."""
    print_header(
        "Variant", "Perturbation", "Grades changed", "Unflagged", "Cancer to unflagged benign"
    )
    for variant in arguments.variants:
        experiment = Experiment(arguments, variant)
        models = [experiment.train_model("composed-train", seed) for seed in range(arguments.seeds)]
        tables = {
            name: pd.concat(
                experiment.grade_slides(model, "composed-test", name, arguments.slides)
                for model in models
            )
            for name in (None, *PERTURBATIONS)
        }
        original_grades = tables.pop(None).predicted_isup_grade
        for name, table in tables.items():
            changed = table.predicted_isup_grade != original_grades
            unflagged = changed & ~table.predicted_review
            missed = unflagged & (table.predicted_isup_grade == 0)
            count = f"{changed.sum()} of {len(changed)} ({changed.mean():.1%})"
            print_row(variant, name, count, unflagged.sum(), missed.sum())


def report_cost(arguments):
    """Print the CPU time of normalisation as a fraction of that of the slides' extraction."""
    stage_seconds = []

    def measure_stage(function):
        def call_and_measure(*values):
            started = time.thread_time()
            result = function(*values)
            stage_seconds.append(time.thread_time() - started)
            return result

        return call_and_measure

    config = ExtractionConfig(device="cpu")
    extractor = build_extractor(config, create_executor(config))
    resources = allocate_slide_workers(["cpu"], 1, large_network=False)[0]
    sources = [SlideSource(path.stem, path, (path,)) for path in arguments.slides]

    def count_tiles(source):
        provenance = compute_provenance(source)
        return len(extractor.encode_slide(source, provenance, resources, lambda *_: None)[0].values)

    count_tiles(sources[0])  # Loads the encoder.
    StainNormaliser.from_tissue = measure_stage(StainNormaliser.from_tissue)
    StainNormaliser.normalise_tile = measure_stage(StainNormaliser.normalise_tile)
    started = time.process_time()
    tile_count = sum(map(count_tiles, sources))
    total, stage = time.process_time() - started, sum(stage_seconds)
    print_header("Tiles", "Extraction, ms per tile", "Normalisation, ms per tile", "Fraction")
    milliseconds = (f"{1000 * seconds / tile_count:.2f}" for seconds in (total, stage))
    print_row(tile_count, *milliseconds, f"{stage / total:.2%}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    transfer, perturbation, cost = map(commands.add_parser, ("transfer", "perturbation", "cost"))
    for command in (transfer, perturbation):
        command.add_argument("data", type=Path, metavar="DATA")
        command.add_argument("--out", type=Path, required=True)
        command.add_argument("--seeds", type=int, default=3, help="the number of models")
        command.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    transfer.set_defaults(report=report_transfer, tile_mpp=1.0)
    perturbation.add_argument("--tile-mpp", type=float, default=COMPOSED_MPP)
    perturbation.add_argument("--slides", type=int, default=120, help="the number to perturb")
    perturbation.set_defaults(report=report_perturbations)
    cost.add_argument("slides", type=Path, nargs="+", metavar="SLIDES")
    cost.set_defaults(report=report_cost)
    arguments = parser.parse_args()
    logging.getLogger("gleason").setLevel(logging.ERROR)
    arguments.report(arguments)


if __name__ == "__main__":
    main()
