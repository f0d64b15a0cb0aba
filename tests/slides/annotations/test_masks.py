import numpy as np
import pytest
import tifffile
from PIL import Image

from gleason.errors import SlideError
from gleason.slides.annotations.masks import compute_mask_fractions, find_masks, read_cancer_mask
from gleason.slides.annotations.paths import list_scene_files
from gleason.slides.scene import Scene
from tests.helpers.images import make_feature, make_ring, write_geojson, write_sparse

SLIDE = {"slide_size": (512, 256), "scenes": [Scene(x=0, y=0, width=512, height=256)]}
COORDS = np.array([(0, 0), (256, 0), (-128, 0)])
LABELS = np.tile(np.repeat(np.uint8([0, 3, 4, 5]), 128), (256, 1))
DISPLAY_COLOURS = np.uint8([(255, 255, 255), (0, 9, 0), (0, 200, 0), *[(200, 0, 0)] * 253])


def write_mask(directory, band_values, downsample=1):
    """Write four vertical bands of values to the red channel."""
    pixels = np.zeros((256, 512, 3), np.uint8)
    pixels[..., 0] = np.repeat(band_values, 128)
    tifffile.imwrite(directory / "a_mask.tiff", pixels[::downsample, ::downsample], tile=(64, 64))
    return directory / "a_mask.tiff"


def compute_fractions(path, coding=None, grade=None):
    return compute_mask_fractions(path, COORDS, 256, **SLIDE, coding=coding, grade=grade).tolist()


@pytest.mark.parametrize("downsample", [1, 4])
def test_radboud_values_map_to_patterns(tmp_path, downsample):
    path = write_mask(tmp_path, [2, 3, 4, 5], downsample)
    expected = [[0.5, 0.5, 0, 0, 0], [0, 0, 0.5, 0.5, 0], [0.5, 0, 0, 0, 0]]
    assert compute_fractions(path) == expected
    assert read_cancer_mask(path, 128, **SLIDE, coding=None).tolist() == [[0, 1, 1, 1]] * 2


def save_indexed_png(path, indices, palette, **options):
    image = Image.fromarray(indices)
    image.putpalette(np.uint8(palette).tobytes())
    image.save(path, **options)


MASK_WRITERS = {
    "indexed.png": lambda path: save_indexed_png(path, LABELS, DISPLAY_COLOURS),
    "transparent.png": lambda path: save_indexed_png(path, LABELS, DISPLAY_COLOURS, transparency=0),
    "optimised.png": lambda path: save_indexed_png(
        path, np.uint8([1, 0, 0, 0, 3, 2])[LABELS], [(3, 0, 0), (0, 0, 0), (5, 0, 0), (4, 0, 0)]
    ),
    "rgba.png": lambda path: Image.fromarray(np.dstack([LABELS] * 3 + [LABELS * 50])).save(path),
    "16-bit.png": lambda path: Image.fromarray(LABELS.astype(np.uint16)).save(path),
    "16-bit.tif": lambda path: tifffile.imwrite(path, LABELS.astype(np.uint16)),
    "32-bit.tif": lambda path: tifffile.imwrite(path, LABELS.astype(np.int32)),
    "named.ome.tif": lambda path: tifffile.imwrite(path, LABELS, metadata={"Name": "label"}),
    "indexed.tif": lambda path: tifffile.imwrite(
        path, LABELS, colormap=DISPLAY_COLOURS.T.astype(np.uint16) * 257, tile=(64, 64)
    ),
}


@pytest.mark.parametrize("name", MASK_WRITERS)
def test_mask_values_are_read_as_stored(tmp_path, name):
    MASK_WRITERS[name](tmp_path / name)
    assert compute_fractions(tmp_path / name)[:2] == [[0, 0.5, 0, 0, 0], [0, 0, 0.5, 0.5, 0]]


def test_sparse_mask_is_unmarked_where_tiles_are_missing(tmp_path):
    path = write_sparse(tmp_path / "a_mask.tif", np.full((256, 512, 3), 3, np.uint8), tile=128)
    assert compute_fractions(path)[:2] == [[0, 0.25, 0, 0, 0], [0, 0.5, 0, 0, 0]]


