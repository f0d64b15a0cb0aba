"""Command-line flags, generated from the typed options of `gleason.options`."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import typer
from typer.core import TyperCommand

from gleason.errors import SettingsError
from gleason.path_types import StrPath

# The command-line type and metavar of each option whose Python type also admits other forms.
_FLAG_TYPES: dict[object, tuple[object, str]] = {
    StrPath: (Path, "<path>"),
    StrPath | list[StrPath]: (list[Path], "<path>"),
    float | list[float]: (list[float], "<float>"),
    str | list[str]: (list[str], "<str>"),
}
_LOGGING_FLAGS = {
    "quiet": "Print only warnings, errors and results.",
    "verbose": "Also print debugging messages.",
}


class StrictCommand(TyperCommand):
    """A command that rejects a repeated single-valued option, instead of using its last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse `args` into `ctx`, and return the unparsed arguments.

        Raises:
            SettingsError: A single-valued option occurs more than once.
        """
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(occurrences).items():
            if count > 1 and not parameter.multiple and not getattr(parameter, "is_flag", False):
                raise SettingsError(f"{parameter.opts[0]} takes one value; got {count}.")
        return super().parse_args(ctx, args)


def add_option_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--quiet`, `--verbose`, and a flag for each option in `**options: Unpack[...]`.

    Args:
        command: A verb's command. An option without a help text gets no flag.

    Returns:
        A wrapper with the extended signature, which sets the log level and calls `command`.
    """
    parameters = []
    for parameter in signature(command).parameters.values():
        is_options = parameter.kind is Parameter.VAR_KEYWORD
        parameters += _build_flags(*get_args(parameter.annotation)) if is_options else [parameter]
    parameters += [_build_flag(name, bool, text) for name, text in _LOGGING_FLAGS.items()]

    @wraps(command)
    def run_command(*, quiet: bool | None, verbose: bool | None, **arguments: object) -> None:
        if quiet and verbose:
            raise SettingsError("--quiet and --verbose are mutually exclusive.")
        level = logging.WARNING if quiet else logging.DEBUG if verbose else logging.INFO
        logging.getLogger("gleason").setLevel(level)
        command(**arguments)

    run_command.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _build_flags(schema: type) -> list[Parameter]:
    return [
        _build_flag(name, *get_args(hint))
        for name, hint in get_type_hints(schema, include_extras=True).items()
        if get_origin(hint) is Annotated
    ]


def _build_flag(name: str, value_type: Any, help_text: str) -> Parameter:
    flag_type, metavar = _FLAG_TYPES.get(value_type, (value_type, None))
    flag = f"--{name.replace('_', '-')}"
    option = typer.Option(flag, help=help_text, metavar=metavar, show_default=False)
    annotation = Annotated[flag_type | None, option]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
