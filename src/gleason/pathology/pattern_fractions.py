"""The fractions of each Gleason pattern that a slide's label implies."""

from gleason.grades import PATTERNS, GleasonScore

PRIMARY_FRACTION = 0.7
RARE_SCORES = {GleasonScore(3, 5), GleasonScore(5, 3)}
RARE_WEIGHT = 0.1


def get_typical_fractions(score: GleasonScore) -> list[float]:
    """Return the fractions of patterns 3, 4 and 5 in a tumour with `score`; zeros for benign."""
    return [
        PRIMARY_FRACTION * (pattern == score.primary)
        + (1 - PRIMARY_FRACTION) * (pattern == score.secondary)
        for pattern in PATTERNS
    ]
