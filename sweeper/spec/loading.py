"""Loads a file, a preset or a mapping, applies its `--set` values, and returns a checked plan."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from search_spaces.axes import read_axes
from search_spaces.merging import assign, merge
from search_spaces.nodes import Items, Node, Origin, Section, SpaceError, Value, as_section, plain
from search_spaces.presets import preset_files
from sweeper import machine
from sweeper.errors import BadInput
from sweeper.folders import PathArgument, data_folder
from sweeper.spec.cells import Variant, plan_cells
from sweeper.spec.code import Code
from sweeper.spec.document import NameFrame, pasting_hint, read_file, read_object
from sweeper.spec.explain import checked
from sweeper.spec.metric_checks import check_metrics_of, with_default_objective
from sweeper.spec.overrides import Change, Overrides, narrowing_hint, read_overrides
from sweeper.spec.plan import Plan
from sweeper.spec.settings import Settings, VariantSettings
from sweeper.user_code.sources import importing_from
from trainers import SECTIONS, DataError, Datasets, search_in, unknown

Source = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Surroundings:
    """Where a spec's data and modules are looked for."""

    data_dir: PathArgument = None
    # Datasets that came with a job, by their path as written.
    shipped: Mapping[str, Path] = field(default_factory=dict)
    modules: Path | None = None  # by default the spec's folder, and the current one
    for_cluster: bool = False  # then data at an absolute path lies on the head, and is checked there


_USUAL = Surroundings()


def load_plan(
    source: Source, overrides: Overrides = (), name: str | None = None, surroundings: Surroundings = _USUAL
) -> Plan:
    try:
        datasets = Datasets(
            data_folder(surroundings.data_dir),
            surroundings.shipped,
            surroundings.for_cluster,
            machine.memory(),
        )
        spec = _read(source, datasets.add_frame)
        changes = read_overrides(overrides, datasets.add_frame)
        if name is not None:
            changes.append(Change(["name"], Value(name, Origin("--name"))))
        places = [surroundings.modules] if surroundings.modules else [spec.origin.folder, Path()]
        folders = [str(folder.resolve()) for folder in places]
        search_in(folders)
        return _plan(spec, changes, datasets, folders)
    except DataError as error:
        raise BadInput(str(error)) from error
    except SpaceError as error:
        # A pipe cannot be read twice.
        path = None if isinstance(source, Mapping) else Path(source).expanduser()
        hint = pasting_hint(path) if path and path.is_file() else ""
        raise BadInput(f"{error}{hint}") from None


def _not_found(path: Path) -> str:
    if path.suffix:
        return "no such file"
    for suffix in (".yaml", ".yml", ".json"):
        if (meant := path.with_suffix(suffix)).is_file():
            return f"no such file. Did you mean `{meant}`?"
    return f"no such file, and {unknown('preset', str(path), preset_files())}"


def _read(source: Source, name_frame: NameFrame) -> Section:
    if isinstance(source, Mapping):
        spec, default_name = read_object(source, Origin("spec"), name_frame=name_frame), "sweep"
    else:
        path = Path(source).expanduser()
        folder = path.parent
        if not path.is_file() and str(source) in preset_files():
            path, folder = preset_files()[str(source)], Path()
        elif not path.exists():
            raise SpaceError(Origin(str(source)), "", _not_found(path))
        spec, default_name = read_file(path, folder), path.stem
    if not isinstance(spec, Section):
        problem = "a spec is a mapping with keys such as `benchmark`. `sweeper presets quickstart` shows one"
        raise SpaceError(spec.origin, "", problem)
    # A heading with nothing under it is an empty section.
    entries = {key: node for key, node in spec.entries.items() if not _is_null(node) or key not in _HEADINGS}
    return replace(spec, entries={"name": Value(default_name, spec.origin)} | entries)


_HEADINGS = (*SECTIONS, "metrics", "search", "resources", "variants")


def _is_null(node: Node) -> bool:
    return isinstance(node, Value) and node.value is None


def _plan(spec: Section, changes: list[Change], datasets: Datasets, folders: list[str]) -> Plan:
    for change in changes:
        if change.path[0] not in SECTIONS and change.only is None:
            spec = as_section(assign(spec, change.path, change.value, ""))
    settings = checked(Settings, spec, "", other_keys=[*SECTIONS, "variants"])
    variants = _variants(spec, settings)
    # These come last, so that they reach into the variants too.
    for change in changes:
        variants = change.applied_to(variants, settings)
    try:
        code = Code.of([each.sections for each in variants], Path(folders[0]), settings.metrics)
        while True:
            with importing_from(code.sources):
                cells, idle = plan_cells(variants, settings, spec, datasets)
                check_metrics_of(cells, settings, spec)
            # Importing a module may have put more on `sys.path`, where its helpers lie.
            known, code = code.sources.keys(), code.with_more_found()
            if code.sources.keys() <= known:
                document, settings = (
                    _document(settings, variants),
                    with_default_objective(settings, cells, spec),
                )
                return Plan(settings, cells, document, datasets, folders, code, idle)
    except SpaceError as error:
        if hint := narrowing_hint(error, changes, variants):
            raise BadInput(f"{error}\n{hint}") from None
        raise


def _variants(spec: Section, settings: Settings) -> list[Variant]:
    # The order of the file decides the order of the cells.
    written = {key: read_axes(node, key) for key, node in spec.entries.items() if key in SECTIONS}
    base = written | {key: Section({}, spec.origin) for key in SECTIONS if key not in written}
    listed = spec.entries.get("variants")
    if listed is None:
        return [Variant(None, settings.seeds, Section(base, spec.origin))]
    if not isinstance(listed, Items) or not listed.items:
        raise SpaceError(listed.origin, "variants", "takes a list of partial specs, each with a `label`")

    variants: dict[str, Variant] = {}
    for item in listed.items:
        if not isinstance(item, Section):
            raise SpaceError(
                item.origin, "variants", f"each one takes keys with values, as in {{label: {plain(item)}}}"
            )
        for key in item.entries.keys() & {"name", "search", "resources"}:
            problem = "belongs at the top: a sweep has one name, and gives every cell the same budget"
            raise SpaceError(item.entries[key].origin, f"variants.{key}", problem)
        for key in sorted(item.entries.keys() & {"metrics", "keep"}):
            problem = "belongs at the top: a sweep measures every cell in the same way"
            raise SpaceError(item.entries[key].origin, f"variants.{key}", problem)
        own = checked(VariantSettings, item, "variants", other_keys=SECTIONS)
        if own.label in variants:
            raise SpaceError(
                item.origin, "variants.label", f"`{own.label}` appears twice. Give each variant its own label"
            )
        patches = {key: node for key, node in item.entries.items() if key in SECTIONS and not _is_null(node)}
        merged = base | {key: merge(base[key], read_axes(node, key), key) for key, node in patches.items()}
        variants[own.label] = Variant(own.label, own.seeds or settings.seeds, Section(merged, item.origin))
    return list(variants.values())


def _document(settings: Settings, variants: list[Variant]) -> dict[str, Any]:
    document = settings.model_dump(exclude_unset=True)
    if variants[0].label is None:
        seeds = {"seeds": variants[0].seeds} if variants[0].seeds != settings.seeds else {}
        return document | dict(plain(variants[0].sections)) | seeds
    return document | {
        "variants": [{"label": v.label, "seeds": v.seeds} | plain(v.sections) for v in variants]
    }
