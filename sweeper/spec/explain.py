"""Turns pydantic's errors into messages that name the line and say how to fix it."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from search_spaces.nodes import Items, Node, Origin, Section, SpaceError, join, plain
from sweeper.spec.lists import list_advice
from sweeper.spec.misplaced_keys import keys_meant_by, owners, section_of_name
from sweeper.spec.notation import written
from sweeper.spec.other_tools import SAMPLERS, as_list, foreign_axis_advice, foreign_file_advice
from trainers import DEFAULT_NAMES, SECTIONS, OptionError, spelling_advice, unknown

Checked = TypeVar("Checked", bound=BaseModel)

_LIMITS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def checked(model: type[Checked], section: Section, key: str, other_keys: Collection[str] = ()) -> Checked:
    """Validates a section as a `model`. It may also hold `other_keys`, which are checked elsewhere."""
    given = {name: plain(node) for name, node in section.entries.items() if name not in other_keys}
    try:
        return model.model_validate(given)
    except ValidationError as failure:
        # A misspelt key also causes a 'missing' error, which is the less helpful of the two.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        path = [str(part) for part in error["loc"]]
        if key in SECTIONS:  # the rest names a member of a union
            path = path[: 2 if path[:1] in (["first_task"], ["lora"]) else 1]
        cause = error.get("ctx", {}).get("error")
        if isinstance(cause, OptionError):
            path = [*path, *cause.key.split(".")[1:]]
        dotted = join(key, ".".join(part for part in path if not part.isdigit()))
        dotted = dotted.strip(".")
        if error["type"] == "extra_forbidden":
            problem = _unknown_key(failure, error, model, other_keys, key, plain(section))
        else:
            meant = _what_was_meant(model, given, path, dotted, error) if key in SECTIONS else None
            problem = meant or _problem(error, model, key)
        raise SpaceError(locate(section, path), dotted, problem) from None


def locate(node: Node, path: list[str]) -> Origin:
    """Returns where the value at `path` was written or, if it was not, the section that lacks it."""
    for part in path:
        if isinstance(node, Section) and part in node.entries:
            node = node.entries[part]
        elif isinstance(node, Items) and part.isdigit():
            node = node.items[int(part)]
    return node.origin


def section_advice(section: str, value: Any) -> str:
    """Returns advice for a word or a list that was written in place of a section."""
    named = section in DEFAULT_NAMES
    key = "name" if named else "dataset" if section == "benchmark" else None
    if not isinstance(value := as_list(value) or value, list):
        advice = name_advice(section, value) if named else None
        return advice or (f"Write {{{key}: {value}}}" if key else "Write them as {key: value}")
    if not all(isinstance(item, dict) for item in value):
        return f"To compare several, write {written({key or 'key': {'grid': value}})}"
    keys = [name for item in value for name in item]
    if len(set(keys)) == len(keys):
        return "Remove the dashes before them"
    return f"To compare several, write {{grid: {written(value)}}}"


def name_advice(section: str, name: Any) -> str | None:
    """Returns advice if a model's or method's name means something else, here or in another tool."""
    if (other := section_of_name(str(name))) and other != section:
        return f"`{name}` is a {other}: write `{other}: {{name: {name}}}`"
    if section == "method" and str(name) in SAMPLERS:
        search = f"`search: {{sampler: {SAMPLERS[name]}}}`" if SAMPLERS[name] else "axes as {grid: [a, b]}"
        return f"`method` is the continual-learning method. For W&B's `{name}`, write {search}"
    if several := as_list(name):
        return f"takes one value. To compare them, write {written({'grid': several})}"
    return foreign_axis_advice(name)


def _unknown_key(
    failure: ValidationError,
    error: ErrorDetails,
    model: type[BaseModel],
    other_keys: Collection[str],
    section: str,
    entries: Mapping[str, Any],
) -> str:
    *parents, name = map(str, error["loc"])
    if not section and not parents and (foreign := foreign_file_advice(entries)):
        return foreign
    for parent in parents:
        kind: Any = model.model_fields[parent].annotation
        model, other_keys = next(iter(get_args(kind)), kind), ()  # for `Race | None`, take `Race`
    here, known = ".".join(filter(None, [section, *parents])), [*model.model_fields, *other_keys]
    places = keys_meant_by(name if (here, name) != ("benchmark", "name") else "dataset")
    # `model.lora.target` misspells `targets`, though `target` is also another tool's `benchmark.label`.
    is_a_key_elsewhere = any(each.rpartition(".")[2] == name for each in places)
    if not places or (spelling_advice(name, known) and not is_a_key_elsewhere):
        return unknown("key", name, known) + _key_hint(name, error["input"])
    problem = f"unknown key `{name}`. {_placement_advice(name, error['input'], places, here, known)}"
    others = [
        f"`{other}` is `{found[0]}`"
        for each in failure.errors()
        if each["type"] == "extra_forbidden" and each["loc"][:-1] == error["loc"][:-1]
        if (other := str(each["loc"][-1])) != name
        and (found := keys_meant_by(other)) not in ([], [join(here, other)])
    ]
    return f"{problem}. Likewise {', '.join(others)}" if others else problem


def _placement_advice(name: str, value: Any, places: list[str], here: str, known: list[str]) -> str:
    place = next((each for each in places if each.rpartition(".")[0] == here), places[0])
    section, _, key = place.rpartition(".")
    if section == here and key in known:
        return f"Did you mean `{key}`?"
    if section == here and owners(place):
        takes = ", ".join(each for each in known if each != "name") or "none"
        return f"`{key}` is an option of {', '.join(owners(place))}; this {section} takes {takes}"
    if here.startswith(f"{section}."):
        return f"It applies to all tasks. Write it directly under `{section}`"
    if isinstance(value, dict) and not section:  # a whole section
        return f"Write it as `{key}`, at the top, without indentation"
    value = [value] if place == "seeds" and not isinstance(value, list) else value
    spelt = f"{section}: {written({key: value})}" if section else f"{key}: {written(value)}"
    rivals = "".join(f", or it may be `{each}`" for each in places if each != place)
    advice = f"Here it is `{place}`: write `{spelt}`{'' if section else ' at the top'}{rivals}"
    return f"{advice}. Or did you mean `seed`?" if "seed" in known and name == "seeds" else advice


def _what_was_meant(
    model: type[BaseModel], given: dict[str, Any], path: list[str], key: str, error: ErrorDetails
) -> str | None:
    """Returns advice if a key that takes one value got several, in a list or another tool's notation."""
    if not path or error["type"] == "missing" or any(isinstance(part, int) for part in error["loc"]):
        return None
    value = error["input"]

    def fits(candidate: Any) -> bool:
        entry = candidate if len(path) == 1 else given[path[0]] | {path[1]: candidate}
        try:
            model.model_validate(given | {path[0]: entry})
        except ValidationError as failure:
            return not any(_blames(each, path) for each in failure.errors())
        return True

    if error["type"] in ("value_error", "too_short", "too_long", "model_type"):
        return None  # the key has said what it takes
    if isinstance(value, list):
        return f"takes one value, not a list. {list_advice(key, value, fits)}"
    if isinstance(value, str) and "${" in value:
        return f"{value} is not filled in here. Write the value itself, or use a YAML anchor"
    if several := as_list(value):
        if fits(several):
            return f"takes a list in brackets. Write {written(several)}"
        if re.fullmatch(r"\d+,\d+", value) and fits(number := float(value.replace(",", "."))):
            return f'must be a number, not "{value}". Write {number}, with a decimal point'
        return f"takes one value, not {written(value)}. {list_advice(key, several, fits)}"
    if advice := foreign_axis_advice(value):
        return advice
    if isinstance(value, dict) and (word := value.get("name") or value.get("type")) and fits(word):
        return f"takes one word. Write `{path[-1]}: {word}`, with its settings beside it"
    return None


