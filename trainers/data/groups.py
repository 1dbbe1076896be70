"""The tasks of a `groups` or `time` stream: which groups they are, and which classes each has outputs for."""

from collections.abc import Sequence

from trainers.config.options import OptionError
from trainers.data.dataset import DatasetInfo, Label
from trainers.data.dates import orders_in_time


def in_order(info: DatasetInfo, order: Sequence[Label] | None) -> list[int]:
    """Returns the numbers of the groups that `group_order` names, or of all groups."""
    return [info.groups.index(name) for name in order] if order else list(range(len(info.groups)))


def as_tasks(names: Sequence[Label], order: Sequence[Label] | None) -> list[int]:
    """Returns the numbers of the tasks' groups, in order. A bad order is left for `fitted` to report."""
    numbers = {name: number for number, name in enumerate(names)}
    chosen = order or next(iter(orders_in_time(names)), names)
    return [numbers[name] for name in chosen if name in numbers] or list(numbers.values())


def in_time(names: Sequence[Label]) -> list[Label] | None:
    """Returns the groups in order of time, if they are dates and `names` has them in another order."""
    orders = orders_in_time(names)
    if len(orders) > 1:
        first, second = next(pair for pair in zip(*orders[:2], strict=True) if pair[0] != pair[1])
        raise OptionError(
            "benchmark.group_order",
            f"the groups are dates, and it is unclear whether `{first}` or `{second}` comes first. "
            "List the groups here in their order, or write the dates as 2024-01-31",
        )
    return orders[0] if orders and orders[0] != list(names) else None


def own_classes(info: DatasetInfo, groups: list[int], classes: list[int]) -> list[list[int]] | None:
    """Returns the `classes` that occur in each group, or None if two groups share a class."""
    own = [
        [label for label in classes if info.group_sizes[group][label] or info.group_test_sizes[group][label]]
        for group in groups
    ]
    return own if sum(map(len, own)) == len({label for each in own for label in each}) else None


def check_outputs_agree(info: DatasetInfo, classes_by_dataset: dict[int, list[int]], shuffled: bool) -> None:
    """Raises if, in the domain scenario, a class that datasets share has different outputs in them."""
    first_seen: dict[str, tuple[Label, int]] = {}
    for group, classes in classes_by_dataset.items():
        dataset = info.groups[group]
        for output, label in enumerate(classes):
            name = str(info.names[label]).removeprefix(f"{dataset}/")
            other, other_output = first_seen.setdefault(name, (dataset, output))
            if other != dataset and (shuffled or output != other_output):
                advice = "Do not shuffle them" if shuffled else "Give them the same classes, in one order"
                raise OptionError(
                    "benchmark.class_order" if shuffled else "benchmark.scenario",
                    f"in the domain scenario, the class `{name}` would have one output in {other} and "
                    f"another in {dataset}. {advice}, or use the task scenario",
                )


def check_none_is_empty(info: DatasetInfo, groups: list[int], classes: list[int], validation: bool) -> None:
    for group in groups:
        train, test = (
            [of[group][label] for label in classes] for of in (info.group_sizes, info.group_test_sizes)
        )
        validated = not validation or any(info.can_validate(label, group) for label in classes)
        counts = {"training": sum(train), "test": sum(test), "validation": validated}
        if info.timed:
            held_out = sum(info.validation_sizes[group][label] for label in classes)
            counts |= {"training": sum(train) - held_out, "validation": held_out or not validation}
        for split in (split for split, count in counts.items() if not count):
            problem = f"`{info.groups[group]}` has no {split} examples"
            if info.timed:  # its periods are large enough, unless one of these keys removes rows
                advice = "Choose a longer period, or remove `duplicates: drop` or the list in `class_order`"
                raise OptionError("benchmark.period", f"the period {problem} left. {advice}")
            raise OptionError(
                "benchmark.group_order",
                f"the group {problem}, so it cannot be a task. "
                "Give it more distinct examples, or list the other groups here",
            )
