"""Rendering of self-contained HTML pages. All values are escaped."""

import base64
from datetime import datetime
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gleason import formatting
from gleason.files import write_text
from gleason.grades import format_grade
from gleason.reports.pages import wording
from gleason.version import __version__

TEMPLATES = Path(__file__).with_name("templates")


def write_page(path: Path, template: str, **context: object) -> None:
    """Render `template` with `context` and write it to `path` atomically.

    Raises:
        OutputError: `path` cannot be written.
    """
    write_text(path, render_template(template, **context))


def render_template(template: str, **context: object) -> str:
    """Render a file of `TEMPLATES`.

    Args:
        template: The file's name.
        **context: The template's variables. Every template also has `wording`, `version` and
            `format_today`, and the filters `data_uri`, `number`, `probability`, `quantity`,
            `count_of` and `grade_name`.
    """
    return _build_environment().get_template(template).render(context)


def encode_data_uri(image: bytes, media_subtype: str = "png") -> str:
    """Encode `image`, whose `media_subtype` is for example "jpeg" or "svg+xml", as a data URI."""
    return f"data:image/{media_subtype};base64,{base64.b64encode(image).decode()}"


def _format_today() -> str:
    return datetime.now().astimezone().date().isoformat()


@cache
def _build_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        data_uri=encode_data_uri,
        number=formatting.format_number,
        probability=formatting.format_probability,
        quantity=formatting.format_quantity,
        count_of=formatting.format_count,
        grade_name=format_grade,
    )
    environment.globals.update(wording=wording, version=__version__, format_today=_format_today)
    return environment
