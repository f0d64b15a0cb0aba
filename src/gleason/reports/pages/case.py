"""The report of one case."""

from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from gleason.pathology.cases import CaseGrade
from gleason.reports import paths
from gleason.reports.figures.legend import NOT_ASSESSED_KEY, PATTERN_KEYS, SMALL_FOCUS_KEY
from gleason.reports.pages.rendering import write_page
from gleason.results import ModelCard


def write_case_report(
    output_directory: Path, case: CaseGrade, card: ModelCard, graded_slide_ids: Container[str]
) -> None:
    """Write the page of a case, which embeds the thumbnails of its slides.

    Args:
        output_directory: The results directory, in which the slides' reports are complete.
        case: The case's result.
        card: The model's description.
        graded_slide_ids: The slides that have a report to link to.

    Raises:
        OutputError: The page cannot be written.
    """
    links, thumbnails = {}, {}
    for slide in case.slides:
        if slide.slide_id in graded_slide_ids:
            directory = paths.get_slide_directory(slide.slide_id)
            links[slide.slide_id] = (directory / paths.REPORT).as_posix()
            thumbnail_path = output_directory / directory / paths.THUMBNAIL
            # A slide that was not graded, or has no tile positions, has no thumbnail.
            with suppress(OSError):
                thumbnails[slide.slide_id] = thumbnail_path.read_bytes()
    write_page(
        output_directory / paths.get_case_report_path(case.case_id),
        "case.html",
        case=case,
        card=card,
        links=links,
        thumbnails=thumbnails,
        pattern_keys=(*PATTERN_KEYS, SMALL_FOCUS_KEY, NOT_ASSESSED_KEY),
    )
