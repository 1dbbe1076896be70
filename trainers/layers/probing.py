"""Finds out, by trying it, how a user's module behaves: what runs can share, and what it costs."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from trainers.draws import Draws
from trainers.importing import summary_of
from trainers.layers.base import Forward, Shape, Tap
from trainers.layers.module import ModuleLayer, frozen_submodules, trained_and_frozen
from trainers.seeds import CPU, Seeds, generator, global_seed


def sample_inputs(count: int, shape: Shape) -> Tensor:
    return torch.rand(count, *shape, generator=generator(0, "probe"))


def shareable(module: nn.Module, other: nn.Module) -> set[str]:
    """Returns the frozen tensors that are equal in two builds of a module, and that training leaves alone."""
    ours, theirs = trained_and_frozen(module)[1], trained_and_frozen(other)[1]
    still = {id(buffer) for each in frozen_submodules(module) for buffer in each.buffers()}
    return {
        name
        for name, tensor in ours.items()
        if (isinstance(tensor, nn.Parameter) or id(tensor) in still) and torch.equal(tensor, theirs[name])
    }


def training_pass(module: nn.Module, x: Tensor) -> None:
    """Runs a forward pass as the engine trains: frozen submodules stay in evaluation mode."""
    frozen = frozen_submodules(module)
    module.train()
    for each in frozen:
        each.eval()
    with torch.no_grad(), global_seed(0):
        module(x)


def fault_in(layer: ModuleLayer, input_shape: Shape, passes: Sequence[tuple[bool, int]]) -> str | None:
    """Runs each pass, given as (training, batch size), twice. Returns the first failure, or None."""
    x, earlier = sample_inputs(2, input_shape)[None], dict[tuple[bool, int], Tensor]()
    for training, batch in [*passes, *passes]:
        try:
            features = _pass(layer, x[:, :batch], training).detach()
        except Exception as error:
            mode = "training" if training else "evaluation"
            return f"fails in {mode} mode, on a batch of {batch}: {summary_of(error)}"
        if not torch.allclose(
            earlier.setdefault((training, batch), features), features, atol=1e-6, equal_nan=True
        ):
            return (
                "fails: the same pass gives different features the second time, so runs would share what it "
                "remembers. Keep state in a buffer (`register_buffer`), and draw random numbers from torch"
            )
    return None


def try_stacking(layer: ModuleLayer, input_shape: Shape) -> None:
    """Tries `vmap` on a layer, and notes whether it can be stacked over runs and over examples."""
    x = sample_inputs(2, input_shape)[None]
    both = torch.cat([x, x.flip(1)])
    layer.stackable_over_examples &= _works(lambda: _example_gradients(layer, both))
    # Without any tensors of a run's own, `vmap` is not used, and would not notice random numbers.
    draws = not layer.names and not torch.equal(*(_pass(layer, x, True, seed) for seed in (0, 1)))
    layer.stackable = not draws and _works(lambda: _pass(layer, both, training=True)) and layer.stackable


def needs_whole_batch(layer: ModuleLayer, input_shape: Shape) -> bool:
    """Returns whether a training pass changes a buffer, or lets one example's features depend on another."""
    x, forward = sample_inputs(5, input_shape)[None], first_forward(layer, 1, training=True)
    before = [each.clone() for each in forward.statistics[layer]]
    with torch.no_grad(), _quiet():
        first = layer.compute(x[:, :3], forward)
    if not all(map(torch.equal, before, forward.statistics[layer])):
        return True
    with torch.no_grad(), _quiet():
        second = layer.compute(x[:, [3, 1, 4]], first_forward(layer, 1, training=True))
    return not torch.allclose(first[:, 1], second[:, 1], atol=1e-6, equal_nan=True)


def measured_costs(layer: ModuleLayer, samples: Tensor) -> tuple[int, int]:
    """Returns one example's activations and multiplications, measured on two `samples`."""
    kept, multiplications = 0, 0

    def count(module: nn.Module, inputs: object, output: object) -> None:
        nonlocal kept, multiplications
        if isinstance(output, tuple):
            output = output[0]
        if isinstance(output, Tensor):
            weights = list(module.parameters(recurse=False))
            kept += output.numel() * output.requires_grad
            multiplications += output.numel() * max(math.prod(each.shape[1:]) for each in weights)

    with ExitStack() as hooks:
        for module in layer.template.modules():
            if next(module.parameters(recurse=False), None) is not None:
                hooks.enter_context(module.register_forward_hook(count))
        _pass(layer, samples[None], training=False)
    return kept // 2, multiplications // 2


def first_forward(layer: ModuleLayer, runs: int, training: bool, seed: int = 0) -> Forward:
    """Returns a pass in which every run has the template's own weights."""
    trained, frozen = trained_and_frozen(layer.template)
    stacked = [torch.stack([(trained | frozen)[name].detach().float()] * runs) for name in layer.names]
    parameters = [each.requires_grad_() for each in stacked[: len(trained)]]
    draws = Draws(Seeds([seed] * runs, CPU)) if training else None
    return Forward({layer: parameters}, {layer: stacked[len(trained) :]}, training=draws)


def _pass(layer: ModuleLayer, x: Tensor, training: bool, seed: int = 0) -> Tensor:
    with torch.enable_grad(), _quiet():
        output = layer.compute(x, first_forward(layer, len(x), training, seed))
        if training and output.requires_grad:
            output.sum().backward()
    return output


def _example_gradients(layer: ModuleLayer, x: Tensor) -> None:
    delta = torch.ones_like(_pass(layer, x[:1], training=False)).expand(len(x), -1, -1)
    layer.gradient_powers(Tap(layer, x, delta, first_forward(layer, len(x), training=False)), [delta], 2)


def _works(attempt: Callable[[], object]) -> bool:
    try:
        with _quiet():
            attempt()
    except Exception:
        return False
    return True


@contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
