"""Slide ids. An id is the file name without a known suffix, so `S24.1.svs` is slide `S24.1`."""

import unicodedata

READABLE_SUFFIXES = (
    *(".svs", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs", ".svslide", ".bif", ".avs", ".czi"),
    *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".dcm", ".png", ".jpg", ".jpeg"),
    *(".ome.tif", ".ome.tiff", ".ome.btf"),
)
# The tool that converts each unsupported format into a readable one.
CONVERTERS = {
    ".isyntax": "isyntax2raw and raw2ometiff",
    ".i2syntax": "the scanner's own export",
    ".vsi": "bioformats2raw and raw2ometiff",
    ".nd2": "bioformats2raw and raw2ometiff",
    ".lif": "bioformats2raw and raw2ometiff",
    ".jp2": "libvips (vips tiffsave)",
    ".kfb": "the scanner's own export",
    ".sdpc": "the scanner's own export",
}
SLIDE_SUFFIXES = (*READABLE_SUFFIXES, *CONVERTERS)
FEATURE_SUFFIXES = (".h5", ".pt", ".npy")

_SUFFIXES_BY_LENGTH = sorted((*SLIDE_SUFFIXES, *FEATURE_SUFFIXES), key=len, reverse=True)


def parse_slide_id(name: str) -> str:
    """Return `name` without its longest known suffix, normalised to NFC (macOS writes NFD)."""
    name = unicodedata.normalize("NFC", name)
    for suffix in _SUFFIXES_BY_LENGTH:
        if len(name) > len(suffix) and name[-len(suffix) :].lower() == suffix:
            return name[: -len(suffix)]
    return name
