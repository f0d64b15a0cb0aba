import numpy as np
import pytest

from gleason.inference.descriptor import SlideDescriptor, compute_descriptor
from gleason.inference.out_of_distribution import OutOfDistributionDetector


def simulate_means(count, rng):
    """Descriptors that vary mostly along a few directions, as real ones do."""
    mixing = np.random.default_rng(0).normal(size=(5, 64))
    return rng.normal(size=(count, 5)) @ mixing + 0.5 * rng.normal(size=(count, 64))


def make_descriptor(mean, variance=0):
    return SlideDescriptor(mean, np.full_like(mean, variance), np.zeros((0, len(mean))))


def fit_detector(means, variance=0):
    return OutOfDistributionDetector.fit(
        [make_descriptor(mean, variance) for mean in means], [str(i) for i in range(len(means))]
    )


@pytest.mark.parametrize("count", [12, 24, 68])
def test_detector_flags_shifted_slides_and_few_others(count):
    rng, false_positives, true_positives = np.random.default_rng(1), [], []
    for _ in range(8):
        detector = fit_detector(simulate_means(count, rng))
        false_positives += [
            detector.is_out_of_distribution(make_descriptor(mean))
            for mean in simulate_means(100, rng)
        ]
        true_positives += [
            detector.is_out_of_distribution(make_descriptor(mean + 5))
            for mean in simulate_means(10, rng)
        ]
    assert np.mean(false_positives) < 0.1
    assert np.mean(true_positives) > 0.9


def test_detector_arrays_round_trip_and_do_not_grow_with_cohort():
    rng = np.random.default_rng(0)
    small, large = (fit_detector(simulate_means(count, rng)) for count in (100, 400))
    assert [a.shape for a in small.to_arrays().values()] == [
        a.shape for a in large.to_arrays().values()
    ]
    means = simulate_means(5, rng)
    assert OutOfDistributionDetector(**large.to_arrays()).compute_distance(means) == pytest.approx(
        large.compute_distance(means)
    )


def test_detector_fits_identical_slides_in_one_group():
    detector = OutOfDistributionDetector.fit([make_descriptor(np.ones(8))] * 12, ["one"] * 12)
    assert not detector.is_out_of_distribution(make_descriptor(np.ones(8)))
    assert detector.is_out_of_distribution(make_descriptor(np.zeros(8)))
    assert detector.is_out_of_distribution(make_descriptor(np.full(8, np.nan)))


def test_pixel_descriptor_ignores_glass():
    tiles = np.random.default_rng(0).integers(60, 200, (3, 32, 32, 3), dtype=np.uint8)
    with_glass = np.concatenate([tiles, np.full_like(tiles, 255)])
    assert compute_descriptor(with_glass).mean == pytest.approx(
        compute_descriptor(tiles).mean, abs=0.01
    )
    assert (
        np.abs(compute_descriptor(np.sort(tiles, 1)).mean - compute_descriptor(tiles).mean).max()
        > 5
    )


def test_detector_ignores_shift_far_below_tile_spread():
    means = simulate_means(40, np.random.default_rng(0))
    assert fit_detector(means).is_out_of_distribution(make_descriptor(means[0] + 5))
    assert not fit_detector(means, variance=20**2).is_out_of_distribution(
        make_descriptor(means[0] + 5)
    )


def test_detector_flags_foreign_tiles_whose_mean_is_typical():
    rng = np.random.default_rng(0)
    slides = [simulate_means(40, rng).astype(np.float32) for _ in range(60)]
    descriptors = [compute_descriptor(tiles) for tiles in slides]
    detector = OutOfDistributionDetector.fit(descriptors[:40], list(map(str, range(40))))
    noise = 3 * rng.normal(size=(20, 64))
    foreign = slides[40].mean(0) + np.concatenate([noise, -noise])
    assert detector.is_out_of_distribution(compute_descriptor(foreign))
    assert not any(map(detector.is_out_of_distribution, descriptors[40:]))
