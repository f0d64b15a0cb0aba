"""`adapt`, `suggest`, the triage and the out-of-distribution test, on cohorts with labels.

A cohort is given as LABELS=FEATURES: a label table and a directory of feature files.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score, roc_auc_score

import gleason
from benchmarks.timing import print_header, print_row
from gleason.adaptation.suggestion import select_suggestions
from gleason.features.io.loading import find_feature_files


def load_cohort(argument):
    """Return the label table of LABELS=FEATURES, with each slide's feature file in `path`."""
    labels_path, directory = argument.split("=")
    labels = pd.read_csv(labels_path, dtype=str).rename(columns={"image_id": "slide_id"})
    paths = labels.slide_id.map(find_feature_files([Path(directory)]))
    return labels.assign(isup_grade=labels.isup_grade.astype(int), path=paths).dropna(subset="path")


class Workspace:
    """Trains and adapts models in numbered subdirectories of `directory`."""

    def __init__(self, directory, folds):
        self.directory, self.folds, self.count = Path(directory), folds, 0

    def train_model(self, cohort, seed):
        self.count += 1
        return gleason.train(
            cohort.drop(columns="path"),
            features=list(cohort.path),
            folds=self.folds,
            seed=seed,
            out=self.directory / str(self.count),
        )

    def adapt_model(self, model, cohort, labelled):
        self.count += 1
        labels = None if labelled is None else labelled.drop(columns="path")
        out = self.directory / str(self.count)
        return gleason.adapt(list(cohort.path), model=model, labels=labels, out=out)


def predict_cohort(model_path, cohort):
    model = gleason.load_model(model_path)
    return [model.predict(path) for path in cohort.path]


def compute_kappa(cohort, results):
    grades = [result.isup_grade for result in results]
    return cohen_kappa_score(cohort.isup_grade, grades, weights="quadratic", labels=range(6))


def score_detection(cohort, results):
    """Return the cancer AUC, the balanced accuracy, and the percentage out of distribution."""
    is_cancer = cohort.isup_grade > 0
    return (
        roc_auc_score(is_cancer, [result.cancer_risk for result in results]),
        balanced_accuracy_score(is_cancer, [result.isup_grade > 0 for result in results]),
        100 * np.mean([result.out_of_distribution for result in results]),
    )


def report_triage(workspace, source, target, seeds):
    """Cancers that are missed and benign slides that are cleared; out of fold without `target`."""
    print_header("Seed", "Cancers cleared, %", "Benign cleared, %", "Out of distribution, %")
    for seed in range(seeds):
        run = workspace.train_model(source, seed)
        cohort, results = source, run.grades
        if target is not None:
            cohort, results = target, predict_cohort(run.model, target)
        is_cleared = np.array([r.isup_grade == 0 and not r.review for r in results])
        is_cancer = cohort.isup_grade.to_numpy() > 0
        flagged = 100 * np.mean([result.out_of_distribution for result in results])
        print_row(
            seed, 100 * is_cleared[is_cancer].mean(), 100 * is_cleared[~is_cancer].mean(), flagged
        )


def report_laboratory(workspace, source, target, seeds):
    """Train on `source`, adapt with `target`'s slides, and test on its unlabelled patients."""
    rows = {"Parent": [], "Adapted without labels": [], "Adapted with 10 labels": []}
    for seed in range(seeds):
        parent = workspace.train_model(source, seed).model
        rows["Parent"].append(score_detection(target, predict_cohort(parent, target)))
        shifted = workspace.adapt_model(parent, target, None).model
        rows["Adapted without labels"].append(
            score_detection(target, predict_cohort(shifted, target))
        )
        for draw in range(3):
            labelled = target.groupby(target.isup_grade > 0).sample(5, random_state=3 * seed + draw)
            test = target[~target.patient_id.isin(labelled.patient_id)]
            adapted = workspace.adapt_model(parent, target, labelled).model
            rows["Adapted with 10 labels"].append(
                score_detection(test, predict_cohort(adapted, test))
            )
    print_header(
        "Model", "Cancer AUC", "Balanced accuracy", "Out of distribution, %", "Lowest accuracy"
    )
    for name, scores in rows.items():
        print_row(name, *np.mean(scores, 0), np.min(scores, 0)[1])


def report_sites(workspace, source, _, seeds):
    """Hold out random sites with 60 slides or more, and adapt with 20 of their patients' labels."""
    print_header(
        "Draw", "Test slides", "Parent QWK", "Gain without labels", "With 20", "Adaptation"
    )
    gains = []
    for seed in range(seeds):
        sizes = source.site.value_counts().sort_index().sample(frac=1, random_state=seed)
        is_local = source.site.isin(sizes.index[sizes.cumsum() - sizes < 60])
        local, parent = source[is_local], workspace.train_model(source[~is_local], seed).model
        labelled = local.drop_duplicates("patient_id").sample(20, random_state=seed)
        test = local[~local.patient_id.isin(labelled.patient_id)]
        runs = [workspace.adapt_model(parent, local, labels) for labels in (None, labelled)]
        baseline = compute_kappa(test, predict_cohort(parent, test))
        gains.append([compute_kappa(test, predict_cohort(r.model, test)) - baseline for r in runs])
        print_row(seed, len(test), baseline, *gains[-1], runs[1].adaptation)
    print_row("Mean", "", "", *np.mean(gains, 0), "")
    print_row("Worst", "", "", *np.min(gains, 0), "")


def report_suggestions(workspace, source, target, seeds):
    """The test QWK as 60 random labels grow by 40 at a time, suggested or random."""
    curves = {"suggested": [], "random": []}
    for seed in range(seeds):
        pool, test = source, target
        if target is None:
            patients = source.patient_id.drop_duplicates().sample(frac=0.35, random_state=seed)
            pool, test = (
                source[source.patient_id.isin(patients) == flag] for flag in (False, True)
            )
        initial = pool.sample(60, random_state=seed)
        initial_model = workspace.train_model(initial, seed).model
        for strategy, kappas in curves.items():
            labelled, model = initial, initial_model
            kappas.append([compute_kappa(test, predict_cohort(model, test))])
            for _ in range(2):
                remaining = pool.drop(labelled.index)
                added = remaining.sample(40, random_state=seed)
                if strategy == "suggested":
                    suggestions = select_suggestions(predict_cohort(model, remaining), 40)
                    added = remaining[remaining.slide_id.isin([s.slide_id for s in suggestions])]
                labelled = pd.concat([labelled, added])
                model = workspace.train_model(labelled, seed).model
                kappas[-1].append(compute_kappa(test, predict_cohort(model, test)))
    print_header("Selection", "60 labels", "100", "140", "Each seed at 140")
    for strategy, kappas in curves.items():
        print_row(strategy, *np.mean(kappas, 0), ", ".join(f"{row[-1]:.3f}" for row in kappas))


REPORTS = {
    "triage": report_triage,
    "laboratory": report_laboratory,
    "sites": report_sites,
    "suggestions": report_suggestions,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", choices=REPORTS)
    parser.add_argument("source", type=load_cohort)
    parser.add_argument("target", type=load_cohort, nargs="?")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--folds", type=int, default=5)
    arguments = parser.parse_args()
    logging.getLogger("gleason").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(directory, arguments.folds)
        REPORTS[arguments.report](workspace, arguments.source, arguments.target, arguments.seeds)


if __name__ == "__main__":
    main()
