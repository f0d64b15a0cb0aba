"""MCMS on full 1344 px mosaics, beside plain float32 PyTorch. Weights and pixels are random.

Our times include augmenting the tiles and assembling the mosaic, and on a GPU both sides upload
each input from pinned memory. On a GPU the paper's batch of 15 is timed too.
"""

import argparse

import timm
import torch

from benchmarks.timing import measure_median_seconds, print_header, print_row
from gleason.models.backbone import attach
from gleason.models.base import Bag, Target
from gleason.runtime.resources import count_usable_cores
from gleason.training.distributed import DistributedContext
from gleason.training.step import StepRunner
from tests.helpers.networks import build_network

TILE_SIZE = 224
GRID_SIDE = 6


def measure_seconds(call, device, batch_size=1):
    """Return the median time of `call` per mosaic."""
    call_count = max(1, 10 // batch_size) if device.type == "cuda" else 1

    def run_calls():
        for _ in range(call_count):
            call()
        torch.get_device_module(device).synchronize()

    return measure_median_seconds(run_calls) / call_count / batch_size


def pin_for_device(tensor, device):
    return tensor.pin_memory() if device.type == "cuda" else tensor


def measure_plain_pytorch(device, batch_size=1):
    """Time inference and a training step of the paper's model as it would usually be written."""
    cnn = timm.create_model("resnet50", num_classes=5).to(device)
    attach(cnn, ["layer3", "layer4"])
    optimiser, side = torch.optim.Adam(cnn.parameters()), GRID_SIDE * TILE_SIZE
    mosaics = pin_for_device(torch.randn(batch_size, 3, side, side), device)

    def run_forward():
        return cnn(mosaics.to(device, non_blocking=True))

    def run_step():
        optimiser.zero_grad()
        run_forward().sigmoid().mean().backward()
        optimiser.step()

    step_seconds = measure_seconds(run_step, device, batch_size)
    cnn.eval()
    return measure_seconds(torch.no_grad()(run_forward), device, batch_size), step_seconds


def make_bag_loader(device):
    shape = (GRID_SIDE**2, TILE_SIZE, TILE_SIZE, 3)
    tiles = pin_for_device(torch.randint(256, shape, dtype=torch.uint8), device)
    return lambda: Bag(tiles.to(device, non_blocking=True))


@torch.no_grad()
def measure_inference(device, **settings):
    network = build_network("mcms", 3, **settings).to(device).eval()
    load_bag = make_bag_loader(device)
    if device.type == "cpu":
        from gleason.inference.ensemble import compile_mosaic_encoder

        compile_mosaic_encoder(network, f"benchmark {settings}", count_usable_cores())
    return measure_seconds(lambda: network(load_bag()), device)


def measure_step(device, method="mcms", batch_size=1, **settings):
    network, load_bag = build_network(method, 3, **settings).to(device), make_bag_loader(device)
    runner = StepRunner(network, network.recipe, device, DistributedContext())

    def run_step():
        runner.run_step(((load_bag(), Target(2)) for _ in range(batch_size)), batch_size)

    return measure_seconds(run_step, device, batch_size)


def report_mosaics(device):
    def print_times(name, seconds, plain_seconds):
        print_row(name, 1000 * seconds, 1000 * plain_seconds, plain_seconds / seconds)

    print_header("Per mosaic", "Milliseconds", "Plain fp32", "Speed-up")
    plain_inference, plain_step = measure_plain_pytorch(device)
    print_times("inference", measure_inference(device), plain_inference)
    print_times("inference, no attention", measure_inference(device, stages=()), plain_inference)
    print_times("training step, nothing frozen", measure_step(device, frozen=0), plain_step)
    print_times("training step, two stages frozen", measure_step(device, frozen=2), plain_step)
    if device.type == "cuda":
        plain_step = measure_plain_pytorch(device, 15)[1]
        seconds = measure_step(device, "mcms-paper", 15, batch_norm="batch")
        print_times("training step, mcms-paper, batch of 15", seconds, plain_step)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    report_mosaics(parser.parse_args().device)
