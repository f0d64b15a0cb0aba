from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F

from gleason.models.base import Bag, Target
from gleason.models.mcms.network import _warn_of_frozen_batch_norm, logger
from tests.helpers.networks import (
    assert_same_with_gradients,
    build_network,
    make_pixel_bag,
    perturb_weights,
)


def build_small_network(name="mcms", **settings):
    return perturb_weights(
        build_network(name, 3, backbone="test_resnet", tiles=4, **settings), 0.05
    )


def score_darkness(mosaic):
    """Replace the CNN with a stub that scores each location by its darkness."""
    dark = F.avg_pool2d(1 - mosaic.permute(0, 3, 1, 2)[:, :1] / 255, 32, ceil_mode=True)
    return dark.expand(-1, 5, -1, -1), dark


@pytest.mark.parametrize("size", [64, 50])
def test_mosaic_network_scores_and_maps_last_tile(size):
    network = build_network("mcms", 3, backbone="test_resnet").eval()
    network.compiled = score_darkness
    tiles = torch.full((41, size, size, 3), 255, dtype=torch.uint8)
    tiles[40, -16:, :16] = 0
    output = network(Bag(tiles))
    assert output.extras["scores"].min() > 0
    assert list(output.evidence) == ["activation", "gate"]
    for values in output.evidence.values():
        assert values.shape == (41, 2, 2)
        assert values[40, 1, 0] == values.max() > 0


def test_mosaic_network_excludes_padding_from_mean():
    network = build_network("mcms", 3, backbone="test_resnet").eval()
    network.compiled = score_darkness
    output = network(Bag(torch.zeros(23, 32, 32, 3, dtype=torch.uint8)))
    assert output.extras["scores"].tolist() == [1] * 5


def test_paper_preset_pools_one_padded_mosaic_into_linear_head():
    network, tiles = build_small_network("mcms-paper").eval(), make_pixel_bag(3).tiles
    reader = network.reader
    top, bottom = torch.hstack([*tiles[:2]]), torch.hstack([tiles[2], 255 + 0 * tiles[2]])
    image = (torch.vstack([top, bottom]).permute(2, 0, 1) - reader.mean) / reader.std
    pooled = reader.backbone(image[None]).mean((0, 2, 3))
    expected = reader.head.weight.flatten(1) @ pooled + reader.head.bias
    output = network(Bag(tiles))
    torch.testing.assert_close(output.logits, expected)
    assert output.evidence["activation"].shape == (3, 1, 1)


def test_paper_preset_gives_nan_for_omitted_tiles():
    network, bag = build_small_network("mcms-paper").eval(), make_pixel_bag(6)
    output = network(bag)
    assert output.evidence["activation"].isnan().flatten().tolist() == [False] * 4 + [True] * 2
    assert torch.equal(output.logits, network(Bag(bag.tiles[:4])).logits)


def test_mosaic_checkpointing_preserves_gradients(monkeypatch):
    network = build_small_network()

    def compute_loss():
        torch.manual_seed(1)
        return network.loss(network(make_pixel_bag(11)), Target(3))

    checkpointed = compute_loss()
    monkeypatch.setattr(
        "gleason.models.mcms.network.checkpoint", lambda encode, mosaic, **_: encode(mosaic)
    )
    assert_same_with_gradients(checkpointed, compute_loss(), network.parameters())


def test_mosaic_saved_activations_do_not_grow_with_mosaic_count():
    def count_saved_floats(count):
        sizes = []

        def record_size(tensor):
            sizes.append(tensor.numel() * tensor.is_floating_point())

        with torch.autograd.graph.saved_tensors_hooks(record_size, lambda _: None):
            network(make_pixel_bag(count))
        return sum(sizes)

    network = build_small_network()
    assert count_saved_floats(24) < 1.05 * count_saved_floats(4)


def test_mosaic_training_augments_with_frozen_batch_norm():
    network, bag = build_small_network().train(), make_pixel_bag(4)
    network.compiled = score_darkness
    before = [buffer.clone() for buffer in network.buffers()]
    first, second = network(bag), network(bag)
    assert first.logits.requires_grad
    assert not torch.equal(first.extras["scores"], second.extras["scores"])
    assert all(map(torch.equal, before, network.buffers()))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.*deprecated")
