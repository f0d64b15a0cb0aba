"""Feature files in the layouts of other tools."""

import h5py


def write_h5(path, root_attributes=(), dataset_attributes=(), **datasets):
    """Write `datasets`. `dataset_attributes` holds their attributes, by dataset name."""
    path.parent.mkdir(exist_ok=True, parents=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(root_attributes)
        for name, values in datasets.items():
            dataset = file.create_dataset(name, data=values)
            dataset.attrs.update(dict(dataset_attributes).get(name, {}))
    return path


def build_trident_attributes(overlap=0, encoder="uni_v2"):
    """Return the dataset attributes for 256 px tiles at 20x, from a 40x slide."""
    geometry = {"patch_size": 256, "patch_size_level0": 512, "target_magnification": 20}
    return {"coords": geometry | {"overlap": overlap}, "features": {"encoder": encoder}}


def write_trident_file(path, features, coords, **options):
    """Write TRIDENT's `.h5` file. `options` go to `build_trident_attributes`."""
    return write_h5(path, (), build_trident_attributes(**options), features=features, coords=coords)
