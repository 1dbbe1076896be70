"""What a sweep takes of a machine that it shares, and what `validate` and `doctor` say of it."""

import re
import subprocess
import sys

import pytest
import torch
from hypothesis import given, strategies as st
from ray._private.ray_constants import DASHBOARD_CLIENT_MAX_SIZE
from ray._private.runtime_env.packaging import create_package

import sweeper
from sweeper import machine
from sweeper.executors.ray import cluster, fair_share
from sweeper.scheduling.workforce import Workforce, plan_workforce
from sweeper.service.request import JobRequest
from sweeper.service.upload import staged
from sweeper.spec.settings import Resources
from tests.support.packs import CPU, digits, make_run
from tests.support.sweeps import SMALL
from trainers import devices, diagnosis
from trainers.data import stream
from trainers.engine.costs import examples_evaluated, pack_size
from trainers.engine.segment import train_segment
from trainers.ops import perceptron
from trainers.ops.cpu import kernels
from trainers.ops.numerics import numerics

GIB = 2**30


@pytest.fixture
def large_machine(tmp_path, monkeypatch):
    """Of 64 cores. It returns a way to put this process in cgroups."""
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda pid: range(64))
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    for name in [name for name in machine.os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    "files",
    [
        {"own": "0::/job/step", "job/cpu.max": "350000 100000", "job/step/cpu.max": "max 100000"}
        | {"job/memory.max": "max", "job/step/memory.max": GIB},
        {"own": "4:cpu,cpuacct:/job\n3:memory:/job", "memory/job/memory.limit_in_bytes": GIB}
        | {"cpu,cpuacct/job/cpu.cfs_quota_us": 3000, "cpu,cpuacct/job/cpu.cfs_period_us": 1000}
        | {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 1000},
    ],
    ids=["version 2", "version 1"],
)
def test_cgroups_limit_cores_and_memory(large_machine, files):
    assert machine.cores() == 64
    large_machine(files)
    assert (machine.cores(), machine.memory()) == (3, GIB)


def test_slurm_limits_what_ray_is_given(large_machine, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "8")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "256")
    given = cluster._resources()
    assert (given["num_cpus"], given["_memory"] + given["object_store_memory"]) == (4, GIB)


def test_workers_follow_memory():
    nodes = [{"CPU": 16, "memory": 4.5 * GIB}, {"CPU": 2, "memory": 64 * GIB}]
    assert [
        plan_workforce(Resources(), nodes, 100, run_bytes=each * GIB).workers for each in (0, 1, 100)
    ] == [5, 4, 2]
    assert "a run may take 1.0 GiB" in plan_workforce(
        Resources(), nodes, 100, run_bytes=GIB
    ).memory_limit_text(nodes)
    for asked, each in ((Resources(), 0), (Resources(workers=1), GIB)):
        assert not plan_workforce(asked, nodes, 100, run_bytes=each).memory_limit_text(nodes)


def test_a_packs_size_follows_the_hosts_memory_and_the_data_on_the_card():
    config = make_run({"model.name": "resnet18"}).config
    on_card = pack_size(config, digits().info, 80 * GIB)
    assert on_card > 100 > pack_size(config, digits().info, 80 * GIB, host_bytes=2 * GIB) > 20
    assert Workforce(1, 1, 1, GIB).with_room_for_data([digits()]).gpu_bytes == GIB - 1797 * (64 + 8)


@given(st.lists(st.tuples(st.integers(0, 9), st.floats(0, 100)), min_size=1, max_size=5), st.integers(1, 12))
def test_sweeps_get_equal_shares_of_what_they_want(sweeps, workers):
    entries = {
        str(n): fair_share.Demand(wanted=wanted, last_started_at=at, size={"CPU": 1 / workers})
        for n, (wanted, at) in enumerate(sweeps)
    }
    shares = fair_share.shares(entries, now=100)
    assert sum(shares.values()) == min(workers, sum(wanted for wanted, _ in sweeps))
    assert all(
        share == entries[key].wanted or share >= max(shares.values()) - 1 for key, share in shares.items()
    )


@pytest.mark.parametrize(
    ("first", "second", "in_its_turn", "afterwards"),
    [
        ({"CPU": 1}, {"CPU": 1}, [1, 0], [0, 1]),
        ({"GPU": 1 / 4, "CPU": 1 / 16}, {"GPU": 1, "CPU": 1 / 16}, [4, 0], [0, 1]),
        ({"CPU": 1 / 16}, {"GPU": 1, "CPU": 1 / 16}, [15, 1], [15, 1]),
    ],
    ids=["one worker", "fractions and a whole card", "cores and a card"],
)
def test_sweeps_take_turns_where_both_do_not_fit(first, second, in_its_turn, afterwards):
    entries = {
        "a": fair_share.Demand(wanted=99, last_started_at=1000, size=first),
        "b": fair_share.Demand(wanted=99, size=second),
    }
    assert [list(fair_share.shares(entries, now).values()) for now in (1010, 1040)] == [
        in_its_turn,
        afterwards,
    ]


def test_a_ray_that_times_out_is_started_again_and_then_explained(monkeypatch):
    starts = []

    def too_slow(address, **options):
        starts.append(address)
        raise Exception("The current node timed out during startup. This could happen because")

    monkeypatch.setattr(cluster, "_init", too_slow)
    monkeypatch.setattr(cluster, "_shut_down", lambda started: None)  # the tests' own Ray may be running
    with pytest.raises(sweeper.SweepError, match=r"Ray did not start, in 3 attempt.*too busy.*--in-process"):
        cluster._start("", set())
    assert starts == ["local"] * 3


