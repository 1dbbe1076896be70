"""What a table's short names stand for, in sentences for its caption."""

from collections import defaultdict

from sweeper.reporting.benchmark_names import BENCHMARK, DATASET, STREAM, most_informative_first, setting_text
from sweeper.reporting.standings import Standing
from sweeper.reporting.words import joined

_MOST_VALUES = 12


def settings_text(cells: list[Standing], constant: list[str], with_sweeps: bool = False) -> str:
    """States the `constant` axes, on which all cells have one value, and what the joined axes stand for."""
    if not cells:
        return ""
    first, meanings = cells[0], joined_text(cells, with_sweeps)
    settings = [
        setting_text(key, first.text_of(key), first.axis_words(key, constant))
        for key in constant
        if key != BENCHMARK
    ]
    benchmark = first.text_of(BENCHMARK)
    needs_naming = BENCHMARK in constant and f" {benchmark}: " not in meanings
    return f" On {benchmark}." * needs_naming + f" All have {joined(settings)}." * bool(settings) + meanings


def joined_text(cells: list[Standing], with_sweeps: bool = False) -> str:
    """Returns sentences such as " split digits: class scenario, 5 tasks.", each after a space.

    A paper's reader has no use for the names of sweeps, so these are given only `with_sweeps`.
    """
    followers: dict[str, list[str]] = defaultdict(list)
    for key, lead in cells[0].place.follows.items() if cells else ():
        followers[lead] += [key] * (with_sweeps or key != "sweep")
    sentences = []
    for lead, keys in followers.items():
        having = defaultdict(list)
        for cell in cells:
            having[cell.benchmark_name if lead == BENCHMARK else cell.described([lead])].append(cell)
        for name, group in having.items():
            settings = [text for key in _in_order(keys) if (text := _values_text(key, group, name))]
            sentences += [f" {name}: {', '.join(settings)}."] * bool(name and settings)
    more = len(sentences) - _MOST_VALUES
    return "".join(sentences[:_MOST_VALUES]) + f" And {more:,} more." * (more > 0)


def _in_order(keys: list[str]) -> list[str]:
    of_benchmark = most_informative_first(key for key in keys if key.startswith("benchmark."))
    return of_benchmark + sorted(
        (key for key in keys if key not in of_benchmark), key=lambda key: key == "sweep"
    )


def _values_text(key: str, cells: list[Standing], name: str) -> str:
    """Returns the cells' value, or each of their values with the methods that have it."""
    methods: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in cells:
        if key in cell.place.texts:
            method = cell.described(["label"]) or cell.described(["method.name"])
            methods[cell.place.texts[key]][method] = None
    if not methods or (key in (DATASET, STREAM, "label") and all(text in name for text in methods)):
        return ""
    if len(methods) == 1 and not key.startswith("method."):
        return setting_text(key, next(iter(methods)), cells[0].axis_words(key))
    # The value that most methods have needs no list of them.
    usual, *others = sorted(methods, key=lambda text: -len(methods[text]))
    if others and len(methods[usual]) > len(methods[others[0]]):
        exceptions = "; ".join(f"{joined(list(methods[text]))}: {text}" for text in others)
        return f"{cells[0].axis_words(key)} {usual} ({exceptions})"
    values = [
        text if list(names) in ([""], [name]) else f"{text} ({joined(list(names))})"
        for text, names in methods.items()
    ]
    return f"{cells[0].axis_words(key)} {' or '.join(values)}"
