"""Which settings define a benchmark, and its short name (`split digits`) and full name."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from sweeper.reporting.words import counted, value_words
from sweeper.store.naming import distinct_texts, value_text

# These two are not keys of a spec.
BENCHMARK = "benchmark.name"  # the axis that stands for several of a benchmark's keys
DATA = "benchmark.data"  # the fingerprint of the data, which may have changed under one name
DATASET, STREAM, SCENARIO, TASKS = (f"benchmark.{key}" for key in ("dataset", "stream", "scenario", "tasks"))
# These keys only prepare the inputs, so cells that differ in them still share a benchmark.
PREPROCESSING_KEYS = ("benchmark.augment", "benchmark.transform", "benchmark.normalize")

_ADJECTIVES = ("split", "permuted", "rotated", "nonstationary")
_COUNTED = {TASKS: ("task", "tasks"), "benchmark.classes_per_task": ("class per task", "classes per task")}
_NAMED_FIRST = (DATASET, STREAM, SCENARIO, TASKS)
_NAMED_LAST = ("benchmark.classes_per_task", DATA)  # these mostly follow from the others

Settings = Mapping[str, Any]


def defines_benchmark(key: str) -> bool:
    return key.startswith("benchmark.") and key not in PREPROCESSING_KEYS


def benchmark_settings(settings: Settings) -> dict[str, Any]:
    """Returns the settings that define a benchmark, except those that are off, which old ledgers may lack."""
    return {
        key: value
        for key, value in sorted(settings.items())
        if defines_benchmark(key) and key not in (DATA, BENCHMARK)
        if (key, value) != ("benchmark.problem", "classification")
        if value or (key, value) == ("benchmark.seed", 0)
    }


def most_informative_first(keys: Iterable[str]) -> list[str]:
    """Sorts a benchmark's keys, with those that best identify it first."""
    distinct = dict.fromkeys(keys)
    middle = (key for key in distinct if key not in (*_NAMED_FIRST, *_NAMED_LAST))
    return [key for key in (*_NAMED_FIRST, *middle, *_NAMED_LAST) if key in distinct]


def common_name(settings: Settings) -> str:
    """Returns a name such as `split digits`. A path is cut down to its file's name."""
    dataset = settings.get(DATASET, "")
    files = (PurePath(each).name.partition(".")[0] or each for each in _as_list(dataset))
    stream = settings.get(STREAM)
    return f"{stream if stream in _ADJECTIVES else ''} {' + '.join(files)}".strip()


def short_names(benchmarks: Sequence[Settings], beginnings: Sequence[str]) -> list[str]:
    """Names each benchmark by its given start, plus the fewest settings that tell it from the others."""
    names = list(beginnings)
    for key in most_informative_first(key for each in benchmarks for key in each):
        namesakes = defaultdict(list)
        for index, name in enumerate(names):
            namesakes[name].append(index)
        for indices in namesakes.values():
            values = [benchmarks[index].get(key) or _off(key, benchmarks[index]) for index in indices]
            if len(texts := distinct_texts(values)) > 1:
                for index, value in zip(indices, values, strict=True):
                    words = setting_text(key, texts[value_text(value, 17)])
                    names[index] = ", ".join(filter(None, [names[index], words]))
    return names


def full_names(benchmarks: Sequence[Settings]) -> list[str]:
    """Returns names such as `digits, split, 5 tasks, class scenario`, with what else tells them apart."""
    beginnings = []
    for each in benchmarks:
        tasks = each.get(TASKS)
        parts = [
            " + ".join(_as_list(each.get(DATASET, ""))),
            each.get(STREAM),
            counted(tasks, "task") if isinstance(tasks, int) else None,
            f"{each.get(SCENARIO)} scenario",
        ]
        beginnings.append(", ".join(filter(None, parts)))
    return short_names(benchmarks, beginnings)


def setting_text(key: str, text: str, words: str = "") -> str:
    """Returns words such as "5 tasks" or "class scenario". `words` replaces those for the key."""
    if text.isdigit() and key in _COUNTED:
        return f"{text} {_COUNTED[key][text != '1']}"
    return value_words(key, text, words=words)


def _off(key: str, settings: Settings) -> Any:
    """Returns the value of a setting that is off, so that it is the same whether or not the ledger has it."""
    return 0 if (key, settings.get(key)) == ("benchmark.seed", 0) else None


def _as_list(dataset: Any) -> list[str]:
    return [str(each) for each in (dataset if isinstance(dataset, list) else [dataset])]
