"""The recognised names of each column, in order of precedence.

A string matches a header regardless of letter case, spaces and punctuation. A pattern matches the
header's lower-case words joined by spaces, with or without the text in brackets.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

ColumnNames = Sequence[str | re.Pattern[str]]

_MAX_NAME_LENGTH = 200
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)|(?<=\d)(?=\D)")
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_ID_WORDS = (
    *("id", "number", "no", "nr", "num", "code"),
    *("barcode", "identifier", "uid", "uuid", "key", "ref", "name"),
)
_ID_WORD = "|".join(_ID_WORDS)
_GRADE_WORD = "isup|grade|group|ggg?|gleason|score|gs"
_READERS = ("reader", "rater", "observer", "pathologist", "annotator", "reviewer", "grader")
_NOT_ENTITY_WORD = "slides?|cores?|blocks?|images?|sample|per|age|first|last|given|family|zip|post"


def _build_identifier_names(*entities: str) -> ColumnNames:
    """Return names such as `patient_no`, and a pattern for those such as `bcr_patient_barcode`."""
    entity = "|".join(entities)
    return (
        *(f"{name}_{word}" for word in _ID_WORDS for name in entities),
        re.compile(rf"(?!.*\b({_NOT_ENTITY_WORD})\b)(\w+ )*({entity})( \w+)? ({_ID_WORD})"),
        re.compile(rf"(({_ID_WORD}|anon\w*|study) )?(?!pt$)({entity})"),  # pT is the tumour stage.
    )


def _build_pattern_names(rank: str) -> ColumnNames:
    templates = (
        *("gleason_{}", "{}_gleason", "{}_pattern", "gleason_pattern_{}", "gleason_{}_pattern"),
        *("{}_gleason_pattern", "{}_gleason_grade", "{}"),
    )
    return [template.format(rank) for template in templates]


ID = (
    *("slide_id", "image_id", "wsi_id", "slide", "slide_name", "image", "image_name", "wsi"),
    *("filename", "file", "slide_path", "image_path", "path", "sample_id", "id"),
)
GRADE = (
    "isup_grade",
    "isup",
    "grade_group",
    "isup_grade_group",
    "gleason_grade_group",
    "gg",
    "ggg",
)
VAGUE_GRADE = ("grade", "label")
SCORE = ("gleason_score", "gleason", "gleason_sum", "gleason_grade", "gs")
PRIMARY = _build_pattern_names("primary")
SECONDARY = _build_pattern_names("secondary")
PATIENT: ColumnNames = (
    *("patient_id", "patient", "patient_number", "patient_no", "patient_code", "pat_id", "pid"),
    *("subject_id", "subject", "participant_id", "participant", "mrn", "medical_record_number"),
    *_build_identifier_names("patient", "pt", "pat", "subject", "subj", "participant", "donor"),
)
CASE: ColumnNames = (
    *("case_id", "case", "case_number", "accession", "accession_number", "accession_id"),
    *_build_identifier_names("case", "accession"),
)
# `site` is absent: in a biopsy table it is as often the position in the prostate.
CENTRE = (
    *("centre", "center", "data_provider", "hospital", "institution"),
    *("centre_id", "center_id", "site_id"),
)
MPP: ColumnNames = (
    *("mpp", "slide_mpp", "microns_per_pixel", "um_per_pixel", "mpp_x", "pixel_size_um"),
    re.compile(r"((slide|scan|scanner|native|openslide) )?mpp( x)?"),
    re.compile(r"((mpp|resolution|scale|pixel size|spacing) )?(um|microns?) (per )?(px|pixel)"),
)
FOLD = ("fold", "kfold", "fold_id", "split")
GROUP = ("group_id", "group", "duplicate_group", "cluster_id", "cluster")
READER: ColumnNames = (*_READERS, *_build_identifier_names(*_READERS))
READER_GRADE = re.compile(
    rf"(({_GRADE_WORD}) )*(?P<reader>({'|'.join(_READERS)}|expert|path|dr|r)"
    rf" (?!({_ID_WORD}|{_GRADE_WORD})\b)\w+)( ({_GRADE_WORD}))*"
)
PREDICTION: ColumnNames = (
    re.compile(
        r"(?!.*\b(prob\w*|conf\w*|logits?|set|time|date)\b)"
        r"(\w+ )*(preds?|predicted|predictions?|y ?hat|ypred)( \w+)*"
    ),
)
SUPERSEDED = ("superseded",)


def fold_text(text: str) -> str:
    """Return `text` without differences of letter case and Unicode compatibility forms."""
    return unicodedata.normalize("NFKC", text).casefold()


@lru_cache(maxsize=4096)
def split_words(name: str) -> str:
    """Return a header's lower-case words joined by spaces: `SlideId` gives `slide id`."""
    spaced = fold_text(_WORD_BOUNDARY.sub(" ", name[:_MAX_NAME_LENGTH]))
    return " ".join(re.findall(r"[^\W_]+", spaced.replace("\N{GREEK SMALL LETTER MU}", "u")))


def normalise_name(name: str) -> str:
    """Return the key that all spellings of a column name share."""
    return split_words(name).replace(" ", "") or name


def match_columns(header: Sequence[str], names: ColumnNames) -> list[int]:
    """Return the indices of the columns that match any of `names`, in order of precedence."""
    indices_by_key: dict[str, list[int]] = {}
    for index, cell in enumerate(header):
        indices_by_key.setdefault(normalise_name(cell), []).append(index)
    matches: list[int] = []
    for name in names:
        if isinstance(name, str):
            matches += indices_by_key.get(normalise_name(name), [])
        else:
            matches += [index for index, cell in enumerate(header) if _match_pattern(name, cell)]
    return list(dict.fromkeys(matches))


def _match_pattern(pattern: re.Pattern[str], name: str) -> bool:
    spellings = (name, _BRACKETS.sub(" ", name[:_MAX_NAME_LENGTH]))
    return any(pattern.fullmatch(split_words(spelling)) for spelling in spellings)
