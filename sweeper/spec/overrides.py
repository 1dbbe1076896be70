"""`--set`: a value for the whole spec, or for one variant or one method of it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from search_spaces.axes import read_axes
from search_spaces.merging import assign
from search_spaces.nodes import Alternatives, Node, Origin, Section, SpaceError, Value, as_section
from sweeper.spec.cells import Variant
from sweeper.spec.code import names_in
from sweeper.spec.document import NameFrame, read_object, read_text
from sweeper.spec.explain import checked
from sweeper.spec.settings import Settings, VariantSettings
from trainers import DEFAULT_NAMES, SECTIONS, unknown

Overrides = Mapping[str, Any] | Iterable[str]

# A label may hold any sign, and so may a value.
_TOP_KEYS = "|".join([*SECTIONS, *Settings.model_fields, "variants"])
_TEXT = re.compile(
    rf"(?P<key>\s*({_TOP_KEYS})\b[\w.]*\s*|.+?:\s*({_TOP_KEYS})\b[\w.]*\s*|[^=]*)=(?P<value>.*)", re.DOTALL
)


@dataclass(frozen=True)
class Change:
    path: list[str]
    value: Node
    only: str | None = None  # a variant's label, or else a method's name

    def applied_to(self, variants: list[Variant], settings: Settings) -> list[Variant]:
        if self.only is None:
            if self.path == ["seeds"]:
                return [replace(each, seeds=settings.seeds) for each in variants]
            return list(map(self._whole, variants)) if self.path[0] in SECTIONS else variants
        if self.path[0] not in SECTIONS and self.path != ["seeds"]:
            raise self._error(f"applies to the whole sweep. Leave out `{self.only}:`")
        labels = [each.label for each in variants if each.label]
        if self.only in labels:
            return [self._whole(each) if each.label == self.only else each for each in variants]
        methods = [name for each in variants for name in _methods(each)]
        if self.only not in methods:
            raise self._error(unknown("variant or method", self.only, dict.fromkeys(labels + methods)))
        return [self._of_method(each) if self.only in _methods(each) else each for each in variants]

    def _whole(self, variant: Variant) -> Variant:
        if self.path == ["seeds"]:
            given = Section({"label": Value("-", self.value.origin), "seeds": self.value}, self.value.origin)
            return replace(variant, seeds=checked(VariantSettings, given, "").seeds or variant.seeds)
        return replace(variant, sections=as_section(self._assigned(variant.sections, self.path, "")))

    def _of_method(self, variant: Variant) -> Variant:
        if set(_methods(variant)) == {self.only}:
            return self._whole(variant)
        if self.path[0] != "method":
            problem = f"is shared by `{self.only}` and the other methods of its grid"
            raise self._error(f"{problem}. Give `{self.only}` a variant of its own")
        entries = variant.sections.entries
        changed = entries | {"method": self._in_own_sections(entries["method"])}
        return replace(variant, sections=replace(variant.sections, entries=changed))

    def _in_own_sections(self, node: Node) -> Node:
        match node:
            case Section({"name": Alternatives() as names} as entries):
                apart = tuple(replace(node, entries={**entries, "name": name}) for name in names.items)
                return self._in_own_sections(replace(names, items=apart))
            case Alternatives(_, items):
                return replace(node, items=tuple(map(self._in_own_sections, items)))
        own = next(names_in(node), DEFAULT_NAMES["method"]) == self.only
        return self._assigned(node, self.path[1:], "method") if own else node

    def _assigned(self, node: Node, path: list[str], key: str) -> Node:
        return assign(node, path, read_axes(self.value, ".".join(self.path)), key)

    def _error(self, problem: str) -> SpaceError:
        return SpaceError(self.value.origin, ".".join(self.path), problem)


def read_overrides(overrides: Overrides, name_frame: NameFrame | None = None) -> list[Change]:
    if isinstance(overrides, Mapping):
        return [
            _change(key, read_object(value, Origin("set"), key, name_frame))
            for key, value in overrides.items()
        ]
    changes = []
    for text in [overrides] if isinstance(overrides, str) else overrides:
        origin, match = Origin(f"--set {text}"), _TEXT.fullmatch(text)
        if not match or not all(match["key"].rpartition(":")[2].strip().split(".")):
            raise SpaceError(origin, "", "write KEY=VALUE, as in train.lr=0.01")
        changes.append(_change(match["key"], read_text(match["value"], origin, match["key"])))
    return changes


def narrowing_hint(error: SpaceError, changes: list[Change], variants: list[Variant]) -> str | None:
    """Returns advice for a `--set` option that reached all methods, one of which refuses it."""
    methods = list(dict.fromkeys(name for each in variants for name in _methods(each)))
    for change in changes:
        key = ".".join(change.path)
        if methods[1:] and not change.only and change.path[0] == "method" and key == error.key:
            return (
                f"--set reaches every method. For one of {', '.join(methods)}, write --set NAME:{key}=VALUE."
            )
    return None


def _change(key: str, value: Node) -> Change:
    only, _, dotted = key.rpartition(":")
    return Change(dotted.strip().split("."), value, only.strip() or None)


def _methods(variant: Variant) -> list[str]:
    def of(node: Node) -> list[str]:
        if isinstance(node, Alternatives):
            return [name for item in node.items for name in of(item)]
        return list(names_in(node)) or [DEFAULT_NAMES["method"]]

    return of(variant.sections.entries["method"])
