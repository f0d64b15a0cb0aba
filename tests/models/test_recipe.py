import pytest

from gleason.models.recipe import Recipe


def test_learning_rate_has_warmup_epoch_then_cosine():
    recipe = Recipe(epochs=30, learning_rate=3e-4, warmup_factor=10)
    rates = [recipe.get_learning_rate(epoch - 1) for epoch in (1, 2, 4, 16, 30)]
    assert rates == pytest.approx([3e-5, 3e-4, 2.965e-4, 1.581e-4, 8.8e-7], rel=2e-3)


@pytest.mark.parametrize(("slide_count", "expected"), [(8, 10), (81, 3), (120, 2), (10_000, 1)])
def test_limit_epochs_reaches_max_steps_in_whole_epochs(slide_count, expected):
    recipe = Recipe(epochs=10, batch=8, max_steps=30)
    assert recipe.limit_epochs(slide_count).epochs == expected


def test_recipe_dump_omits_unset_max_steps():
    assert "max_steps" not in Recipe().model_dump()
    assert Recipe(max_steps=5).model_dump()["max_steps"] == 5
