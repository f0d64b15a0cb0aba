"""The coded concepts of the exported objects. docs/dicom.md lists them."""

from pydicom.sr.coding import Code

from gleason.results import Verdict

PRIVATE_SCHEME = "99GLEASON"

HISTOPATHOLOGY = Code("252416005", "SCT", "Histopathology")
PROSTATE = Code("41216001", "SCT", "Prostate")
TISSUE = Code("85756007", "SCT", "Tissue")
ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
COMMENT = Code("121106", "DCM", "Comment")
CANCER_PROBABILITY = Code("111047", "DCM", "Probability of cancer")
DEVICE = Code("121007", "DCM", "Device")
PERSON = Code("121006", "DCM", "Person")
GRADE_GROUP = Code("94734-1", "LN", "Prostate cancer grade group")
GLEASON_SCORE = Code("372278000", "SCT", "Gleason score")

FINDINGS: dict[Verdict, Code] = {
    "benign": Code("30807003", "SCT", "Benign"),
    "cancer": Code("1187332001", "SCT", "Adenocarcinoma"),
    "uncertain": Code("280416009", "SCT", "Indeterminate result"),
    "not_graded": Code("373121007", "SCT", "Not Evaluated"),
}
PATTERNS = {
    3: Code("369772003", "SCT", "Gleason Pattern 3"),
    4: Code("369773008", "SCT", "Gleason Pattern 4"),
    5: Code("369774002", "SCT", "Gleason Pattern 5"),
}
SCORES = {
    "3+3": Code("1279715000", "SCT", "ISUP grade group 1 (Gleason score 3 + 3 = 6)"),
    "3+4": Code("1279714001", "SCT", "ISUP grade group 2 (Gleason score 3 + 4 = 7)"),
    "4+3": Code("1279716004", "SCT", "ISUP grade group 3 (Gleason score 4 + 3 = 7)"),
    "4+4": Code("1279717008", "SCT", "ISUP grade group 4 (Gleason score 4 + 4 = 8)"),
    "3+5": Code("1279718003", "SCT", "ISUP grade group 4 (Gleason score 3 + 5 = 8)"),
    "5+3": Code("1279719006", "SCT", "ISUP grade group 4 (Gleason score 5 + 3 = 8)"),
    "4+5": Code("1279720000", "SCT", "ISUP grade group 5 (Gleason score 4 + 5 = 9)"),
    "5+4": Code("1279721001", "SCT", "ISUP grade group 5 (Gleason score 5 + 4 = 9)"),
    "5+5": Code("1279722008", "SCT", "ISUP grade group 5 (Gleason score 5 + 5 = 10)"),
}

PERCENT = Code("%", "UCUM", "percent")
MILLIMETRE = Code("mm", "UCUM", "millimeter")
SQUARE_MILLIMETRE = Code("mm2", "UCUM", "square millimeter")
GRADE_RANGE = Code("{1:5}", "UCUM", "range: 1:5")

SLIDE_ID = Code("SLIDE_ID", PRIVATE_SCHEME, "Slide id")
RESULT = Code("RESULT", PRIVATE_SCHEME, "Result")
TRIAGE = Code("TRIAGE", PRIVATE_SCHEME, "Triage")
GRADE_SET = Code("GRADE_SET", PRIVATE_SCHEME, "Grades that the model cannot rule out")
REVIEW_REASON = Code("REVIEW_REASON", PRIVATE_SCHEME, "Reason for review")
TISSUE_LENGTH = Code("TISSUE_LENGTH", PRIVATE_SCHEME, "Tissue length")
TISSUE_AREA = Code("TISSUE_AREA", PRIVATE_SCHEME, "Tissue area")
TUMOUR_LENGTH = Code("TUMOUR_LENGTH", PRIVATE_SCHEME, "Tumour length")
TUMOUR_PERCENT = Code("TUMOUR_PERCENT", PRIVATE_SCHEME, "Tissue involved by tumour")
PATTERN4_PERCENT = Code("PATTERN4_PERCENT", PRIVATE_SCHEME, "Pattern 4 as a fraction of the tumour")
PATTERN_AREAS = {
    pattern: Code(f"PATTERN{pattern}_AREA", PRIVATE_SCHEME, f"Area of pattern {pattern}")
    for pattern in PATTERNS
}

NOT_ASSESSED = Code("NOT_ASSESSED", PRIVATE_SCHEME, "Tissue that was not assessed")
NOT_SCORED = Code("NOT_SCORED", PRIVATE_SCHEME, "Tissue that the model did not score")
SMALL_FOCUS = Code("SMALL_FOCUS", PRIVATE_SCHEME, "Small focus that the score does not count")
UNCERTAIN_REGION = Code("UNCERTAIN_REGION", PRIVATE_SCHEME, "Suggested region, uncertain result")
HIGH_PROBABILITY = Code("HIGH_PROBABILITY", PRIVATE_SCHEME, "High tumour probability")
HIGH_PERCENTILE = Code("HIGH_PERCENTILE", PRIVATE_SCHEME, "Highest model scores, not a finding")
