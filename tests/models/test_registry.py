import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
from safetensors.torch import load, save

from gleason.errors import SettingsError
from gleason.models.base import Bag, Target
from gleason.models.frcm_mil.selector import Selector
from gleason.models.registry import METHOD_SETS, METHODS, find_method
from tests.helpers.networks import build_network, count_parameters, make_pixel_bag, make_random_bag

ON_PIXELS = [name for name, method in METHODS.items() if method.pixels]
ON_FEATURES = [name for name in METHODS if name not in [*ON_PIXELS, "pattern-mil"]]
BASELINES = METHOD_SETS["frcm-comparison"]


def small(name):
    if name in ON_PIXELS:
        return build_network(name, 3, backbone="test_resnet", tiles=4), make_pixel_bag
    return build_network(name), make_random_bag


def train_once(network, examples):
    network.prepare(examples)
    for stage in network.stages():
        optimiser = torch.optim.Adam(stage.get_trainable_parameters(), 1e-3, fused=True)
        stage.train()
        for bag, target in examples:
            optimiser.zero_grad()
            stage.loss(stage(bag), target).backward()
            optimiser.step()
    return network.eval()


def test_listing_methods_imports_no_torch():
    code = "import sys, gleason.models.registry; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_unknown_method_is_told_the_names():
    with pytest.raises(SettingsError, match=r"'abmill'.*abmil, clam-sb"):
        find_method("abmill")


def test_sets_name_real_methods():
    assert all(name in METHODS for names in METHOD_SETS.values() for name in names)
    assert len(METHOD_SETS["mcms-table2"]) == 8


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("mean-pool", 527_878),
        ("max-pool", 527_878),
        ("abmil", 643_891),
        ("clam-sb", 796_947),
        ("clam-mb", 798_232),
        ("dsmil", 190_732),
        ("transmil", 2_674_198),
        ("frcm-mil-model0", 2_105_863),
        ("frcm-mil-model1", 4_216_333),
        ("frcm-mil-model2", 8_413_709),
        ("frcm-mil-model3", 10_518_029),
        ("frcm-mil", 10_518_029),
        ("resnet50", 23_518_277),
        ("resnet101", 42_510_405),
        ("cbam", 24_177_101),
        ("mcms", 24_675_053),
        ("table2-cbam-layer4", 24_044_841 + 2_049),
        ("table2-mcms-layer4-max", 24_442_321 + 2_049),
    ],
)
def test_parameter_count_is_the_sum_of_the_layer_shapes(name, count):
    with torch.device("meta"):
        assert count_parameters(build_network(name, 1024).parameters()) == count


@pytest.mark.parametrize("name", ON_FEATURES + ON_PIXELS)
def test_method_trains_saves_loads_and_gives_the_same_output(name):
    network, make_bag = small(name)
    type(network.recipe)(**network.recipe.model_dump() | METHODS[name].recipe)
    before = save(network.state_dict())
    train_once(network, [(make_bag(1), Target(0)), (make_bag(6), Target(4))])
    after = save(network.state_dict())
    assert after != before

    loaded, _ = small(name)
    loaded.load_state_dict(load(after))
    for count in (1, 2, 7):
        output = network(make_bag(count))
        assert output.logits.shape == (6,)
        assert output.logits.isfinite().all()
        assert torch.equal(loaded.eval()(make_bag(count)).logits, output.logits)
        assert {len(values) for values in output.evidence.values()} == {count}


@pytest.mark.parametrize("name", [*BASELINES[1:], "frcm-mil-model1", "frcm-mil-circular", "mcms"])
def test_every_trainable_weight_gets_a_gradient_in_mixed_precision(name):
    network, make_bag = small(name)
    for stage in network.stages():
        with torch.autocast("cpu", torch.bfloat16):
            loss = stage.loss(stage.train()(make_bag(5)), Target(2))
        gradients = torch.autograd.grad(loss, list(stage.get_trainable_parameters()))
        assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("name", [*BASELINES[:-1], "frcm-mil-mean-query", "mcms"])
def test_training_step_reads_no_value_back_and_stays_on_its_device(name, monkeypatch):
    # The meta device has no values, and refuses tensors that were made on the CPU.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(Selector, "_get_weights_digest", lambda _: "weights")
    network, make_bag = small(name)
    bag = Bag(make_bag(4).tiles.to("meta"))
    assert network.to("meta").loss(network(bag), Target(3)).is_meta


@pytest.mark.parametrize("name", [name for name in BASELINES if name != "transmil"])
def test_order_of_tiles_does_not_matter(name):
    network, bag, order = build_network(name).eval(), make_random_bag(30), torch.randperm(30)
    first, second = network(bag), network(Bag(bag.tiles[order]))
    torch.testing.assert_close(first.logits, second.logits)
    moved = {key: values[order] for key, values in first.evidence.items()}
    torch.testing.assert_close(moved, second.evidence, equal_nan=True)


@pytest.mark.parametrize("name", BASELINES)
def test_method_learns_that_marked_tiles_mean_cancer(name):
    def example(count):
        bag, cancer = make_random_bag(count), count % 2
        bag.tiles[::2, :32] += 5 * cancer
        return bag, Target(4 * cancer)

    network = train_once(build_network(name), [example(count) for count in range(12, 28)] * 2)
    for bag, target in map(example, range(28, 32)):
        assert network(bag).logits.argmax().bool() == bool(target.grade)
