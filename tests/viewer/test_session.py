"""What the server sends in a blind session, and how it groups the worklist."""

import pytest
from sklearn.metrics import cohen_kappa_score
from starlette.testclient import TestClient

import gleason
from gleason.cohort.labels import SlideMetadata
from gleason.reports.paths import get_case_report_path
from gleason.viewer.app import build_app
from gleason.viewer.graded_directory import GradedDirectory
from gleason.viewer.session import SessionConfig
from tests.helpers.cohorts import read_rows
from tests.helpers.graded import make_grade, make_pattern_maps, write_small_slide
from tests.helpers.results import commit_results

CASES = {"s1": "a", "s2": "a", "s10": "a", "s3": "b", "absent": "b"}
MODEL_GRADES = {"s1": 0, "s2": 1, "s10": 2, "s3": 5}


@pytest.fixture
def open_client(tmp_path):
    directories, view = [], write_small_slide(tmp_path / "core.tiff")

    def open_session(name="out", grades=MODEL_GRADES, **config):
        if not (tmp_path / name).exists():
            maps = make_pattern_maps([(256, 256)], [2])
            slides = [
                (make_grade(key, grade), *((maps, view) if key == "s1" else (None, None)))
                for key, grade in grades.items()
            ]
            metadata = {key: SlideMetadata(case=case) for key, case in CASES.items()}
            commit_results(tmp_path / name, slides, metadata)
        directories.append(GradedDirectory(tmp_path / name, SessionConfig(**config)))
        app, headers = build_app(directories[-1], "t"), {"Origin": "http://127.0.0.1"}
        return TestClient(app, base_url="http://127.0.0.1/t", headers=headers)

    yield open_session
    for directory in directories:
        directory.close()


def test_worklist_groups_slides_by_case_most_urgent_first(open_client):
    client = open_client()
    assert [row["id"] for row in client.get("/worklist").json()] == ["s3", "s1", "s2", "s10"]
    cases = {case["id"]: case for case in client.get("/summary").json()["cases"]}
    assert (cases["b"]["missing"], cases["b"]["slideCount"]) == (["absent"], 2)


def test_blind_responses_do_not_depend_on_results_references_or_other_readers(open_client):
    open_client(reader="Lee").put("/slides/s1/reading/4").raise_for_status()
    client = open_client(reader="Kim", is_blind=True, reference_grades={"s1": 3})
    other = open_client("other", {"s1": 5, "s2": 4, "s10": 0, "s3": 0}, reader="Kim", is_blind=True)
    for path in ("/", "/worklist", "/summary", "/slides/s1/", "/slides/s3/"):
        assert client.get(path).raise_for_status().text == other.get(path).text


def test_blind_session_reveals_slide_then_case_then_index(open_client):
    client = open_client(is_blind=True)
    paths = [
        *("/slides/s1/maps/0/11/0/0.png", "/results/reports/slides/s1/report.html"),
        *("/results/reports/slides/s1/tiles.csv", f"/results/{get_case_report_path('a')}"),
        "/results/report.html",
    ]
    assert client.get("/slides/s1/image/11/0/0.jpg").status_code == 200
    for slide_ids, revealed_count in [([], 0), (["s1"], 3), (["s2", "s10"], 4), (["s3"], 5)]:
        for slide_id in slide_ids:
            client.put(f"/slides/{slide_id}/reading/1").raise_for_status()
        statuses = [client.get(path).status_code for path in paths]
        assert statuses == [200] * revealed_count + [403] * (5 - revealed_count)


def test_running_kappa_counts_first_blind_grades(open_client, tmp_path):
    references, readings = {"s1": 0, "s2": 2, "s10": 3, "s3": 4}, {"s1": 1, "s2": 2, "s3": 5}
    client = open_client(is_blind=True, reference_grades=references)
    for slide_id, grade in readings.items():
        client.put(f"/slides/{slide_id}/reading/{grade}")
    client.delete("/slides/s1/reading")
    client.put("/slides/s1/reading/0")
    reader_kappa, model_kappa = (
        cohen_kappa_score([0, 2, 4], grades, labels=range(6), weights="quadratic")
        for grades in ([1, 2, 5], [0, 1, 5])
    )
    assert client.get("/summary").json()["agreement"] == (
        "Same as the reference on 1 of 3 slides. "
        f"Quadratic kappa: yours {reader_kappa:.2f}, the model's {model_kappa:.2f}."
    )
    rows = read_rows(tmp_path / "out" / "corrections.csv")
    assert {row["slide_id"]: row["blind"] for row in rows} == {"s1": "", "s2": "True", "s3": "True"}


def test_evaluate_takes_readings_of_several_viewers_as_panel(open_client, tmp_path):
    for reader, grades in {"Kim": (0, 1, 2, 5), "Lee": (0, 2, 2, 4), "Ng": (1, 1, 3, 5)}.items():
        client = open_client(reader=reader)
        for slide_id, grade in zip(MODEL_GRADES, grades, strict=True):
            client.put(f"/slides/{slide_id}/reading/{grade}?expected=none").raise_for_status()
    graded = tmp_path / "out"
    result = gleason.evaluate(graded, labels=graded / "corrections.csv", out=tmp_path / "scores")
    assert result.metrics["accuracy"] == 1
    assert all(reader in str(result.metrics["readers"]) for reader in ("Kim", "Lee", "Ng"))
