"""The name, direction and format of each metric, and the problems that have it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trainers.records import UsersMetric

_SIGNIFICANT_DIGITS = 4


@dataclass(frozen=True)
class Metric:
    name: str
    label: str  # as a paper would name it
    higher_is_better: bool = True
    percent: bool = False  # it is stored as a share, and shown in percent
    decimals: int | None = None  # as shown; None where the scale depends on the data
    definition: str = field(default="", compare=False)  # for the reference

    @property
    def scale(self) -> int:
        """The factor from a stored value to a shown one."""
        return 100 if self.percent else 1

    def decimals_for(self, values: Iterable[float | None]) -> int:
        """Returns the decimals with which to show these stored values, such as those of one column."""
        if self.decimals is not None:
            return self.decimals
        largest = max((abs(value) for value in values if value), default=1)
        return max(_SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(largest)), 0)

    def format(self, value: float) -> str:
        """Returns the value as it is shown, without a percent sign."""
        return f"{self.scale * value:z.{self.decimals_for([value])}f}"

    def merit(self, value: float) -> float:
        """Returns the value with a sign such that more is better."""
        return value if self.higher_is_better else -value


def share(name: str, label: str, higher_is_better: bool = True, definition: str = "") -> Metric:
    return Metric(name, label, higher_is_better, percent=True, decimals=2, definition=definition)


BUILT_IN = {
    metric.name: metric
    for metric in (
        share("acc", "accuracy", definition="The share of examples whose class has the highest score."),
        share("balanced_acc", "balanced accuracy", definition="The mean recall of the classes that occur."),
        share(
            "top5",
            "top-5 accuracy",
            definition="The share of examples whose class is among the five highest scores.",
        ),
        share(
            "f1",
            "macro F1",
            definition="The mean F1 of the classes or labels that occur or are predicted. A label is "
            "predicted if its probability is above 0.5.",
        ),
        share(
            "probe",
            "linear probe accuracy",
            definition="The accuracy of a ridge classifier on standardised features, fitted anew on up to "
            "5,000 of the task's training examples. It chooses among the task's classes.",
        ),
        Metric(
            "auroc",
            "AUROC",
            decimals=3,
            definition="The area under the ROC curve. With two classes, class 1 is the positive one. "
            "Otherwise it is the mean over the classes or labels that occur, each against the rest.",
        ),
        Metric(
            "average_precision",
            "average precision",
            decimals=3,
            definition="The mean precision at the positive examples. Classes and labels are averaged as in "
            "`auroc`.",
        ),
        Metric(
            "nll",
            "negative log-likelihood",
            higher_is_better=False,
            decimals=3,
            definition="The mean negative log-probability of the right class, or of each label's right "
            "value. An example's loss is capped at 36. In generation, the mean over all answer tokens of "
            "a task.",
        ),
        Metric(
            "perplexity",
            "perplexity",
            higher_is_better=False,
            definition="The exponential of a task's `nll`.",
        ),
        share(
            "exact_match",
            "exact match",
            definition="The share of greedy answers that equal the true one, apart from white space.",
        ),
        share(
            "rouge_l",
            "ROUGE-L",
            definition="The mean F1 of the longest common subsequence of a greedy answer's words and the "
            "true answer's, in lower case and without stemming.",
        ),
        Metric(
            "ece",
            "expected calibration error",
            higher_is_better=False,
            decimals=3,
            definition="The mean gap between confidence and accuracy, over 15 bins of equal width.",
        ),
        Metric(
            "cka",
            "CKA",
            decimals=3,
            definition="The linear CKA between the features now and right after the task was learned, on "
            "up to 500 examples. Checkpoints hold these features.",
        ),
        Metric(
            "mae",
            "mean absolute error",
            higher_is_better=False,
            definition="The mean absolute error, in the target's units. With several targets, the mean of "
            "their values.",
        ),
        Metric(
            "rmse",
            "root mean squared error",
            higher_is_better=False,
            definition="The root mean squared error. Several targets are averaged, as in `mae`.",
        ),
        Metric(
            "r2",
            "R²",
            decimals=3,
            definition="The share of the target's variance that is explained. Several targets are averaged.",
        ),
    )
}
# The first metric of a problem is its default objective.
ALWAYS = {
    "classification": ("acc", "balanced_acc"),
    "regression": ("mae", "rmse", "r2"),
    "multilabel": ("average_precision", "f1"),
    "generation": ("nll",),
}
ON_FEATURES = ("probe", "cka")
ON_ANSWERS = ("exact_match", "rouge_l")
ON_REQUEST = {
    "classification": ("f1", "auroc", "average_precision", "nll", "ece", "top5", *ON_FEATURES),
    "regression": (),
    "multilabel": ("auroc", "nll"),
    "generation": ("perplexity", *ON_ANSWERS),
}
# Where one class has more than this share of the examples, accuracy says little.
DOMINANT_SHARE = 0.9


def problem_of(params: Mapping[str, Any]) -> str:
    return params.get("benchmark.problem") or "classification"


def name_of(reference: str) -> str:
    """Returns the name that a metric's results go under: `top2` for `mine:top2`."""
    return reference.rpartition(":")[2]


def measured(problem: str, requested: Iterable[str]) -> list[str]:
    """Returns a run's metrics: the problem's own, then the requested ones that the problem supports."""
    served = (each for each in requested if ":" in each or each in ON_REQUEST[problem])
    return list(dict.fromkeys([*ALWAYS[problem], *served]))


def needs_answers(problem: str, metrics: Iterable[str]) -> list[str]:
    """Returns the metrics that judge a language model's answers, which plain text does not have."""
    return [each for each in metrics if problem == "generation" and (":" in each or each in ON_ANSWERS)]


def find_metric(name: str, users: Mapping[str, UsersMetric]) -> Metric | None:
    if name in users:
        return Metric(name, name, users[name]["higher_is_better"])
    return BUILT_IN.get(name)
