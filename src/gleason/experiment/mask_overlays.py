"""Comparison of a model's maps with the pathologist's masks (FRCM-MIL, Figure 9)."""

from collections.abc import Mapping

import numpy as np

from gleason.evaluation.tile_auc import compute_tile_auc
from gleason.features.io.store import read_overview
from gleason.inference.prediction import Prediction
from gleason.reports.figures.heatmap import draw_outlined_heatmap
from gleason.reports.pages.run import MaskOverlay
from gleason.training.manifest import SlideEntry

MAX_OVERLAYS = 9


def compare_with_masks(
    entries: Mapping[str, SlideEntry], predictions: Mapping[str, Prediction]
) -> tuple[float | None, list[MaskOverlay]]:
    """Score each slide's map against its mask.

    Attention is relative to its slide, so tiles are never pooled across slides.

    Args:
        entries: The cohort, by slide id.
        predictions: The out-of-fold predictions of the slides that have a mask.

    Returns:
        The mean of the slides' tile-level AUCs, or None if none is defined, and overlays that
        range from the worst slide to the best.
    """
    aucs = {}
    for slide_id, prediction in predictions.items():
        entry = entries[slide_id]
        assert entry.mask
        auc = compute_tile_auc(prediction, entry.mask.compute_fractions(entry.read_tiles()))
        if auc is not None:
            aucs[slide_id] = auc
    if not aucs:
        return None, []
    ranked = sorted(aucs, key=aucs.__getitem__)
    selected = dict.fromkeys(ranked[round(i)] for i in np.linspace(0, len(aucs) - 1, MAX_OVERLAYS))
    overlays = [
        MaskOverlay(
            slide_id, _draw_overlay(entries[slide_id], predictions[slide_id]), aucs[slide_id]
        )
        for slide_id in selected
    ]
    return sum(aucs.values()) / len(aucs), overlays


def _draw_overlay(entry: SlideEntry, prediction: Prediction) -> bytes:
    tiles = entry.read_tiles()
    record, maps = tiles.record, prediction.to_tile_maps(tiles.layout)
    assert entry.mask and record and maps
    return draw_outlined_heatmap(
        read_overview(entry.path), record.overview_scale, maps, entry.mask.read_cancer_mask(record)
    )
