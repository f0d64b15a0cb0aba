import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import httpx
import pytest

from gleason.cohort.labels import SlideMetadata, read_labels
from gleason.errors import SettingsError
from gleason.reports.pages.slide import write_slide_report
from gleason.reports.paths import get_slide_directory, sanitise_file_name
from gleason.viewer.server import serve_directory
from gleason.workflows.view import view as run_viewer
from tests.helpers.browser import decode_image
from tests.helpers.cohorts import read_rows
from tests.helpers.graded import (
    CARD,
    make_grade,
    make_pattern_maps,
    write_small_slide,
)
from tests.helpers.results import commit_results

MAPS = make_pattern_maps([(256, 256)], [2])
TILE = "slides/core/image/11/0/0.jpg"


@pytest.fixture
def study(tmp_path):
    directory = tmp_path / "study"
    view = write_small_slide(directory / "core.tiff")
    commit_results(
        directory / "out",
        [(make_grade("core", 4), MAPS, view)],
        {"core": SlideMetadata(case="case 7")},
    )
    write_slide_report(directory / "out", make_grade("unlisted", 1), CARD, MAPS, view)
    return directory


def create_client(server):
    origin = server.url.rsplit("/", 2)[0]
    return httpx.Client(base_url=server.url, headers={"Origin": origin}, trust_env=False)


@pytest.fixture
def client(study):
    with serve_directory(study / "out") as server, create_client(server) as client:
        yield client


def test_tiles_end_at_slide_bounds(client):
    assert decode_image(client.get("slides/core/image/11/2/1.jpg").content).shape == (256, 512, 3)
    for path in ("image/11/3/0.jpg", "image/12/0/0.jpg", "maps/1/11/0/0.png"):
        assert client.get(f"slides/core/{path}").status_code == 404


@pytest.mark.parametrize(
    "path",
    [
        *("slides/unlisted/", "slides/unlisted/report", "slides/%2E%2E/", "static/%2E%2E/app.py"),
        *("results/reports/slides/unlisted/report.html", "results/reports/slides/core/viewer.json"),
        *("results/%2E%2E/core.tiff", "results/grades.csv"),
    ],
)
def test_app_serves_only_recorded_slides(client, path):
    assert client.get(path).status_code == 404


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "localhost.other.example", "Origin": "http://localhost.other.example"},
    ],
)
def test_app_rejects_other_origin_or_host(client, study, headers):
    assert client.get("worklist", headers=headers).status_code == 403
    assert client.put("slides/core/reading/1", headers=headers).status_code == 403
    assert not (study / "out" / "corrections.csv").exists()


def test_app_requires_token_and_origin(client):
    for path in ("/", "/wrong/worklist", "/é/"):
        assert client.get(client.base_url.join(path)).status_code == 403
    del client.headers["Origin"]
    assert client.put("slides/core/reading/1").status_code == 403
    headers = client.get(TILE).raise_for_status().headers
    assert headers["Cross-Origin-Resource-Policy"] == "same-origin"
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert "Access-Control-Allow-Origin" not in headers


def test_reading_survives_regrading_and_records_case(client, study):
    assert client.put("slides/core/reading/6").status_code == 422
    client.put("slides/core/reading/3").raise_for_status()
    commit_results(
        study / "out", [(make_grade("core", 5), None, write_small_slide(study / "core.tiff"))]
    )
    (slide,) = client.get("worklist").json()
    assert (slide["grade"], slide["reading"]) == (5, "3")
    (label,) = read_labels(study / "out" / "corrections.csv").labels
    assert (label.slide_id, label.grade, label.patient) == ("core", 3, "case 7")


def test_app_reports_changed_or_moved_slide(client, study):
    client.get(TILE).raise_for_status()
    write_small_slide(study / "core.tiff", colour=(90, 60, 160))
    assert "has changed since it was graded" in client.get(TILE).text
    (study / "core.tiff").unlink()
    data = client.get("slides/core/").json()
    assert "has moved" in data["problem"]
    assert (data["image"], data["spots"]) == (None, [])
    assert client.get("slides/core/maps/0/11/0/0.png").status_code == 409


