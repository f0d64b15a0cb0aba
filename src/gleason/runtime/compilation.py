"""Networks that OpenVINO compiles for this CPU, cached in the user's cache directory."""

import io
import logging
import warnings
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import numpy as np
import openvino as ov
from filelock import FileLock

from gleason.arrays import Float32Array, Pixels
from gleason.errors import ModelError
from gleason.files import compute_value_digest, write_bytes
from gleason.runtime.weights import get_cache_directory

if TYPE_CHECKING:
    from torch import nn

logger = logging.getLogger(__name__)

ANY_SIZE = -1
_EXAMPLE_SIZE = 224
_CACHE_VERSION = 2  # Increment when the same key would build another network, or none.


class CompiledNetwork:
    """A callable from one (1, size, size, 3) uint8 image to the network's outputs.

    Float arithmetic is bf16 if the CPU supports it, and fp32 otherwise.

    Args:
        key: JSON-serialisable values that determine the result of `build`.
        build: Builds the PyTorch module. It is called only on a cache miss.
        size: The width of the image in pixels, or `ANY_SIZE`.
        threads: The total number of inference threads.
        streams: The number of threads that may call the network concurrently.
        int8: Whether the module holds fake-quantisation operations.

    Raises:
        ModelError: The module cannot be compiled, or the cached file is damaged.
    """

    def __init__(
        self,
        key: Sequence[object],
        build: Callable[[], "nn.Module"],
        *,
        size: int,
        threads: int,
        streams: int,
        int8: bool = False,
    ) -> None:
        core = ov.Core()
        # Other processes share these cores, so threads are not pinned.
        threading_config = {
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        # The float operations of an int8 network use fp32, so that all CPUs agree.
        precision_config = {"INFERENCE_PRECISION_HINT": "f32"} if int8 else {}
        cpu_properties = [
            core.get_property("CPU", name)
            for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
        ]
        digest = compute_value_digest(
            [_CACHE_VERSION, ov.__version__, cpu_properties, *key, size, int8]
        )
        path = get_cache_directory() / "compiled" / f"{digest}.blob"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                logger.info("Compiling the network for this CPU (once)")
                buffer, converted = io.BytesIO(), _convert_network(build(), size)
                core.compile_model(converted, "CPU", precision_config).export_model(buffer)
                write_bytes(path, buffer.getbuffer())
        try:
            model = core.import_model(path.read_bytes(), "CPU", threading_config | precision_config)
        except RuntimeError as error:
            path.unlink(missing_ok=True)
            raise ModelError(
                f"{path}: the cached network was damaged, and is deleted. Run the command again."
            ) from error
        self._idle_requests: SimpleQueue[Any] = SimpleQueue()
        for _ in range(streams):
            self._idle_requests.put(model.create_infer_request())
        if streams > 1:
            # OpenVINO's binding deadlocks if two threads make a process's first call together.
            self(np.zeros((1, size, size, 3), np.uint8))

    def __call__(self, image: Pixels) -> tuple[Float32Array, ...]:
        request = self._idle_requests.get()
        try:
            return tuple(request.infer(image).values())
        finally:
            self._idle_requests.put(request)


def _convert_network(network: "nn.Module", size: int) -> Any:
    import torch

    example_size = _EXAMPLE_SIZE if size == ANY_SIZE else size
    example = torch.zeros(1, example_size, example_size, 3, dtype=torch.uint8)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            return ov.convert_model(network, example_input=example, input=[[1, size, size, 3]])
    except Exception as error:  # Tracing runs the network's own code.
        raise ModelError(
            f"OpenVINO cannot compile this network for a CPU ({type(error).__name__}). "
            "Choose another network, or use a GPU."
        ) from error
