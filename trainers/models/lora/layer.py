"""A frozen encoder with adapters, as one layer of a pack. The runs' batches go through the trunk together."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn

from trainers.config.options import OptionError
from trainers.layers.base import Forward, Shape, Tap
from trainers.layers.module import ModuleLayer
from trainers.models.encoders.base import Encoder, are_close
from trainers.models.lora.adapted import adapters_in, initial_a, with_adapters
from trainers.models.lora.options import LoraOptions
from trainers.ops.powers import summed_powers


@dataclass(frozen=True)
class Adapter:
    """Views of one layer's adapter in a pack's weights and statistics. Change them in place."""

    A: Tensor  # [runs, rank, inputs]
    B: Tensor  # [runs, outputs, rank]
    scale: Tensor  # [runs]: alpha ÷ rank
    frozen_A: Tensor  # [runs, frozen rank, inputs]
    frozen_B: Tensor  # [runs, outputs, frozen rank], with the scale included

    def change(self) -> Tensor:
        """Returns what the trained adapter adds to the layer's weight, [runs, outputs, inputs]."""
        return self.scale[:, None, None] * self.B @ self.A

    def frozen_change(self) -> Tensor:
        return self.frozen_B @ self.frozen_A

    def slot(self, number: int) -> slice:
        """Returns the rows of `frozen_A`, and the columns of `frozen_B`, that hold one earlier adapter."""
        rank = self.A.shape[1]
        if not 0 <= number < self.frozen_A.shape[1] // rank:
            raise ValueError(
                f'there is no slot {number}. `keeps = "each task"` gives one to each task but the last'
            )
        return slice(number * rank, (number + 1) * rank)


