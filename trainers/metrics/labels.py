"""The metrics of labels that an example has or lacks, with scikit-learn's definitions.

Each takes scores and boolean labels, both [runs, examples, labels]. It returns [runs]: the mean over the
labels for which it is defined, or NaN if there is none.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.metrics.classes import LARGEST_NLL


def auroc(scores: Tensor, labels: Tensor) -> Tensor:
    """Returns the probability that a positive example scores above a negative one. A tie counts half."""
    ordered, positive = _ascending(scores, labels)
    below, up_to = torch.searchsorted(ordered, ordered), torch.searchsorted(ordered, ordered, right=True)
    ranks = (below + up_to + 1).double() / 2
    positives, negatives = positive.sum(2), (~positive).sum(2)
    wins = (ranks * positive).sum(2) - positives.double() * (positives + 1) / 2
    return (wins / (positives * negatives)).nanmean(1)


def average_precision(scores: Tensor, labels: Tensor) -> Tensor:
    """Returns the mean precision at the positive examples' scores.

    It is undefined for a label unless there are both positive and negative examples.
    """
    ordered, positive = _ascending(scores, labels)
    below = torch.searchsorted(ordered, ordered)
    positives = positive.sum(2, keepdim=True)
    found = positives - F.pad(positive.cumsum(2), (1, 0)).gather(2, below)
    precision = found.double() / (ordered.shape[2] - below)
    by_label = (precision * positive / positives).sum(2)
    return by_label.where(~positive.all(2), torch.nan).nanmean(1)


def f1(logits: Tensor, labels: Tensor) -> Tensor:
    """Returns the mean F1 over labels. A label is predicted where its probability is above 0.5."""
    predicted = logits > 0
    return (2 * (predicted & labels).sum(1).double() / (predicted.sum(1) + labels.sum(1))).nanmean(1)


def nll(logits: Tensor, labels: Tensor) -> Tensor:
    return (-F.logsigmoid(logits.where(labels, -logits))).clamp(max=LARGEST_NLL).mean((1, 2))


def _ascending(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Returns both as [runs, labels, examples], sorted by the scores."""
    ordered, order = scores.mT.contiguous().sort(2)
    return ordered, labels.mT.gather(2, order)
