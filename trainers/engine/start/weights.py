"""Maps an earlier winner's weights to a run's network, inputs and outputs."""

from collections.abc import Sequence

import torch
from pydantic import ValidationError
from torch import Tensor

from trainers.data.benchmark import Benchmark
from trainers.data.dataset import Dataset, DatasetInfo
from trainers.engine.config import Config, backbone_for, built_backbone, heads_for
from trainers.engine.kept_examples import task_labels
from trainers.engine.start.inputs import input_change
from trainers.engine.start.source import init_error, source_named
from trainers.layers.base import Layer
from trainers.layers.linear import Linear
from trainers.layers.module import ModuleLayer
from trainers.models import find_backbone
from trainers.models.network import Network
from trainers.models.pretrained import Pretrained

# These keys may differ between the source and the run. A pretrained model is identified by its `revision`.
_MAY_DIFFER = ("init", "source", "precision")


class Start:
    """The starting weights of a pack, from `model.init`. Raises `OptionError` if they do not fit its runs."""

    def __init__(self, config: Config, dataset: Dataset, seeds: Sequence[int]) -> None:
        self._source = source = source_named(str(config.init))
        benchmark, info = config.benchmark, config.encoded_info(dataset.info)
        self._network, self._old_network = config.network(info), self._network_of_the_source(config)
        moments = benchmark.moments(dataset, seeds[0])
        self._inputs = input_change(source, info, benchmark.input_shape(info), moments)
        self._target_moments = benchmark.target_moments(dataset)
        self._require_the_same_problem(benchmark)
        self._rewritten = self._layer_to_rewrite(config, dataset)
        self._require_the_same_shapes()
        units = _units_by_label(source.benchmark, source.info, source.seed)
        self._matches = [_matching_units(benchmark, info, seed, units) for seed in seeds]

    def fill(self, weights: Tensor, statistics: Tensor, member: int) -> None:
        """Overwrites newly drawn weights and statistics, [runs, ...], with all that the source has for them.

        If an ensemble has more members than the source, the extra ones keep their random heads, to differ.
        """
        members, network = self._source.members, self._network
        old = self._tensors_of(*members[member % len(members)])
        parameters, kept = network.split(weights), network.split_statistics(statistics)
        for layer, old_layer in self._pairs():
            values = old[old_layer]
            if isinstance(layer, ModuleLayer) and isinstance(old_layer, ModuleLayer):
                by_name = dict(zip(old_layer.names, values, strict=True))  # format 1 has frozen ones too
                values = [by_name[name] for name in layer.names]
            for tensor, value in zip(parameters[layer] + kept[layer], values, strict=True):
                tensor.copy_(value)
        if member < len(members) and network.output.shapes:
            self._fill_head(parameters[network.output], old[self._old_network.output])

    def _pairs(self) -> list[tuple[Layer, Layer]]:
        """Pairs each layer of the backbone with the source's layer. A frozen source has no layers."""
        old = self._old_network.backbone.layers
        return list(zip(self._network.backbone.layers, old, strict=True)) if old else []

    def _tensors_of(self, weights: Tensor, statistics: Tensor) -> dict[Layer, list[Tensor]]:
        network = self._old_network
        parameters, kept = network.split(weights[None]), network.split_statistics(statistics[None])
        tensors = {layer: [each[0] for each in parameters[layer] + kept[layer]] for layer in network.layers}
        if self._rewritten:
            tensors[self._rewritten] = self._inputs.applied_to(*tensors[self._rewritten])
        return tensors

    def _fill_head(self, head: list[Tensor], old_head: list[Tensor]) -> None:
        is_linear = isinstance(self._network.output, Linear)
        if not is_linear:
            head[1].copy_(old_head[1])  # a cosine head has one scale in the place of the biases
        for run, matches in enumerate(self._matches):
            new, old = list(matches), list(matches.values())
            weight, bias = old_head[0][old], old_head[1][old] if is_linear else None
            if bias is not None and self._target_moments and self._source.target_moments:
                old_mean, old_deviation = _of_units(self._source.target_moments, old)
                mean, deviation = _of_units(self._target_moments, new)
                weight = weight * (old_deviation / deviation)[:, None]
                bias = bias * (old_deviation / deviation) + (old_mean - mean) / deviation
            head[0][run, new] = weight.to(head[0])
            if bias is not None:
                head[1][run, new] = bias.to(head[1])

    def _network_of_the_source(self, config: Config) -> Network:
        source, section = self._source, dict(self._source.model)
        if (name := section.pop("name")) != config.model_name:
            raise init_error(source.name, f"holds the model {name}, and this run has {config.model_name}")
        kind = find_backbone(name, source.benchmark.problem_class.generates)
        try:
            options = kind.stored_options(section)
        except ValidationError as error:
            raise init_error(source.name, f"has options that the present code of {name} refuses") from error
        then, now = options.shared(), config.model.shared()
        is_pretrained = isinstance(options, Pretrained.Options)
        was_frozen = is_pretrained and options.is_fixed
        free = [*(_MAY_DIFFER if is_pretrained else ["init"]), *["frozen", "lora"] * was_frozen]
        for key in (key for key in now | then if key not in free and then.get(key) != now.get(key)):
            problem = f"was trained with model.{key}: {then.get(key)}, and this run has {now.get(key)}"
            raise init_error(source.name, problem)
        if was_frozen:  # then only its head was trained
            backbone = built_backbone("linear", "{}", (config.model.encoder().feature_size,))  # type: ignore[attr-defined]
        else:
            backbone = backbone_for(name, config.model, source.benchmark, source.info)
        if source.version == 1:
            backbone = backbone.unshared()
        elif not is_pretrained and source.checksum != backbone.checksum:
            raise init_error(source.name, f"was trained with other frozen weights than {name} has now")
        return Network(backbone, heads_for(source.benchmark, source.info), kind.head(options))

    def _require_the_same_problem(self, benchmark: Benchmark) -> None:
        source = self._source
        if source.benchmark.problem != benchmark.problem:
            problem = f"was trained for {source.benchmark.problem}, and this run is for {benchmark.problem}"
            raise init_error(source.name, problem)
        if source.target_moments != self._target_moments and not isinstance(self._network.output, Linear):
            raise init_error(source.name, "scaled its targets differently, which a cosine head cannot follow")

    def _layer_to_rewrite(self, config: Config, dataset: Dataset) -> Layer | None:
        """Returns the source's first layer, if it has to take other inputs than it did."""
        source, change, first = self._source, self._inputs, self._old_network.layers[0]
        if isinstance(config.model, Pretrained.Options):  # a pretrained model prepares its inputs itself
            return None
        then, now = source.benchmark.input_shape(source.info), config.benchmark.input_shape(dataset.info)
        if then != now and change.links is None:
            raise init_error(
                source.name, f"takes inputs of the shape {list(then)}, and this run has {list(now)}"
            )
        if len(now) == 1 and source.peak not in (None, dataset.peak):
            problem = (
                f"divided its features by {source.peak:g}, and this run divides them by {dataset.peak:g}"
            )
            raise init_error(source.name, f"{problem}. Save both datasets with the same type")
        if change.links is None and not change.rescales:
            return None
        # A table's features are permuted after they are scaled, so a weight's column no longer has one scale.
        is_permuted = len(now) == 1 and "permuted" in (source.benchmark.stream, config.benchmark.stream)
        if isinstance(first, Linear) and not is_permuted:
            return first
        if change.links is not None:
            difference = "had its columns in another order, or with other categories or medians"
        else:
            difference = f"scaled its inputs differently (benchmark.normalize: {source.benchmark.normalize})"
        raise init_error(
            source.name,
            f"{difference}. Only the first layer of `mlp` or `linear` can be rewritten for that, in a stream "
            "that permutes no table. `normalize: true` takes its moments from each run's own data",
        )

    def _require_the_same_shapes(self) -> None:
        old, (weights, statistics) = self._old_network, self._source.members[0]
        if (old.size, old.statistics_size) != (len(weights), len(statistics)):
            problem = f"has {len(weights):,} weights, and the present code of its model has {old.size:,}"
            raise init_error(self._source.name, problem)


