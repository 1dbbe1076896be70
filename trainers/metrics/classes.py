"""The metrics of classification, with scikit-learn's definitions.

Each takes logits [runs, examples, classes] and the right classes [runs, examples], and returns [runs].
"""

import math

import torch
from torch import Tensor

# As in scikit-learn's `log_loss`, so that one impossible example does not make the mean infinite.
LARGEST_NLL = -math.log(torch.finfo(torch.float64).eps)
_CALIBRATION_BINS = 15


def as_logits(scores: Tensor) -> Tensor:
    """Returns the scores, or their logarithm for a run that predicts probabilities, as an ensemble does."""
    adds_up = (scores.sum(2) - 1).abs() < 1e-4
    probabilities = (adds_up & (scores >= 0).all(2)).all(1)
    logarithms = scores.clamp(min=torch.finfo(scores.dtype).tiny).log()
    return logarithms.where(probabilities[:, None, None], scores)


def acc(logits: Tensor, targets: Tensor) -> Tensor:
    return (logits.argmax(2) == targets).sum(1).double() / targets.shape[1]


def balanced_acc(logits: Tensor, targets: Tensor) -> Tensor:
    hits, examples, _ = _counts(logits, targets)
    return mean_recall(hits, examples)


def mean_recall(hits: Tensor, examples: Tensor) -> Tensor:
    """Returns the mean recall, from counts by class, [..., classes]. Empty classes are left out."""
    return (hits.double() / examples).nanmean(-1)


def f1(logits: Tensor, targets: Tensor) -> Tensor:
    """Returns the mean F1 over the classes that occur or are predicted."""
    hits, examples, predictions = _counts(logits, targets)
    return (2 * hits.double() / (examples + predictions)).nanmean(1)


def top5(logits: Tensor, targets: Tensor) -> Tensor:
    """Returns the top-5 accuracy. Among equal logits the first ranks higher, as for accuracy."""
    own, classes = logits.gather(2, targets[..., None]), torch.arange(logits.shape[2], device=logits.device)
    ahead = (logits > own) | ((logits == own) & (classes < targets[..., None]))
    return (ahead.sum(2) < 5).double().mean(1)


def nll(logits: Tensor, targets: Tensor) -> Tensor:
    losses = -logits.log_softmax(2).gather(2, targets[..., None])[..., 0]
    return losses.clamp(max=LARGEST_NLL).mean(1)


def ece(logits: Tensor, targets: Tensor) -> Tensor:
    """Returns the mean gap between confidence and accuracy, over bins of confidence of equal width."""
    confidence, predicted = logits.softmax(2).max(2)
    bins = (confidence * _CALIBRATION_BINS).long().clamp(0, _CALIBRATION_BINS - 1)
    gaps = confidence - (predicted == targets).double()
    # A sum for each bin, as a GPU's scatter adds floats in no fixed order.
    in_bins = torch.stack([gaps.where(bins == each, 0).sum(1) for each in range(_CALIBRATION_BINS)])
    return in_bins.abs().sum(0) / targets.shape[1]


def one_against_the_rest(logits: Tensor, targets: Tensor, binary: bool) -> tuple[Tensor, Tensor]:
    """Returns scores and labels [runs, examples, classes] for the ranking metrics.

    A `binary` problem has a column for class 1 only. Other problems have one for each class that occurs.
    """
    if binary:  # the log odds rank as the probability does, and do not round to 1
        return logits[..., 1:] - logits[..., :1], targets[..., None] == 1
    present = targets.unique()
    return logits.log_softmax(2)[..., present], targets[..., None] == present


def _counts(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each class's correct predictions, examples and predictions, each [runs, classes]."""
    predicted, zeros = logits.argmax(2), targets.new_zeros(len(logits), logits.shape[2])
    hits, ones = (predicted == targets).long(), torch.ones_like(targets)
    return (
        zeros.scatter_add(1, targets, hits),
        zeros.scatter_add(1, targets, ones),
        zeros.scatter_add(1, predicted, ones),
    )
