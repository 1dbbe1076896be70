"""Follows the cluster while a sweep runs, so that nodes that join are used, and sweeps take turns."""

import math
import time
from dataclasses import replace

import ray

from sweeper.errors import SweepError
from sweeper.executors.job import Job
from sweeper.executors.ray import fair_share
from sweeper.executors.ray.ray_private import autoscaled_node_types
from sweeper.executors.ray.sweep_actor import SweepActor
from sweeper.scheduling.workforce import Nodes, OtherSweeps, Workforce, plan_workforce

HOST_LABEL = "sweeper.host"
_SECONDS_BETWEEN_REFRESHES = 1
_SECONDS_FOR_A_PROBE = 30
# The memory assumed of a GPU that cannot be asked yet. Too large a pack is halved, so an error costs little.
_ASSUMED_GPU_BYTES = 12 * 2**30


class Allocation:
    """How many workers fit on the cluster, and how many of them this sweep may use now."""

    def __init__(self, job: Job) -> None:
        asked, runs = job.plan.settings.resources, job.scheduler.progress.planned
        self._scheduler, self._most, self._to_come = job.scheduler, asked.workers, autoscaled_node_types()
        self.nodes = _nodes()
        self.workforce = plan_workforce(asked, self.nodes, runs, self._to_come, job.plan.run_bytes)
        self.gpu_problem: str | None = None  # why it trains on CPUs although the cluster has GPUs
        if gpus := self.workforce.gpus:
            if isinstance(answer := _probe(self.workforce), int):
                on_gpus = replace(self.workforce, gpu_bytes=int(answer * gpus))
                self.workforce = on_gpus.with_room_for_data(job.inputs.datasets.values())
            elif asked.gpus:
                raise SweepError(f"resources.gpus asks for a GPU, but {answer}")
            else:
                self.gpu_problem, without = answer, asked.model_copy(update={"gpus": 0})
                self.workforce = plan_workforce(without, self.nodes, runs, self._to_come, job.plan.run_bytes)
        self.actor, self.demand = SweepActor(), fair_share.Demand(job.folder.name)
        self.allowed = 0  # workers, which are fewer than the workforce's while other sweeps share the cluster
        self.others_wait = False
        self._refreshed_at = -math.inf

    def refresh(self, at_once: bool = False) -> None:
        """Reads the cluster and publishes this sweep's demand, at most once a second unless `at_once`."""
        if not at_once and time.monotonic() - self._refreshed_at < _SECONDS_BETWEEN_REFRESHES:
            return
        self.nodes, others, self._refreshed_at = _nodes(), self.actor.other_demands(), time.monotonic()
        self.workforce = self.workforce.on(self.nodes, self._most, bool(self._to_come))
        workers, demand = self.workforce.workers, self.demand
        capacity = self.workforce.on(self.nodes, None, bool(self._to_come)).workers
        demand.size = {"CPU": 1 / capacity}
        if self.workforce.gpus:
            cores = max(sum(node.get("CPU", 0) for node in self.nodes), capacity * self.workforce.cpus)
            demand.size = {"GPU": 1 / capacity, "CPU": self.workforce.cpus / cores}
        demand.wanted = min(self._scheduler.demand or workers, workers)
        self.actor.publish(demand, self._scheduler.is_saving)
        # This sweep may take what the others leave, as its search may be about to want more.
        demands = others | {self.actor.name: replace(demand, wanted=workers)}
        self.allowed = fair_share.shares(demands, time.time())[self.actor.name]
        self.others_wait = any(each.wanted > each.held for each in others.values())
        holders = [(each.name, each.held) for each in others.values() if each.held]
        self._scheduler.other_sweeps = OtherSweeps(holders, capacity)

    def close(self) -> None:
        self.actor.close()


def _nodes() -> Nodes:
    """Returns each node's resources.

    Containers on one host each report all of its cores and memory, so a label makes them count as one node.
    """
    hosts: dict[str, dict[str, float]] = {}
    for node in (node for node in ray.nodes() if node["Alive"]):
        host = hosts.setdefault(node["Labels"].get(HOST_LABEL, node["NodeID"]), {})
        host |= {name: max(amount, host.get(name, 0)) for name, amount in node["Resources"].items()}
    return list(hosts.values())


def _probe(workforce: Workforce) -> int | str:
    """Returns the free memory of one of the cluster's GPUs, or the reason why torch cannot use it."""
    probe = _free_gpu_bytes.options(num_cpus=workforce.cpus, num_gpus=workforce.gpus).remote()
    try:
        return ray.get(probe, timeout=_SECONDS_FOR_A_PROBE)
    except ray.exceptions.GetTimeoutError:
        ray.cancel(probe)
        return _ASSUMED_GPU_BYTES
    except ray.exceptions.RayError as error:
        return f"trying it ended in: {str(error).strip().splitlines()[-1]}\n`sweeper doctor` there says more."


@ray.remote(max_calls=1)  # otherwise its process would stay, and its CUDA context with it
def _free_gpu_bytes() -> int | str:
    from trainers import free_gpu_bytes, gpu_problem

    return gpu_problem() or free_gpu_bytes()
