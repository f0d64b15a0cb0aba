"""Mapping QuPath class names to tissue classes."""

import re
from enum import IntEnum


class TissueClass(IntEnum):
    """What an annotation says about an area. `CANCER` is cancer of no stated pattern."""

    UNMARKED = 0
    BENIGN = 1
    PATTERN3 = 2
    PATTERN4 = 3
    PATTERN5 = 4
    CANCER = 5


_PREFIX = r"(gleason)?(pattern|grade|score)?(gp|gs|g|p)?"
_CANCER = r"(tumou?r|cancer|(adeno)?carcinoma|malignant)"
_SUBTYPE = (
    r"((non)?cribriform|fused|glomeruloid|(poorly|ill|well)formed|solid|singlecells?|cords?"
    r"|comedo(necrosis)?|glands?)*"
)
_SUSPICIOUS = rf"{_CANCER}|invas|gleason|suspici|atypi"
_CLASS_PATTERNS = {
    TissueClass.BENIGN: (
        rf"(benign|normal|stroma|negative|(no|non|not){_CANCER})(?!.*({_SUSPICIOUS}))[a-z]*"
        rf"|negativefor({_CANCER}|malignancy)"
    ),
    TissueClass.PATTERN3: rf"{_CANCER}?{_PREFIX}3(\+3(=6)?)?{_SUBTYPE}",
    TissueClass.PATTERN4: rf"{_CANCER}?({_PREFIX}4(\+4(=8)?)?{_SUBTYPE}|cribriform)",
    TissueClass.PATTERN5: rf"{_CANCER}?{_PREFIX}5(\+5(=10)?)?{_SUBTYPE}",
    TissueClass.CANCER: rf"{_CANCER}|{_PREFIX}[345]\+[345](=\d+)?|(gg|isup|gradegroup)[1-5]",
}
# In a derived class these do not name the tissue: "Tumor: Negative", "PIN: Cribriform".
_MODIFIER_PATTERN = r"negative|cribriform|\d"


def classify_name(name: str) -> TissueClass:
    """Return the tissue class of a QuPath class, which may be derived (`Gleason 4: Fused`).

    Unknown parts of a derived class are ignored. Parts that disagree on the pattern give `CANCER`,
    and parts that disagree on malignancy give `UNMARKED`, as does an unknown class.
    """
    base, *derived = (re.sub(r"[^a-z0-9+=]", "", part) for part in name.lower().split(":"))
    if is_ignored_name(name):
        return TissueClass.UNMARKED
    if derived and (joined := _match_class(base + derived[0])) > TissueClass.BENIGN:
        classes = {joined}
        derived = derived[1:]
    else:
        classes = {_match_class(base)}
    classes |= {_match_class(part) for part in derived if not re.fullmatch(_MODIFIER_PATTERN, part)}
    unknown_parts = (part for part in (base, *derived) if not _match_class(part))
    if TissueClass.BENIGN in classes and any(re.search(_SUSPICIOUS, p) for p in unknown_parts):
        return TissueClass.UNMARKED
    classes.discard(TissueClass.UNMARKED)
    if len(classes) > 1:
        if TissueClass.BENIGN in classes:
            return TissueClass.UNMARKED
        classes.discard(TissueClass.CANCER)
    return TissueClass.CANCER if len(classes) > 1 else next(iter(classes), TissueClass.UNMARKED)


def is_ignored_name(name: str) -> bool:
    """Return whether `name` is QuPath's `Ignore*` class, or is derived from or with it."""
    return any(part.strip().lower() == "ignore*" for part in name.split(":"))


def _match_class(text: str) -> TissueClass:
    return next(
        (value for value, pattern in _CLASS_PATTERNS.items() if re.fullmatch(pattern, text)),
        TissueClass.UNMARKED,
    )
