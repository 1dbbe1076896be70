"""The code that a spec's runs are made by: the user's modules, and the versions of the built-in methods."""

import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from search_spaces.nodes import Alternatives, Items, Node, Section, Value
from sweeper.user_code import file_reads, libraries
from sweeper.user_code.file_reads import Reads
from sweeper.user_code.sources import (
    Sources,
    fingerprint,
    forget_outdated,
    libraries_of,
    read_sources,
    strings_in,
)
from trainers import BASELINE, find_method, forget_users_classes, name_of, reference_to

# Keys of a run's environment.
CODE, METHOD_VERSION, COMMIT = "code", "version.method", "git_commit"
LIBRARY, METRIC = "library.", "metric."  # each followed by a name

# Besides the names of the model and the method, these keys may name code that trains a run.
_PART_KEYS = ("train.optimizer", "train.first_task.optimizer", "benchmark.transform")

# Libraries open such files in C, where Python does not see it.
_OPENED_IN_C = (".safetensors", ".parquet", ".arrow", ".feather", ".h5", ".hdf5", ".onnx", ".pt", ".so")


@dataclass(frozen=True)
class Code:
    # The sources of each user's model, method, optimizer, transform and metric.
    by_name: Mapping[str, Sources]
    commit: str | None
    metrics: Sequence[str] = ()  # the user's, as `module:name`
    read_at: float = field(default_factory=time.time)

    @classmethod
    def of(cls, variants: list[Section], folder: Path, metrics: Sequence[str] = ()) -> Self:
        """Reads the user's code as it is now, and drops any older version that this process has imported."""
        models, methods = (
            {name for each in variants for name in names_in(each.entries[key])} for key in ("model", "method")
        )
        own_metrics = [each for each in metrics if ":" in each]
        parts = {value for each in variants for key in _PART_KEYS for value in values_at(each, key)}
        # A dataset's code is read too, so that an edit is seen. But only its data makes runs stale.
        datasets = {value for each in variants for value in values_at(each, "benchmark.dataset")}
        parts |= {name for name in datasets if re.fullmatch(r"(?!hf:)[\w.]+:\w+", name)}
        names = {
            *own_metrics,
            *(name for name in models | parts if ":" in name),
            *filter(reference_to, methods),
        }
        by_name = {name: _sources_for(name) for name in sorted(names)}
        paths = [source.path for sources in by_name.values() for source in sources.values()]
        return cls(by_name, _git_commit(paths[0].parent if paths else folder), own_metrics)._made_current()

    def with_more_found(self) -> Self:
        more = {name: {**_sources_for(name), **sources} for name, sources in self.by_name.items()}
        return self if more == self.by_name else replace(self, by_name=more)._made_current()

    def _made_current(self) -> Self:
        if forget_outdated(self.sources):
            forget_users_classes()
        return self

    @property
    def sources(self) -> Sources:
        return {module: source for each in self.by_name.values() for module, source in each.items()}

    def sources_of(self, params: Mapping[str, Any]) -> Sources:
        named = (self.by_name.get(name, {}) for name in code_named_in(params).values())
        return {module: source for sources in named for module, source in sources.items()}

    def with_metrics(self, params: Mapping[str, Any]) -> Sources:
        """Returns the modules that train a run of these settings, and those that measure it."""
        measuring = {module: source for name in self.metrics for module, source in self.by_name[name].items()}
        return {**measuring, **self.sources_of(params)}

    @cached_property
    def metric_stamps(self) -> dict[str, str]:
        """A fingerprint for each of the user's metrics, so that adding a metric makes no run stale."""
        return {METRIC + name_of(each): f"{each} {fingerprint(self.by_name[each])}" for each in self.metrics}

    def stamp(self, params: Mapping[str, Any]) -> dict[str, str]:
        """Returns the versions and fingerprints that are recorded with a run of these settings."""
        kinds = find_method(params["method.name"]).__mro__
        built_in: Any = next(kind for kind in kinds if kind.__module__.startswith("trainers."))
        sources = self.sources_of(params)
        stamp = {
            METHOD_VERSION: built_in.results_version,
            BASELINE: built_in is not kinds[0] and built_in.name,
            CODE: sources and fingerprint(sources),
            COMMIT: self.commit,
        }
        for name in (*code_named_in(params).values(), *self.metrics):
            stamp |= self._libraries.get(name, {})
        stamp |= self.metric_stamps
        return {key: str(value) for key, value in stamp.items() if value}

    def named_files(self, params: Mapping[str, Any]) -> Reads:
        """Returns the files beside the user's modules that the code or an option names, and that C opens."""
        options = {
            value
            for key, value in params.items()
            if key.startswith(("model.", "method.")) and isinstance(value, str)
        }
        found: Reads = {}
        for module, source in self.with_metrics(params).items():
            for name in (each for each in options | strings_in(source.text) if each.endswith(_OPENED_IN_C)):
                with suppress(OSError, ValueError):
                    path = Path(os.path.normpath(source.path.parent / name))
                    # A file that is written while the sweep runs is the code's output.
                    now = file_reads.checksum(path) if path.stat().st_mtime < self.read_at else None
                    inside = path.relative_to(source.folder).as_posix()
                    found.setdefault(module, {})[inside] = now
        return found

    @cached_property
    def _libraries(self) -> dict[str, dict[str, str]]:
        return {
            name: {
                LIBRARY + library: version
                for library, version in libraries.versions(libraries_of(_module_of(name), sources)).items()
            }
            for name, sources in self.by_name.items()
        }


def _sources_for(name: str) -> Sources:
    return read_sources(_module_of(name))


def _module_of(name: str) -> str:
    return (reference_to(name) or name).partition(":")[0]


def code_named_in(params: Mapping[str, Any]) -> dict[str, str]:
    """Returns the settings of a run that may name the user's code."""
    return {key: params[key] for key in ("model.name", "method.name", *_PART_KEYS) if params.get(key)}


def names_in(node: Node) -> Iterator[str]:
    """Yields every name that a `model` or a `method` section may have."""
    return values_at(node, "name")


def values_at(node: Node, key: str) -> Iterator[str]:
    """Yields every text that a dotted key may have, over all axes."""
    first, _, rest = key.partition(".")
    match node:
        case Section(entries) if first in entries:
            yield from values_at(entries[first], rest)
        case Alternatives(_, items) | Items(items):
            yield from (value for item in items for value in values_at(item, key))
        case Value(str(value)):
            yield value


def _git_commit(folder: Path) -> str | None:
    """Returns the folder's git commit, followed by `-dirty` if a tracked file has changed."""
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10, check=True)
        return done.stdout.strip()
    return None
