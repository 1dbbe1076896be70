"""Watches one step's operations: can a graph repeat them, and which tensors do they change?

A CPU has no graphs, so there the tape itself repeats the operations, with no Python or autograd between them.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from trainers.torch_private import (
    INDEX_PUT,
    TO_COPY,
    TorchDispatchMode,
    arguments_of,
    foreach_copy_,
    function_of,
    tree_leaves,
    tree_map_only,
)

Result = TypeVar("Result")
aten = torch.ops.aten

READS_BACK = "it reads values back from the device"
_UPLOADS = "it uploads values from the host"
_DRAWS = "it draws from a generator of torch's, and not from `self.draws`"
_UNUSUAL = "it uses sparse or nested tensors, or an operator of higher order"

_UNFILLED = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, INDEX_PUT}
_READING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_READING_FUNCTIONS = {Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__repr__}
_active: ContextVar["Tape | None"] = ContextVar("tape", default=None)


class RecordingMismatch(Exception):
    """A recorded step did not do what an eager step does, so the steps replayed before it are in doubt."""


class Tape:
    """Records one step's operations.

    `limits` are the most bytes that a replay may copy, and the most that the tape may hold.
    """

    def __init__(
        self, device: torch.device, keeps_calls: bool, limits: tuple[int, int] | None = None
    ) -> None:
        self.obstacle: str | None = None  # the first reason why the step cannot be repeated
        self.is_too_large = False
        self._limits, self._copied_bytes, self._held_bytes = limits, 0, 0
        self._device_type, self._keeps_calls, self._paused = device.type, keeps_calls, False
        self._calls: list[Callable[[], object]] = []
        self._made: set[int] = set()  # the memory that the step itself allocated
        self._changed: dict[object, Tensor] = {}
        self._operands: dict[int, Tensor] = {}  # from before the step; a graph would not keep them alive

    @property
    def changed(self) -> list[Tensor]:
        """The tensors that existed before the step, and that it wrote to."""
        return list(self._changed.values())

    @contextmanager
    def watching(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            with _Functions(self), _Operators(self):
                yield
        finally:
            _active.reset(token)

    @contextmanager
    def paused(self) -> Iterator[None]:
        was, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = was

    def replay(self) -> None:
        for call in self._calls:
            call()

    def refuse(self, reason: str) -> None:
        if not self._paused:
            self.obstacle = self.obstacle or reason

    def has_changed(self, tensor: Tensor) -> bool:
        return _memory_of(tensor) in map(_memory_of, self._changed.values())

    def note_input(self, tensor: Tensor) -> None:
        """Marks a tensor as outlasting the step, even if it reuses memory that the step has freed."""
        self._made.discard(_memory_of(tensor))

    def note_change(self, tensor: Tensor) -> None:
        if tensor.numel() and _memory_of(tensor) not in self._made:
            if tensor.device.type != self._device_type:
                self.refuse("it changes a tensor on the host")
            self._changed.setdefault((tensor.data_ptr(), tensor.shape, tensor.stride()), tensor.detach())

    def _operate(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._paused or self.is_too_large:
            return operator(*args, **kwargs)
        if not hasattr(operator, "_schema") or not all(map(_is_dense, _tensors_in([args, kwargs]))):
            self.refuse(_UNUSUAL)
            return operator(*args, **kwargs)
        named = dict(zip((each.name for each in arguments_of(operator)), args, strict=False)) | kwargs
        inputs, written = _tensors_in([args, kwargs]), _written_by(operator, named)
        reshapes = torch.Tag.inplace_view in operator.tags
        for tensor in () if reshapes else written:
            self.note_change(tensor)
        result = operator(*args, **kwargs)
        if not all(map(_is_dense, _tensors_in(result))):
            self.refuse(_UNUSUAL)
            return result

        given = {_memory_of(each): each for each in inputs}
        self._operands |= {place: given[place] for place in given.keys() - self._made}
        fresh = [each.numel() > 0 and _memory_of(each) not in given for each in _tensors_in(result)]
        made = _chosen(result, fresh)
        self._made.update(map(_memory_of, inputs if operator is aten.lift_fresh.default else made))
        if obstacle := self._obstacle_in(operator, named, inputs, _tensors_in(result)):
            self.refuse(obstacle)
        computes = (made or written) and not reshapes and operator.overloadpacket not in _UNFILLED
        self._count_bytes(sum(each.nbytes for each in made), bool(computes))
        if self._keeps_calls and computes:
            # Aliases keep the current shapes, even if the step goes on to reshape a tensor in place.
            args, kwargs, targets = tree_map_only(Tensor, Tensor.detach, [args, kwargs, made])
            self._calls.append(_repetition(function_of(operator), args, kwargs, targets, fresh))
        return result

    def _count_bytes(self, size: int, is_copied: bool) -> None:
        self._held_bytes += size
        self._copied_bytes += size * is_copied
        if self._limits and (self._copied_bytes > self._limits[0] or self._held_bytes > self._limits[1]):
            self.is_too_large, self._keeps_calls, self._calls = True, False, []

    def _obstacle_in(
        self, operator: Any, named: dict[str, Any], inputs: list[Tensor], outputs: list[Tensor]
    ) -> str | None:
        if operator.overloadpacket in _INDEXING:
            if any(each.dtype == torch.bool for each in _tensors_in(named["indices"])):
                return READS_BACK
        elif not _READING.isdisjoint(operator.tags) and named.get("output_size") is None:
            return READS_BACK
        if torch.Tag.nondeterministic_seeded in operator.tags and _really_draws(operator, named):
            return _DRAWS
        if operator is aten.lift_fresh.default:  # what `torch.tensor` makes of Python's values
            return _UPLOADS if inputs[0].dim() or not inputs[0].is_cpu else None
        on_host = [each for each in inputs if each.is_cpu]
        if len(on_host) < len(inputs) and any(each.is_cpu and each.numel() for each in outputs):
            # Attention returns the seed of its dropout on the host.
            return READS_BACK if outputs[0].is_cpu else None
        copies = operator.overloadpacket in (TO_COPY, aten.copy_, *_INDEXING)
        # A kernel takes a host's scalar by value. One from before the step might change later.
        uploads = any(
            each.numel() and (each.dim() or copies or _memory_of(each) not in self._made) for each in on_host
        )
        return _UPLOADS if uploads and any(not each.is_cpu for each in outputs) else None


def launch(kernel: Callable[[], Result], writes: Iterable[Tensor | None] = ()) -> Result:
    """Runs a kernel that torch does not know of, and puts it on the tape if one is watching.

    The kernel must keep its operands alive, and return the same each time. `writes` needs to name only the
    tensors that outlast the step.
    """
    tape = _active.get()
    if tape is None or tape._paused:
        return kernel()
    for tensor in (each for each in writes if each is not None):
        tape.note_change(tensor)
    with tape.paused():
        result = kernel()

    def again() -> None:
        if kernel() != result:
            raise RecordingMismatch("a kernel could not take a batch that it took when it was recorded")

    if tape._keeps_calls:
        tape._calls.append(again)
    return result


def refuse_to_record(reason: str) -> None:
    """Keeps the step that is being watched from being recorded. Outside such a step it does nothing."""
    if tape := _active.get():
        tape.refuse(reason)


class _Operators(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, tape: Tape) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tape = tape

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Returns False, so that torch does not spend seconds importing its compiler."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._tape._operate(func, args, kwargs or {})


class _Functions(TorchFunctionMode):
    """Catches the reads that need no operator on a CPU."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self._tape = tape

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READING_FUNCTIONS:
            self._tape.refuse(READS_BACK)
        return func(*args, **kwargs or {})


