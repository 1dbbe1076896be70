"""Keys and metrics as a paper would name them."""

from collections.abc import Collection, Sequence

from sweeper.metrics import COSTS
from sweeper.store.naming import short_key
from trainers import Metric

_SETTINGS = {"lr": "learning rate", "min": "least", "label": "variant", "eval": "evaluation"}


def setting_words(key: str, among: Collection[str] = ()) -> str:
    """Returns a key in words: `train.first_task.lr` becomes "first task learning rate"."""
    words = short_key(key, among).replace(".", "_").split("_")
    return " ".join(_SETTINGS.get(word, word) for word in words if word)


def value_words(key: str, text: str, words: str = "") -> str:
    """Returns words such as "width 16" or "class scenario". `words` replaces those for the key."""
    words, text = words or setting_words(key), "none" if text == "null" else text
    if key in ("benchmark.scenario", "benchmark.stream"):
        return f"{text} {words}"
    return switch_words(words, text) or f"{words} {text}"


def switch_words(name: str, text: str) -> str | None:
    """Returns "augment" or "no augment" if the text is that of a switch."""
    return {"true": name, "false": f"no {name}"}.get(text)


def axis_title(metric: Metric, split: str = "test") -> str:
    """Returns a title such as "test accuracy (%)" or "backward transfer (points)"."""
    if metric.name in COSTS:
        return metric.label
    if metric.name.endswith("bwt") and split == "test":
        return metric.label + " (points)" * metric.percent
    return f"{split} {metric.label}{percent_sign(metric)}"


def percent_sign(metric: Metric) -> str:
    return " (%)" * metric.percent


def direction(metric: Metric) -> str:
    """Returns a sentence for a caption, where the direction is not the usual one."""
    return " Lower is better." * (not metric.higher_is_better)


def joined(names: Sequence[str]) -> str:
    """Returns "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int = 6) -> str:
    """Joins names with semicolons, as a cell's name may hold commas."""
    return "; ".join([*names[:most], f"and {len(names) - most:,} more"] if names[most + 1 :] else names)
