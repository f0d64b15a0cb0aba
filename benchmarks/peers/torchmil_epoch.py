"""Time epochs of torchmil models, in a plain float32 loop of one bag per step.

Run it with a Python that has torchmil; it does not import gleason. It prints one JSON object, of
each method's seconds per epoch. The bags are already on the device. Each model has the dimensions
of ours, but torchmil's heads are binary and its TransMIL has no output projections, so the
parameter counts are a little lower.
"""

import argparse
import json
import statistics
import time

import torch
from torch import nn
from torchmil import models

FEATURE_DIM = 1024


def build_embedding(hidden_dim: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Linear(FEATURE_DIM, hidden_dim), nn.ReLU(), nn.Dropout(dropout))


MODELS = {
    "abmil": lambda: models.ABMIL(
        (FEATURE_DIM,), 128, gated=True, feat_ext=build_embedding(500, 0)
    ),
    "clam-sb": lambda: models.CLAM_SB(
        (FEATURE_DIM,), 256, k_sample=8, gated=True, feat_ext=build_embedding(512, 0.25)
    ),
    "dsmil": lambda: models.DSMIL((FEATURE_DIM,), 128, nonlinear_q=True),
    "transmil": lambda: models.TransMIL((FEATURE_DIM,), 512, n_heads=8, n_landmarks=256),
}


def time_epoch(model: nn.Module, optimiser: torch.optim.Optimizer, bags: list) -> float:
    started = time.perf_counter()
    for features, label in bags:
        optimiser.zero_grad()
        _, losses = model.compute_loss(label, features)
        sum(losses.values()).backward()
        optimiser.step()
    torch.get_device_module(features.device).synchronize()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tile_counts", type=int, nargs="+", help="each bag's tile count")
    parser.add_argument("--epochs", type=int, default=3, help="the median is reported")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    with torch.device(arguments.device):
        bags = [
            (torch.randn(1, tile_count, FEATURE_DIM), torch.tensor([index % 2]))
            for index, tile_count in enumerate(arguments.tile_counts)
        ]
    seconds = {}
    for method, build_model in MODELS.items():
        model = build_model().to(arguments.device)
        optimiser = torch.optim.Adam(model.parameters(), 2e-4, weight_decay=1e-4)
        time_epoch(model, optimiser, bags[:2])
        epochs = [time_epoch(model, optimiser, bags) for _ in range(arguments.epochs)]
        seconds[method] = statistics.median(epochs)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