def test_padded_mask_level_is_not_used(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a_mask.tif") as tiff:
        tiff.write(LABELS, tile=(128, 128), metadata=None)
        padded = np.pad(LABELS[::4, ::4], ((0, 64), (0, 128)))
        tiff.write(padded, tile=(128, 128), subfiletype=1, metadata=None)
    assert compute_fractions(tmp_path / "a_mask.tif")[1] == [0, 0, 0.5, 0.5, 0]


def test_scene_annotations_are_placed_on_their_scenes(tmp_path):
    scenes = [Scene(x=x, y=0, width=512, height=256, qupath_origin=(x, 0)) for x in (0, 1024)]
    outline = make_feature(make_ring(0, 0, 256, 256), name="Benign")
    path = write_geojson(tmp_path / "a.scene1.geojson", outline)
    tifffile.imwrite(tmp_path / "a.scene2_mask.tif", LABELS)
    coords = np.array([(0, 0), (1024, 0), (1280, 0)])
    fractions = compute_mask_fractions(
        path, coords, 256, slide_size=(1536, 256), scenes=scenes, coding=None
    )
    assert fractions.tolist() == [[1, 0, 0, 0, 0], [0, 0.5, 0, 0, 0], [0, 0, 0.5, 0.5, 0]]


def test_value_2_requires_known_coding(tmp_path):
    path = write_mask(tmp_path, [1, 2, 0, 0])
    assert compute_fractions(path, "karolinska")[0] == [0.5, 0, 0, 0, 0.5]
    assert compute_fractions(path, "radboud")[0] == [1, 0, 0, 0, 0]
    assert compute_fractions(path, grade=0)[0] == [1, 0, 0, 0, 0]
    with pytest.raises(SlideError, match="data_provider"):
        compute_fractions(path, grade=2)


@pytest.mark.parametrize(("value", "coding"), [(3, "karolinska"), (255, None)])
def test_value_outside_coding_is_rejected(tmp_path, value, coding):
    with pytest.raises(SlideError, match=f"holds the value {value}"):
        compute_fractions(write_mask(tmp_path, [0, 0, value, 0]), coding)


def test_mask_with_other_aspect_ratio_is_rejected(tmp_path):
    slide = {"slide_size": (512, 512), "scenes": [Scene(x=0, y=0, width=512, height=512)]}
    with pytest.raises(SlideError, match="does not fit"):
        read_cancer_mask(write_mask(tmp_path, [1] * 4), 16, **slide, coding=None)


@pytest.mark.parametrize(
    ("outer_name", "inner_name", "inner_type", "expected"),
    [
        ("Tumor", "Gleason 5", "annotation", [0, 0, 0, 0.5, 0.5]),
        ("Benign", "Gleason 4: Fused", "annotation", [0.5, 0, 0.5, 0, 0]),
        ("Benign", "Intraductal", "annotation", [0.5, 0, 0, 0, 0]),
        ("Benign", None, "annotation", [0.5, 0, 0, 0, 0]),
        ("Region*", "Benign", "annotation", [0.5, 0, 0, 0, 0]),
        ("Gleason 4", "Perineural", "annotation", [0, 0, 1, 0, 0]),
        ("Gleason 4", "Ignore*", "annotation", [0, 0, 0.5, 0, 0]),
        ("Gleason 4", "Benign", "tile", [0, 0, 1, 0, 0]),
    ],
)
def test_nested_outline_precedence(tmp_path, outer_name, inner_name, inner_type, expected):
    inner = make_feature(make_ring(0, 0, 128, 256), name=inner_name, objectType=inner_type)
    outer = make_feature(make_ring(0, 0, 512, 256), name=outer_name)
    path = write_geojson(tmp_path / "a.geojson", inner, outer)
    assert compute_fractions(path)[0] == pytest.approx(expected, abs=0.07)


def test_geojson_without_known_class_is_rejected(tmp_path):
    path = write_geojson(tmp_path / "a.geojson", make_feature(make_ring(0, 0, 9, 9), name="Other"))
    with pytest.raises(SlideError, match="Classify"):
        compute_fractions(path)


def test_find_masks_maps_slide_ids_to_files(tmp_path):
    scene_files = [tmp_path / "b.scene1.geojson", tmp_path / "b.scene2_mask.png"]
    for name in ("a.tiff", "a_mask.tiff", "._a_mask.tiff", "S24.1.svs.geojson", *scene_files):
        (tmp_path / name).touch()
    assert find_masks(tmp_path) == {
        "a": tmp_path / "a_mask.tiff",
        "b": scene_files[0],
        "S24.1": tmp_path / "S24.1.svs.geojson",
    }
    assert list_scene_files(scene_files[0]) == scene_files
    (tmp_path / "b.geojson").touch()
    with pytest.raises(SlideError, match="both annotate slide 'b'"):
        find_masks(tmp_path)