def _blames(error: ErrorDetails, path: list[str]) -> bool:
    cause = error.get("ctx", {}).get("error")
    keys = [*error["loc"], *(cause.key.split(".")[1:] if isinstance(cause, OptionError) else [])]
    return keys[: len(path)] == path


def _problem(error: ErrorDetails, model: type[BaseModel], section: str) -> str:
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    *_, name = error["loc"] or ("",)
    if kind == "int_type" and isinstance(name, int):
        return f"takes a list of whole numbers, without quotes or decimal points, not {json.dumps(value)}"
    shown = "nothing" if value is None else json.dumps(value, ensure_ascii=False)
    if kind == "missing":
        return "is missing. Add it: " + (model.model_fields[str(name)].description or "it has no default.")
    if kind == "value_error":
        return str(context["error"])
    if kind == "list_type" and name == "seeds" and type(value) is int and 1 < value <= 20:
        return f"takes a list. For {value} seeds, write {list(range(value))}; for that one seed, [{value}]"
    if kind == "list_type" and (several := as_list(value)):
        return f"takes a list in brackets. Write {written(several)}"
    if kind == "list_type":
        return f"takes a list, as in {[value] if type(value) is int else [1, 2, 3]}, not {shown}"
    if kind == "too_short":
        return "is empty. " + ("Give it a value" if isinstance(value, str) else "List at least one value")
    if kind == "model_type":
        return f"takes keys with values, not {shown}"
    if isinstance(value, list):
        return "takes one value, not a list"
    if isinstance(value, dict) and not section:
        return "takes one value. Only what lies under benchmark, model, method and train can be an axis"
    if kind == "literal_error":
        allowed = [option.strip("'") for option in re.split(r", | or ", context["expected"])]
        return unknown("value", value, allowed)
    for limit, words in _LIMITS.items():
        if limit in context:
            return f"{shown} is out of range. It must be {words} {context[limit]:g}"
    if kind == "int_from_float":
        return f"must be a whole number, not {value:g}. To tune it, use `int` or `choice`"
    return f"{error['msg'].replace('Input should be', 'must be').split(', unable')[0]}, not {shown}"


def _key_hint(name: str, value: object) -> str:
    if ":" in name and value is None:
        return ". A colon needs a space after it"
    if name.isdigit() and value is None:
        return ". A number takes a decimal point, and no comma"
    return ""
