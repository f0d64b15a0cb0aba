import json
import shutil
from pathlib import Path

import pytest

from gleason.errors import OutputError
from gleason.grading.record import read_record, write_record
from gleason.reports.paths import INDEX, VIEWER_DATA, WORKLIST, get_slide_directory


@pytest.fixture
def released(tmp_path):
    """A results directory of release 0.2.0."""
    return shutil.copytree(Path(__file__).parents[1] / "golden" / "graded", tmp_path / "graded")


def update_json(path, update):
    value = json.loads(path.read_bytes())
    update(value)
    path.write_text(json.dumps(value))


def test_read_record_round_trips_migrated_record(released):
    record = read_record(released)
    assert (record.model_name, record.specimen) == ("pattern-mil e90c3087d545a8a7", "biopsy")
    assert record.case_of == {"new0": "A", "absent": "A", "new1": "B", "new2": "B"}
    write_record(released, record)
    assert read_record(released) == record


def test_read_record_recovers_earlier_batches_of_the_same_model(released):
    update_json(released / WORKLIST, lambda record: record.update(grades=record["grades"][:1]))
    other_model = released / get_slide_directory("new0") / VIEWER_DATA
    update_json(other_model, lambda data: data.update(model="linear 0123"))
    assert [grade.slide_id for grade in read_record(released).grades] == ["new2", "new1"]


def test_read_record_recovers_results_after_batch_with_wrong_model(released):
    failed = {"slide_id": "new0", "status": "failed"}
    update_json(released / WORKLIST, lambda record: record.update(grades=[failed]))
    wrong_model = released / get_slide_directory("new0") / VIEWER_DATA
    update_json(wrong_model, lambda data: data.update(model="linear 0123", grade=failed))
    assert [grade.isup_grade for grade in read_record(released).grades] == [4, 3, None]


def test_read_record_corrects_faults_of_released_results(released):
    def add_faults(record):
        record["case_of"] |= {"new1.tiff": "B", "absent.svs": "A"}
        record["grades"][0]["quality"]["looks_like_he"] = False
        record["grades"][2]["review_reasons"] = ["the tissue is unlike the training slides"]

    update_json(released / WORKLIST, add_faults)
    index = released / INDEX
    index.write_bytes(index.read_bytes().replace(b"Prostate biopsy", b"Prostate prostatectomy"))
    record = read_record(released)
    assert sorted(record.case_of) == ["absent", "new0", "new1", "new2"]
    verdicts = {grade.slide_id: grade.verdict for grade in record.grades}
    assert verdicts == {"new0": "uncertain", "new1": "cancer", "new2": "not_graded"}
    assert record.specimen == "prostatectomy"


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "damaged"), ("[]", "damaged"), ('{"format_version": 99}', "Upgrade")],
)
def test_read_record_refuses_unreadable_record(released, content, message):
    (released / WORKLIST).write_text(content)
    with pytest.raises(OutputError, match=message):
        read_record(released)
    (released / WORKLIST).unlink()
    assert len(read_record(released).grades) == 3
