"""Tells which folders of images are splits, and which only have a split's word in their name."""

from pathlib import Path

from trainers.data.dataset import DataError
from trainers.data.readers.account import listed
from trainers.data.readers.choices import Choices
from trainers.data.readers.files.listing import subfolders
from trainers.data.readers.files.shards import refuse_versions
from trainers.data.readers.files.split_names import (
    TEST_NAMES,
    TRAIN_NAMES,
    chosen_splits,
    names_both_splits,
    split_named_in,
    topic_of,
)

Placed = dict[Path, tuple[str, ...]]  # each image's folders below the root, without its split's folder
Splits = tuple[Placed, Placed, str]  # the training images, the test images, and what told them apart


def find_splits(root: Path, images: Placed, choices: Choices) -> Splits:
    return _splits_on_top(root, images, choices) or _splits_inside(root, images, choices) or (images, {}, "")


def _splits_on_top(root: Path, images: Placed, choices: Choices) -> Splits | None:
    """Finds splits that are top-level folders: `train/` with `test/` or `val/`."""
    # Between `train` and `train_unlabelled`, the shorter name wins.
    names = {each.name for each in subfolders(root)} - {entry.rstrip("/") for entry in choices.ignore}
    named = {split_named_in(name): name for name in sorted(sorted(names), key=len, reverse=True)}
    if not named.keys() & set(TRAIN_NAMES):
        return None

    def under(split: str) -> Placed:
        return {file: each[1:] for file, each in images.items() if each[0] == named[split] and each[1:]}

    def refuse_rivals(split: str) -> None:
        filled = {each[0] for each in images.values() if each[1:]}
        rivals = sorted(name for name in filled if split_named_in(name) == split)
        if named[split].lower() != split and set(rivals) - {named[split]}:
            raise DataError(
                f"Each of the folders {listed(sorted({*rivals, named[split]}))} of {root} could be the split "
                f"`{split}`. List all but one in benchmark.ignore. To use them all, move their class folders "
                f"into one `{split}` or, if they are domains, lay them out as DOMAIN/{split}/CLASS."
            )

    train, tests = chosen_splits(named, root)
    if _are_classes_or_domains(named[train], [named[each] for each in tests], images, choices):
        return None
    if tests or choices.label != "outer":
        refuse_rivals(train)
    if not (trained := under(train)):
        if not tests or choices.label == "outer":
            return None  # it is a class of that name, beside `bus` and `tram`
        raise DataError(
            f"{root / named[train]} holds no class folders with images. Sort its images by class "
            "or, if it is a class itself, set `benchmark.label: outer`."
        )
    if not tests and names_both_splits({split_named_in(each[0]) for each in trained.values()}):
        return None  # it is a class of that name, with its splits inside
    # A competition's test images have no labels, so its validation images are used instead.
    for test in tests:
        refuse_rivals(test)
        if tested := under(test):
            _refuse_unlike_names(root, named[train], named[test], "outer")
            _refuse_other_folders(root, images, [named[train], named[test]])
            return trained, tested, f"{named[train]}/ and {named[test]}/"
    if tests:
        raise DataError(
            f"{root / named[tests[0]]} holds no class folders with images. "
            "Sort its images by class, or remove it."
        )
    _refuse_other_folders(root, images, [named[train]])
    return trained, {}, ""


def _are_classes_or_domains(train: str, tests: list[str], images: Placed, choices: Choices) -> bool:
    """Returns whether the spec says that the outer folders, such as `toy_train`, are classes or domains."""
    if any(topic_of(test) == topic_of(train) for test in tests):
        return False
    others = {folders[0] for folders in images.values()} - {train, *tests}
    if choices.label == "outer":  # `outer` may also mean the outer of two levels within two splits
        return bool(others or (tests and min(map(len, images.values()), default=0) < 3))
    return bool(others and topic_of(train) and (choices.label or choices.grouped))


def _refuse_unlike_names(where: Path, train: str, test: str, level: str) -> None:
    if topic_of(train) and topic_of(test) and topic_of(train) != topic_of(test):
        raise DataError(
            f"{where} can be read in two ways. If `{train}` and `{test}` are its splits, rename them `train` "
            f"and `test`. If they are classes, set `benchmark.label: {level}`."
        )


def _refuse_other_folders(root: Path, images: Placed, used: list[str]) -> None:
    """Raises if images lie outside the splits in use, unless they are unlabelled or in another split."""
    topics = {topic_of(name) for name in used}
    is_plain_pair = len(used) == 2 and len(topics) == 1
    taken = {split_named_in(name) for name in used}
    others = sorted(
        name
        for name in {folders[0] for folders in images.values() if folders[1:] or not is_plain_pair} - {*used}
        if split_named_in(name) in {None, *taken} or topic_of(name) not in {(), *topics}
    )
    if others:
        ignore = f"`benchmark.ignore: [{', '.join(others)}]`"
        raise DataError(
            f"The images in {listed(others)} of {root} belong to no split. Move them into one, or leave "
            f"them out with {ignore}."
            if is_plain_pair
            else f"{root} can be read in two ways. If {listed(sorted([*used, *others]))} are the classes, "
            f"set `benchmark.label: outer`. If `{used[0]}` is the training split, leave the other images "
            f"out with {ignore}."
        )


def _splits_inside(root: Path, images: Placed, choices: Choices) -> Splits | None:
    """Finds splits below the top level, as in `CLASS/train/` or `DOMAIN/train/CLASS/`."""
    for level in range(1, max(map(len, images.values()), default=0)):
        words = {each[level]: split_named_in(each[level]) for each in set(images.values()) if each[level:]}
        # Among other names, `test_tube` and `train` are classes, but `test` is hardly one.
        hints = {name for name in words if name.lower() in TEST_NAMES}
        if not names_both_splits(words.values()) and (not hints or (level, choices.label) == (1, "inner")):
            continue
        if (level, choices.label) == (1, "inner") and len(set(map(topic_of, words))) == len(words):
            continue
        splits: dict[str | None, Placed] = {}
        for file, folders in images.items():
            if not (split := words[folders[level]] if folders[level:] else None):
                raise DataError(
                    f"{file} belongs to no split, though other images lie in a folder "
                    f"`{min(hints or words)}`. Move it to one named `train` or `test`, list it in "
                    "benchmark.ignore or, if those folders are classes, set `benchmark.label: inner`."
                )
            splits.setdefault(split, {})[file] = folders[:level] + folders[level + 1 :]
        train, tests = chosen_splits(splits, root)
        test = splits[tests[0]] if tests else {}
        for placed in (splits[train], test):
            refuse_versions(root, sorted({root.joinpath(*images[file][: level + 1]) for file in placed}))
        _refuse_unlike_inner_names(root, words, train, tests[:1])
        return splits[train], test, f"the folders named {' and '.join([train, *tests[:1]])}"
    return None


def _refuse_unlike_inner_names(
    root: Path, words: dict[str, str | None], train: str, tests: list[str]
) -> None:
    """Raises if inner folders only look like splits, such as `toy_train`, `test_tube` and `dev_board`."""
    trained = {topic_of(name): name for name, split in words.items() if split == train}
    for name in sorted(words):
        if topic_of(name) not in {(), *trained}:
            if words[name] not in tests:
                raise DataError(
                    f"The folders `{name}` in {root} would be ignored as a split that is not needed. "
                    f"Leave them out with `benchmark.ignore: [{name}]` or, if they hold a class, set "
                    "`benchmark.label: inner`."
                )
            _refuse_unlike_names(root, trained[min(trained)], name, "inner")