class LoraLayer(ModuleLayer):
    activations = multiplications = 0  # until they are measured

    def __init__(self, encoder: Encoder, options: LoraOptions) -> None:
        template = with_adapters(encoder, options, sharing=True)
        of_trunk = {id(each) for each in (*encoder.parameters(), *encoder.buffers())}
        tensors = [*template.named_parameters(), *template.named_buffers()]
        shared = {name for name, each in tensors if id(each) in of_trunk}
        super().__init__(
            template, lambda seed: with_adapters(encoder, options, sharing=False), shared, "module"
        )
        self.frozen_modules = [template]  # so the trunk's own dropout stays off
        self.stackable_over_examples = False
        in_trunk = {each: path for path, each in adapters_in(template.trunk).items()}
        # Maps each adapter's path in the trunk to its path in the template.
        self.paths = {in_trunk[each]: path for path, each in adapters_in(template).items()}

    def initial(self, generator: torch.Generator) -> list[Tensor]:
        own = dict(self.template.named_parameters()) | dict(self.template.named_buffers())
        return [
            initial_a(own[name].shape, generator) if name.endswith(".A") else own[name].detach().clone()
            for name in self.names
        ]

    def adapters(self, parameters: Sequence[Tensor], statistics: Sequence[Tensor]) -> dict[str, Adapter]:
        """Returns views of the adapters, by their layers' paths in the trunk."""
        named = dict(zip(self.names, [*parameters, *statistics], strict=True))
        return {
            name: Adapter(*(named[f"{path}.{field}"] for field in Adapter.__dataclass_fields__))
            for name, path in self.paths.items()
        }

    def apply(self, inputs: Sequence[Tensor], forward: Forward) -> Any:
        [x], lent = inputs, [*forward.parameters[self], *forward.statistics[self]]
        wanted = [name for name in forward.activations if name in self.submodules]
        size, results = len(x) if self.stackable else 1, []
        with self._mode(forward):
            for start in range(0, len(x), size):
                runs = slice(start, start + size)
                results.append(self._call([each[runs] for each in lent], [x[runs].flatten(0, 1)], wanted))
        for name in results[0][1]:
            found = torch.cat([activations[name] for _, activations, _ in results])
            has_runs = name.rpartition(".")[0] in self.paths.values() and not name.endswith(".base")
            forward.activations[name] = found if has_runs else found.unflatten(0, (len(x), -1))
        return torch.cat([output for output, _, _ in results]).unflatten(0, x.shape[:2])

    def gradient_powers(self, tap: Tap, deltas: Sequence[Tensor], power: int) -> list[Tensor]:
        """Sums powers of per-example gradients. They are computed from one pass over the whole batch."""
        if not self.stackable:
            return super().gradient_powers(tap, deltas, power)
        parameters = [each.detach().requires_grad_() for each in tap.forward.parameters[self]]
        adapters = self.adapters(parameters, tap.forward.statistics[self])
        inputs: dict[str, list[Tensor]] = {name: [] for name in adapters}
        updates: dict[str, list[Tensor]] = {name: [] for name in adapters}
        with torch.enable_grad(), self._mode(tap.forward), ExitStack() as hooks:
            for name, path in self.paths.items():
                hooks.enter_context(_noting(self.submodules[f"{path}.input"], inputs[name]))
                hooks.enter_context(_noting(self.submodules[f"{path}.update"], updates[name]))
            lent = [*parameters, *tap.forward.statistics[self]]
            output = self._call(lent, [tap.input.flatten(0, 1)], [])[0]
        totals = [torch.zeros_like(each) for each in parameters]
        of_adapters = self.adapters(totals, tap.forward.statistics[self])

        def by_example(calls: Sequence[Tensor]) -> Tensor:
            """Returns [runs, batch, tokens, width].

            The tokens of a layer's several calls are concatenated.
            """
            return torch.cat(
                [each.detach().reshape(*tap.input.shape[:2], -1, each.shape[2]) for each in calls], 2
            )

        for delta in deltas:
            wanted = [each for calls in updates.values() for each in calls]
            found = iter(torch.autograd.grad(output, wanted, delta.flatten(0, 1), retain_graph=True))
            for name, adapter in adapters.items():
                x = by_example(inputs[name])
                direction = (
                    by_example([next(found) for _ in updates[name]]) * adapter.scale[:, None, None, None]
                )
                a, b = adapter.A.detach()[:, None], adapter.B.detach()[:, None]
                of_adapters[name].A.add_(summed_powers([(direction @ b).mT @ x], power))
                of_adapters[name].B.add_(summed_powers([direction.mT @ (x @ a.mT)], power))
        return totals

    def try_out(self, input_shape: Shape) -> None:
        """Notes whether runs can share a pass. Raises `OptionError` if an adapter would have no effect."""
        x = cast(Encoder, self.template).samples(input_shape)
        source = torch.Generator().manual_seed(0)
        lent = [torch.stack([each, each]) for each in self.initial(source)]
        for tensor in lent[: len(self.shapes)]:
            tensor.normal_(0, 0.1, generator=source)
        called: dict[str, list[Tensor]] = {name: [] for name in self.paths}
        with torch.no_grad(), ExitStack() as hooks:
            for name, path in self.paths.items():
                hooks.enter_context(_noting(self.submodules[f"{path}.input"], called[name]))
            alone = [self._call([each[run] for each in lent], [x.roll(run, 0)], [])[0] for run in (0, 1)]
            for name in (name for name, calls in called.items() if not calls):
                problem = f"the model never calls `{name}` as a layer, so an adapter there would do nothing"
                raise OptionError("model.lora.targets", f"{problem}. List other layers")
            # Runs cannot share a pass if a layer's inputs do not have the batch as their first axis.
            try:
                together = self._call(lent, [torch.cat([x, x.roll(1, 0)])], [])[0]
                self.stackable = are_close(together, torch.cat(alone))
            except RuntimeError:
                self.stackable = False


def _noting(module: nn.Module, outputs: list[Tensor]) -> Any:
    return module.register_forward_hook(lambda module, inputs, output: outputs.append(output))
