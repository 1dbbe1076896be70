"""Groups runs into packs: large enough to be fast, and enough of them to keep every worker busy."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from sweeper.scheduling.workforce import Workforce
from trainers import DatasetInfo, Run, is_faster_alone_on_a_gpu, pack_size, step_cost

_Pack = tuple[float, list[int]]  # its cost, and its runs
_FIXED_SHARE = 0.3  # the share of a pack's cost that each part keeps when it is split


@dataclass(frozen=True)
class Waiting:
    """A run that is ready for its next segment."""

    run: Run
    info: DatasetInfo
    tasks_learned: int
    until: int
    kind_of_checkpoint: int = 0  # runs that go on from a shorter stream are not packed with others

    @property
    def cost(self) -> float:
        config = self.run.config
        steps = config.steps_by_task(self.info, self.run.seed)[self.tasks_learned : self.until]
        return sum(steps) * step_cost(config, self.info)


@dataclass
class _Group:
    """Runs that could all share one pack."""

    runs: list[int]
    cost: float
    packs: int

    @property
    def pack_cost(self) -> float:
        return self.cost / self.packs


def has_one_seed_per_pack(runs: int, seeds: int, on_gpu: bool) -> bool:
    """Returns whether each seed gets its own packs. That pays on a CPU, as its runs share batches."""
    return runs >= 4 * seeds and not on_gpu


def form_packs(runs: Mapping[int, Waiting], workforce: Workforce, largest: int | None) -> list[list[int]]:
    """Groups runs' ids into packs, the costliest first, so that the sweep does not end on a long one."""
    workers, gpu_bytes, alike = workforce.workers, workforce.gpu_bytes, defaultdict(list)
    for number, each in runs.items():
        segment = each.tasks_learned, each.until, each.kind_of_checkpoint
        alike[each.run.config.pack_key(each.info, each.run.seed), segment].append(number)

    groups = []
    for members in alike.values():
        first = runs[members[0]]
        # Neighbours with one seed share their batches, and those with one rate an optimizer call.
        members.sort(key=lambda number: (runs[number].run.seed, runs[number].run.config.train.lr))
        config = first.run.config
        alone = gpu_bytes and not largest and is_faster_alone_on_a_gpu(config, first.info, first.run.seed)
        size = 1 if alone else pack_size(config, first.info, gpu_bytes, largest, workforce.host_bytes)
        packs = math.ceil(len(members) / size)
        seeds = len({runs[number].run.seed for number in members})
        if has_one_seed_per_pack(len(members), seeds, on_gpu=bool(gpu_bytes)):
            packs = seeds * math.ceil(packs / seeds)
        groups.append(_Group(members, len(members) * first.cost, packs))

    while not _keeps_workers_busy(groups, workers):
        divisible = [group for group in groups if group.packs < len(group.runs)]
        if not divisible:
            break
        max(divisible, key=lambda group: group.pack_cost).packs += 1

    return [pack for _, pack in _with_last_round_split(_in_order(groups), workers)]


def _in_order(groups: list[_Group]) -> list[_Pack]:
    return [
        (group.cost * len(pack) / len(group.runs), pack)
        for group in sorted(groups, key=lambda group: group.pack_cost, reverse=True)
        for pack in _cut(group.runs, group.packs)
    ]


def _duration(packs: list[_Pack], workers: int) -> float:
    """Returns the time that the packs take if each goes to the first free worker."""
    loads = [0.0] * workers
    for cost, _ in packs:
        heapq.heapreplace(loads, loads[0] + cost)
    return max(loads)


def _keeps_workers_busy(groups: list[_Group], workers: int) -> bool:
    """Returns whether the workers would end at about the same time."""
    if sum(group.packs for group in groups) >= 4 * workers:
        return True
    return _duration(_in_order(groups), workers) <= 1.15 * sum(group.cost for group in groups) / workers


def _with_last_round_split(packs: list[_Pack], workers: int) -> list[_Pack]:
    """Splits the packs of a last round that would leave workers idle, where that saves time."""
    if not (last := len(packs) % workers) or len(packs) < workers:
        return packs
    shared = packs[:-last] + [
        (cost * (_FIXED_SHARE + (1 - _FIXED_SHARE) * len(part) / len(pack)), part)
        for cost, pack in packs[-last:]
        for part in _cut(pack, min(workers // last, len(pack)))
    ]
    return shared if _duration(shared, workers) < 0.98 * _duration(packs, workers) else packs


def _cut(runs: list[int], parts: int) -> list[list[int]]:
    return [runs[len(runs) * part // parts : len(runs) * (part + 1) // parts] for part in range(parts)]
