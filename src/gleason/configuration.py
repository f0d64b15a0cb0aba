"""Validation of a verb's options and of its configuration file."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from gleason.errors import SettingsError

Options = TypeVar("Options", bound=Mapping[str, Any])


@contextmanager
def translate_validation_errors(source: str) -> Iterator[None]:
    """Convert a Pydantic `ValidationError` in the block to one short `SettingsError`.

    Args:
        source: The name of what is validated, which starts the message.

    Raises:
        SettingsError: Validation failed. The message lists each invalid key and its value.
    """
    try:
        yield
    except ValidationError as error:
        problems = {
            ".".join(map(str, item["loc"][:1])): "is not a known key"
            if item["type"] == "extra_forbidden"
            else f"is {item['input']!r}: {item['msg'].lower()}"
            for item in error.errors()
        }
        details = "; ".join(f"{key} {problem}".strip() for key, problem in problems.items())
        raise SettingsError(f"{source}: {details}.") from error


def validate_options(schema: type[Options], options: Options, source: str = "Options") -> Options:
    """Validate `options`, and merge in the TOML file that their `config` key names.

    Args:
        schema: The verb's `TypedDict` from `gleason.options`.
        options: The caller's options. They take precedence over the file; None means unset.
        source: The name of the options' origin, for error messages.

    Returns:
        The options that are set, without `config`.

    Raises:
        SettingsError: A key is unknown, a value is invalid, or the file is not valid TOML.
    """
    explicit = {name: value for name, value in options.items() if value is not None}
    with translate_validation_errors(source):
        validated: Any = TypeAdapter(schema).validate_python(explicit, extra="forbid")
    if (seed := validated.get("seed", 0)) < 0:
        raise SettingsError(f"{source}: seed must be non-negative; got {seed}.")
    if config_path := validated.pop("config", None):
        from_file = validate_options(schema, _read_toml(Path(config_path)), str(config_path))
        tables = {
            name: table | validated.get(name, {})
            for name, table in from_file.items()
            if isinstance(table, dict)
        }
        validated = {**from_file, **validated, **tables}
    result: Options = validated
    return result


def _read_toml(path: Path) -> Any:
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"{path}: cannot be read as TOML ({error}).") from error
    if "config" in settings:
        raise SettingsError(f"{path}: the key 'config' is not allowed in a configuration file.")
    return settings
