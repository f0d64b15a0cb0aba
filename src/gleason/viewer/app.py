"""The viewer's routes and request handlers."""

import json
import mimetypes
from dataclasses import replace
from pathlib import Path

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from gleason.errors import GleasonError, SlideError
from gleason.grades import GRADES
from gleason.grading.readings import Action, ReadingChange
from gleason.reports import paths
from gleason.reports.figures.layers import OPACITY
from gleason.reports.pages.rendering import render_template
from gleason.viewer import payloads
from gleason.viewer.graded_directory import GradedDirectory
from gleason.viewer.security import SecurityMiddleware
from gleason.viewer.session import HiddenResultError

_TILE_PATH = "{level:int}/{column:int}/{row:int}"
_ACTION_BY_METHOD: dict[str, Action] = {"PUT": "save", "DELETE": "withdraw", "POST": "undo"}
_EXPECTED_GRADES = {"none": None} | {str(grade): grade for grade in GRADES}


def build_app(directory: GradedDirectory, token: str) -> Starlette:
    """Build the ASGI application that serves `directory` under the path prefix `token`."""
    slide_routes = [
        Route("/", _get_slide),
        Route("/report", _redirect_to_report),
        Route(f"/image/{_TILE_PATH}.jpg", _get_image_tile),
        Route(f"/maps/{{layer:int}}/{_TILE_PATH}.png", _get_map_tile),
        Route("/reading/{grade:int}", _change_reading, methods=["PUT"]),
        Route("/reading", _change_reading, methods=["DELETE"]),
        Route("/undo", _change_reading, methods=["POST"]),
    ]
    routes = [
        Route("/", _get_page),
        Route("/version", _get_version),
        Route("/worklist", _get_worklist),
        Route("/summary", _get_summary),
        Route("/results/{path:path}", _get_report_file),
        Mount("/slides/{name}", routes=slide_routes),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    app = Starlette(
        routes=[Mount(f"/{token}", routes=routes)],
        middleware=[Middleware(SecurityMiddleware, token=token)],
        exception_handlers={
            HiddenResultError: lambda _, error: PlainTextResponse(str(error), 403),
            GleasonError: lambda _, error: PlainTextResponse(str(error), 409),
            LookupError: lambda *_: PlainTextResponse("No such slide, map or tile.", 404),
            FileNotFoundError: lambda *_: PlainTextResponse("The file has been removed.", 404),
        },
    )
    app.state.directory = directory
    return app


def _get_page(request: Request) -> Response:
    config = _get_directory(request).config
    page = render_template(
        "viewer.html", opacity=OPACITY, reader=config.reader, is_blind=config.is_blind
    )
    return HTMLResponse(page)


def _get_version(request: Request) -> Response:
    return _build_json_response(_get_directory(request).get_version())


def _get_worklist(request: Request) -> Response:
    session = _get_directory(request).get_session()
    grades = session.worklist.grades.values()
    return _build_json_response([payloads.describe_slide(session, grade) for grade in grades])


def _get_summary(request: Request) -> Response:
    return _build_json_response(payloads.describe_summary(_get_directory(request).get_session()))


def _get_slide(request: Request) -> Response:
    directory, name = _get_directory(request), request.path_params["name"]
    session = directory.get_session()
    grade, data = session.worklist.grades[name], directory.read_viewer_data(name)
    is_revealed = session.is_revealed(grade.slide_id)
    try:
        deep_zoom, problem = directory.get_deep_zoom(name), ""
    except SlideError as error:
        deep_zoom, problem = None, str(error)
    layers, hotspots = [], []
    if deep_zoom and grade.status == "ok" and is_revealed:
        layers, hotspots = deep_zoom.layers, data.spots
    panel = render_template(
        "viewer_panel.html",
        slide_id=grade.slide_id,
        case_id=session.worklist.record.case_of.get(grade.slide_id),
        grade=grade if is_revealed else None,
        coverage=data.coverage,
        caveats=data.caveats,
        layers=layers,
        hotspots=hotspots,
    )
    return _build_json_response(
        payloads.describe_slide(session, grade)
        | {
            "panel": panel,
            "readings": payloads.describe_readings(session, grade.slide_id),
            "problem": problem,
            "image": deep_zoom and payloads.describe_image(deep_zoom),
            "spots": [hotspot._asdict() for hotspot in hotspots],
        }
    )


def _redirect_to_report(request: Request) -> Response:
    """Reports are served at their relative paths, so that the links between them work."""
    grade = _get_directory(request).get_worklist().grades[request.path_params["name"]]
    path = paths.get_slide_directory(grade.slide_id) / paths.REPORT
    return RedirectResponse(f"../../results/{path.as_posix()}")


def _get_report_file(request: Request) -> Response:
    path = _get_directory(request).find_report_file(Path(request.path_params["path"]))
    media_type = mimetypes.guess_type(path.name)[0] or "application/octet-stream"
    return Response(path.read_bytes(), media_type=media_type)


def _get_image_tile(request: Request) -> Response:
    parameters = dict(request.path_params)
    deep_zoom = _get_directory(request).get_deep_zoom(parameters.pop("name"))
    return Response(deep_zoom.render_image_tile(**parameters), media_type="image/jpeg")


def _get_map_tile(request: Request) -> Response:
    directory, parameters = _get_directory(request), dict(request.path_params)
    directory.check_revealed(parameters["name"])
    deep_zoom = directory.get_deep_zoom(parameters.pop("name"))
    return Response(deep_zoom.render_map_tile(**parameters), media_type="image/png")


def _change_reading(request: Request) -> Response:
    """Save, withdraw or undo, and return the slide's new row and its case's new heading."""
    directory, name = _get_directory(request), request.path_params["name"]
    grade, expected = request.path_params.get("grade"), request.query_params.get("expected")
    if grade is not None and grade not in GRADES:
        return PlainTextResponse(f"The grade must be 0 to 5; got {grade}.", 422)
    if expected is not None and expected not in _EXPECTED_GRADES:
        return PlainTextResponse(f"expected must be 0 to 5 or 'none'; got {expected!r}.", 422)
    change = ReadingChange(
        action=_ACTION_BY_METHOD[request.method],
        isup_grade=grade,
        shown_digest=request.query_params.get("digest"),
    )
    if expected is not None:
        change = replace(change, expected_grade=_EXPECTED_GRADES[expected])
    directory.change_reading(name, change)
    session = directory.get_session()
    result, worklist = session.worklist.grades[name], session.worklist
    case = worklist.cases.get(worklist.record.case_of.get(result.slide_id, ""))
    return _build_json_response(
        {
            "slide": payloads.describe_slide(session, result),
            "case": case and payloads.describe_case(session, case),
        }
    )


def _build_json_response(value: object) -> Response:
    """Encode as ASCII, which can also represent a file name that is not valid Unicode."""
    return Response(json.dumps(value), media_type="application/json")


def _get_directory(request: Request) -> GradedDirectory:
    directory: GradedDirectory = request.app.state.directory
    return directory
