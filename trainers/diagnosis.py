"""Proves that a device trains correctly: every method takes a few steps, agrees with the CPU, and resumes."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from trainers.data.dataset import Dataset, Examples
from trainers.devices import cause_and_advice, gpu_problem, is_fatal_to_the_process
from trainers.engine.config import Run
from trainers.engine.evaluation import scores_of
from trainers.engine.loop import learn_next_task
from trainers.engine.pack import Pack
from trainers.engine.recording import RecordingMismatch
from trainers.engine.saving.checkpoint import restore_checkpoints, save_checkpoints
from trainers.methods.registry import built_in_methods
from trainers.ops.cpu import native
from trainers.ops.cuda.update import why_not_fused
from trainers.ops.graphs import SWITCH
from trainers.ops.numerics import numerics
from trainers.sections import config_from_params
from trainers.seeds import CPU

_SETTING: dict[str, Any] = {
    **{"benchmark.dataset": "noise", "benchmark.stream": "split", "benchmark.tasks": 2},
    **{"benchmark.augment": True, "model.dropout": 0.1},
    **{"train.optimizer": "sgd", "train.momentum": 0.5, "train.batch_size": 48, "train.steps": 3},
}
_LONG = 30  # enough steps for some to be replayed, even on a CPU
# Cases to check besides each method on an MLP, or on a tiny random ViT if it needs a pretrained model.
_FURTHER: dict[str, dict[str, Any]] = {
    "cnn under ewc": {"model.name": "cnn", "method.name": "ewc"},
    # Its many BatchNorms amplify rounding with each step, unless the weights barely move.
    "resnet18 under er": {
        "model.name": "resnet18",
        "model.width": 4,
        "method.name": "er",
        "train.backbone_lr": 1e-3,
    },
    # In a pack of one, cuDNN gets views into the flat weights. At these widths the views are misaligned.
    **{
        f"one resnet18 of width {width}": {
            "model.name": "resnet18",
            "model.width": width,
            "train.backbone_lr": 1e-3,
            "seeds": [0],
        }
        for width in (2, 6, 10)
    },
    "a wider resnet18": {
        "model.name": "resnet18",
        "model.width": 16,
        "train.backbone_lr": 1e-3,
        "train.batch_size": 8,
    },
    "small batches": {"benchmark.augment": False, "train.batch_size": 10},
    "adamw": {"train.optimizer": "adamw", "train.clip_norm": 1, "train.schedule": "cosine"},
    "recorded steps": {
        "method.name": "si",
        "train.optimizer": "adam",
        "train.lr_decay": 0.5,
        "train.steps": _LONG,
    },
    "recorded replay": {
        "method.name": "derpp",
        "method.memory": 100,
        "train.steps": _LONG,
        "model.dropout": 0.0,
    },
}
# Relative to the distance that the weights moved. Rounding errors stay far below it, even if a ReLU flips.
_TOLERANCE = 0.02


@dataclass(frozen=True)
class Finding:
    subject: str
    outcome: Literal["found", "passed", "warning", "skipped", "failed"]
    detail: str


def examine(device: str | None) -> Iterator[Finding]:
    """Yields a finding for each check of a device: by default the GPU, if the machine has one."""
    yield Finding("torch", "found", f"{torch.__version__}, CUDA {torch.version.cuda or 'none'}")
    if driver := _driver():
        yield Finding("driver", "found", driver)
    with suppress(RuntimeError):  # raised if the driver is too old, which `gpu_problem` explains
        for index in range(torch.cuda.device_count()):
            card = torch.cuda.get_device_properties(index)
            size = f"{card.total_memory / 2**30:.0f} GiB"
            yield Finding(f"GPU {index}", "found", f"{card.name}, sm_{card.major}{card.minor}, {size}")
    if native.compiled("dense.c"):
        yield Finding("compiler", "found", "it builds the CPU's kernels")
    else:
        yield Finding(
            "compiler",
            "warning",
            "`cc`, or $CC, cannot build the kernels, so a CPU trains more slowly. Install gcc.",
        )
    on_gpu = device == "cuda" or (device is None and bool(driver or torch.cuda.device_count()))
    if on_gpu and (problem := gpu_problem()):
        yield Finding("GPU", "failed", problem)
        return
    yield Finding("device", "found", "cuda" if on_gpu else "cpu")
    yield from prove(torch.device("cuda" if on_gpu else "cpu"))
    if cause := why_not_fused():
        advice = "Install Triton, gcc and Python's headers"
        yield Finding(
            "fused update", "warning", f"it cannot be compiled, so steps are slower: {cause}. {advice}."
        )


def prove(device: torch.device) -> Iterator[Finding]:
    methods: dict[str, dict[str, Any]] = {
        name: {"method.name": name, "benchmark.scenario": each.scenarios[-1]}
        | {f"method.{key}": value for key, value in each.smallest_options.items()}
        | {
            f"model.{key}": value
            for key, value in each.smallest_model.items()
            if each.needs_a_pretrained_model()
        }
        for name, each in built_in_methods().items()
    }
    for subject, changes in (methods | _FURTHER).items():
        if changes.get("model.name") == "pretrained" and not find_spec("timm"):
            yield Finding(subject, "skipped", "it needs timm. Install the extra: pip install '.[pretrained]'")
            continue
        start = time.monotonic()
        try:
            off, resumed_off = _differences({"benchmark.scenario": "class"} | changes, device)
        except Exception as error:
            yield Finding(subject, "failed", _explained(error))
            if device != CPU and is_fatal_to_the_process(error) and gpu_problem():
                yield Finding(
                    "the other trials", "skipped", "after that error this process cannot use the card"
                )
                return
            continue
        if not off <= _TOLERANCE:
            remedy = (
                "Set CC=none to train without the kernels"
                if device == CPU
                else "Check the card with `nvidia-smi -q`, and try another build of torch"
            )
            yield Finding(
                subject,
                "failed",
                f"it differs from plain torch on the CPU, with a relative error of {off:.1e}. {remedy}.",
            )
        elif not resumed_off <= (0 if device == CPU else _TOLERANCE):
            yield Finding(
                subject,
                "failed",
                f"a resumed run differs by {resumed_off:.1e}, so resuming is not exact here. Report that.",
            )
        else:
            seconds = time.monotonic() - start
            detail = (
                f"error {off:.0e} against the CPU's torch, {resumed_off:.0e} on resuming, {seconds:.1f} s"
            )
            yield Finding(subject, "passed", detail)


def _explained(error: Exception) -> str:
    if isinstance(error, RecordingMismatch):
        return f"{error}. Report that. Sweeps notice it and go on eagerly, and {SWITCH}=0 skips the attempt."
    return cause_and_advice(error)


def _differences(changes: dict[str, Any], device: torch.device) -> tuple[float, float]:
    """Returns two relative errors: the device against plain torch on the CPU, and resumed against not."""
    pixels = np.random.default_rng(0).integers(0, 256, (240, 1, 8, 8), dtype=np.uint8)
    examples = Examples(pixels, np.arange(240) % 4)
    dataset = Dataset(examples, examples)
    params = _SETTING | changes
    seeds, is_long = params.pop("seeds", [0, 0, 1]), params["train.steps"] == _LONG
    rate = 0.002 if is_long else 0.02
    runs = [
        Run(config_from_params(params | {"train.lr": rate / (1 + place % 2)}).fitted(dataset.info), seed)
        for place, seed in enumerate(seeds)
    ]

    def outcome(on: torch.device, host_draws: bool, resumed: bool = False, recording: bool = True) -> Tensor:
        def new_pack() -> Pack:
            pack = Pack(runs, dataset, on, recording, draws_on=CPU if host_draws else on)
            pack.longest_phase = 2
            return pack

        with numerics(on), torch.no_grad():
            pack = new_pack()
            start, parts_at_start = pack.method.trained_weights().clone(), _parts(pack)
            list(learn_next_task(pack))
            if resumed:
                next(learn_next_task(pack))
                no_records: list[Any] = [None] * len(runs)
                checkpoints, pack = save_checkpoints(pack, no_records), new_pack()
                restore_checkpoints(pack, checkpoints)
            list(learn_next_task(pack))
            if recording and pack.recording.graphs.switched_on and is_long and not pack.recording.replays:
                raise RuntimeError(
                    f"no step was replayed: {pack.recording.obstacles or 'the capture failed'}"
                )
            scores = scores_of(pack, next(pack.stream.in_order(1, "test", limit=4)).x, 1)
            if pack.method.makes_one_pass:  # it moves no weights
                return scores.cpu()
            # Scores only have to be finite: they are far larger than the change in the weights.
            parts = _parts(pack)
            # A part that has grown has no start to compare with. Its errors show in the other weights.
            moved = [
                parts[name] - old for name, old in parts_at_start.items() if parts[name].shape == old.shape
            ]
            return (
                torch.cat([pack.method.trained_weights() - start, *moved], dim=1) + 0 * scores.sum()
            ).cpu()

    with native.switched_off():
        reference = outcome(CPU, host_draws=True, recording=False)
    ours = outcome(device, host_draws=True)
    # Resuming is tested with the device's own generators, since a checkpoint must restore those.
    whole = ours if device == CPU else outcome(device, host_draws=False)
    resumed = outcome(device, host_draws=False, resumed=True)
    return float((ours - reference).norm() / reference.norm()), float((resumed - whole).norm() / whole.norm())


def _parts(pack: Pack) -> dict[str, Tensor]:
    """Returns copies of the added parts, each [runs, n]."""
    return {name: part.flatten(1).clone() for name, part in pack.added.items()}


def _driver() -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    said = (answer.stdout + answer.stderr).strip().partition("\n")[0]
    return f"`nvidia-smi` fails: {said}" if answer.returncode else f"NVIDIA {said}"
