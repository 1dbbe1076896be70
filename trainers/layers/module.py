"""An ordinary `torch.nn.Module` as one layer of a pack."""

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap

from trainers import flops
from trainers.layers.base import Forward, Layer, Tap, filled
from trainers.layers.blocks import blocks_in, checkpointing
from trainers.layers.pieces import once_for_piece
from trainers.ops.powers import summed_powers
from trainers.ops.transfer import aligned
from trainers.seeds import draw_seed, global_seed, is_shared
from trainers.step_inputs import on_host
from trainers.torch_private import AnyBatchNorm, AnyDropout, tree_map, version_of

# Per-example gradients are worked out for as many examples at once as fit in this many numbers.
_NUMBERS_IN_GRADIENTS = 20_000_000


class ModuleLayer(Layer):
    """An ordinary module as a layer. Each call lends the module a run's parameters, statistics and mode.

    The frozen parameters and buffers that `shared` names stay in the template, once for all runs. The others
    are stored as each run's statistics, which no optimizer moves.

    Args:
        build: Makes the module for a seed.
        purpose: Names the random stream of its own dropout and the like.
    """

    def __init__(
        self, template: nn.Module, build: Callable[[int], nn.Module], shared: Collection[str], purpose: str
    ) -> None:
        self.template, self._build, self._purpose = template, build, purpose
        self.frozen_modules = frozen_submodules(template)
        self._norms = [each for each in template.modules() if isinstance(each, AnyBatchNorm)]
        for norm in self._norms:
            norm.register_forward_pre_hook(_use_eval_for_a_single_value)
        self.needs_whole_batch = not set(self._norms).isdisjoint(modules_that_train(template))
        trained, frozen = trained_and_frozen(template)
        self.shared = {name: tensor.detach() for name, tensor in frozen.items() if name in shared}
        self._versions = {name: version_of(tensor) for name, tensor in self.shared.items()}
        self.shared_bytes = sum(tensor.nbytes for tensor in self.shared.values())
        own = {name: tensor for name, tensor in frozen.items() if name not in shared}
        self.names = [*trained, *own]
        self.shapes = [tuple(tensor.shape) for tensor in trained.values()]
        self.statistic_shapes = [tuple(tensor.shape) for tensor in own.values()]
        self._dtypes = [tensor.dtype for tensor in own.values()]
        self._buffers = [name for name, _ in template.named_buffers() if name in own]
        self._slots = _slots(template)
        self._shared_on: dict[torch.device, dict[str, Tensor]] = {}
        self._forward_flops: dict[object, int] = {}
        # `vmap` can run a module that draws no random numbers, and whose control flow depends on no tensor.
        # It cannot run recurrent layers, which use cuDNN on a GPU.
        self._recurrent = any(isinstance(each, nn.RNNBase) for each in template.modules())
        self.stackable = self.stackable_over_examples = not self._recurrent
        if not self.names:  # then `vmap` is not used, and cannot notice random numbers
            self.stackable &= not any(map(draws_in_training, modules_that_train(template)))

    def __getstate__(self) -> dict[str, Any]:
        """Returns the state without the shared tensors' cached copies, which may lie on a GPU."""
        return vars(self) | {"_shared_on": {}}

    @cached_property
    def checksum(self) -> int:
        """The checksum that stands for the shared tensors in checkpoints and weights."""
        return checksum_of(self.shared.values())

    def initial(self, generator: torch.Generator) -> list[Tensor]:
        seed = draw_seed(generator)
        trained, frozen = trained_and_frozen(self._build(seed)) if self.names else ({}, {})
        return [(trained | frozen)[name].detach().float().cpu() for name in self.names]

    def module(self, tensors: Sequence[Tensor]) -> nn.Module:
        return filled(self._build(0), self.names, tensors).eval()

    def compute(self, x: Tensor, forward: Forward) -> Tensor:
        output: Tensor = self.apply([x], forward)
        return output

    def apply(self, inputs: Sequence[Tensor], forward: Forward) -> Any:
        """Calls the module for all runs. Its inputs and results have a leading axis over runs."""
        lent, runs = self._lent(forward), len(inputs[0])
        wanted = [name for name in forward.activations if name in self.submodules]
        with self._mode(forward):
            if runs > 1 and self.stackable:
                before = flops.so_far()
                try:
                    results = self._stacked(lent, inputs, wanted)
                except torch.OutOfMemoryError:
                    raise
                except RuntimeError:  # `vmap` refuses it. If that was not the cause, this raises again.
                    flops.add(before - flops.so_far())
                    results = self._one_by_one(self._lent(forward), inputs, wanted, forward)
                    self.stackable = False
            else:
                results = self._one_by_one(lent, inputs, wanted, forward)
        for name in (
            name for name, tensor in self.shared.items() if version_of(tensor) != self._versions[name]
        ):
            raise TypeError(f"the module changes its frozen `{name}`, which runs share. Make that a buffer")
        output, activations, buffers = results
        forward.activations.update(activations)
        if forward.training is not None or forward.momentum is not None:
            for name, kept in zip(self.names[len(self.shapes) :], forward.statistics[self], strict=True):
                if name in buffers:
                    kept.copy_(buffers[name].detach())
        return output

    @cached_property
    def submodules(self) -> dict[str, nn.Module]:
        return {name: module for name, module in self.template.named_modules() if name}

    @cached_property
    def blocks(self) -> list[nn.Module]:
        """The submodules that activation checkpointing runs again."""
        return blocks_in(self.template)

    def gradient_powers(self, tap: Tap, deltas: Sequence[Tensor], power: int) -> list[Tensor]:
        lent, trained = self._lent(tap.forward), len(self.shapes)
        totals = [torch.zeros_like(parameter) for parameter in lent[:trained]]
        if not totals:
            return []
        stacked = self.stackable_over_examples
        step = max(1, _NUMBERS_IN_GRADIENTS // sum(total[0].numel() for total in totals)) if stacked else 1

        def output_at(parameters: list[Tensor], tensors: list[Tensor], x: Tensor) -> Tensor:
            output: Tensor = self._call([*parameters, *tensors[trained:]], [x.clone()], [])[0]
            return output

        def of_example(tensors: list[Tensor], x: Tensor, delta: Tensor) -> list[Tensor]:
            pull_back = vjp(lambda own: output_at(own, tensors, x[None])[0], tensors[:trained])[1]
            return list(pull_back(delta)[0])

        def alone(tensors: list[Tensor], x: Tensor, delta: Tensor) -> list[Tensor]:
            own = [tensor.detach().requires_grad_() for tensor in tensors[:trained]]
            output = output_at(own, tensors, x)  # a language model's output may be shorter than `delta`
            gradients = torch.autograd.grad(output, own, delta[:, : output.shape[1]], materialize_grads=True)
            return [each[None] for each in gradients]

        of_examples = vmap(of_example, (None, 0, 0)) if stacked else alone
        # With gradients off, recurrent layers take a path that has no derivative.
        with torch.enable_grad(), self._mode(tap.forward):
            for run, inputs in enumerate(tap.input):
                for delta in deltas:
                    for x, direction in zip(inputs.split(step), delta[run].split(step), strict=True):
                        gradients = of_examples([aligned(tensor[run]) for tensor in lent], x, direction)
                        for total, gradient in zip(totals, gradients, strict=True):
                            total[run] += summed_powers([gradient.detach()[None]], power)[0]
        return totals

    def checked_output(self, output: Any, inputs: Sequence[Tensor]) -> Any:
        """Returns one run's output. A subclass may check or reshape it."""
        return output

    def by_slot(self, tensors: Sequence[Tensor], device: torch.device) -> dict[str, Tensor]:
        """Returns one run's tensors and the shared ones, by the paths of the template's attributes."""
        by_name = dict(zip(self.names, tensors, strict=True)) | self.shared_on(device)
        return {slot: by_name[name] for slot, name in self._slots.items()}

    def shared_on(self, device: torch.device) -> dict[str, Tensor]:
        """Returns the shared tensors by their names. Each device gets one copy of them."""
        if device not in self._shared_on:
            self._shared_on[device] = {name: tensor.to(device) for name, tensor in self.shared.items()}
        return self._shared_on[device]

    def _lent(self, forward: Forward) -> list[Tensor]:
        """Returns the tensors to lend the module. Buffers are copied, as autograd refuses changed views."""
        kept = zip(self.names[len(self.shapes) :], forward.statistics[self], self._dtypes, strict=True)
        copies = [tensor.to(dtype, copy=name in self._buffers) for name, tensor, dtype in kept]
        return list(map(aligned, forward.parameters[self] + copies))

    def _stacked(self, lent: list[Tensor], inputs: Sequence[Tensor], wanted: list[str]) -> Any:
        runs = len(inputs[0])
        if not lent:  # runs differ only in their inputs; if they share those too, one pass serves all
            rows = range(1 if all(map(is_shared, inputs)) else runs)
            with flops.counted_times(runs // len(rows)):
                results = _stack([self._call([], [x[row].clone() for x in inputs], wanted) for row in rows])
            return tree_map(lambda each: each.expand(runs, *each.shape[1:]), results)
        axes = [None if is_shared(x) else 0 for x in inputs]
        copies = [(x[0] if is_shared(x) else x).clone() for x in inputs]  # the module may write to its input
        stacked = vmap(lambda own, given: self._call(own, given, wanted), (0, axes))
        if not (self.shared and None in axes and flops.current.tally):
            return stacked(lent, copies)
        # `vmap` does work that depends only on shared tensors once, but each run is charged for it.
        with flops.uncounted():
            results = stacked(lent, copies)
        flops.add(runs * self._flops_of_one_run(lent, inputs))
        return results

    def _flops_of_one_run(self, lent: list[Tensor], inputs: Sequence[Tensor]) -> int:
        """Returns the operations of a forward pass, which is made once for each shape to count them."""
        key = self.template.training, *(x.shape[1:] for x in inputs)
        if key not in self._forward_flops:
            with flops.counted_in(tally := flops.Tally()):
                self._call([each[0].detach().clone() for each in lent], [x[0].clone() for x in inputs], [])
            self._forward_flops[key] = tally.of_pack
        return self._forward_flops[key]

    def _one_by_one(
        self, lent: list[Tensor], inputs: Sequence[Tensor], wanted: list[str], forward: Forward
    ) -> Any:
        draws, runs = forward.training, len(inputs[0])
        if torch.compiler.is_exporting():  # traced tensors have no addresses, and a winner changes no buffer
            return _stack([self._call([each[0] for each in lent], [x[0].clone() for x in inputs], wanted)])
        # A module that draws random numbers is never recorded, so a recorded step needs no seeds.
        new_seeds = partial(draws.seeds_for, self._purpose) if draws else lambda: [0] * runs
        seeds = once_for_piece(lambda: on_host(new_seeds))
        results = []
        for run in range(runs):
            # `.data` keeps one run's update of its buffers from counting as a change to another run's.
            rows = [
                each[run] if index < len(self.shapes) else each[run].data for index, each in enumerate(lent)
            ]
            own = list(map(aligned, rows))
            # A tensor whose address changes is copied back: an aligned buffer, or one with a new `.data`.
            places = [each.data_ptr() for each in [*own[: len(self.shapes)], *rows[len(self.shapes) :]]]
            with global_seed(seeds[run], inputs[0].device) if seeds else nullcontext():
                results.append(self._call(own, [x[run].clone() for x in inputs], wanted))
            for stacked, tensor, place in zip(lent, own, places, strict=True):
                if tensor.data_ptr() != place:
                    stacked.data[run] = tensor.data
        return _stack(results)

    def _call(
        self, tensors: Sequence[Tensor], inputs: Sequence[Tensor], wanted: list[str]
    ) -> tuple[Any, dict[str, Tensor], dict[str, Tensor]]:
        """Calls the module for one run.

        Returns its output, the wanted submodules' outputs, and its buffers.
        """
        activations = {}
        # A buffer that the module assigns to, instead of changing it in place, comes back in this dict.
        by_slot = self.by_slot(tensors, inputs[0].device)
        with ExitStack() as hooks:
            for name in wanted:

                def keep(module: nn.Module, inputs: Any, output: Any, name: str = name) -> None:
                    activations[name] = (output if isinstance(output, Tensor) else output[0]).clone()

                hooks.enter_context(self.submodules[name].register_forward_hook(keep))
            output = functional_call(self.template, by_slot, tuple(inputs), tie_weights=False)
        return (
            self.checked_output(output, inputs),
            activations,
            {name: by_slot[name] for name in self._buffers},
        )

    @contextmanager
    def _mode(self, forward: Forward) -> Iterator[None]:
        self.template.train(forward.training is not None)
        momenta = {norm: norm.momentum for norm in self._norms} if forward.momentum else {}
        for norm in momenta:
            norm.train().momentum = forward.momentum
        for module in self.frozen_modules:
            module.eval()
        # cuDNN's recurrent layers have no backward pass in evaluation mode, where importances are computed.
        cudnn = torch.backends.cudnn.enabled
        if (
            self._recurrent
            and torch.is_grad_enabled()
            and (self.frozen_modules or not self.template.training)
        ):
            torch.backends.cudnn.enabled = False
        try:
            with checkpointing(self.blocks if forward.checkpointing and torch.is_grad_enabled() else ()):
                yield
        finally:
            torch.backends.cudnn.enabled = cudnn
            for norm, momentum in momenta.items():
                norm.momentum = momentum


def checksum_of(tensors: Iterable[Tensor]) -> int:
    checksum = 0
    for tensor in tensors:
        checksum = zlib.crc32(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def trained_and_frozen(module: nn.Module) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Returns a module's trained tensors and its frozen tensors, by name. Buffers count as frozen."""
    parameters: dict[str, Tensor] = dict(module.named_parameters())
    trained = {name: tensor for name, tensor in parameters.items() if tensor.requires_grad}
    frozen = {name: tensor for name, tensor in parameters.items() if not tensor.requires_grad}
    return trained, frozen | dict(module.named_buffers())


def frozen_submodules(module: nn.Module) -> list[nn.Module]:
    """Returns the submodules that were built in evaluation mode with nothing to train, and stay in it.

    A layer without parameters is left out if it only inherits that mode from a parent that is trained.
    """
    trained = [parameter.requires_grad for parameter in module.parameters()]
    if not module.training and not any(trained):
        return [module]
    children = [
        each for each in module.children() if module.training or next(each.parameters(), None) is not None
    ]
    return [frozen for child in children for frozen in frozen_submodules(child)]


def modules_that_train(module: nn.Module) -> list[nn.Module]:
    frozen = {inner for each in frozen_submodules(module) for inner in each.modules()}
    return [each for each in module.modules() if each not in frozen]


def draws_in_training(layer: nn.Module) -> bool:
    return isinstance(layer, AnyDropout) and layer.p > 0


def _slots(module: nn.Module) -> dict[str, str]:
    """Maps each attribute that holds a tensor to that tensor's name. A layer with two names counts once."""
    names = {id(tensor): name for tensors in trained_and_frozen(module) for name, tensor in tensors.items()}
    return {
        slot: names[id(tensor)]
        for prefix, each in module.named_modules()
        for members in (each.named_parameters, each.named_buffers)
        for slot, tensor in members(prefix, recurse=False, remove_duplicate=False)
    }


def _stack(results: list[Any]) -> Any:
    return tree_map(lambda *rows: torch.stack(rows), *results)


def _use_eval_for_a_single_value(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """Puts BatchNorm in evaluation mode for a single value, which has no variance to train on."""
    if inputs[0].numel() == inputs[0].shape[1]:
        norm.eval()
