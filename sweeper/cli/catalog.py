"""The commands that list what a spec can use: presets, methods and the schema."""

import textwrap
from typing import Annotated

import typer

import sweeper
from sweeper.cli.shared import as_json, emit
from sweeper.errors import BadInput


def presets(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The preset to print.")] = None,
) -> None:
    """List the ready-made specs, or print one to copy."""
    from search_spaces.presets import preset_files
    from trainers import unknown

    if name is None:
        emit(
            "\n".join(f"{preset}\n{_indented(summary, 4)}\n" for preset, summary in sweeper.presets().items())
        )
    elif name in preset_files():
        emit(preset_files()[name].read_bytes())
    else:
        raise BadInput(unknown("preset", name, preset_files()))


def methods() -> None:
    """List the methods, with their options and ranges to search."""
    from sweeper.store.naming import value_text

    lines = []
    for name, method in sweeper.methods().items():
        lines += [f"{name}  ({', '.join(method['scenarios'])})", _indented(method["summary"], 4)]
        if method["problems"] != ["classification"]:
            lines.append(_indented(f"Problems: {', '.join(method['problems'])}.", 4))
        for key, option in method["options"].items():
            search = f"    search: {option['search']}" if option["search"] else ""
            lines += [
                f"    {key}: {value_text(option['default'])}{search}",
                _indented(option["description"] or "", 8),
            ]
        lines.append("")
    emit("\n".join(lines))


def schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    emit(as_json(sweeper.schema()))


def _indented(text: str, spaces: int) -> str:
    return textwrap.fill(text, 100, initial_indent=" " * spaces, subsequent_indent=" " * spaces)
