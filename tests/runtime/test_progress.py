import logging

from gleason.runtime.progress import track_progress


def test_track_progress_writes_to_stderr_without_logging_configuration(capsys, caplog):
    with caplog.at_level(logging.NOTSET, "gleason"), track_progress("Working", 1):
        pass
    assert capsys.readouterr().err == "Working\n"


def test_track_progress_uses_configured_logger(capsys, caplog):
    with caplog.at_level(logging.INFO, "gleason"), track_progress("Working", 1):
        pass
    assert (caplog.messages, capsys.readouterr().err) == (["Working"], "")


def test_track_progress_is_silent_above_info_level_in_terminal(capsys, caplog, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with caplog.at_level(logging.WARNING, "gleason"), track_progress("Working", 1) as report:
        report(1, "step")
    assert (caplog.messages, capsys.readouterr().err) == ([], "")
