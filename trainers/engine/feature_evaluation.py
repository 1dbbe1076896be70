"""Measures the features of a whole pack: how well a new head does on them, and how far they have moved."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.engine.evaluation import as_row, evaluated_tasks, scores_of, sizes_by_run
from trainers.engine.feature_watch import watching_features
from trainers.engine.pack import Pack
from trainers.metrics.features import cka, probe
from trainers.metrics.values import defined, runs_of_one_size
from trainers.records import Row, Split

_PROBE_EXAMPLES = 5_000  # the most training examples of a task on which a probe is fitted
_CKA_EXAMPLES = 500  # the most examples of a task that CKA compares; checkpoints store their features


@torch.no_grad()
def feature_rows(pack: Pack, splits: Sequence[Split], metric: str) -> dict[Split, list[Row]]:
    """Returns each run's row of `probe` or `cka`, at the end of a task."""
    tasks, measure = evaluated_tasks(pack, pack.tasks_learned), {"probe": _probe, "cka": _cka}[metric]
    by_task = [measure(pack, task, splits) for task in tasks]
    return {
        split: [
            as_row([values[split][run] for values in by_task], tasks, pack.stream.benchmark.tasks)
            for run in range(pack.runs)
        ]
        for split in splits
    }


def features_of(
    pack: Pack, task: int, split: Split, limit: int | None = None
) -> tuple[Tensor, Tensor] | None:
    """Returns a task's features and classes, or None if `predict` does not use the spec's model."""
    features, classes = [], []
    for batch in pack.stream.in_order(task, split, limit):
        with watching_features() as watch:
            scores_of(pack, batch.x, task)
        if (found := watch.features(*batch.y.shape)) is None:
            return None
        features.append(found)
        classes.append(batch.y)
    return (torch.cat(features, dim=1), torch.cat(classes, dim=1)) if features else None


def _probe(pack: Pack, task: int, splits: Sequence[Split]) -> dict[Split, Row]:
    train, values = features_of(pack, task, "train", _PROBE_EXAMPLES), {}
    train_sizes = sizes_by_run(pack, task, "train")
    for split in splits:
        accuracies, sizes = torch.full([pack.runs], torch.nan).double(), sizes_by_run(pack, task, split)
        if train and (tested := features_of(pack, task, split)):
            # One run at a time: batching these large products would only cost memory.
            for run in (run for run, size in enumerate(sizes) if size):
                own_train = (each[run, None, : train_sizes[run]] for each in train)
                accuracies[run] = probe(
                    *own_train, *(each[run, None, : sizes[run]] for each in tested)
                ).item()
        values[split] = defined(accuracies)
    return values


def _cka(pack: Pack, task: int, splits: Sequence[Split]) -> dict[Split, Row]:
    """Compares the features with those at the end of their own task, which the pack keeps."""
    kept, values = pack.learned_features, {}
    for split in splits:
        key, is_new = f"{split}-{task}", task == pack.tasks_learned - 1
        similarities = torch.full([pack.runs], torch.nan).double()
        if (is_new or key in kept) and (found := features_of(pack, task, split, _CKA_EXAMPLES)):
            now = found[0]
            if is_new and pack.settings[0].evaluate != "current":
                # Padded to one length, so that the checkpoints of any runs can be stacked.
                kept[key] = F.pad(now, (0, 0, 0, _CKA_EXAMPLES - now.shape[1]))
            sizes = [min(size, _CKA_EXAMPLES) for size in sizes_by_run(pack, task, split)]
            for runs, size in runs_of_one_size(sizes, max(now.shape[2], _CKA_EXAMPLES)):
                similarities[runs] = cka(kept.get(key, now)[runs, :size], now[runs, :size]).cpu()
        values[split] = defined(similarities)
    return values
