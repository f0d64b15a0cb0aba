"""Detection of half-copied inputs, from the extents and end markers that their formats declare."""

import logging
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import openslide
import tifffile

_TIFF_SUFFIXES = (
    *(".svs", ".ndpi", ".scn", ".bif", ".avs"),
    *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff"),
)
_TAIL_BYTES = 4096
_DICOM_SEQUENCE_DELIMITER = b"\xfe\xff\xdd\xe0\0\0\0\0"
_MIRAX_FILE_PATTERN = re.compile(rb"(?m)^(?:FILE_\d+|INDEXFILE)\s*=\s*([^\r\n]+?)\s*$")
_VMS_FILE_PATTERN = re.compile(rb"(?m)^(?:ImageFile[^=\n]*|MapFile|OptimisationFile)=([^\r\n]+)")


def is_file_complete(path: Path) -> bool:
    """Return False if `path` is empty, is truncated, or names a companion file that is absent.

    A file whose format declares no extent, such as a MIRAX data file, is complete if it is not
    empty.
    """
    try:
        check = _CHECKS.get(path.suffix.lower())
        return path.stat().st_size > 0 and (check is None or check(path))
    except Exception:  # noqa: BLE001  Each library has its own exception types.
        return False


def _read_tail(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return file.read()


@contextmanager
def _silence_tifffile() -> Iterator[None]:
    """tifffile logs a broken chain of pages, which is expected here."""
    logger = logging.getLogger("tifffile")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _check_tiff(path: Path) -> bool:
    with _silence_tifffile(), tifffile.TiffFile(path) as tiff:
        file, pages = tiff.filehandle, [page.aspage() for page in tiff.pages]
        file.seek(tiff.pages.next_page_offset or 0)
        if file.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            return False  # The last readable page points to another one.
        for page in list(pages):
            for offset in page.subifds or ():
                file.seek(offset)
                pages.append(tifffile.TiffPage(tiff, index=len(pages)))
        for page in pages:
            offset, byte_count = max(zip(page.dataoffsets, page.databytecounts, strict=True))
            if not offset or offset + byte_count > file.size:
                return False
            # Some programs allocate the whole file first. Compressed data is never all zeros.
            file.seek(offset + byte_count - min(byte_count, _TAIL_BYTES))
            is_compressed = page.compression != tifffile.COMPRESSION.NONE
            if is_compressed and not any(file.read(min(byte_count, _TAIL_BYTES))):
                return False
        return bool(pages)


def _check_dicom(path: Path) -> bool:
    import pydicom
    from pydicom.pixels.utils import get_expected_length

    with path.open("rb") as file:
        header = pydicom.dcmread(file, stop_before_pixels=True)
        remaining_bytes = path.stat().st_size - file.tell()
    if header.file_meta.TransferSyntaxUID.is_encapsulated:
        return remaining_bytes > 0 and _DICOM_SEQUENCE_DELIMITER in _read_tail(path)
    return remaining_bytes > get_expected_length(header)


def _check_named_files(index: Path, pattern: re.Pattern[bytes]) -> bool:
    names = pattern.findall(index.read_bytes())
    return bool(names) and all((index.parent / os.fsdecode(name)).is_file() for name in names)


def _check_vendor_file(path: Path) -> bool:
    with openslide.OpenSlide(path):
        return True


def _check_hdf5(path: Path) -> bool:
    with h5py.File(path, "r"):  # HDF5 compares the file's size with the one in its superblock.
        return True


_CHECKS: dict[str, Callable[[Path], bool]] = {
    **dict.fromkeys(_TIFF_SUFFIXES, _check_tiff),
    **dict.fromkeys((".czi", ".svslide"), _check_vendor_file),
    **dict.fromkeys((".jpg", ".jpeg"), lambda path: b"\xff\xd9" in _read_tail(path)),
    **dict.fromkeys((".vms", ".vmu"), lambda path: _check_named_files(path, _VMS_FILE_PATTERN)),
    ".mrxs": lambda path: _check_named_files(
        path.with_suffix("") / "Slidedat.ini", _MIRAX_FILE_PATTERN
    ),
    ".png": lambda path: b"IEND" in _read_tail(path),
    ".dcm": _check_dicom,
    ".h5": _check_hdf5,
    ".npy": lambda path: np.load(path, mmap_mode="r") is not None,
    ".pt": zipfile.is_zipfile,
}
