"""The pages of a spec's keys and of the methods' options, from their declarations."""

from collections.abc import Iterable, Iterator
from typing import get_args

from manual.markdown import choices, code, code_list, docstring, table
from sweeper.spec.notation import written
from sweeper.spec.settings import Resources, Search, Settings, VariantSettings
from trainers import BACKBONES, DEFAULT_NAMES, Options, built_in_methods, options_class
from trainers.models.backbone import Backbone

_MOST_CHOICES = 8  # a longer list is left to the key's description
_BOLD = (
    "Runs that differ only in **bold** keys share a pack. "
    "Most bold keys also take [a value per task](../spec.md#a-value-per-task)."
)


def keys_page() -> Iterator[str]:
    yield "# Spec keys"
    yield f"[Writing a spec](../spec.md) explains axes and variants. {_BOLD}"
    yield "## Top level"
    yield _keys_table(Settings, without=["search", "resources"])
    yield "Each entry of [`variants`](../spec.md#variants) has these keys, and any of the next four sections:"
    yield _keys_table(VariantSettings)
    yield "## `benchmark`"
    yield "[Data](../data.md) explains the datasets and the streams."
    yield _keys_table(options_class("benchmark", None))
    yield "## `model`"
    yield (
        f"`name` is one of the models below, or [your own](../extending.md#a-model) as `module:Class`. "
        f"The default is `{DEFAULT_NAMES['model']}`. All models have these keys:"
    )
    yield _keys_table(Backbone.Options)
    for name, model in BACKBONES.items():
        yield f"### `{name}`"
        yield docstring(model)
        yield _keys_table(model.Options, without=Backbone.Options.model_fields)
    yield "## `method`"
    yield (
        f"`name` is a built-in method, or [your own](../extending.md) as `module:Class`. The default is "
        f"`{DEFAULT_NAMES['method']}`. The other keys are `tune` and [the method's options](methods.md)."
    )
    yield "## `train`"
    yield _keys_table(options_class("train", None))
    yield "## `search`"
    yield "[Tuning](../search.md) explains these keys."
    yield _keys_table(Search)
    yield "## `resources`"
    yield _keys_table(Resources)


def methods_page() -> Iterator[str]:
    yield "# Methods' options"
    yield (
        "[Methods](../methods.md) helps to choose a method, and [the notes](method-notes.md) say where each "
        "departs from its paper. "
        "`tune: true` searches each option that has a range and is not given. It does not tune `train.lr`. "
        + _BOLD
    )
    for name, method in built_in_methods().items():
        yield f"## `{name}`"
        yield docstring(method)
        yield f"Scenarios: {', '.join(method.scenarios)}. Problems: {', '.join(method.problems)}."
        ranges = (method.Options.trait(key, "search") for key in method.Options.model_fields)
        rows = (
            [*_row(method.Options, key), code(searched) if searched else ""]
            for key, searched in zip(method.Options.model_fields, ranges, strict=True)
        )
        yield table(["option", "default", "meaning", "range"], rows)


def _keys_table(options: type[Options], without: Iterable[str] = ()) -> str:
    left_out = set(without)
    rows = []
    for key in (key for key in options.model_fields if key not in left_out):
        rows.append(_row(options, key))
        # An optional group of keys, such as `race`, is listed with its own keys.
        for inner in get_args(options.model_fields[key].annotation):
            if isinstance(inner, type) and issubclass(inner, Options):
                rows += [_row(inner, each, prefix=f"{key}.") for each in inner.model_fields]
    return table(["key", "default", "meaning"], rows)


def _row(options: type[Options], key: str, prefix: str = "") -> list[str]:
    """Returns a key's name, its default, and its description with the values that it takes."""
    field, name = options.model_fields[key], code(prefix + key)
    meaning, word_for_none = field.description or "", options.trait(key, "null")
    if field.is_required():
        default = "" if "by default" in meaning else "required"
    elif field.default is None:
        default = code(word_for_none) if word_for_none else ""
    else:
        default = "" if field.default in ([], {}) else code(written(field.default))
    words = choices(field.annotation)
    if 1 < len(words) <= _MOST_CHOICES and not all(each in meaning for each in words):
        meaning += f" Values: {code_list(words)}."
    return [f"**{name}**" if options.trait(key, "per_run") else name, default, meaning]
