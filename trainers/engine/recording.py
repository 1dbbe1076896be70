"""Records work that a pack repeats, such as a training step, and replays it without its Python.

The first few calls are eager. One is then watched, and recorded if it changed no Python state and did nothing
that a graph cannot do. The first replay, and others throughout, are checked against an eager call.
"""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any, TextIO

import torch
from torch import Tensor

from trainers import flops
from trainers.engine.python_state import PythonState
from trainers.engine.recorded_batches import Unrecordable, layout_of, with_own_tensors
from trainers.ops.graphs import Graphs, records_everything
from trainers.ops.tape import RecordingMismatch as RecordingMismatch, Tape, refuse_to_record
from trainers.step_inputs import StepInputs

_log = logging.getLogger("trainers")
# The number of replays between two checks grows by this factor, up to this limit.
_CHECK_GROWTH, _MOST_UNCHECKED = 16, 512
_LONGEST_WAIT = 256  # the most calls before another attempt to record, after an obstacle
_MOST_GRAPHS = 16  # one piece of work that needs more graphs gains nothing from them
_MOST_LAYOUTS = 64  # the most batch layouts whose calls are counted


class Recording:
    """The recordings of one pack.

    Args:
        name: Names the pack's method and model in the log.
        roots: Gives, by name, the objects whose Python state the pack's code can reach.
        has_users_code: Whether some of that code is a user's.
    """

    def __init__(
        self,
        device: torch.device,
        wanted: bool,
        name: str,
        roots: Callable[[], dict[str, Any]],
        has_users_code: bool,
    ) -> None:
        self.device, self.name, self.graphs = device, name, Graphs(device)
        self.wanted = wanted and self.graphs.switched_on
        self.roots, self.has_users_code = roots, has_users_code
        self.replays: Counter[str] = Counter()  # by the kind of work, without those that were checked
        self.checks: Counter[str] = Counter()
        self.obstacles: dict[str, str] = {}  # why a kind of work has not been recorded
        self.is_busy = False
        self.kept: dict[Hashable, Any] = {}  # a cache for callers, which `release` empties
        self._repeated: list[Repeated] = []
        self._logged: set[str] = set()

    def repeated(
        self, kind: str, work: Callable[[Any], None], *, small: bool = False, foreign: object = None
    ) -> Callable[[Any], None]:
        """Returns a function that does what `work` does, until the next `release`.

        Args:
            kind: Names the work in the log, such as "training steps".
            work: Takes tensors, a batch, plain values or tuples of these. It must leave its results in
                tensors that exist beforehand.
            small: Record the work on a CPU too, as Python's overhead may be much of its time.
            foreign: A user's code that the work calls, or that runs between the calls.
        """
        pays = records_everything(self.device) or (small and not (foreign or self.has_users_code))
        if not self.wanted or self.is_busy or not pays:
            return work
        self._repeated.append(Repeated(self, kind, work, foreign))
        return self._repeated[-1]

    def note_outside_call(self) -> None:
        """Says that the method's code has run between two steps, and so may have changed its state."""
        for each in self._repeated:
            each.state_is_in_doubt = True

    @torch.no_grad()
    def release(self) -> None:
        """Frees all graphs, and logs what has run eagerly on a GPU."""
        for each in self._repeated:
            each.close()
        self._repeated, self.kept = [], {}
        self.graphs.release()
        for kind in self.obstacles.keys() - self._logged if records_everything(self.device) else ():
            _log.info("The %s of %s are not recorded, as %s.", kind, self.name, self.obstacles[kind])
            self._logged.add(kind)


@dataclass
class _Program:
    """The recording of work for batches of one layout."""

    batch: Any  # with the tensors that the recording reads
    tensors: list[Tensor]  # those tensors
    inputs: StepInputs
    tape: Tape  # it knows which tensors the work changes, and keeps those that it reads alive
    replay: Callable[[], None]
    flops: int  # of one call
    unchecked: int = 0  # the replays left before the next check
    gap: int = 0  # the number of replays between the last check and the next


