"""Merges a variant or a `--set` value into a spec."""

from dataclasses import replace

from search_spaces.nodes import Alternatives, Node, Section, canonical

# A task's length and a memory's size can each be given in several ways. Setting one key drops the others.
_EXCLUSIVE_KEYS = [
    ("train", "epochs", "steps", "flops"),
    ("first_task", "epochs", "steps", "flops"),
    ("method", "memory", "memory_per_class"),
]
_EXCLUDED_BY = {(section, one): set(keys) - {one} for section, *keys in _EXCLUSIVE_KEYS for one in keys}


def merge(base: Node | None, patch: Node, key: str) -> Node:
    """Merges a variant's `patch` over `base`, key by key. A section with a `name` replaces the old one."""
    if not isinstance(patch, Section) or "name" in patch.entries:
        return patch
    merged: Node = base if isinstance(base, Section | Alternatives) else Section({}, patch.origin)
    for name, entry in patch.entries.items():
        # If one patch gives two exclusive keys, both stay, so that the section's check reports it.
        clash = any(rival in patch.entries for rival in _EXCLUDED_BY.get((key, name), ()))
        merged = assign(merged, [name], entry, "" if clash else key)
    return merged


def assign(node: Node | None, path: list[str], value: Node, key: str) -> Node:
    """Returns the node under `key`, with `value` set at `path`. Each section of an axis gets the value."""
    if not path:
        return value
    name, *rest = path
    if isinstance(node, Alternatives) and not (name == "name" and _differ_by_name(node)):
        changed = [assign(item, path, value, key) for item in node.items]
        # Sections that differed only in this key are now one.
        distinct = tuple({canonical(item): item for item in changed}.values())
        return replace(node, items=distinct) if distinct[1:] else distinct[0]
    section = node if isinstance(node, Section) else Section({}, value.origin)
    entries = {
        old: entry for old, entry in section.entries.items() if old not in _EXCLUDED_BY.get((key, name), ())
    }
    entries[name] = assign(entries.get(name), rest, value, name)
    return replace(section, entries=entries)


def _differ_by_name(axis: Alternatives) -> bool:
    """Returns whether an axis's sections differ in `name`. Their options would not suit a new name."""
    names = [item.entries.get("name") if isinstance(item, Section) else item for item in axis.items]
    return len({name and canonical(name) for name in names}) > 1
