"""Measure the accuracy of any methods on every cohort. docs/results.md has the results.

    python -m benchmarks.accuracy DATA --method pattern-mil --method abmil --out results

A method is a registered name, or a TOML file for `gleason train --config`. Each data set in DATA is
a directory with `labels.csv` and a `features` or `bags` directory; docs/results.md lists them.
Cohorts whose data sets are absent are skipped. Predictions are kept in --out, and reused.
"""

import argparse
import logging
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.model_selection import GroupKFold

import gleason
from gleason.files import write_bytes

BOOTSTRAP_DRAWS = 1000
TRANSFER_FOLDS = 4
# The fraction of the training slides, from the top of suspect_labels.csv, that is checked.
SUSPECT_FRACTION = 0.05
MEASUREMENTS = ("tumour_percent", "pattern4_percent", "tumour_mm")


def compute_qwk(true_grades, predicted_grades):
    """Return the quadratic weighted kappa, from its expression in moments."""
    bias = true_grades.mean() - predicted_grades.mean()
    chance_error = true_grades.var() + predicted_grades.var() + bias**2
    return 1 - np.mean((true_grades - predicted_grades) ** 2) / chance_error


def compute_cancer_auc(true_grades, benign_probabilities):
    """Return the area under the ROC curve of cancer against benign, from the rank sum."""
    is_cancer = true_grades > 0
    mean_rank = rankdata(-benign_probabilities)[is_cancer].mean()
    return (mean_rank - (is_cancer.sum() + 1) / 2) / (~is_cancer).sum()


@dataclass(frozen=True)
class Metric:
    """`compute` takes the named `columns` of a prediction table as arrays."""

    name: str
    compute: Callable
    columns: tuple[str, ...]


QWK = Metric("QWK", compute_qwk, ("isup_grade", "predicted_isup_grade"))
CANCER_AUC = Metric("Cancer AUC", compute_cancer_auc, ("isup_grade", "predicted_p0"))


@dataclass(frozen=True)
class Cohort:
    """An experiment. In a data set's name, `{seed}` stands for the seed of the replicate.

    Attributes:
        training_set: The data set to train on.
        test_set: The data set to score, or None to score `training_set` out of fold.
        metric: The metric to report.
        slide_count: If set, only the first `slide_count` training slides are used.
        label_noise: The fraction of training labels that is replaced by another grade.
        options: Further options of `gleason.train`.
    """

    training_set: str
    test_set: str | None
    metric: Metric
    slide_count: int | None = None
    label_noise: float = 0
    options: dict = field(default_factory=dict)


BAGS = "world{seed}-train", "world{seed}-test", QWK
TCGA_OPTIONS = {"specimen": "prostatectomy", "centre": "site"}
COHORTS = {
    "bags-3000": Cohort(*BAGS, slide_count=3000),
    "bags-3000-noisy": Cohort(*BAGS, slide_count=3000, label_noise=0.15),
    "bags-300": Cohort(*BAGS, slide_count=300),
    "bags-300-noisy": Cohort(*BAGS, slide_count=300, label_noise=0.15),
    "mixed": Cohort("mixed", None, CANCER_AUC),
    "sampler-to-mixed": Cohort("sampler", "mixed", CANCER_AUC),
    "composed": Cohort("composed-train", "composed-test", QWK),
    "tcga-prad": Cohort("tcga-prad", None, QWK, options=TCGA_OPTIONS),
    "tcga-prad-by-site": Cohort("tcga-prad", None, QWK, options=TCGA_OPTIONS | {"group": "site"}),
}


