"""One run's state between two steps, as safetensors bytes: tensors, and JSON that describes them."""

from collections.abc import Sequence
from dataclasses import asdict

from torch import Tensor

from trainers.engine.continuing import Horizon
from trainers.engine.growth import Growth, Labels
from trainers.engine.kept_examples import task_labels
from trainers.engine.pack import Pack
from trainers.engine.saving.migrations import checkpoint_from_format_1
from trainers.engine.state import Reader, Writer
from trainers.files import tensor_file
from trainers.records import Record


class NewerCheckpoint(ValueError):
    pass


def save_checkpoints(pack: Pack, records: Sequence[Record], horizons: Sequence[Horizon] = ()) -> list[bytes]:
    """Returns each run's checkpoint. With `horizons`, each is a `KeptState`, for a longer stream."""
    writer = Writer(pack.runs)
    common = {"state": writer.describe(pack, "pack"), "shared": pack.model.network.backbone.checksum}
    return [
        tensor_file.write(
            {path: rows[run] for path, rows in writer.tensors.items()},
            common | {"record": record} | ({"horizon": asdict(horizons[run])} if horizons else {}),
        )
        for run, record in enumerate(records)
    ]


def restore_checkpoints(pack: Pack, checkpoints: Sequence[bytes]) -> list[Record]:
    """Puts a new pack into the state of its runs' checkpoints, and returns their records."""
    rows, manifests = zip(*map(tensor_file.read, checkpoints), strict=True)
    for tensors, manifest in zip(rows, manifests, strict=True):
        if manifest["version"] > tensor_file.FORMAT_VERSION:
            raise NewerCheckpoint("a newer release of sweeper wrote it. Upgrade to resume from it")
        if manifest["version"] == 1:
            checkpoint_from_format_1(manifest, tensors, pack.model.network)
        if manifest["shared"] != pack.model.network.backbone.checksum:
            raise ValueError("the model's frozen weights are not those that this run has been trained with")
    shorter = [manifest["horizon"]["labels"] for manifest in manifests if "horizon" in manifest]
    reader = Reader(_with_grown_heads(pack, rows, shorter) if shorter else rows, pack)
    reader.rebuild([manifest["state"] for manifest in manifests], pack)
    for holder in reader.filled if shorter else ():
        holder.follow_longer_stream(tuple(map(len, shorter[0])))
    for name, optimizer in pack.part_optimizers.items() if shorter else ():
        if any(each.numel() != pack.added[name].numel() for each in optimizer.moments):
            optimizer.reset()  # its part has grown with the head
    return [manifest["record"] for manifest in manifests]


def _with_grown_heads(
    pack: Pack, rows: Sequence[dict[str, Tensor]], labels: Sequence[Labels]
) -> Sequence[dict[str, Tensor]]:
    growths = [
        Growth(pack.model.network, before, task_labels(pack.stream.benchmark, pack.info, seed))
        for before, seed in zip(labels, pack.draws.seeds.of_runs, strict=True)
    ]
    if not any(growth.is_needed for growth in growths):
        return rows
    fresh = Writer(pack.runs)
    fresh.describe(pack, "pack")
    return [
        growth.applied_to(rows[run], {path: each[run].cpu() for path, each in fresh.tensors.items()})
        for run, growth in enumerate(growths)
    ]


def tasks_learned_in(checkpoint: bytes) -> int:
    return int(tensor_file.read(checkpoint)[1]["state"]["object"]["tasks_learned"])


def unchanged_tasks_in(checkpoint: bytes) -> int | None:
    """Returns how many tasks have unchanged data, or None unless the checkpoint comes from a `KeptState`."""
    unchanged: int | None = tensor_file.read(checkpoint)[1].get("unchanged")
    return unchanged
