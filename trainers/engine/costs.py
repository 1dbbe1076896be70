"""Rough costs of a run, for packing and for estimates of the time left."""

import math
from dataclasses import dataclass

from trainers.data.dataset import DatasetInfo
from trainers.data.validation import held_out_size
from trainers.engine.config import Config, example_cost
from trainers.engine.pass_limits import pass_limits
from trainers.engine.plain.method import PlainAdapter
from trainers.engine.python_state import is_users_code
from trainers.models import BACKBONES
from trainers.models.network import Network
from trainers.models.pretrained import Pretrained
from trainers.models.resnet import ResNet18, ResNet32
from trainers.ops.convolution import faster_on_streams
from trainers.ops.graphs import Graphs
from trainers.seeds import CPU

# Beyond about this many weights and activations, a larger pack is no faster on a CPU.
_NUMBERS_IN_A_CPU_PACK = 5_000_000
_RUNS_IN_A_CPU_PACK, _RUNS_IN_A_GPU_PACK = 64, 256
# A weight comes with gradients, moments, a method's state and temporaries. An activation comes with the
# copies that the backward pass keeps.
_BYTES_PER_WEIGHT, _BYTES_PER_ACTIVATION = 4 * 12, 4 * 6
# Statistics include a run's own frozen weights. The model holds one copy, and a teacher may hold another.
_BYTES_PER_STATISTIC = 4 * 2
# Weights, two moments and a method's two tensors, held as bytes and again as tensors while they are read.
_CHECKPOINT_BYTES_PER_WEIGHT = 4 * 5 * 2
# A pretrained model's pass holds about this many tensors of the size of its widest layer's output at once.
_WIDEST_AT_ONCE = 4
# The allocator holds more than is in use, as freed blocks do not always fit the next request.
_ALLOCATOR_FACTOR = 1.3
# Runs over one pretrained trunk are no faster in a CPU's pack, but they load the trunk only once.
_RUNS_OVER_A_TRUNK_ON_A_CPU = 8
# Four tensors of the logits that `ops.tokens` makes at a time.
_CPU_LOGIT_BYTES, _GPU_LOGIT_BYTES = 2**27, 2**31
# On a GPU, recorded steps keep their gradients and temporaries in a memory pool of their own.
_RECORDED_BYTES_PER_WEIGHT = 4 * 4
# Checking a recorded step copies all that it writes twice: weights, two moments and a method's two tensors.
_COPIES_IN_A_CHECK, _WRITTEN_BYTES_PER_WEIGHT = 2, 4 * 5
# The libraries' workspaces on a pack's stream, and the blocks that the allocator holds for it.
_GPU_BYTES_PER_PACK = 2**28
# In multiplications, for each step of a pretrained model.
_COST_OF_A_MODULE, _COST_OF_A_FROZEN_BYTE = 4e6, 5
# Recording and checking cost each pack about 8 eager steps in each task. In tasks with fewer steps than
# this, a pack for each run is not worth that cost.
_STEPS_THAT_REPAY_A_PACK = 500


@dataclass(frozen=True)
class Footprint:
    """What a pack needs of a GPU worker."""

    gpu_bytes: int
    host_bytes: int
    data_key: str
    # Whether the pack can pause, and so share its worker with others. A plain method cannot pause. Nor can
    # a user's model, as all packs would share one instance of it.
    pauses: bool


def footprint(config: Config, info: DatasetInfo, runs: int) -> Footprint:
    return Footprint(
        _GPU_BYTES_PER_PACK + shared_bytes(config, info, on_gpu=True) + runs * gpu_run_bytes(config, info),
        shared_bytes(config, info)
        + runs * _CHECKPOINT_BYTES_PER_WEIGHT * _state_size(config, _network(config, info)),
        config.data_key,
        pauses=not issubclass(config.method_class, PlainAdapter) and config.model_name in BACKBONES,
    )


