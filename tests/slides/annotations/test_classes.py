import pytest

from gleason.slides.annotations.classes import TissueClass, classify_name

NAMES = {
    TissueClass.BENIGN: [
        *("Benign", "Stroma", "Non-tumor", "normal glands", "Benign: Atrophy", "Stroma: Positive"),
        *("Negative", "Negative for tumour", "Benign: Non-tumor"),
    ],
    TissueClass.PATTERN3: ["Gleason 3", "G3", "Gleason pattern 3", "3+3", "Tumor: GP3", "3+3=6"],
    TissueClass.PATTERN4: [
        *("Pattern 4", "Cribriform", "gleason_4", "Gleason 4: Fused", "Gleason 4 glomeruloid"),
        *("Tumor: Gleason 4: Poorly formed", "Gleason: 4", "Tumor: Cribriform", "Prostate: G4"),
        "Gleason 4: Negative",
    ],
    TissueClass.PATTERN5: ["Gleason 5", "5", "Gleason 5: Single cells", "Gleason 5: Tumor"],
    TissueClass.CANCER: [
        *("Tumor", "cancer", "Gleason 3+4", "GG3", "Grade group 4", "Tumor: Positive"),
        *("Tumor: Negative", "Tumor: 3+", "Gleason 3: Gleason 4"),
    ],
    TissueClass.UNMARKED: [
        *("", "Other", "HGPIN", "PIN: Cribriform", "Ignore*", "Tumor: Ignore*", "Tumor: Stroma"),
        *("Benign: Gleason 4", "Stromal invasion", "Normal: Suspicious", "Immune cells: Negative"),
    ],
}


@pytest.mark.parametrize("expected", NAMES, ids=lambda tissue_class: tissue_class.name)
def test_classify_name_maps_plain_and_derived_classes(expected):
    names = NAMES[expected]
    assert {name: classify_name(name) for name in names} == dict.fromkeys(names, expected)
