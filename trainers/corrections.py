"""Faults of earlier releases that changed results, and which runs each of them affected.

A new run records the names of all corrections. A run that lacks a name is stale if the correction affects it.
Every command that reads a sweep imports this module, so it must import neither torch nor numpy at the top.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainers.data.dataset import Dataset
    from trainers.engine.config import Config

Params = Mapping[str, Any]  # a run's settings under dotted keys, as the release that made the run wrote them

ENVIRONMENT_KEY = "corrections"
BASELINE = "baseline"  # in a run's environment: the built-in method that a user's method extends

# PackNet has always masked the other heads, and the rest take no gradient step.
_NEVER_DECAYED_HEADS = ("packnet", "ncm", "slda", "fecam", "ranpac")


@dataclass(frozen=True)
class Correction:
    name: str  # one word, which is stored with runs and so never changes
    reason: str  # shown to the user, as in "cell 3 (ewc): REASON"
    affects: Callable[[Params], bool]
    # Narrows `affects` where the settings alone cannot tell. It gets the dataset as it was read.
    # Only `sweeper run` has the data, so such a correction is marked from the next `run` on.
    confirms: Callable[[Config, Dataset], bool] | None = None
    # The key whose default was corrected, if one was. A trial that was planned earlier holds the old value.
    default_of: str | None = None


def _has_training_copies(config: Config, dataset: Dataset) -> bool:
    return bool(dataset.copies and dataset.copies.repeats)


def _takes_other_moments(config: Config, dataset: Dataset) -> bool:
    return config.benchmark.moments(dataset, 0) != dataset.moments()


def _a_group_lacks_a_class(config: Config, dataset: Dataset) -> bool:
    by_class = zip(*dataset.info.group_sizes, strict=True)
    groups_of_class = [sum(map(bool, sizes)) for sizes in by_class]
    # Where no two groups share a class, each group's head has only its own.
    return max(groups_of_class) > 1 and min(groups_of_class) < len(dataset.info.groups)


def _has_dates_out_of_order(config: Config, dataset: Dataset) -> bool:
    from trainers.data.dates import orders_in_time

    names = list(dataset.info.groups)
    return any(order != names for order in orders_in_time(names))


def _misreported_a_plain_method(config: Config, dataset: Dataset) -> bool:
    from trainers.engine.released_plain import was_wrong

    return was_wrong(config, dataset)


def _has_pretrained_weights(params: Params) -> bool:
    return bool(params["model.name"] == "pretrained" and params["model.source"] != "sweeper:random-vit")


def _has_a_backbone_to_train(params: Params) -> bool:
    if params["model.name"] == "pretrained":
        return not params["model.frozen"] or any(
            params[key] for key in params if key.startswith("model.lora")
        )
    return bool(params["model.name"] != "linear")


def _decays_heads(params: Params) -> bool:
    decays = params["train.weight_decay"] or params.get("train.first_task.weight_decay")
    return params["benchmark.scenario"] == "task" and params["benchmark.tasks"] > 1 and bool(decays)


CORRECTIONS: list[Correction] = [
    Correction(
        "idle-heads",
        "an earlier release let weight decay shrink the heads of other tasks",
        affects=lambda params: _decays_heads(params) and params["method.name"] not in _NEVER_DECAYED_HEADS,
    ),
    Correction(
        "aligning",
        "an earlier release let wa lengthen the new classes' weights",
        affects=lambda params: params["method.name"] == "wa",
    ),
    Correction(
        "absent-classes",
        "an earlier release let fecam diverge where a group lacks a class",
        affects=lambda params: (params["method.name"], params["benchmark.stream"]) == ("fecam", "groups"),
        confirms=_a_group_lacks_a_class,
    ),
    Correction(
        "balancing",
        "an earlier release balanced expandable's classifier on fewer examples than its authors do",
        affects=lambda params: params["method.name"] == "expandable",
    ),
    Correction(
        "first-task",
        "an earlier release gave fecam the features of an untrained backbone",
        affects=lambda params: params["method.name"] == "fecam" and _has_a_backbone_to_train(params),
    ),
    Correction(
        "gdumb-epochs",
        "an earlier release gave gdumb one pass over its memory by default",
        affects=lambda params: (params["method.name"], params["train.epochs"]) == ("gdumb", 1),
        default_of="train.epochs",
    ),
    Correction(
        "copies",
        "an earlier release validated on copies of training examples",
        affects=lambda params: bool(params["benchmark.validation"]),
        confirms=_has_training_copies,
    ),
    Correction(
        "moments",
        "an earlier release normalized by later groups, or by data that the stream leaves out",
        affects=lambda params: params["benchmark.normalize"] is True,
        confirms=_takes_other_moments,
    ),
    Correction(
        "dates",
        "an earlier release ordered the groups as text, and not as dates",
        affects=lambda params: params["benchmark.stream"] == "groups" and not params["benchmark.group_order"],
        confirms=_has_dates_out_of_order,
        default_of="benchmark.group_order",
    ),
    Correction(
        "recordings",
        "an earlier release validated on frames next to training frames",
        affects=lambda params: (
            params["benchmark.dataset"] == "core50" and bool(params["benchmark.validation"])
        ),
    ),
    Correction(
        "encoders",
        "an earlier release guessed the pretrained model's preprocessing and pooling",
        # Resized pixels were not rounded to bytes, and a text model's files may have been partial.
        affects=_has_pretrained_weights,
    ),
    Correction(
        "aper-head",
        "an earlier release trained aper's adapters under a linear head by default, and not a cosine one",
        affects=lambda params: (
            params["method.name"] == "aper"
            and _has_pretrained_weights(params)
            and params["model.head"] == "linear"
        ),
        default_of="model.head",
    ),
    Correction(
        "ace",
        "an earlier release gave er_ace another head and loss than its authors do",
        affects=lambda params: params["method.name"] == "er_ace",
    ),
    Correction(
        "ace-head",
        "an earlier release gave er_ace a linear head by default",
        affects=lambda params: params["method.name"] == "er_ace" and params.get("model.head") == "linear",
        default_of="model.head",
    ),
    Correction(
        "ace-outputs",
        "an earlier release left unseen classes out of er_ace's softmax by default",
        affects=lambda params: params["method.name"] == "er_ace" and params["train.outputs"] == "seen",
        default_of="train.outputs",
    ),
    Correction(
        "contrast",
        "an earlier release trained scr differently from its authors' code",
        affects=lambda params: params["method.name"] == "scr",
    ),
    Correction(
        "mer-draws",
        "an earlier release gave mer one batch for each example by default, and not its authors' ten",
        affects=lambda params: (
            params["method.name"] == "mer"
            and params["method.draws"] == 1
            and bool(params["method.inner_batch"])
        ),
        default_of="method.draws",
    ),
    Correction(
        "mer-beta",
        "an earlier release gave mer a beta of 0.1 by default, and not its authors' 0.03",
        affects=lambda params: params["method.name"] == "mer" and params["method.beta"] == 0.1,
        default_of="method.beta",
    ),
    Correction(
        "l2p-votes",
        "an earlier release let each image choose l2p's prompts in training by default, and not each batch",
        affects=lambda params: (
            params["method.name"] == "l2p"
            and _has_pretrained_weights(params)
            and not params["method.batchwise"]
        ),
        default_of="method.batchwise",
    ),
    Correction(
        "plain-methods",
        "an earlier release gave wrong scores or stored bytes for this plain method",
        affects=lambda params: True,  # a method's name does not tell whether it is plain
        confirms=_misreported_a_plain_method,
    ),
]


def stamp() -> dict[str, str]:
    """Returns what a new run adds to its environment."""
    return {ENVIRONMENT_KEY: " ".join(each.name for each in CORRECTIONS)} if CORRECTIONS else {}


def missed_by(params: Params, environment: Mapping[str, str], given: Collection[str]) -> list[Correction]:
    """Returns the corrections that came after this run and, going by its settings, affect it.

    Args:
        given: The dotted keys that its spec sets, whose defaults it therefore never used.
    """
    if BASELINE in environment:
        params = {**params, "method.name": environment[BASELINE]}
    had = environment.get(ENVIRONMENT_KEY, "").split()
    later = (each for each in CORRECTIONS if each.name not in had)
    return [each for each in later if each.default_of not in given and each.affects(params)]


def corrected_defaults(params: Params) -> list[str]:
    """Returns the keys that may hold a default which has been corrected since these settings were stored."""
    return [each.default_of for each in CORRECTIONS if each.default_of and each.affects(params)]