def _repetition(
    operator: Callable[..., Any], args: Any, kwargs: Any, targets: list[Tensor], fresh: list[bool]
) -> Callable[[], object]:
    """Returns a call that leaves the operator's results where its first call left them."""
    if not targets:
        return lambda: operator(*args, **kwargs)

    def call() -> None:
        result = operator(*args, **kwargs)
        if isinstance(result, Tensor):
            targets[0].copy_(result)
        else:
            foreach_copy_(targets, _chosen(result, fresh))

    return call


def _written_by(operator: Any, named: dict[str, Any]) -> list[Tensor]:
    # BatchNorm's operators move the running statistics without declaring it.
    return _tensors_in(
        [
            named.get(each.name)
            for each in arguments_of(operator)
            if (each.alias_info and each.alias_info.is_write)
            or (each.name.startswith("running_") and named.get("training"))
        ]
    )


def _really_draws(operator: Any, named: dict[str, Any]) -> bool:
    """Returns whether an operator draws. Attention and RNNs are tagged as random even without dropout."""
    for each in arguments_of(operator):
        if each.name in ("dropout_p", "dropout", "train") and not named.get(each.name, each.default_value):
            return False
    return True


def _tensors_in(value: Any) -> list[Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, Tensor)]


def _chosen(result: Any, which: list[bool]) -> list[Tensor]:
    return [each for each, chosen in zip(_tensors_in(result), which, strict=True) if chosen]


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def _memory_of(tensor: Tensor) -> int:
    """Returns the address at which the tensor's storage starts, which all its views share."""
    return tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size()
