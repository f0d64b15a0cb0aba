"""The runtimes that encode tiles on a CPU, and the selection of a runtime."""

from functools import lru_cache
from typing import TYPE_CHECKING

from gleason.arrays import Pixels
from gleason.extraction_config import Precision
from gleason.features.encoders.base import EncoderRuntime, TileValues
from gleason.features.encoders.encoder import Encoder, EncoderLibrary
from gleason.runtime.resources import WorkerResources

if TYPE_CHECKING:
    from torch import nn


class PixelRuntime(EncoderRuntime):
    """Keeps the pixels of each tile, at `size` pixels wide."""

    def __init__(self, size: int) -> None:
        self.size = size

    def add(self, rows: TileValues, index: int, tile: Pixels) -> None:
        rows[index] = tile


class CpuRuntime(EncoderRuntime):
    """Runs OpenVINO on one tile per thread, so that its activations stay in one core's cache."""

    def __init__(self, encoder: Encoder, precision: Precision, threads: int) -> None:
        from gleason.runtime.compilation import CompiledNetwork

        ranges = encoder.int8_ranges if precision == "int8" else None

        def build_network() -> "nn.Module":
            from gleason.features.encoders.int8 import quantise_network
            from gleason.features.encoders.network import TileNetwork

            network = TileNetwork(encoder)
            return quantise_network(network, ranges) if ranges else network

        self.size = encoder.size
        self.network = CompiledNetwork(
            [encoder.weights, encoder.preprocessing, ranges],
            build_network,
            size=encoder.size,
            threads=threads,
            streams=threads,
            int8=bool(ranges),
        )

    def add(self, rows: TileValues, index: int, tile: Pixels) -> None:
        rows[index] = self.network(tile[None])[0][0]


class TorchCpuRuntime(EncoderRuntime):
    """Runs PyTorch in fp32 on one tile per thread.

    Plug-ins use it because tracing could fix their control flow, and a compiled network would
    not follow changes to their code.
    """

    def __init__(self, encoder: Encoder) -> None:
        import torch

        from gleason.features.encoders.network import TileNetwork

        self.size, self.network = encoder.size, TileNetwork(encoder)
        self._torch = torch

    def add(self, rows: TileValues, index: int, tile: Pixels) -> None:
        self._torch.set_num_threads(1)  # The caller runs one thread per core.
        rows[index] = self.network(self._torch.tensor(tile[None]))[0].numpy(force=True)


@lru_cache(maxsize=1)
def load_encoder_runtime(
    encoder: Encoder, precision: Precision, resources: WorkerResources
) -> EncoderRuntime:
    """Load `encoder` on `resources.device`, once per process. int8 always runs on the CPU.

    Raises:
        ModelError: The encoder cannot be loaded or compiled.
    """
    if resources.device != "cpu" and precision != "int8":
        from gleason.features.encoders.gpu import GpuRuntime
        from gleason.features.encoders.network import TileNetwork

        return GpuRuntime(TileNetwork(encoder), resources.device)
    if encoder.library is EncoderLibrary.PLUGIN:
        return TorchCpuRuntime(encoder)
    return CpuRuntime(encoder, precision, resources.threads)
