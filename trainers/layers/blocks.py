"""Activation checkpointing: a module's blocks keep only their inputs for the backward pass."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import nn
from torch.func import functional_call

from trainers.layers.pieces import recomputed


class Borrower(nn.Module):
    """Wraps a function as a module, so that `functional_call` can run it with other tensors in `module`."""

    def __init__(self, module: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.module, self.function = module, function

    def forward(self) -> Any:
        return self.function()


def blocks_in(module: nn.Module) -> list[nn.Module]:
    """Returns the layers that transformers marks for checkpointing, or else the innermost repeated blocks."""
    marked = [each for each in module.modules() if _is_a(each, "GradientCheckpointingLayer")]
    return marked or _repeated_blocks(module)


@contextmanager
def checkpointing(blocks: Iterable[nn.Module]) -> Iterator[None]:
    """Checkpoints these blocks in the forward passes within it. The backward passes may come later."""
    own = {block: vars(block).get("forward") for block in blocks}
    for block in own:
        vars(block)["forward"] = partial(checkpointed, block, block.forward)
    try:
        yield
    finally:
        for block, forward in own.items():
            del vars(block)["forward"]
            if forward:
                vars(block)["forward"] = forward


def checkpointed(block: nn.Module, forward: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Returns `forward(...)`, which uses the block, and keeps only its inputs for the backward pass.

    The backward pass runs the block again, after `functional_call` has taken the run's tensors out of it, and
    perhaps in another mode. So the tensors and the mode are restored for that call.
    """
    tensors = {
        slot: tensor
        for members in (block.named_parameters, block.named_buffers)
        for slot, tensor in members("module", remove_duplicate=False)
    }
    modes = {each: each.training for each in block.modules()}

    def call(*given: Any) -> Any:
        named = {name: _without_cache(each) for name, each in keywords.items()}
        with _in_modes(modes):
            return functional_call(
                Borrower(block, partial(forward, *given, **named)), dict(tensors), tie_weights=False
            )

    return recomputed(call, *map(_without_cache, arguments), draws=any(modes.values()))


@contextmanager
def _in_modes(modes: dict[nn.Module, bool]) -> Iterator[None]:
    before = {each: each.training for each in modes}
    for module, training in modes.items():
        module.training = training
    try:
        yield
    finally:
        for module, training in before.items():
            module.training = training


def _without_cache(argument: Any) -> Any:
    """Replaces a transformers key-value cache by None, as a recomputed block would add to it twice."""
    return None if _is_a(argument, "Cache") else argument


def _is_a(value: object, class_name: str) -> bool:
    """Tests a value's class by name, as transformers may not be installed."""
    return any(kind.__name__ == class_name for kind in type(value).__mro__)


def _repeated_blocks(module: nn.Module) -> list[nn.Module]:
    """Returns the blocks: modules with layers of their own, in a list whose members all have one class."""
    children = list(module.children())
    are_blocks = (
        isinstance(module, nn.ModuleList | nn.Sequential)
        and len(set(map(type, children))) == 1
        and all(next(each.children(), None) is not None for each in children)
    )
    return [block for child in children for block in _repeated_blocks(child) or [child] * are_blocks]