@dataclass(frozen=True)
class Job:
    """One method on one cohort with one seed. `arguments` is the parsed command line."""

    cohort_name: str
    method: str
    seed: int
    arguments: argparse.Namespace

    @property
    def cohort(self):
        return COHORTS[self.cohort_name]

    @property
    def result_path(self):
        name = f"{self.cohort_name}.{Path(self.method).stem}.folds{self.arguments.folds}"
        return self.arguments.out / f"{name}.seed{self.seed}.csv"

    def get_directory(self, data_set):
        """Return the directory of `data_set` for this job's seed."""
        return self.arguments.data / data_set.format(seed=self.seed)

    def has_data(self):
        """Return whether the cohort's data sets exist."""
        data_sets = filter(None, (self.cohort.training_set, self.cohort.test_set))
        return all(self.get_directory(data_set).is_dir() for data_set in data_sets)

    def run(self):
        """Train, and write the scored slides' labels and predictions to `result_path`."""
        logging.getLogger("gleason").setLevel(logging.ERROR)
        labels = read_labels(self.get_directory(self.cohort.training_set))
        labels = labels[: self.cohort.slide_count]
        if self.cohort.test_set is None:
            predictions = self._train_and_predict(labels, None)
        else:
            splits = split_by_patient(
                labels, read_labels(self.get_directory(self.cohort.test_set)), self.seed
            )
            predictions = pd.concat(self._train_and_predict(*split) for split in splits)
        write_bytes(self.result_path, predictions.to_csv(index=False).encode())

    def _train_and_predict(self, labels, test_labels):
        training_labels = corrupt_labels(labels, self.cohort.label_noise, self.seed)
        with tempfile.TemporaryDirectory() as temporary_directory:
            labels_path = Path(temporary_directory, "labels.csv")
            run_directory = Path(temporary_directory, "run")
            training_labels.to_csv(labels_path, index=False)
            run = gleason.train(
                labels_path,
                features=find_features(self.get_directory(self.cohort.training_set)),
                out=run_directory,
                seed=self.seed,
                folds=self.arguments.folds,
                device=self.arguments.device,
                **{"config" if self.method.endswith(".toml") else "method": self.method},
                **self.cohort.options,
            )
            if test_labels is None:
                return join_predictions(labels, read_table(run_directory / "predictions.csv"))
            predictions = join_predictions(test_labels, self._predict(run.model, test_labels))
            if self.cohort.label_noise:
                suspects = read_table(run_directory / "suspect_labels.csv").slide_id
                wrong_ids = labels.slide_id[labels.isup_grade != training_labels.isup_grade]
                top_suspects = suspects[: round(SUSPECT_FRACTION * len(labels))]
                predictions["suspect_precision"] = top_suspects.isin(wrong_ids).mean()
            return predictions

    def _predict(self, model_path, labels):
        model = gleason.load_model(model_path, device="cpu")
        directory = find_features(self.get_directory(self.cohort.test_set))
        paths = {path.stem: path for path in directory.iterdir()}
        return pd.DataFrame(model.predict(paths[slide_id]).to_row() for slide_id in labels.slide_id)


def read_table(path):
    """Return the CSV file `path` with its identifiers as text."""
    return pd.read_csv(path, dtype=dict.fromkeys(("slide_id", "image_id", "patient_id"), str))


def read_labels(directory):
    """Return the label table of the data set in `directory`."""
    return read_table(directory / "labels.csv").rename(columns={"image_id": "slide_id"})


def find_features(directory):
    """Return the feature directory of the data set in `directory`."""
    return directory / ("features" if (directory / "features").is_dir() else "bags")


def split_by_patient(labels, test_labels, seed):
    """Yield pairs of training and test labels that share no patient, and cover `test_labels`."""
    if "patient_id" not in labels or "patient_id" not in test_labels:
        yield labels, test_labels
        return
    folds = GroupKFold(TRANSFER_FOLDS, shuffle=True, random_state=seed)
    for _, indices in folds.split(test_labels, groups=test_labels.patient_id):
        fold = test_labels.iloc[indices]
        yield labels[~labels.patient_id.isin(fold.patient_id)], fold


def corrupt_labels(labels, fraction, seed):
    """Return `labels` with `fraction` of the grades replaced uniformly by other grades.

    A replaced label takes the Gleason score of a random slide of its new grade.
    """
    rng, corrupted = np.random.default_rng(seed), labels.copy()
    columns = ["isup_grade", "gleason_score"]
    for index in rng.choice(labels.index, round(fraction * len(labels)), replace=False):
        grade = rng.choice(sorted(set(labels.isup_grade) - {labels.isup_grade[index]}))
        donor = rng.choice(labels.index[labels.isup_grade == grade])
        corrupted.loc[index, columns] = labels.loc[donor, columns]
    return corrupted


