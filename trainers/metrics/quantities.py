"""The metrics of regression, with scikit-learn's definitions.

Each takes predictions and targets, both [runs, examples, targets], and returns [runs].
With several targets, a metric is the mean of their values.
"""

import torch
from torch import Tensor


def mae(predictions: Tensor, targets: Tensor) -> Tensor:
    return (predictions - targets).abs().mean((1, 2))


def rmse(predictions: Tensor, targets: Tensor) -> Tensor:
    return (predictions - targets).square().mean(1).sqrt().mean(1)


def r2(predictions: Tensor, targets: Tensor) -> Tensor:
    """Returns R², averaged over the targets. It is undefined for a constant target."""
    unexplained = (predictions - targets).square().mean(1) / targets.var(1, correction=0)
    varies = (targets != targets[:, :1]).any(1)
    return (1 - unexplained).where(varies, torch.nan).nanmean(1)
