"""`.pt` feature files: CLAM's hold a tensor, and TRIDENT's a NumPy array."""

import pickle
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gleason.errors import FeatureError

_SAFE_GLOBALS_LOCK = Lock()  # PyTorch's allow list is process-wide.


class _PickledObject:
    """Records the arguments and state of a pickled NumPy object.

    NumPy's own unpickling trusts the state, in which a dtype can declare object pointers.
    """

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


_NUMPY_GLOBALS = (
    "numpy.ndarray",
    "numpy.dtype",
    "numpy.core.multiarray._reconstruct",
    "numpy._core.multiarray._reconstruct",
)


def read_torch_array(path: Path) -> NDArray[Any]:
    """Read the tensor or numeric array in the file at `path`, without running any of its code.

    Raises:
        FeatureError: The file holds another kind of object.
    """
    replacements: list[Any] = [(_PickledObject, name) for name in _NUMPY_GLOBALS]
    error_message = (
        f"{path}: does not hold a single tensor or numeric array, and other pickled objects are "
        "never loaded. Save the (tiles, features) array by itself."
    )
    try:
        with _SAFE_GLOBALS_LOCK, torch.serialization.safe_globals(replacements):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise FeatureError(error_message) from error
    if isinstance(content, torch.Tensor):
        return content.detach().float().numpy()
    if isinstance(content, _PickledObject):
        _, shape, pickled_dtype, is_fortran, data = content.state
        dtype = np.dtype(pickled_dtype.arguments[0]).newbyteorder(pickled_dtype.state[1])
        if dtype.kind in "fiu":
            array = np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")
            return array.copy()
    raise FeatureError(error_message)
