"""Data-parallel helpers for `torchrun`. Without `torchrun`, rank is 0 and world size is 1."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

Item = TypeVar("Item")

# The other ranks wait while rank 0 extracts features, which can take days.
PROCESS_GROUP_TIMEOUT = timedelta(days=30)


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank in the process group. Every rank must call each collective method."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def select_device(self, devices: Sequence[str]) -> str:
        """Return the one of `devices` for this process's local rank."""
        return devices[int(os.environ.get("LOCAL_RANK", 0)) % len(devices)]

    def shard_items(self, items: Sequence[Item]) -> Sequence[Item]:
        """Return this rank's round-robin shard of `items`."""
        return items[self.rank :: self.world_size]

    def gather_items(self, shard: Sequence[Item]) -> list[Item]:
        """Invert `shard_items`: return every rank's `shard`, merged in the original order."""
        if self.world_size == 1:
            return list(shard)
        shards: list[Any] = [None] * self.world_size
        dist.all_gather_object(shards, list(shard))
        return [
            shards[index % self.world_size][index // self.world_size]
            for index in range(sum(map(len, shards)))
        ]

    def broadcast_object(self, item: Item | None = None) -> Item | None:
        """Return rank 0's `item` on every rank."""
        items = [item]
        if self.world_size > 1:
            dist.broadcast_object_list(items)
        return items[0]

    def broadcast_buffers(self, network: nn.Module) -> None:
        """Copy rank 0's buffers of `network`, such as BatchNorm statistics, to every rank."""
        if self.world_size == 1:
            return
        for buffer in network.buffers():
            dist.broadcast(buffer, 0)

    def all_reduce_gradients(self, parameters: Sequence[nn.Parameter]) -> None:
        """Sum the gradients of `parameters` over all ranks, in place.

        Unlike DistributedDataParallel, this allows ranks with unequal numbers of slides.
        """
        if self.world_size == 1:
            return
        gradients = [
            torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            for parameter in parameters
        ]
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        dist.all_reduce(flat)
        sums = flat.split([parameter.numel() for parameter in parameters])
        for parameter, gradient, total in zip(parameters, gradients, sums, strict=True):
            parameter.grad = gradient.copy_(total.view(gradient.shape))


@contextmanager
def init_distributed() -> Iterator[DistributedContext]:
    """Join the process group of `torchrun`, if there is one, and yield this process's context."""
    if not dist.is_available() or not dist.is_torchelastic_launched():
        yield DistributedContext()
        return
    # NCCL needs a GPU for each process; Gloo also supports processes that share one.
    has_gpu_per_process = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    backend = "cpu:gloo,cuda:nccl" if has_gpu_per_process else "gloo"
    dist.init_process_group(backend, timeout=PROCESS_GROUP_TIMEOUT)
    try:
        yield DistributedContext(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
