"""Small bags and networks, and a comparison of two implementations and their gradients."""

import torch

from gleason.cohort.labels import Label
from gleason.models.base import Bag, Task
from gleason.models.registry import find_method
from gleason.runtime.progress import ignore_progress
from gleason.training.checkpoint import Checkpoint
from gleason.training.dataset import BagDataset
from gleason.training.distributed import DistributedContext
from gleason.training.manifest import SlideEntry
from gleason.training.slide_cache import SlideCache
from gleason.training.trainer import Trainer


def build_network(name, feature_dim=64, **settings):
    torch.manual_seed(0)
    method = find_method(name)
    network_type = method.import_network_class()
    return network_type(Task(feature_dim), network_type.settings_type(**method.settings | settings))


def make_random_bag(count, feature_dim=64, dtype=torch.float32, **fields):
    generator = torch.Generator().manual_seed(count)
    return Bag(torch.randn(count, feature_dim, generator=generator, dtype=dtype), **fields)


def make_pixel_bag(count, size=32):
    generator = torch.Generator().manual_seed(count)
    return Bag(torch.randint(256, (count, size, size, 3), generator=generator, dtype=torch.uint8))


def count_parameters(parameters):
    return sum(parameter.numel() for parameter in parameters)


def perturb_weights(module, std=0.1):
    """Add noise to every parameter, because initial zeros and ones can hide errors."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(std * torch.randn_like(parameter))
    return module


def assert_same_with_gradients(actual, expected, parameters, **tolerance):
    torch.testing.assert_close(actual, expected, **tolerance)
    parameters = [parameter for parameter in parameters if parameter.requires_grad]
    direction = torch.randn_like(actual)
    gradients = [
        torch.autograd.grad(result, parameters, direction, materialize_grads=True)
        for result in (actual, expected)
    ]
    assert any(gradient.any() for gradient in gradients[1])
    torch.testing.assert_close(*gradients, **tolerance)


def build_entry(path, index, cache_directory):
    """Return the entry of the `index`th slide of a cohort whose grades cycle from 0 to 5."""
    label, cache = Label(path.stem, index % 6), SlideCache(cache_directory / str(index))
    return SlideEntry(label=label, path=path, digest=path.stem, cache=cache, mask=None)


def build_entries(directory):
    """Return an entry for each file in `directory / "bags"`."""
    paths = sorted((directory / "bags").iterdir())
    return [build_entry(path, index, directory / "cache") for index, path in enumerate(paths)]


def fit_network(network, entries, checkpoint_path, report_progress=ignore_progress, **recipe):
    """Train `network` on its device, resuming from `checkpoint_path`, and return the history."""
    device, state = next(network.parameters()).device, Checkpoint.read(checkpoint_path)
    if state.weights:
        network.load_state_dict(state.weights)
    examples = BagDataset(entries, device, 1 << 30)
    recipe = network.recipe.model_copy(update=recipe)
    trainer = Trainer(
        recipe, examples, examples[:4], device, (0,), DistributedContext(), report_progress
    )
    return trainer.fit(network, state, checkpoint_path).history