def _labels_by_unit(benchmark: Benchmark, info: DatasetInfo, seed: int) -> list[tuple[int, object, str]]:
    """Returns each output unit with a task that uses it, and its label or target there."""
    heads, tasks = heads_for(benchmark, info), benchmark.group_names(info) or range(benchmark.tasks)
    return [
        (place + (0 if heads.scenario == "domain" else heads.classes_before(task)), tasks[task], str(label))
        for task, labels in enumerate(task_labels(benchmark, info, seed))
        for place, label in enumerate(labels)
    ]


def _units_by_label(benchmark: Benchmark, info: DatasetInfo, seed: int) -> dict[object, int]:
    """Returns the unit of each (task, label). A label alone gives its unit in the last task that has it."""
    found = _labels_by_unit(benchmark, info, seed)
    return {label: unit for unit, _, label in found} | {(task, label): unit for unit, task, label in found}


def _matching_units(
    benchmark: Benchmark, info: DatasetInfo, seed: int, old_units: dict[object, int]
) -> dict[int, int]:
    """Returns, for each output unit whose label the source knows, the source's unit."""
    matches: dict[int, int] = {}
    for unit, task, label in _labels_by_unit(benchmark, info, seed):
        if label in old_units:
            matches.setdefault(unit, old_units.get((task, label), old_units[label]))
    return matches


def _of_units(moments: Sequence[Sequence[float]], units: list[int]) -> Tensor:
    """Returns the mean and the deviation of each unit's target. Every head has a unit for each target."""
    return torch.tensor(moments, dtype=torch.float64)[:, [unit % len(moments[0]) for unit in units]]
