"""The words that mark folders, files, arrays and rows as training or test data."""

import re
from collections.abc import Collection, Iterable

from trainers.data.dataset import DataError

# Each in order of preference.
TRAIN_NAMES = ("train", "training", "trainval")
VALIDATION_NAMES = ("val", "valid", "validation", "dev", "eval")
TEST_NAMES = ("test", "testing", *VALIDATION_NAMES)
SPLIT_NAMES = TRAIN_NAMES + TEST_NAMES
_AFTER_A_SPLIT = re.compile(r"(?<=[a-z])[ _-]?(set|data|split)$")
_FILLERS = {"set", "data", "dataset", "split", "image", "images", "img", "imgs", "of", "part"}
# Counters, single letters, and the hashes that Spark and Hugging Face put in a shard's name.
_NUMBERING = re.compile(r"(?<![a-z0-9])(?:[0-9a-f]{8,}(?:-[0-9a-f]{4,})*|[a-z])(?![a-z0-9])|[0-9]+")


def split_named_in(text: str) -> str | None:
    """Returns the first word that names a split, as in `training_set` or `data/test-00001.parquet`.

    A name such as `train_test_merged` names no split.
    """
    for name in text.lower().split("/"):
        words = [word for word in re.split(r"[^a-z]+", name) if word in SPLIT_NAMES]
        if names_both_splits(words):
            if not any(word.startswith("test") for word in words):
                return "trainval"
        elif words:
            return words[0]
    return None


def topic_of(name: str) -> tuple[str, ...]:
    """Returns what a name says besides a split and a number, such as `toy` for `toy_train`."""
    return tuple(word for word in other_words(name) if word not in _FILLERS)


def other_words(name: str) -> tuple[str, ...]:
    """Returns a name's words, without those for splits and without numbers."""
    words = re.findall(r"[^\W_]+", _NUMBERING.sub(" ", name.lower()))
    return tuple(word for word in words if word not in SPLIT_NAMES)


def split_words(values: Iterable[object]) -> list[str]:
    """Normalises the values of a column that may name the splits: `Train set` becomes `train`."""
    return [_AFTER_A_SPLIT.sub("", str(value).strip().lower()) for value in values]


def names_both_splits(words: Collection[str | None]) -> bool:
    """Returns whether all the words name splits, and both training and test data are among them."""
    given = set(words)
    return given <= set(SPLIT_NAMES) and bool(given & set(TRAIN_NAMES)) and bool(given & set(TEST_NAMES))


def chosen_splits(present: Collection[str | None], where: object) -> tuple[str, list[str]]:
    """Returns the split to train on, and the splits that could serve as test data, best first."""
    train = next((name for name in TRAIN_NAMES if name in present), None)
    if not train:
        raise DataError(f"{where} has no training split.")
    for short in ("train", "test"):
        if short in present and f"{short}ing" in present:
            raise DataError(
                f"{where} has both a split `{short}` and a split `{short}ing`, and only one would be used. "
                "Give them one name, or list one in benchmark.ignore."
            )
    tests = [name for name in TEST_NAMES if name in present]
    if train == "trainval":  # that split includes the validation data
        tests = [name for name in tests if name.startswith("test")]
    return train, tests