def test_other_systems(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert cluster._resources()["num_gpus"] == 0
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(sweeper.SweepError, match="WSL"):
        sweeper.run(SMALL)


def test_a_job_larger_than_ray_takes_is_refused(tmp_path):
    def zipped(size):
        with (tmp_path / "data.npz").open("wb") as file:
            file.truncate(size)
        with staged(JobRequest("run", "big", None), {}, {"data.npz": tmp_path / "data.npz"}) as folder:
            create_package(str(folder), tmp_path / f"{size}.zip", include_gitignore=False)
        return (tmp_path / f"{size}.zip").stat().st_size

    room = DASHBOARD_CLIENT_MAX_SIZE - zipped(0)
    assert zipped(room - 20_000) <= DASHBOARD_CLIENT_MAX_SIZE
    with pytest.raises(sweeper.BadInput, match=r"Ray takes 100 .* Copy data.npz to the head"):
        zipped(room + 1)


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({}, None),
        ({"model.width": 65536}, r"needs about 19\d GiB of memory"),
        ({"model.width": {"choice": [8, 65536]}}, r"needs about 19\d GiB of memory"),
        ({"benchmark.tasks": 1000}, r"A run evaluates 49\d,\d+,\d+ examples and trains on 640,000"),
    ],
)
def test_validate_warns_of_memory_and_of_evaluation(changes, warning, monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 16 * GIB)
    warnings = sweeper.validate(SMALL, set=changes).warnings
    assert [bool(re.search(warning, each)) for each in warnings] == [True] * bool(warning)


@pytest.mark.parametrize("scenario", ["domain", "class"])
def test_the_examples_evaluated_are_those_counted(scenario, monkeypatch):
    run = make_run({"benchmark.scenario": scenario, "train.eval_every": 5})
    fetch, sizes = stream.Stream._fetch, []

    def counting(self, examples, task, split, training):
        sizes.append(examples.numel() * (split != "train"))
        return fetch(self, examples, task, split, training)

    monkeypatch.setattr(stream.Stream, "_fetch", counting)
    train_segment([run], digits(), CPU)
    assert examples_evaluated(run.config, digits().info, 0, 3) == sum(sizes)


@pytest.mark.parametrize(
    ("subject", "module", "name", "spoil"),
    [
        ("cnn under ewc", kernels, "dense", lambda given, result: given[2].mul_(1.05)),
        ("small batches", perceptron, "_forward", lambda given, result: result[0].mul_(1.05)),
        ("a wider resnet18", kernels, "winograd", lambda given, result: result[:, 0].neg_()),
    ],
)
def test_doctor_finds_a_wrong_kernel(monkeypatch, subject, module, name, spoil):
    right = getattr(module, name)
    monkeypatch.setattr(diagnosis, "built_in_methods", dict)
    monkeypatch.setattr(diagnosis, "_FURTHER", {subject: diagnosis._FURTHER[subject]})
    assert next(diagnosis.prove(CPU)).outcome == "passed"

    def wrong(*given, **named):
        spoil(given, result := right(*given, **named))
        return result

    monkeypatch.setattr(module, name, wrong)
    found = next(diagnosis.prove(CPU))
    assert (found.outcome, found.detail.split(". ")[1]) == (
        "failed",
        "Set CC=none to train without the kernels.",
    )


def test_doctor_says_why_there_is_no_gpu():
    if torch.cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    *found, last = sweeper.doctor(device="cuda")
    assert {"machine", "torch", "compiler"} <= {each.subject for each in found}
    assert last.outcome == "failed" and re.search("Install|Check CUDA_VISIBLE_DEVICES", last.detail)


def test_a_card_that_this_torch_cannot_drive_fails_the_probe(monkeypatch):
    def launch(*arguments, **options):
        raise RuntimeError(
            "CUDA error: no kernel image is available for execution on the device\nCompile with"
        )

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
    monkeypatch.setattr(torch, "ones", launch)
    assert (
        "on the device. This torch is built for sm_75, sm_90, which leaves out this card"
        in devices.gpu_problem()
    )


def test_doctor_outlasts_a_driver_that_is_too_old(monkeypatch):
    def start(index):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", start)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert [(each.subject, each.outcome) for each in sweeper.doctor()][-1] == ("GPU", "failed")


def test_cudnn_is_exact_and_a_model_can_still_set_its_flags():
    cudnn = torch.backends.cudnn
    with numerics(torch.device("cuda")):
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "ieee")
        assert cudnn.deterministic and not cudnn.allow_tf32
        with cudnn.flags(enabled=False):
            assert not cudnn.enabled
    assert cudnn.allow_tf32 and not cudnn.deterministic


def test_a_command_that_cannot_clean_up_ends_soon_after_sigterm():
    program = """
import os, signal, time
from sweeper.cli import forced_exit
forced_exit._SECONDS_TO_CLEAN_UP = 0.1
signal.signal(signal.SIGTERM, lambda number, frame: None)
with forced_exit.exiting_soon_after_sigterm("Interrupted."):
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(30)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Interrupted.\n")
