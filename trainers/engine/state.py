"""Splits a pack's state into JSON and tensors, and rebuilds the state from those of its runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from trainers.files.tensor_file import as_bytes, as_tensor

_KINDS: dict[str, type["Stateful"]] = {}


class Stateful:
    """An object whose state is saved in checkpoints.

    Its state may hold tensors with a leading axis over runs, plain values that are alike for all runs, other
    `Stateful` objects, and lists, tuples, sets or dicts of these.
    """

    # The attributes that are its state. Their names are part of the checkpoint format.
    saved: ClassVar[tuple[str, ...]] = ()
    # The name by which a checkpoint creates such an object, if `setup` did not.
    checkpoint_kind: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        if vars(cls).get("checkpoint_kind"):
            _KINDS[cls.checkpoint_kind] = cls

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.saved}

    def load_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def follow_longer_stream(self, old_widths: tuple[int, ...]) -> None:
        """Resizes any tensors that sweeper cannot resize itself, after loading state for a longer stream.

        `old_widths` has the number of classes of each old task.
        """

    def recipe(self) -> Any:
        """Returns the JSON from which `blank` makes an object like this one."""

    @classmethod
    def blank(cls, pack: Any, recipe: Any) -> Self:
        """Returns an object to load a state into."""
        raise NotImplementedError

    def stored_bytes(self) -> int:
        """Returns the size of one run's share of the state."""
        return bytes_in(self.state())


class Moments(list[Tensor]):
    """An optimizer's moments. A run that had none gets zeros when it joins a pack that has them."""


class BytesOfRuns(list[bytes]):
    """A byte string for each run. They may differ in length."""


def bytes_in(value: Any) -> int:
    if isinstance(value, Tensor):
        return value[0].nbytes
    if isinstance(value, Stateful):
        return value.stored_bytes()
    return sum(map(bytes_in, _contents(value)))


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    for item in _contents(value.state() if isinstance(value, Stateful) else value):
        yield from tensors_in(item)


