"""The pages that summarise a results directory: its index and its case reports."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from gleason.files import compute_value_digest, write_json
from gleason.pathology.cases import CaseGrade
from gleason.reports import paths
from gleason.reports.pages.case import write_case_report
from gleason.reports.pages.rendering import write_page
from gleason.reports.pages.slide import update_slide_header
from gleason.results import ModelCard, ReaderGrade, SlideGrade
from gleason.version import __version__

Result = TypeVar("Result", bound=SlideGrade | CaseGrade)

_UNDECIDED_RANK = -0.5  # Between grade group 1 and benign.


def sort_by_urgency(results: Iterable[Result]) -> list[Result]:
    """Order slides or cases: cancers from grade group 5 down, then undecided ones, then benign.

    A result is undecided if it has no grade, or is out of distribution with a benign suggestion.
    Within each rank, results that are flagged for review come first; ties keep their order.
    """

    def get_key(result: Result) -> tuple[float, bool, float]:
        if isinstance(result, SlideGrade):
            is_uncertain = result.out_of_distribution
            benign_probability = result.probabilities[0] if result.probabilities else 0.0
        else:
            is_uncertain, benign_probability = bool(result.uncertain_slides), 0.0
        is_undecided = result.isup_grade is None or (is_uncertain and not result.isup_grade)
        rank = _UNDECIDED_RANK if is_undecided else -(result.isup_grade or 0)
        return rank, not result.review, benign_probability

    return sorted(results, key=get_key)


def write_index(
    output_directory: Path,
    grades: Sequence[SlideGrade],
    card: ModelCard,
    cases: Sequence[CaseGrade],
    *,
    readings: Mapping[str, ReaderGrade] | None = None,
    regraded_ids: Collection[str] = (),
) -> None:
    """Write the index, and update the case reports and slide headers whose contents changed.

    Args:
        output_directory: The results directory.
        grades: The result of every slide in it.
        card: The model that gave the results.
        cases: Every case. The reports of other cases are deleted.
        readings: The readers' grades, by slide id.
        regraded_ids: The slides whose files were replaced since the last call.

    Raises:
        OutputError: A page cannot be written.
    """
    readings = readings or {}
    case_of = {slide.slide_id: case.case_id for case in cases for slide in case.slides}
    links = {
        grade.slide_id: f"{paths.get_slide_directory(grade.slide_id).as_posix()}/{paths.REPORT}"
        for grade in grades
    }
    reports = {case.case_id: paths.get_case_report_path(case.case_id) for case in cases}
    case_by_page = {reports[case.case_id].as_posix(): case for case in cases}

    # Each page is recorded with a digest of what it shows. An empty digest marks it as outdated.
    digests = {}
    for grade in grades:
        header = (case_of.get(grade.slide_id), readings.get(grade.slide_id), grade.is_shifted)
        digests[links[grade.slide_id]] = compute_value_digest(repr(header))
    context = repr((__version__, card))
    for page, case in case_by_page.items():
        digests[page] = compute_value_digest([context, repr(case)])
    stored = _read_page_digests(output_directory)
    for slide_id in regraded_ids:
        stored.pop(links[slide_id], None)
        if slide_id in case_of:
            stored.pop(reports[case_of[slide_id]].as_posix(), None)
    for page in case_by_page:
        if not (output_directory / page).exists():
            stored.pop(page, None)
    outdated = {page: "" for page, digest in digests.items() if stored.get(page) != digest}

    if outdated or stored.keys() != digests.keys():
        write_json(output_directory / paths.PAGE_DIGESTS, stored | outdated)
        for grade in grades:
            if links[grade.slide_id] in outdated:
                case_id, reading = case_of.get(grade.slide_id), readings.get(grade.slide_id)
                update_slide_header(output_directory, grade, card, case_id, reading)
        for page, case in case_by_page.items():
            if page in outdated:
                write_case_report(output_directory, case, card, links.keys())
        for page in stored.keys() - digests.keys():
            if Path(page).parent == paths.CASES:
                (output_directory / page).unlink(missing_ok=True)
        write_json(output_directory / paths.PAGE_DIGESTS, digests)
    write_page(
        output_directory / paths.INDEX,
        "index.html",
        card=card,
        grades=sort_by_urgency(grades),
        cases=sort_by_urgency(cases),
        case_of=case_of,
        links=links,
        reports=reports,
        readings=readings,
    )


def _read_page_digests(output_directory: Path) -> dict[str, str]:
    """Without a readable record, as in release 0.2.0, every case report is outdated."""
    try:
        return dict(json.loads((output_directory / paths.PAGE_DIGESTS).read_bytes()))
    except (OSError, ValueError, TypeError):
        pages = (output_directory / paths.CASES).glob("*.html")
        return {(paths.CASES / page.name).as_posix(): "" for page in pages}
