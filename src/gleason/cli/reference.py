"""The option reference in Markdown: `python -m gleason.cli.reference > docs/options.md`."""

from typing import Any

import typer

from gleason.cli.app import app

_INTRODUCTION = """# Options

This page is generated from the command line by `python -m gleason.cli.reference`. In Python and in
configuration files, write each option with underscores for hyphens. Every verb also takes
`--quiet`, which prints only warnings, errors and results, and `--verbose`, which adds debugging
messages. Giving a single-valued option twice is an error.
"""
_COMMON_OPTIONS = ("quiet", "verbose")


def render_option_reference() -> str:
    """Return a Markdown page with one table of arguments and options for each verb."""
    group: Any = typer.main.get_command(app)
    lines = [_INTRODUCTION]
    for name, command in group.commands.items():
        lines += [f"## {name}", "", command.help, "", "| Option | Meaning |", "|---|---|"]
        for parameter in command.params:
            if parameter.name not in _COMMON_OPTIONS:
                is_argument = parameter.param_type_name == "argument"
                label = parameter.name.upper() if is_argument else parameter.opts[0]
                lines.append(f"| `{label}` | {parameter.help.replace('<', '&lt;')} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(render_option_reference(), end="")
