"""Encoding on CUDA or MPS. Tiles are uploaded as bytes, and resized and normalised there."""

from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn

from gleason.arrays import Pixels
from gleason.features.encoders.base import EncoderRuntime, TileValues

BATCH = 64


class GpuRuntime(EncoderRuntime):
    """Encodes batches asynchronously in float16, so that reading and encoding overlap.

    Args:
        network: Maps uint8 tiles, (B, H, W, 3), to features. It is modified in place.
        device: The PyTorch device.
    """

    def __init__(self, network: nn.Module, device: str) -> None:
        self.size = None
        self.device = torch.device(device)
        self.network = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._pending: dict[int, Pixels] = {}
        self._launched: list[tuple[list[int], Tensor]] = []
        self._pending_lock, self._launch_lock = Lock(), Lock()

    def add(self, rows: TileValues, index: int, tile: Pixels) -> None:
        with self._pending_lock:
            self._pending[index] = tile
            if len(self._pending) < BATCH:
                return
            batch, self._pending = self._pending, {}
        self._launch_batch(batch)

    def finish(self, rows: TileValues) -> None:
        batch, self._pending = self._pending, {}
        if batch:
            self._launch_batch(batch)
        launched, self._launched = self._launched, []
        for indices, features in launched:
            rows.update(zip(indices, features.cpu().numpy(), strict=False))

    def _launch_batch(self, batch: dict[int, Pixels]) -> None:
        tiles = list(batch.values())
        # A short batch is padded, so that the kernels, and with them the features, never vary.
        tiles += tiles[:1] * (BATCH - len(tiles))
        is_pinned = self.device.type == "cuda"
        staged = torch.empty((BATCH, *tiles[0].shape), dtype=torch.uint8, pin_memory=is_pinned)
        np.stack(tiles, out=staged.numpy())
        with self._launch_lock, torch.no_grad(), torch.autocast(self.device.type, torch.float16):
            features = self.network(staged.to(self.device, non_blocking=is_pinned))
            self._launched.append((list(batch), features))
