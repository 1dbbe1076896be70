"""Which packs the scheduler puts on one GPU worker, and whom it blames for a fault there."""

from dataclasses import replace

import pytest

import sweeper
from sweeper.scheduling.messages import Raised, Started
from sweeper.scheduling.sharing import MOST_PACKS_IN_A_WORKER
from sweeper.scheduling.workforce import Workforce
from tests.support.packs import digits
from tests.support.sweeps import bench
from trainers.engine.costs import footprint
from trainers.sections import config_from_params

CARD = Workforce(1, 1, 1, gpu_bytes=80 * 2**30)


def packs_of_one(count):
    return {"seeds": list(range(count)), "resources": {"pack": 1, "retries": 0}}


def fill_a_worker(sweep, workforce=CARD):
    first = sweep.next()
    segments = [first, *sweep.scheduler.segments_beside(first.pack.id, workforce, workforce.workers)]
    for segment in segments[1:]:
        sweep.scheduler.report(segment.pack.id, Started())
    return segments


def seeds(segments):
    return [seed for segment in segments for _, seed in segment.runs]


def test_a_gpu_worker_takes_many_packs_and_another_for_each_that_ends(tmp_path):
    with bench(tmp_path, packs_of_one(20), CARD) as sweep:
        first, second, *others = fill_a_worker(sweep)
        assert 2 + len(others) == MOST_PACKS_IN_A_WORKER
        assert sweep.next() is None and sweep.scheduler.demand == 1 + 4
        sweep.train(first)
        assert len(sweep.scheduler.segments_beside(second.pack.id, CARD, 1)) == 1


def test_workers_get_equal_shares(tmp_path):
    cards = replace(CARD, workers=3)
    with bench(tmp_path, packs_of_one(9), cards) as sweep:
        assert [len(fill_a_worker(sweep, cards)) for _ in range(3)] == [3, 3, 3]


@pytest.mark.parametrize("memory", ["gpu_bytes", "host_bytes"])
def test_the_packs_of_a_worker_fit_its_memory(memory, tmp_path):
    with bench(tmp_path, packs_of_one(9), CARD) as sweep:
        first = sweep.next()
        needed = getattr(footprint(config_from_params(first.runs[0][0]), digits().info, 1), memory)
        small = replace(CARD, **{memory: int(3.5 * needed)})
        assert len(sweep.scheduler.segments_beside(first.pack.id, small, 1)) == 2


@pytest.mark.parametrize(
    ("changes", "workforce"),
    [
        ({}, Workforce(1, 1, 0)),
        ({"search.objective": ["acc", "seconds"]}, CARD),
        ({"method.name": "tests.support.plain:Tuning"}, CARD),
    ],
    ids=["on a CPU", "timed", "plain"],
)
def test_packs_that_train_alone(changes, workforce, tmp_path):
    with bench(tmp_path, packs_of_one(3) | changes, workforce) as sweep:
        assert len(fill_a_worker(sweep, workforce)) == 1


def test_no_pack_joins_once_all_are_asked_to_save(tmp_path):
    with bench(tmp_path, packs_of_one(3), CARD) as sweep:
        first = sweep.next()
        sweep.scheduler.ask_to_save()
        assert not sweep.scheduler.segments_beside(first.pack.id, CARD, 1)


@pytest.mark.parametrize(
    "fault",
    [
        lambda scheduler, pack: scheduler.worker_ended(pack),
        lambda scheduler, pack: scheduler.report(pack, Raised("CUDA error", breaks_worker=True)),
    ],
    ids=["death", "spoilt"],
)
def test_a_fault_in_company_blames_no_run_until_it_recurs_alone(fault, tmp_path):
    with bench(tmp_path, packs_of_one(4), CARD) as sweep:
        first, *others = fill_a_worker(sweep)
        sweep.train(first)
        fault(sweep.scheduler, others[1].pack.id)
        assert sweeper.load("small", home=tmp_path).states() == {"complete": 1, "pending": 3}
        [suspect] = fill_a_worker(sweep)
        assert seeds([suspect]) == [2]
        fault(sweep.scheduler, suspect.pack.id)
        assert seeds(fill_a_worker(sweep)) == [1, 3]
    assert sweeper.load("small", home=tmp_path).states() == {"complete": 1, "failed": 1, "pending": 2}


def test_a_worker_that_ran_out_of_memory_is_followed_by_less_crowded_ones(tmp_path):
    with bench(tmp_path, packs_of_one(8), CARD) as sweep:
        full = fill_a_worker(sweep)
        sweep.scheduler.report(
            full[0].pack.id, Raised("out of memory", breaks_worker=True, out_of_memory=True)
        )
        [suspect] = fill_a_worker(sweep)
        sweep.train(suspect)
        assert (len(full), len(fill_a_worker(sweep))) == (8, 4)
