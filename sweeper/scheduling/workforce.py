"""Decides how many workers fit on a cluster, and what resources each one gets."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from sweeper.errors import SweepError
from sweeper.spec.settings import Resources
from trainers import Dataset

Nodes = Sequence[Mapping[str, float]]  # each node's resources, under Ray's names

# More threads than this gain little on networks of these sizes.
_MOST_AUTO_CPUS = 4
# A sweep asks for this many more workers than fit, so that an autoscaler adds nodes.
_WAITING_FOR_GROWTH = 2
# What a worker takes before it trains: Python, torch and Ray.
IDLE_WORKER_BYTES = 2**30
# Fewer workers with room for a pack beat more that train single runs.
_PACK_BYTES = 2**28


@dataclass(frozen=True)
class OtherSweeps:
    """The workers that other sweeps hold on the same cluster."""

    holders: Sequence[tuple[str, int]] = ()  # each sweep's name, and its number of workers
    capacity: int = 0  # the cluster's, in workers


@dataclass(frozen=True)
class Workforce:
    """A number of workers, and the resources of each."""

    workers: int
    cpus: float
    gpus: float
    gpu_bytes: int | None = None  # a worker's share of free GPU memory; None when training on CPUs
    host_bytes: int | None = field(default=None, compare=False)  # its share of the smallest node's memory
    run_bytes: int = field(default=0, compare=False)  # what the largest run takes of that

    def with_room_for_data(self, datasets: Iterable[Dataset]) -> Self:
        """Returns the workforce with room set aside for the one dataset that a worker keeps on its GPU."""
        assert self.gpu_bytes is not None
        return replace(self, gpu_bytes=max(1, self.gpu_bytes - max(each.nbytes for each in datasets)))

    def __str__(self) -> str:
        return f"{self.workers} {'GPU' if self.gpu_bytes else 'CPU'} worker{'s' * (self.workers > 1)}"

    def memory_limit_text(self, nodes: Nodes) -> str:
        """Explains why there are fewer workers than cores, if memory is the reason. Otherwise returns ""."""
        if self.workers != self.capacity(nodes) or self.workers >= replace(self, run_bytes=0).capacity(nodes):
            return ""
        return (
            f", as there is no memory for more: a run may take {self.run_bytes / 2**30:.1f} GiB. "
            "resources.cpus gives each worker more cores."
        )

    def on(self, nodes: Nodes, most: int | None, growing: bool = False) -> Self:
        """Returns the workforce with as many workers as these nodes carry. With no node, one worker waits."""
        workers = max(self.capacity(nodes) + _WAITING_FOR_GROWTH * growing, 1)
        workers = min(workers, most or workers)
        shares = [
            node["memory"] / min(count, workers)
            for node in nodes
            if "memory" in node and (count := self.capacity([node]))
        ]
        return replace(
            self, workers=workers, host_bytes=int(min(shares)) - IDLE_WORKER_BYTES if shares else None
        )

    def capacity(self, nodes: Nodes) -> int:
        def on_node(cores: float, cards: float, memory: float | None) -> int:
            fitting = _fits(cores, self.cpus)
            if memory:
                fitting = min(
                    fitting, max(1, _fits(memory, IDLE_WORKER_BYTES + max(self.run_bytes, _PACK_BYTES)))
                )
            return min(fitting, int(cards) * _fits(1, self.gpus)) if self.gpus else fitting

        return sum(on_node(node.get("CPU", 0), node.get("GPU", 0), node.get("memory")) for node in nodes)


def plan_workforce(
    asked: Resources, nodes: Nodes, runs: int, to_come: Nodes = (), run_bytes: int = 0
) -> Workforce:
    """Decides the number and the size of the workers. `to_come` has the nodes that an autoscaler may add."""
    sizes = [(node.get("CPU", 0), node.get("GPU", 0)) for node in (*nodes, *to_come)]
    gpus = asked.gpus if asked.gpus is not None else float(any(cards for _, cards in sizes))
    cpus = asked.cpus
    if cpus is None and gpus:
        shares = [cores / (cards * _fits(1, gpus)) for cores, cards in sizes if cards and cores]
        cpus = math.floor(100 * min([1, *shares])) / 100
    elif cpus is None:
        # One core each is the most efficient. More only with plenty to spare: threads that wait for a busy
        # core slow a step down many times.
        cores = [cores for cores, _ in sizes if cores]
        spare = sum(cores) // 2 // min(runs, asked.workers or runs)
        cpus = max(1, min(spare, _MOST_AUTO_CPUS, *cores)) if cores else 1
    workforce = Workforce(1, cpus, gpus, run_bytes=0 if gpus else run_bytes)
    if not workforce.capacity([*nodes, *to_come]):
        largest = f"{max(cores for cores, _ in sizes):g} CPUs and {max(cards for _, cards in sizes):g} GPUs"
        raise SweepError(
            f"No node fits a worker of {cpus:g} CPUs and {gpus:g} GPUs: none has more than {largest}. "
            "Add a node, lower resources.cpus or resources.gpus, or leave them at `auto`."
        )
    return workforce.on(nodes, asked.workers, bool(to_come))


def _fits(available: float, each: float) -> int:
    return math.floor(available / each + 1e-6)
