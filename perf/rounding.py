"""How much a run's pack-mates change it, and whether that is rounding. It needs no Ray, Optuna or MLflow.

    python perf/rounding.py --data-dir DIR [growth] [outcome]

Runs of `derpp` on a narrow ResNet learn Split MNIST, in one pack and each alone. If pack-mates act through
rounding alone, the gap starts at the precision's size, and grows as it does after a lone run's initial
weights were nudged by one rounding error.

growth   the distance between the weights of two runs, step by step, over two tasks; 2 minutes
outcome  the final weights and accuracies of eight runs; 25 minutes
"""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, stdev
from unittest import mock

import torch
from torch import Tensor

from trainers.data.catalog import CATALOG
from trainers.data.dataset import Dataset
from trainers.engine.config import Run
from trainers.engine.evaluation import evaluate
from trainers.engine.loop import learn_next_task
from trainers.engine.pack import Pack
from trainers.ops.numerics import numerics
from trainers.sections import config_from_params
from trainers.seeds import CPU, generator

TASKS = 5
SETTING = {
    **{"benchmark.dataset": "mnist", "benchmark.stream": "split", "benchmark.scenario": "class"},
    **{"benchmark.tasks": TASKS, "benchmark.train_size": 1000, "model.name": "resnet18", "model.width": 4},
    **{"method.name": "derpp", "train.optimizer": "sgd", "train.batch_size": 32},
}


@contextmanager
def precision(dtype: torch.dtype) -> Iterator[None]:
    """Makes the engine compute in this type, as it has no setting for float64."""
    torch.set_default_dtype(dtype)
    with mock.patch.object(Tensor, "float", lambda tensor: tensor.to(dtype)), numerics(CPU), torch.no_grad():
        yield
    torch.set_default_dtype(torch.float32)


def new_pack(runs: Sequence[Run], dataset: Dataset, nudged: bool) -> Pack:
    pack = Pack(runs, dataset, CPU)
    if nudged:
        weights = pack.model.weights
        weights *= 1 + torch.finfo(weights.dtype).eps * torch.randint(
            -1, 2, weights.shape, generator=generator(0)
        )
    return pack


def distance(weights: Tensor, reference: Tensor) -> Tensor:
    """Returns the largest relative distance among the runs."""
    return ((weights - reference).norm(dim=-1) / reference.norm(dim=-1)).amax(-1)


def growth(runs: Sequence[Run], dataset: Dataset) -> None:
    def path(of: Sequence[Run], nudged: bool = False) -> Tensor:
        pack = new_pack(of, dataset, nudged)
        return torch.stack([pack.model.weights.clone() for _ in range(2) for _ in learn_next_task(pack)])

    runs, steps = runs[-2:], [1, 2, 4, 8, 16, 32, 48, 64]
    print(f"{'step':25}", *(f"{step:5}" for step in steps))
    for dtype in (torch.float32, torch.float64):
        with precision(dtype):
            alone, nudged = (torch.cat([path([run], each) for run in runs], dim=1) for each in (False, True))
            for name, other in {"in a pack": path(runs), "nudged": nudged}.items():
                gaps = distance(other, alone)
                print(f"{dtype!s:14} {name:10}", *(f"{gaps[step - 1]:.0e}" for step in steps), flush=True)


def train(runs: Sequence[Run], dataset: Dataset, nudged: bool = False) -> tuple[Tensor, Tensor, list[float]]:
    """Returns the weights after the first and last step, and the final validation accuracies in percent."""
    pack = new_pack(runs, dataset, nudged)
    weights = pack.model.weights
    first, *_ = [weights.clone() for _ in learn_next_task(pack)]
    for _ in range(1, TASKS):
        list(learn_next_task(pack))
    rows = [each.rows["acc"] if each else [] for each in evaluate(pack, "val", TASKS)]
    return first, weights, [100 * fmean(value or 0 for value in row) for row in rows]


def each_alone(
    runs: Sequence[Run], dataset: Dataset, nudged: bool = False
) -> tuple[Tensor, Tensor, list[float]]:
    first, last, scores = zip(*(train([run], dataset, nudged) for run in runs), strict=True)
    return torch.cat(first), torch.cat(last), [score for [score] in scores]


def outcome(runs: Sequence[Run], dataset: Dataset) -> None:
    print("against each run alone: the weights' largest relative distance, and the gaps in accuracy")
    for dtype in (torch.float32, torch.float64):
        with precision(dtype):
            *alone, scores = each_alone(runs, dataset)
            others = {"in a pack": train(runs, dataset), "nudged": each_alone(runs, dataset, nudged=True)}
        for name, (*weights, own) in others.items():
            first, last = map(distance, weights, alone)
            gaps = [a - b for a, b in zip(own, scores, strict=True)]
            absolute = list(map(abs, gaps))
            sizes = f"mean {fmean(gaps):+.2f}, mean size {fmean(absolute):.2f}, largest {max(absolute):.2f}"
            print(
                f"{dtype!s:14} {name:10} first step {first:.0e}, last {last:.0e}; points: {sizes}", flush=True
            )
        spread = fmean([stdev(scores[:4]), stdev(scores[4:])])
        print(f"{dtype!s:14} accuracy {fmean(scores):.2f}, standard deviation over seeds {spread:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("tables", nargs="*", default=["growth", "outcome"])
    args = parser.parse_args()
    dataset = CATALOG["mnist"].load(args.data_dir)
    torch.set_num_threads(1)
    configs = [config_from_params(SETTING | {"train.lr": rate}).fitted(dataset.info) for rate in (0.03, 0.1)]
    runs = [Run(config, seed) for config in configs for seed in range(4)]
    for name in args.tables:
        {"growth": growth, "outcome": outcome}[name](runs, dataset)


if __name__ == "__main__":
    main()