@pytest.mark.parametrize("name", ["mcms", "resnet50"])
def test_traced_mosaic_encoder_accepts_other_sizes(name):
    reader, mosaic = build_small_network(name).eval().reader, make_pixel_bag(1, 96).tiles[:, :64]
    traced = torch.jit.trace(reader, make_pixel_bag(1).tiles, check_trace=False)
    torch.testing.assert_close(traced(mosaic), reader(mosaic))


@pytest.mark.parametrize(
    ("name", "tile_counts", "size"),
    [("mcms", [11], 32), ("mcms", [3], 50), ("mcms-paper", [2, 4, 7], 32)],
)
def test_mosaic_collated_loss_equals_per_slide_losses(name, tile_counts, size):
    network = build_small_network(name, batch_norm="frozen", stain_augmentation=0.1)
    examples = [
        (Bag(make_pixel_bag(count, size).tiles, seed=count), Target(count % 6))
        for count in tile_counts
    ]
    expected = sum(network.loss(network(bag), target) for bag, target in examples)
    actual = network.compute_collated_loss(*network.collate(examples))
    assert_same_with_gradients(actual, expected, network.parameters(), atol=1e-4, rtol=1e-4)


def test_paper_preset_trains_batch_norm_as_plain_pytorch_does():
    network = build_small_network("mcms-paper", batch_norm="batch", max_mosaics=3)
    examples = [(Bag(make_pixel_bag(4 + grade).tiles, seed=0), Target(grade)) for grade in range(3)]
    reference = deepcopy(network.reader)
    for module in reference.modules():
        module.training = True
    maps, _ = reference(network.collate(examples)[1])
    expected = F.cross_entropy(maps.mean((2, 3)), torch.arange(3), reduction="sum")

    assert network.can_batch(examples) and not network.can_batch(examples * 2)
    torch.testing.assert_close(network.compute_batch_loss(examples), expected)
    torch.testing.assert_close(network.reader.state_dict(), reference.state_dict())
    assert network.reader.backbone.bn1.num_batches_tracked == 1
    assert not network.reader.backbone.bn1.training


@pytest.mark.parametrize(("slide_count", "frozen"), [(2, 0), (3, 1)])
def test_batch_norm_keeps_statistics_for_small_batch_or_frozen_stage(slide_count, frozen):
    network = build_small_network("mcms-paper", batch_norm="batch", frozen=frozen)
    network.compute_batch_loss([(make_pixel_bag(4), Target(1))] * slide_count)
    assert network.reader.backbone.bn1.num_batches_tracked == 0


def test_measure_bytes_per_pixel_predicts_saved_activations():
    reader, storages = build_small_network("mcms-paper").reader, {}

    def record_storage(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    predicted = 512**2 * reader.measure_bytes_per_pixel()
    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda _: None):
        reader(make_pixel_bag(1, 512).tiles)
    assert predicted == pytest.approx(sum(map(len, storages.values())), rel=0.1)


def test_paper_preset_batches_slides_that_fit_in_half_of_gpu_memory(monkeypatch):
    network, example = build_small_network("mcms-paper"), (make_pixel_bag(4), Target(1))
    mosaic_bytes = 64**2 * network.reader.measure_bytes_per_pixel()
    monkeypatch.setattr(
        "gleason.models.mcms.network.get_gpu_memory_bytes", lambda _: int(11 * mosaic_bytes)
    )
    assert network.can_batch([example] * 5)
    assert not network.can_batch([example] * 6)


def test_paper_preset_warns_once_if_batch_norm_cannot_train(monkeypatch):
    messages = []
    monkeypatch.setattr(logger, "warning", lambda text, *values: messages.append(text % values))
    _warn_of_frozen_batch_norm.cache_clear()
    network = build_small_network("mcms-paper", batch_norm="batch")
    example = make_pixel_bag(4), Target(1)
    for _ in range(2):
        assert not network.can_batch([example] * 2)
    (message,) = messages
    assert "needs 3 slides in a forward pass, and the limit is 1" in message
