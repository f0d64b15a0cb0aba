"""Garbage collector settings for the command's process and its workers."""

import atexit
import gc

FULL_COLLECTION_THRESHOLD = 100


def configure_garbage_collector() -> None:
    """Make full collections rare, and skip the collection at exit.

    Importing PyTorch creates about 500,000 objects, and each full collection traverses them all.
    """
    gc.set_threshold(*gc.get_threshold()[:2], FULL_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)
