"""Bags streamed from disk, so that memory does not grow with the cohort."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import repeat
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from gleason.features.io.loading import read_augmented_values, read_tiles
from gleason.inference.bags import build_bag, to_tensor
from gleason.models.base import Example, InMemoryCache, Target
from gleason.training.manifest import SlideEntry

PREFETCH_COUNT = 8


class BagDataset(Sequence[Example]):
    """Labelled slides as tensors on a device.

    The first slides that fit in the cache stay there. Every epoch visits the slides in random
    order, so eviction would not raise the hit rate.

    Args:
        entries: The slides.
        device: The device of every tensor.
        cache_bytes: The capacity of the cache, in bytes of tiles on `device`.
    """

    def __init__(
        self, entries: Sequence[SlideEntry], device: torch.device, cache_bytes: int
    ) -> None:
        self.entries, self._device, self._free_bytes = entries, device, cache_bytes
        self._cache: dict[tuple[int, bool], Example] = {}
        # If only some slides were augmented, a network could learn to tell them by that.
        self._has_augmented_copies = all(entry.has_augmented_copy for entry in entries)
        self._cache_lock = Lock()

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return BagDataset(self.entries[index], self._device, 0)
        return self._get_example((index, False))

    def stream(
        self, indices: Iterable[int], augmented: Iterable[bool] = repeat(False)
    ) -> Iterator[Example]:
        """Yield the examples at `indices`. For a GPU, threads read and decode the next ones.

        Args:
            indices: Indices of `entries`.
            augmented: For each index, whether to yield the slide's augmented copy. It is ignored
                unless every slide has one.
        """
        flags = augmented if self._has_augmented_copies else repeat(False)
        keys = zip(indices, flags, strict=False)
        if self._device.type == "cpu":  # The network already occupies every core.
            yield from map(self._get_example, keys)
            return
        with ThreadPoolExecutor(PREFETCH_COUNT) as executor:
            queue: deque[Example | Future[Example]] = deque()
            for key in keys:
                # Dispatching to a thread costs a large part of a small network's step.
                queue.append(self._cache.get(key) or executor.submit(self._get_example, key))
                if len(queue) > PREFETCH_COUNT:
                    yield _resolve_example(queue.popleft())
            yield from map(_resolve_example, queue)

    def _get_example(self, key: tuple[int, bool]) -> Example:
        if key in self._cache:
            return self._cache[key]
        index, is_augmented = key
        example = self._load_example(self.entries[index], is_augmented)
        with self._cache_lock:
            if key not in self._cache and example[0].tiles.nbytes <= self._free_bytes:
                self._free_bytes -= example[0].tiles.nbytes
                self._cache[key] = example
        return example

    def _load_example(self, entry: SlideEntry, is_augmented: bool) -> Example:
        device, tiles = self._device, read_tiles(entry.path)
        if is_augmented and (augmented := read_augmented_values(entry.path, tiles)) is not None:
            tiles = replace(tiles, values=augmented)

        def load_or_compute(key: str, compute: Callable[[], Tensor]) -> Tensor:
            key = f"augmented-{key}" if is_augmented else key
            values = entry.cache.get_or_compute(key, lambda: compute().numpy(force=True))
            return to_tensor(values, device)

        mask_fractions = distribution = None
        if entry.mask:
            mask_fractions = to_tensor(entry.mask.compute_fractions(tiles), device)
        if (probabilities := entry.grade_distribution) is not None:
            distribution = torch.tensor(probabilities, dtype=torch.float32, device=device)
        target = Target(entry.label.grade, entry.label.score, mask_fractions, distribution)
        return build_bag(tiles, device, InMemoryCache(load_or_compute)), target


def _resolve_example(item: Example | Future[Example]) -> Example:
    return item.result() if isinstance(item, Future) else item