def join_predictions(labels, predictions):
    """Return the labels and `predicted_*` columns of the slides in `predictions`."""
    if (predictions.status != "ok").any():
        raise RuntimeError(f"Not every slide was graded: {set(predictions.message)}")
    predictions = predictions.set_index("slide_id").add_prefix("predicted_")
    return labels.join(predictions, on="slide_id", how="inner")


def bootstrap_metric(metric, tables):
    """Return `metric` for each of the replicates' `tables`, and bootstrap draws of its mean.

    Patients are resampled with a fixed seed, so the draws of two methods are paired.
    """
    patients = [table.get("patient_id", table.slide_id) for table in tables]
    patient_ids = pd.Index(sorted(set(pd.concat(patients))))
    probabilities = np.full(len(patient_ids), 1 / len(patient_ids))
    counts = np.random.default_rng(0).multinomial(len(patient_ids), probabilities, BOOTSTRAP_DRAWS)
    values, draws = [], []
    for table, table_patients in zip(tables, patients, strict=True):
        columns = table[list(metric.columns)].to_numpy(float).T
        values.append(metric.compute(*columns))
        slide_counts = counts[:, patient_ids.get_indexer(table_patients)]
        draws.append([metric.compute(*columns.repeat(row, 1)) for row in slide_counts])
    return np.array(values), np.mean(draws, 0)


def format_estimate(value, draws, sign=""):
    """Return `value` with the 95% percentile interval of `draws`."""
    low, high = np.percentile(draws, [2.5, 97.5])
    return f"{value:{sign}.3f} ({low:.3f} to {high:.3f})"


def describe_details(predictions):
    """Return the precision of the suspect labels and the measurement errors, where they exist."""
    details = []
    if "suspect_precision" in predictions:
        details.append(
            f"{predictions.suspect_precision.mean():.0%} of top suspects are wrong labels"
        )
    cancers = predictions[predictions.isup_grade > 0]
    for name in MEASUREMENTS:
        if name in cancers and cancers[f"predicted_{name}"].notna().any():
            error = (cancers[name] - cancers[f"predicted_{name}"].fillna(0)).abs().mean()
            details.append(f"{name} MAE {error:.3g}")
    return "; ".join(details)


def print_table(jobs):
    """Print a Markdown row per cohort and method, with differences from the first method."""
    print("| Cohort | Metric | Method | Mean (95% interval) | By seed | Difference | Details |")
    print("|---" * 7 + "|")
    replicates, references = {}, {}
    for job in jobs:
        replicates.setdefault((job.cohort_name, job.method), []).append(read_table(job.result_path))
    for (cohort_name, method), tables in replicates.items():
        metric = COHORTS[cohort_name].metric
        values, draws = bootstrap_metric(metric, tables)
        reference_values, reference_draws = references.setdefault(cohort_name, (values, draws))
        difference = format_estimate(
            (values - reference_values).mean(), draws - reference_draws, "+"
        )
        cells = [
            *(cohort_name, metric.name, f"`{Path(method).stem}`"),
            format_estimate(values.mean(), draws),
            ", ".join(f"{value:.3f}" for value in values),
            "" if values is reference_values else difference,
            describe_details(pd.concat(tables)),
        ]
        print(f"| {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--method", action="append", required=True, help="repeatable")
    parser.add_argument("--cohort", action="append", choices=COHORTS, help="default: all")
    parser.add_argument("--seeds", type=int, default=3, help="the number of replicates")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="one core each")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    keys = product(arguments.cohort or COHORTS, arguments.method, range(arguments.seeds))
    jobs = [job for key in keys if (job := Job(*key, arguments)).has_data()]
    if not jobs:
        parser.error(f"{arguments.data} holds the data sets of no selected cohort.")
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as executor:
        list(executor.map(Job.run, [job for job in jobs if not job.result_path.exists()]))
    print_table(jobs)


if __name__ == "__main__":
    main()
