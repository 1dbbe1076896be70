"""Launches the update's Triton kernel, or says that it cannot be compiled here."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from trainers.devices import is_fatal_to_the_process
from trainers.ops import tape
from trainers.ops.cpu.native import not_on_the_clock

BLOCK = 1024  # weights for each program of the kernel
_compiled: set[tuple[bool, ...]] = set()  # the switches that it has run with
_failures: list[str] = []


def why_not_fused() -> str | None:
    """Returns why this process has fallen back to plain torch, or None."""
    return _failures[0] if _failures else None


def fused_update(
    shape: torch.Size,
    operands: Sequence[Tensor | None],
    switches: dict[str, bool],
    writes: Sequence[Tensor | None],
) -> bool:
    """Runs the update's kernel. Returns False, with nothing changed, if Triton cannot run here."""
    if _failures or not shape.numel():
        return False

    def kernel() -> None:
        from trainers.ops.cuda.update_kernel import update

        runs, size = shape
        constants = {name.upper(): value for name, value in switches.items()}
        update[(-(-size // BLOCK), runs)](size, *operands, **constants, BLOCK=BLOCK)

    if (variant := tuple(switches.values())) in _compiled:
        tape.launch(kernel, writes)
        return True
    try:
        with not_on_the_clock():
            tape.launch(kernel, writes)
    except Exception as error:
        if is_fatal_to_the_process(error) and "Triton Error" not in str(error):
            raise
        _failures.append(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
        logging.getLogger("trainers").warning(
            "The update runs in plain torch, which is slower, as its kernel cannot be compiled. "
            "It needs Triton, gcc and Python's headers. %s",
            _failures[0],
        )
        return False
    _compiled.add(variant)
    return True
