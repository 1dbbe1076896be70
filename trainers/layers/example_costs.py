"""Measures what one example costs in a module's training pass."""

from contextlib import ExitStack
from dataclasses import astuple, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from trainers import flops
from trainers.layers.module import ModuleLayer
from trainers.layers.probing import first_forward
from trainers.ops.counting import count_torchs_operators


@dataclass(frozen=True)
class ExampleCosts:
    multiplications: int  # of the forward pass
    kept_bytes: int  # what the forward pass keeps for the backward pass
    widest_bytes: int  # of the largest result of a layer
    output_bytes: int = 0  # its outputs, which the loss holds for the whole batch even with micro-batches


def example_costs(layer: ModuleLayer, example: Tensor, head: nn.Module | None = None) -> ExampleCosts:
    """Measures the costs of a batch of one example. A language model's `head` is not counted as a layer."""
    forward, kept, widths = first_forward(layer, runs=1, training=True), {}, [0]
    weights = [*forward.parameters[layer], *forward.statistics[layer], *layer.shared.values()]

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    def note_width(module: nn.Module, inputs: Any, output: Any) -> None:
        widths.append(output.nbytes if isinstance(output, Tensor) else 0)

    count_torchs_operators()
    with ExitStack() as stack, torch.enable_grad(), flops.counted_in(tally := flops.Tally()):
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(keep, lambda nothing: nothing))
        for module in layer.template.modules():
            if module is not head and next(module.children(), None) is None:
                stack.enter_context(module.register_forward_hook(note_width))
        layer.compute(example[None], forward)
    for weight in weights:
        kept.pop(weight.untyped_storage().data_ptr(), None)
    return ExampleCosts(tally.of_pack // 2, sum(each.nbytes() for each in kept.values()), max(widths))


def at_length(short: ExampleCosts, doubled: ExampleCosts, ratio: float) -> ExampleCosts:
    """Returns the costs of a text that is `ratio` times as long as a short one.

    Attention grows with the square of the length, and all else linearly. The two terms are fitted to the
    costs of the short text and of one twice as long.
    """

    def scaled(once: int, twice: int) -> int:
        squared = max(twice - 2 * once, 0) / 2
        return round((once - squared) * ratio + squared * ratio**2)

    return ExampleCosts(*map(scaled, astuple(short), astuple(doubled)))