def pack_size(
    config: Config,
    info: DatasetInfo,
    gpu_bytes: int | None,
    largest: int | None = None,
    host_bytes: int | None = None,
) -> int:
    """Returns the most runs that should share a pack: `largest` if given, unless they cannot be stacked."""
    network = _network(config, info)
    if not network.backbone.stackable or issubclass(config.method_class, PlainAdapter):
        return 1
    shared, own = shared_bytes(config, info), run_bytes(config, info)
    state = _state_size(config, network)
    if gpu_bytes is None and isinstance(network.backbone, Pretrained):
        fitting = max(_NUMBERS_IN_A_CPU_PACK * _BYTES_PER_ACTIVATION // own, _RUNS_OVER_A_TRUNK_ON_A_CPU)
        fitting = min(fitting, _RUNS_IN_A_CPU_PACK)
        own *= 2  # the real need may be twice the estimate, and a smaller pack is hardly slower
    elif gpu_bytes is None:
        activations = sum(layer.activations for layer in network.layers) * _batch_size(config)
        activations += _methods_activation_bytes(config, network) // _BYTES_PER_ACTIVATION
        fitting = min(_NUMBERS_IN_A_CPU_PACK // (state + activations), _RUNS_IN_A_CPU_PACK)
    else:
        free = gpu_bytes - shared_bytes(config, info, on_gpu=True)
        fitting = min(free // gpu_run_bytes(config, info), _RUNS_IN_A_GPU_PACK)
    if host_bytes is not None:
        on_host = _CHECKPOINT_BYTES_PER_WEIGHT * state + (own if gpu_bytes is None else 0)
        fitting = min(fitting, (host_bytes - shared) // on_host)
    return largest or max(1, fitting)


def is_faster_alone_on_a_gpu(config: Config, info: DatasetInfo, seed: int) -> bool:
    """Returns whether these runs are faster on separate CUDA streams than as one pack.

    That holds only for recorded steps. A user's method may not be recordable, so it stays in a pack.
    """
    method, steps = config.method_class, config.steps_by_task(info, seed, with_phases=False)
    return (
        isinstance(_network(config, info).backbone, ResNet18 | ResNet32)
        and faster_on_streams(dict(config.model)["width"], config.train.precision)
        and sum(steps) >= _STEPS_THAT_REPAY_A_PACK * len(steps)
        and Graphs(CPU).switched_on
        and not (method.never_recorded or is_users_code(method))
    )


def run_bytes(config: Config, info: DatasetInfo) -> int:
    """Returns the memory that one more run takes on its device, without recorded steps."""
    network = _network(config, info)
    return (
        _BYTES_PER_WEIGHT * network.size
        + _BYTES_PER_STATISTIC * network.statistics_size
        + config.method_class.state_bytes(config.method, network)
        + _activation_bytes(config, info, network)
    )


def gpu_run_bytes(config: Config, info: DatasetInfo) -> int:
    """Returns the memory that one more run takes on a GPU, where its steps are recorded and checked."""
    network = _network(config, info)
    recorded = _RECORDED_BYTES_PER_WEIGHT * network.size + _activation_bytes(config, info, network)
    checked = _COPIES_IN_A_CHECK * (
        _WRITTEN_BYTES_PER_WEIGHT * network.size + config.method_class.state_bytes(config.method, network)
    )
    return run_bytes(config, info) + recorded + checked


def shared_bytes(config: Config, info: DatasetInfo, on_gpu: bool = False) -> int:
    """Returns the memory that a pack takes once, however many runs it has."""
    logits = (_GPU_LOGIT_BYTES if on_gpu else _CPU_LOGIT_BYTES) if config.generates else 0
    return logits + sum(layer.shared_bytes for layer in _network(config, info).layers)


def examples_evaluated(config: Config, info: DatasetInfo, seed: int, tasks: int) -> int:
    """Estimates the examples that one run evaluates over `tasks` tasks, for its matrices and curves."""
    benchmark = config.benchmark
    held_out = sum(held_out_size(benchmark, size) for size in info.class_sizes)
    per_task = (info.test_size + held_out) * sum(benchmark.widths) / benchmark.tasks / len(info.class_sizes)
    if benchmark.has_groups:  # each task has its own share of the examples
        per_task = (info.test_size + held_out) / len(info.groups)
    steps = config.steps_by_task(info, seed, with_phases=False)[:tasks]
    rows = [1 + (count / config.train.eval_every if config.train.eval_every else 0) for count in steps]
    if config.train.evaluate == "current":
        return round(per_task * sum(rows))
    if benchmark.scenario == "class":  # there, only the tasks begun so far are evaluated
        return round(per_task * sum(count * begun for begun, count in enumerate(rows, 1)))
    return round(per_task * benchmark.tasks * (1 + sum(rows)))


def _network(config: Config, info: DatasetInfo) -> Network:
    return config.network(config.encoded_info(info))


def _state_size(config: Config, network: Network) -> int:
    """Returns the size of a run's state, counted in weights."""
    of_method = config.method_class.state_bytes(config.method, network) // _BYTES_PER_WEIGHT
    return network.size + network.statistics_size + of_method


def _activation_bytes(config: Config, info: DatasetInfo, network: Network) -> int:
    if isinstance(network.backbone, Pretrained):
        return _pretrained_activation_bytes(config, info, network, network.backbone)
    # Replay and importance passes take larger batches than plain steps do.
    examples = max(2 * _batch_size(config), 256)
    examples = min(examples, 2 * (config.train.micro_batch or examples))
    activations = sum(layer.activations for layer in network.layers) * examples
    return _BYTES_PER_ACTIVATION * activations + _methods_activation_bytes(config, network)


def _pretrained_activation_bytes(
    config: Config, info: DatasetInfo, network: Network, backbone: Pretrained
) -> int:
    """Returns the memory that a training step or an evaluation needs, whichever is more."""
    batch, limits = _batch_size(config), pass_limits(config.train, network)
    costs = backbone.example_costs(info, batch, longest=True)
    # A method with a higher `relative_cost` adds replayed examples to a step, or makes several passes.
    more_passes = min(max(config.method_class.relative_cost - 1, 0), 2)
    more = getattr(config.method, "replay_batch", None) or batch
    in_step = batch + more_passes * more
    at_once = math.ceil(min(in_step, (limits.training or in_step) * (1 + more_passes)))
    kept = at_once * costs.kept_bytes + config.method_class.activation_bytes(config.method, network, at_once)
    if limits.checkpointing:  # one block's activations and their gradients, and each block's input
        kept = int(kept * min(1 / backbone.blocks + 1 / 8, 1))
    working = _WIDEST_AT_ONCE * costs.widest_bytes
    # Generation is evaluated a few tokens at a time.
    evaluated = 1 if config.generates else limits.evaluation or batch
    training = kept + at_once * working + in_step * costs.output_bytes
    return int(_ALLOCATOR_FACTOR * max(training, evaluated * working))


def _methods_activation_bytes(config: Config, network: Network) -> int:
    return config.method_class.activation_bytes(config.method, network, _batch_size(config))


def _batch_size(config: Config) -> int:
    first: int = config.train.first_task.given().get("batch_size", 0)
    return max(config.train.batch_size, first)


def step_cost(config: Config, info: DatasetInfo) -> float:
    """Estimates a step's cost in multiplications: its products, passes over the weights, and overhead."""
    network = _network(config, info)
    step = 3 * example_cost(config, info) * config.train.batch_size + 50 * network.size + 2e6
    # Add the Python overhead of its modules, and reading its frozen weights.
    if isinstance(network.backbone, Pretrained):
        step += _COST_OF_A_MODULE * len(network.backbone.activation_names)
        step += _COST_OF_A_FROZEN_BYTE * sum(layer.shared_bytes for layer in network.layers)
    return config.method_class.relative_cost * step