@dataclass
class _Attempts:
    calls: int = 0
    next_at: int = 1  # one eager call sets up the libraries for a new shape
    wait: int = 1  # after the last attempt


class Repeated:
    def __init__(self, owner: Recording, kind: str, work: Callable[[Any], None], foreign: object) -> None:
        self._owner, self._kind, self._work, self._foreign = owner, kind, work, foreign
        self._programs: dict[Hashable, _Program] = {}
        self._attempts: dict[Hashable, _Attempts] = {}
        self._calls, self._graphs, self._is_open = 0, 0, True
        self._state: PythonState | None = None  # under which the programs were recorded
        self.state_is_in_doubt = False

    def __call__(self, batch: Any) -> None:
        owner = self._owner
        if not (self._is_open and owner.wanted):
            return self._eagerly(batch)
        try:
            layout, tensors = layout_of(batch, owner.device)
        except Unrecordable as problem:
            owner.obstacles[self._kind] = str(problem)
            return self._eagerly(batch)
        program = self._programs.get(layout)
        if program is None or ((self.state_is_in_doubt or self._foreign) and self._state_has_changed()):
            return self._without_program(batch, layout)
        program.inputs.refill(program.tensors, tensors)
        if program.unchecked:
            program.unchecked -= 1
            owner.replays[self._kind] += 1
            before = flops.so_far()  # a CPU's replay goes through torch, which counts some of it
            program.replay()
            return flops.add(before + program.flops - flops.so_far())
        self._check(program)
        return None

    def close(self) -> None:
        """Frees the recordings. On a GPU, it first checks the latest replays, and undoes the check."""
        replayed = [each for each in self._programs.values() if each.unchecked < each.gap]
        if replayed and records_everything(self._owner.device) and not self._state_has_changed():
            for program in replayed:
                with flops.uncounted():
                    before = self._check(program)
                for tensor, old in zip(program.tape.changed, before, strict=True):
                    tensor.copy_(old)
        self._programs, self._state, self._is_open = {}, None, False

    def _eagerly(self, batch: Any) -> None:
        owner, self.state_is_in_doubt = self._owner, True
        was_busy, owner.is_busy = owner.is_busy, True
        try:
            self._work(batch)
        finally:
            owner.is_busy = was_busy

    def _python_state(self) -> PythonState:
        owner = self._owner
        roots = {"hooks": self._foreign} | owner.roots()
        return PythonState(roots, bool(self._foreign) or owner.has_users_code)

    def _state_has_changed(self) -> bool:
        assert self._state
        self.state_is_in_doubt = bool(self._python_state().change_since(self._state))
        return self.state_is_in_doubt

    def _without_program(self, batch: Any, layout: Hashable) -> None:
        if len(self._attempts) > _MOST_LAYOUTS and layout not in self._attempts:
            self._attempts.clear()
        attempts = self._attempts.setdefault(layout, _Attempts())
        is_due = attempts.calls >= attempts.next_at and self._calls >= self._owner.graphs.warm_up
        attempts.calls, self._calls = attempts.calls + 1, self._calls + 1
        if is_due and layout not in self._programs:
            if obstacle := self._record(batch, layout):
                attempts.wait = min(2 * attempts.wait, _LONGEST_WAIT)
                attempts.next_at = attempts.calls + attempts.wait
                if not self._programs:
                    self._owner.obstacles[self._kind] = obstacle
            return
        self._eagerly(batch)
        # A step may undo a change, as when it empties a cache that an evaluation has filled.
        if self._programs and self._state_has_changed():
            self._programs = {}

    def _record(self, batch: Any, layout: Hashable) -> str | None:
        """Does the work once and records it. Returns the obstacle if it cannot be recorded."""
        owner, inputs = self._owner, StepInputs()
        originals, batch = layout_of(batch, owner.device)[1], with_own_tensors(batch)
        tape, before = owner.graphs.new_tape(), self._python_state()
        if self._state and before.change_since(self._state):
            self._programs = {}
        flops_before = flops.so_far()
        with (
            redirect_stdout(_Watched(sys.stdout)),
            redirect_stderr(_Watched(sys.stderr)),
            tape.watching(),
            inputs.collecting(tape),
        ):
            self._eagerly(batch)
        for original, own in zip(originals, layout_of(batch, owner.device)[1], strict=True):
            if tape.has_changed(own):  # the caller may use the batch again
                original.copy_(own)
            if tape.has_changed(own) or tape.has_changed(original):
                tape.refuse("it changes its batch in place")
        if tape.is_too_large:
            owner.wanted = False
            return None
        if change := self._python_state().change_since(before):
            return f"it changes, or may change, the Python value `{change}`"
        if tape.obstacle:
            return tape.obstacle
        if self._graphs >= _MOST_GRAPHS:
            self._is_open = False
            return "it would need too many graphs"
        return self._capture(batch, layout, tape, inputs, before, flops.so_far() - flops_before)

    def _capture(
        self,
        batch: Any,
        layout: Hashable,
        tape: Tape,
        inputs: StepInputs,
        state: PythonState,
        operations: int,
    ) -> str | None:
        owner = self._owner

        def again() -> None:
            with inputs.supplying(), flops.uncounted():
                self._eagerly(batch)

        try:
            replay = owner.graphs.record(tape, again)
        except (RuntimeError, RecordingMismatch) as error:
            owner.wanted, cause = False, str(error).strip().partition("\n")[0]
            _log.warning(
                "Recording the %s of %s failed, so it goes on eagerly: %s", self._kind, owner.name, cause
            )
            return None
        tensors = layout_of(batch, owner.device)[1]
        self._programs[layout] = _Program(batch, tensors, inputs, tape, replay, operations)
        self._state, self._graphs = state, self._graphs + 1
        owner.obstacles.pop(self._kind, None)
        return None

    def _check(self, program: _Program) -> list[Tensor]:
        """Compares a replay with an eager call, and keeps the eager results. Returns the old values."""
        owner, changed = self._owner, program.tape.changed
        before = [each.clone() for each in changed]
        with flops.uncounted():
            program.replay()
        replayed = [each.clone() for each in changed]
        for tensor, old in zip(changed, before, strict=True):
            tensor.copy_(old)
        with program.inputs.supplying():
            self._eagerly(program.batch)
        agreements = [
            _agree(*each, owner.graphs.tolerance) for each in zip(before, replayed, changed, strict=True)
        ]
        if (agreements and not torch.stack(agreements).all()) or self._state_has_changed():
            raise RecordingMismatch(f"the recorded {self._kind} of {owner.name} differ from eager ones")
        owner.checks[self._kind] += 1
        program.unchecked = program.gap = min(max(program.gap, 1) * _CHECK_GROWTH, _MOST_UNCHECKED)
        return before


class _Watched:
    """An output stream that keeps a step from being recorded if the step writes to it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        if name == "write":
            refuse_to_record("it prints")
        return getattr(self._stream, name)


def _agree(before: Tensor, replayed: Tensor, eager: Tensor, tolerance: float) -> Tensor:
    """Returns whether each run's two results differ by at most `tolerance` of the eager call's change."""
    if not (tolerance and eager.is_floating_point()):
        return ((replayed == eager) | (replayed.isnan() & eager.isnan())).all()

    def distance(first: Tensor, second: Tensor) -> Tensor:
        difference = (first - second).nan_to_num_(0, 0, 0)
        rows = difference.reshape(len(eager) if eager.dim() else 1, -1)
        norms: Tensor = torch.linalg.vector_norm(rows, dim=1)
        return norms

    # Where a tensor barely moves, rounding in the last bit exceeds the tolerance.
    rounding = torch.finfo(eager.dtype).eps * distance(eager, eager.new_zeros(()))
    close = distance(replayed, eager) <= tolerance * distance(eager, before) + rounding
    return close.all() & (replayed.isfinite() == eager.isfinite()).all()