def test_app_finds_slides_moved_with_results(study, tmp_path):
    moved = shutil.move(study, tmp_path / "elsewhere")
    with serve_directory(moved / "out") as server, create_client(server) as client:
        assert client.get(TILE).status_code == 200


@pytest.mark.parametrize("name", ["viewer.json", "viewer.npz"])
def test_app_reports_damaged_slide_data(client, study, name):
    path = study / "out" / get_slide_directory("core") / name
    path.write_bytes(path.read_bytes()[:50])
    assert "again with --overwrite" in client.get("slides/core/").text


def test_app_saves_reading_for_non_unicode_id(client, study, caplog):
    caplog.set_level("CRITICAL", "gleason")  # pytest-xdist cannot transmit this id in a log.
    name = b"M\xfcller".decode(errors="surrogateescape")
    commit_results(study / "out", [(make_grade(name, 1), None, None)])
    client.get(f"slides/{sanitise_file_name(name)}/").raise_for_status()
    for grade in (1, 2):
        client.put(f"slides/{sanitise_file_name(name)}/reading/{grade}").raise_for_status()
    assert [slide["reading"] for slide in client.get("worklist").json()] == [None, "2"]
    assert len(read_labels(study / "out" / "corrections.csv").labels) == 1


def test_serve_directory_reports_missing_results_and_used_port(client, study):
    with pytest.raises(SettingsError, match="gleason grade"), serve_directory(study):
        pass
    with (
        pytest.raises(SettingsError, match="--port"),
        serve_directory(study / "out", client.base_url.port),
    ):
        pass


def test_view_prints_loopback_url_and_exits_on_interrupt(study):
    code = """
import signal, sys
from gleason.workflows.view import view
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
view(sys.argv[1], open_browser=False)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code, study / "out"], **pipes) as process:
        try:
            url = process.stdout.readline().split()[2]
            assert url.startswith("http://127.0.0.1:")
            assert httpx.get(url, trust_env=False).status_code == 200
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("", 0)


def test_view_passes_private_redirect_file_to_browser(study, monkeypatch, capsys):
    opened = {}

    def open_browser(argument):
        path = Path(url2pathname(urlparse(argument).path))
        opened.update(argument=argument, path=path, page=path.read_text(), mode=path.stat().st_mode)
        raise KeyboardInterrupt

    monkeypatch.setattr("webbrowser.open", open_browser)
    run_viewer(study / "out")
    url = capsys.readouterr().out.split()[2]
    assert url.split("/")[3] not in opened["argument"]
    assert f"url={url}" in opened["page"]
    assert opened["mode"] & 0o077 == 0
    assert not opened["path"].exists()


def test_app_rejects_reading_of_replaced_content(client, study):
    digest = client.get("slides/core/").json()["digest"]
    client.put("slides/core/reading/3", params={"digest": digest}).raise_for_status()
    view = write_small_slide(study / "core.tiff", colour=(90, 60, 160))
    commit_results(study / "out", [(make_grade("core", 0), None, view)])
    assert client.put("slides/core/reading/4", params={"digest": digest}).status_code == 409
    assert [slide["reading"] for slide in client.get("worklist").json()] == [None]


def test_reading_updates_case_table(study):
    with serve_directory(study / "out") as server, create_client(server) as client:
        client.put("slides/core/reading/2").raise_for_status()
    (case,) = read_rows(study / "out" / "cases.csv")
    assert (case["isup_grade"], case["reader_isup_grade"]) == ("4", "2")


def test_app_serves_every_link_of_slide_report(client):
    report = client.get("slides/core/report", follow_redirects=True).raise_for_status()
    links = re.findall(r'<a [^>]*href="([^"]+)"', report.text)
    assert any("cases/" in link for link in links)
    assert {client.get(report.url.join(link)).status_code for link in links} == {200}
