import pytest
import torch

from gleason.models.base import Bag, InMemoryCache, Target
from gleason.models.frcm_mil.selector import select_top_percent
from tests.helpers.networks import (
    assert_same_with_gradients,
    build_network,
    make_random_bag,
    perturb_weights,
)


def compute_reference_cam(cam, query, rows):
    queries = cam.query(query).view(8, -1)
    keys, values = (layer(rows).view(len(rows), 8, -1) for layer in (cam.key, cam.value))
    attention = (torch.einsum("hd,nhd->hn", queries, keys) / keys.shape[2] ** 0.5).softmax(1)
    heads = torch.einsum("hn,nhd->hd", attention, values)
    mixed = cam.attention_norm(query + cam.output(heads.flatten()))
    return cam.feed_forward_norm(mixed + cam.feed_forward(mixed)), attention.mean(0)


def compute_reference_frcm(network, tiles):
    selector, sfrm, settings = network.selector, network.sfrm_wt, network.settings
    scores = selector.score_tiles(tiles)[1][0].detach()
    kept = scores.topk(34).indices.sort().values
    rows = features = network.adapter(selector.standardise(tiles[kept]))
    if sfrm is not None:
        first_norm, wavelet, second_norm = sfrm.reconstruct
        rows = rows + sfrm.output(sfrm.expand(second_norm(wavelet.apply_filter(first_norm(rows)))))
    if network.cam is None:
        weights = scores[kept].double().softmax(0)
        return network.head(weights @ rows), kept, weights
    neighbours = torch.cdist(tiles[kept], tiles[kept]).argsort(1)[:, 1:9]
    query = {
        "cqam": features[neighbours].mean(1).mean(0),
        "mean": features.mean(0),
        "top": features[scores[kept].argmax()],
    }[settings.query]
    slide, weights = compute_reference_cam(network.cam, query, rows)
    return network.head(slide), kept, weights


@pytest.mark.parametrize(
    ("name", "feature_dim"),
    [
        ("frcm-mil", 64),
        ("frcm-mil-model1", 36),
        ("frcm-mil-model2", 64),
        ("frcm-mil-model3", 64),
        ("frcm-mil-mean-query", 64),
        ("frcm-mil-circular", 64),
    ],
)
def test_frcm_equals_reference_equations(name, feature_dim):
    network = perturb_weights(build_network(name, feature_dim).double().eval(), 0.02)
    bag = make_random_bag(40, feature_dim, torch.float64)
    network.prepare([(Bag(3 * bag.tiles[:9] + 1), Target(0))])
    output = network(bag)
    logits, kept, attention = compute_reference_frcm(network, bag.tiles)
    assert_same_with_gradients(output.logits, logits, network.get_trainable_parameters())
    torch.testing.assert_close(output.evidence["attention"][kept], attention.float())
    assert output.evidence["attention"].isnan().sum() == 6


@pytest.mark.parametrize(("count", "kept"), [(1, 1), (2, 2), (20, 17), (21, 18), (35_000, 29_750)])
def test_select_top_percent_rounds_up_and_breaks_ties_by_index(count, kept):
    assert select_top_percent(torch.zeros(count), 85).tolist() == list(range(kept))


def test_frcm_second_stage_freezes_selector():
    network = build_network("frcm-mil").train()
    network.loss(network(make_random_bag(9)), Target(1)).backward()
    assert network.stages() == [network.selector, network]
    assert not network.selector.training
    assert all(weight.grad is None for weight in network.selector.parameters())
    assert set(network.get_trainable_parameters()).isdisjoint(network.selector.parameters())


def test_frcm_caches_selector_scores_and_query(monkeypatch):
    network, bag = (
        build_network("frcm-mil").eval(),
        make_random_bag(30, get_or_compute=InMemoryCache()),
    )
    first = network(bag).logits
    monkeypatch.setattr(network.selector, "score_tiles", None)
    monkeypatch.setattr("gleason.models.frcm_mil.network.compute_confidence_query", None)
    assert torch.equal(network.train().eval()(bag).logits, first)


@pytest.mark.parametrize("change", ["load", "train", "prepare"])
def test_frcm_ignores_cache_of_other_selector_weights(change):
    network, bag = (
        build_network("frcm-mil").eval(),
        make_random_bag(30, get_or_compute=InMemoryCache()),
    )
    before = network(bag).logits
    if change == "load":
        network.load_state_dict(perturb_weights(build_network("frcm-mil")).state_dict())
    elif change == "train":
        perturb_weights(network.selector.train()).eval()
    else:
        network.prepare([(make_random_bag(3), Target(0))])
    assert torch.equal(network(bag).logits, network(Bag(bag.tiles)).logits)
    assert not torch.equal(network(bag).logits, before)
    assert sum(key.startswith("nearest") for key in bag.get_or_compute) == 1


def test_frcm_caches_no_scores_while_selector_trains():
    network, bag = build_network("frcm-mil"), make_random_bag(30, get_or_compute=InMemoryCache())
    network.selector.train()(bag)
    network(bag)
    assert list(bag.get_or_compute) == ["nearest-24"]