def _contents(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()


class Writer:
    """Collects tensors under their dotted paths. A tensor that is held twice is written once."""

    def __init__(self, runs: int) -> None:
        self._runs = runs
        self.tensors: dict[str, Tensor] = {}
        self._paths: dict[int, str] = {}

    def describe(self, value: Any, path: str) -> Any:
        match value:
            case nn.Parameter():
                return {"parameter": self._keep(value, path), "trained": value.requires_grad}
            case Tensor():
                return {"tensor": self._keep(value, path)}
            case Moments():
                for index, moment in enumerate(value):  # identical runs may share one row
                    self._keep(moment.expand(self._runs, -1), f"{path}.{index}")
                return {"moments": path}
            case BytesOfRuns():
                rows = pad_sequence(list(map(as_tensor, value)), True)
                self._keep(rows.expand(self._runs, -1), path)
                self._keep(torch.tensor(list(map(len, value))).expand(self._runs), f"{path}.length")
                return {"bytes": path}
            case Stateful():
                fields = {name: self.describe(item, f"{path}.{name}") for name, item in value.state().items()}
                kind = vars(type(value)).get("checkpoint_kind")
                return {"object": fields} | ({"kind": kind, "recipe": value.recipe()} if kind else {})
            case dict():
                return {
                    "dict": [
                        [self.describe(key, path), self.describe(item, f"{path}.{key}")]
                        for key, item in value.items()
                    ]
                }
            case list():
                return [self.describe(item, f"{path}.{index}") for index, item in enumerate(value)]
            case tuple():
                return {"tuple": self.describe(list(value), path)}
            case set():
                return {"set": self.describe(sorted(value, key=repr), path)}
            case None | bool() | int() | float() | str():
                return value
        raise TypeError(
            f"{path} is a {type(value).__name__}, but a checkpoint holds tensors, modules and plain values"
        )

    def _keep(self, tensor: Tensor, path: str) -> str:
        if tensor.shape[:1] != (self._runs,):
            raise TypeError(
                f"{path} has shape {list(tensor.shape)}, but state needs a leading axis over runs"
            )
        if id(tensor) not in self._paths:
            while path in self.tensors:  # paths can collide, as for the keys 1 and "1"
                path += "'"
            self._paths[id(tensor)], self.tensors[path] = path, tensor
        return self._paths[id(tensor)]


@dataclass
class Reader:
    """The inverse of `Writer`, for runs that may come from different packs."""

    rows: Sequence[dict[str, Tensor]]  # each run's tensors
    pack: Any

    def __post_init__(self) -> None:
        self._made: dict[tuple[str, ...], Tensor] = {}
        self.filled: list[Stateful] = []

    def rebuild(self, nodes: Sequence[Any], current: Any) -> Any:
        """Rebuilds a value from each run's description. Objects and dicts are filled in place."""
        first = nodes[0]
        if any(_outer_shape(node) != _outer_shape(first) for node in nodes):
            raise ValueError(
                "the checkpoints hold different plain values. What differs between runs must be a tensor"
            )
        match first:
            case {"tensor": _} | {"parameter": _}:
                return self._tensor(nodes, current)
            case {"moments": path}:
                return Moments(self._moments(path))
            case {"bytes": path}:
                return BytesOfRuns(as_bytes(row[path][: row[f"{path}.length"]]) for row in self.rows)
            case {"object": fields}:
                return self._object(nodes, fields, current)
            case {"dict": _}:
                filled = current if isinstance(current, dict) else {}
                old = dict(filled)
                filled.clear()
                for entries in zip(*(node["dict"] for node in nodes), strict=True):
                    keys, items = zip(*entries, strict=True)
                    key = self.rebuild(keys, None)
                    filled[key] = self.rebuild(items, old.get(key))
                return filled
            case {"tuple": items}:
                return tuple(self.rebuild([items, *nodes[1:]], current))
            case {"set": _}:
                return set(self.rebuild([node["set"] for node in nodes], None))
            case list():
                old = dict(enumerate(current)) if isinstance(current, list | tuple) else {}
                lists = [node if isinstance(node, list) else node["tuple"] for node in nodes]
                return [
                    self.rebuild(items, old.get(index))
                    for index, items in enumerate(zip(*lists, strict=True))
                ]
        return first

    def _tensor(self, nodes: Sequence[Any], current: Any) -> Tensor:
        paths = tuple(node.get("tensor") or node["parameter"] for node in nodes)
        if paths not in self._made:
            tensor = torch.stack([row[path] for row, path in zip(self.rows, paths, strict=True)]).to(
                self.pack.device
            )
            if "parameter" in nodes[0]:
                tensor = nn.Parameter(tensor, nodes[0]["trained"])
            elif isinstance(current, nn.Parameter):  # format 1 did not tell them apart
                tensor = nn.Parameter(tensor, current.requires_grad)
            self._made[paths] = tensor
        return self._made[paths]

    def _moments(self, path: str) -> Iterator[Tensor]:
        for index in range(2):
            found = [row.get(f"{path}.{index}") for row in self.rows]
            if (like := next((each for each in found if each is not None), None)) is not None:
                yield torch.stack([torch.zeros_like(like) if each is None else each for each in found]).to(
                    self.pack.device
                )

    def _object(self, nodes: Sequence[Any], fields: dict[str, Any], current: Any) -> Stateful:
        if kind := _KINDS.get(nodes[0].get("kind", "")):
            recipe = nodes[0].get("recipe")
            # `setup` may have given one object two names, which now refer to different objects.
            taken = any(current is each for each in self.filled)
            if taken or not isinstance(current, kind) or current.recipe() != recipe:
                current = kind.blank(self.pack, recipe)
        if not isinstance(current, Stateful):
            raise TypeError("an object that holds state must be made in the method's `setup`")
        self.filled.append(current)
        old = current.state()
        current.load_state(
            {name: self.rebuild([node["object"][name] for node in nodes], old.get(name)) for name in fields}
        )
        return current


def _outer_shape(node: Any) -> Any:
    """Returns the part of a description that must be equal among runs, without its children."""
    match node:
        case {"tensor": _} | {"parameter": _}:
            return "tensor"
        case {"object": fields}:
            return sorted(fields)
        case {"dict": items} | {"tuple": items} | {"set": items} | [*items]:
            return len(items)
    return repr(node)  # by `repr`, a NaN equals itself
