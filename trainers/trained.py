"""A run's weights as an ordinary `torch.nn.Module`."""

import copy
import json
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainers.config.options import OptionError, nested
from trainers.data.benchmark import Benchmark
from trainers.data.column_encoding import Column, encode
from trainers.data.dataset import DatasetInfo
from trainers.data.stream import TRANSFORMS
from trainers.data.transforms import Transform
from trainers.engine.config import Run, heads_for
from trainers.engine.kept_examples import task_labels
from trainers.engine.plain.parts import PlainNetwork
from trainers.engine.predictor import Predictor, tasks_seen
from trainers.engine.saving import own_predict
from trainers.engine.saving.weights import sample_inputs, scores_agree
from trainers.files import tensor_file
from trainers.files.unpickling import UnsafePickle
from trainers.importing import import_class, summary_of
from trainers.models import find_backbone
from trainers.models.language.decoding import answer
from trainers.models.language.model import LanguageModel
from trainers.models.mlp import Identity
from trainers.models.network import Network
from trainers.models.pretrained import precision_of
from trainers.sections import config_from_params
from trainers.seeds import Seeds

_TOLERANCE_ON_ANOTHER_MACHINE = 0.05
_WHERE_THE_CODE_IS = "The sweep's folder `code` holds the modules that it was trained with"


class UnlearnedTask(ValueError):
    """An error for a task that the loaded weights have not learned, and their method cannot score."""


class TrainedModel(nn.Module):
    """A loaded winner. It predicts as its method did after `tasks_learned` tasks.

    Attributes:
        networks: One network, or one for each member or task. Each has `features` and `output`, and
            standardises its inputs.
        encoder: The frozen pretrained model, if the networks were trained on its cached features.
        parts: What the method added, or the modules among a plain method's attributes.
        params: The run's configuration.
        seed: The run's seed.
        options: The run's `model` section.
        info: What is known of the dataset.
        peak: The dataset's value that stands for 1, such as 255. Earlier releases did not keep it.
        tasks_learned: The number of tasks that these weights have learned.
        classes: Each task's classes in the order of its outputs, as positions among the sorted labels.
        labels: The same classes, as the data's files name them.
        groups: Each task's group, in a `groups` stream.
        columns: A table's input columns, in order. It is empty for weights of format 1.
        encoding: How these columns become inputs. None for images, texts and weights of earlier releases.
        targets: The name of each output, in regression and multilabel. `classes` and `labels` are then empty.
    """

    moments: Tensor | None
    networks: nn.ModuleList
    parts: nn.Module

    def __init__(self, content: bytes) -> None:
        super().__init__()
        tensors, manifest = tensor_file.read(content)
        if manifest["version"] > tensor_file.FORMAT_VERSION:
            raise ValueError("a newer release of sweeper wrote it")
        if "outline" not in manifest:
            raise ValueError("it is a checkpoint, and not a run's final weights")
        self.params: dict[str, Any] = manifest["params"]
        self.seed: int = manifest["seed"]

        sections = nested(self.params)
        benchmark = self._benchmark = Benchmark.model_validate(sections["benchmark"])
        info = DatasetInfo.from_json(manifest["outline"])
        self.info, self.generates = info, benchmark.problem_class.generates
        self.peak: float | None = manifest.get("peak")
        self.tasks_learned: int = manifest.get("tasks_learned", benchmark.tasks)
        self._heads = heads_for(benchmark, info)
        self._stored_shape = info.raw_shape if info.encoded else info.shape
        self._shape = benchmark.input_shape(info)
        self._transforms: dict[torch.device, Transform] = {}
        self.targets, self._target_moments = list(info.target_names), manifest.get("target_moments")
        self.classes = [] if self.targets else benchmark.task_classes(info, self.seed)
        self.labels = [] if self.targets else task_labels(benchmark, info, self.seed)
        self.groups, self.columns = benchmark.group_names(info), list(info.columns)
        self.encoding: list[Column] | None = json.loads(info.encoding) if info.encoding else None
        self.register_buffer("moments", manifest["moments"] and torch.tensor(manifest["moments"]))

        kind = find_backbone(sections["model"].pop("name"), self.generates)
        self.options = options = kind.stored_options(sections["model"])
        with torch.random.fork_rng([]):  # new layers draw weights
            self.encoder = copy.deepcopy(options.encoder()) if info.encoded == "features" else None
            backbone = (Identity if self.encoder else kind)(self._shape, options)
            if manifest["version"] == 1:
                backbone = backbone.unshared()
            elif manifest["shared"] != backbone.checksum:
                raise ValueError("the model's frozen weights are not those that it was trained with")
            self._own_predict: nn.Module | None = None
            if "method_state" in manifest:
                self._load_method(manifest, tensors, info)
            else:
                self._load_predictor(manifest, tensors, Network(backbone, self._heads, kind.head(options)))
        self.eval()
        self.cannot_be_scored = self.cannot_predict = self._fault_in(manifest, tensors)
        # The persistence baseline can be scored on a stream, but a caller's inputs lack the previous label.
        if manifest.get("needs_previous_label"):
            self.cannot_predict = f"{self.params['method.name']} predicts from the previous row's label"

    def forward(self, x: Any, task: int | None = None) -> Tensor:
        """Returns the scores, [batch, outputs]. Call it as `model(x, task)`.

        `x` holds rows as they are in the data, images with pixels in [0, 1], or texts. Under `normalize` the
        model standardises them itself. Only the task scenario needs `task`, counted from 0. In regression the
        scores are predictions in the target's units, as float64.
        """
        _refuse_if_predictions_differ(self.cannot_predict)
        if self.generates:
            raise ValueError("a language model answers prompts. Call `model.generate(prompts)`")
        if self._benchmark.scenario == "task":
            if task is None:
                raise ValueError("in the task scenario, call it as model(x, task)")
            self._require_task(task)
        if self._stored_shape and not isinstance(x, Tensor):
            raise ValueError(f"x must be a float32 tensor, and is a {type(x).__name__}")
        if not isinstance(x, Tensor):  # texts, and not their tokens
            device = next(self.parameters()).device
            x = self.options.encoder().tokens([x] if isinstance(x, str) else x).to(device)
        if self.encoder:
            with precision_of(self.options, x.device):
                x = self.encoder(_in_precision_of(self.encoder, x)).float()
        if self.moments is not None and len(self._shape) == 1:
            x = _standardised(x, self.moments)
        x = _in_precision_of(self.networks, x)  # after standardising, or a large mean would lose digits
        outputs = self.outputs_for_stream(x, task if self._benchmark.scenario == "task" else None)
        return self._benchmark.problem_class(self._target_moments, outputs.device).scores(outputs)

    def generate(self, prompts: str | Sequence[str], max_new_tokens: int | None = None) -> list[str]:
        """Returns a language model's greedy answer to each prompt. The limit is 128 tokens by default."""
        _refuse_if_predictions_differ(self.cannot_predict)
        model = self.language_model
        return answer(
            model.trunk,
            model.prompting,
            [prompts] if isinstance(prompts, str) else list(prompts),
            max_new_tokens,
        )

    @property
    def language_model(self) -> LanguageModel:
        """The language model, in generation.

        Its `trunk` is transformers' model; `prompting` has the `tokenizer`.
        """
        if not self.generates:
            raise ValueError(f"this is a model for {self._benchmark.problem}, and not for generation")
        networks: Any = self.networks
        return cast(LanguageModel, networks[0].features[0])

    def encode(self, table: Any) -> Tensor:
        """Returns the inputs for a data frame or a dict of columns, as in `model(model.encode(rows))`."""
        if not self.encoding:
            raise ValueError("this model has no encoding of a table's columns. Give it a tensor, or texts")
        return torch.from_numpy(encode(self.encoding, table))

    def outputs_for_stream(self, x: Tensor, task: int | None) -> Tensor:
        """Returns the active outputs, unscaled, for inputs as a stream gives them to `predict`."""
        _refuse_if_predictions_differ(self.cannot_be_scored)
        if task is not None and not isinstance(task, Tensor) and task >= self.tasks_learned:
            with suppress(IndexError):  # a method may have a network, or class means, for each task learned
                if (outputs := self._scores(x, task)).shape[1] == self._heads.widths[task]:
                    return outputs
            raise UnlearnedTask(f"its method has no network for task {task} before it learns it")
        outputs = self._scores(x, task)
        if self._benchmark.scenario != "class" or self._benchmark.overlap:
            return outputs
        return outputs[:, : self._heads.classes_before(self.tasks_learned)]

    @property
    def has_own_predict(self) -> bool:
        """Whether the scores come from the method's own `predict` instead of from `networks`."""
        return self._own_predict is not None

    def as_task(self, x: Tensor, task: int | Tensor) -> Tensor:
        """Returns the dataset's examples as this task shows them: padded, permuted, rotated, and so on.

        `x` is float32: rows, or [batch, channels, height, width]. Rows that are both normalized and permuted
        come back as float64.
        """
        benchmark, shape = self._benchmark, self._stored_shape
        if not shape:  # texts are passed on unchanged
            return x
        if not isinstance(x, Tensor) or x.dtype != torch.get_default_dtype() or x.shape[1:] != shape:
            raise ValueError(f"x must be a float32 tensor of shape [batch, {', '.join(map(str, shape))}]")
        self._require_task(task)
        x = F.pad(x, [benchmark.pad] * 4) if benchmark.pad else x
        if not (kind := TRANSFORMS.get(benchmark.stream)):
            return x
        if x.device not in self._transforms:
            self._transforms[x.device] = kind(self._shape, benchmark, Seeds([self.seed], x.device))
        transform, numbers = self._transforms[x.device], torch.arange(x.shape[0], device=x.device)[None]

        def shown(inputs: Tensor) -> Tensor:
            return transform(inputs[None].contiguous(), numbers.new_zeros(1, 1) + task, numbers)[0]

        if self.moments is None or len(self._shape) != 1:
            return shown(x)
        # A stream permutes rows after it has standardised them. So each value is put on the scale of the
        # column that it moves to, in float64, as the scales of two columns may be far apart.
        mean, deviation = self.moments.to(x.device, torch.float64)
        return shown((x - mean) / deviation).mul(deviation).add(mean)

    def _scores(self, x: Tensor, task: int | None) -> Tensor:
        """Returns the scores of inputs as a stream gives them: rows standardised, and images not."""
        if self._own_predict:
            scores: Tensor = self._own_predict(x, task)
            return scores
        networks: Any = self.networks
        if self.moments is not None:
            x = _standardised(x, self.moments) if len(self._shape) == 3 else x
            networks = nn.ModuleList(_with_features(each, each.features.inner) for each in networks)
        return self._predictor.scores(replace(self._loaded, networks=networks), x, task)

    def _load_predictor(self, manifest: Any, tensors: dict[str, Tensor], network: Network) -> None:
        reference = manifest.get("predictor")
        self._predictor: type[Predictor] = import_class(reference, Predictor, "") if reference else Predictor
        seen = tasks_seen(self.params, self.tasks_learned)
        self._loaded = replace(self._predictor.load(tensors, network), tasks_seen=seen)
        self.networks, self.parts = self._standardising(self._loaded.networks), self._loaded.parts

    def _load_method(self, manifest: Any, tensors: dict[str, Tensor], info: DatasetInfo) -> None:
        try:
            run, outline = (
                Run(config_from_params(self.params), self.seed),
                own_predict.Outline(info, manifest["moments"], self._target_moments),
            )
            winner = own_predict.Saved(
                run, outline, manifest["method_state"], tensors, self.tasks_learned
            ).module()
        except (UnsafePickle, OptionError):
            raise
        except Exception as error:
            problem = (
                f"the present code of {self.params['method.name']} cannot restore it: {summary_of(error)}"
            )
            raise ValueError(f"{problem}. {_WHERE_THE_CODE_IS}") from error
        self._own_predict = winner
        if isinstance(winner, own_predict.PackedWinner):
            self.networks, self.parts = self._standardising(winner.bare_networks()), nn.Module()
            return
        self.networks, self.parts = nn.ModuleList([winner.method.model]), winner.parts
        # A `PlainNetwork` standardises images itself, but not a table's rows.
        if isinstance(winner.method.model, PlainNetwork) and len(self._shape) == 1:
            self.networks = self._standardising(self.networks)

    def _standardising(self, networks: nn.ModuleList) -> nn.ModuleList:
        if (moments := self.moments) is None:
            return networks
        return nn.ModuleList(_with_features(each, Standardising(each.features, moments)) for each in networks)

    def _fault_in(self, manifest: Any, tensors: dict[str, Tensor]) -> str | None:
        """Returns why the loaded model's scores would differ from its run's, or None."""
        if not manifest.get("predicts_as_trained", True):
            return (
                f"an earlier release kept only the bare network of {self.params['method.name']}. "
                "Train its cell again with `--redo`, or use `networks[0]` for the bare network"
            )
        if "cannot_predict" in manifest:
            return f"{manifest['cannot_predict']}. `networks[0]` is its bare network"
        if "sample_scores" in tensors and not self._scores_the_sample_as(tensors["sample_scores"]):
            return (
                f"the code of its method or model has changed, or a file that it reads. {_WHERE_THE_CODE_IS}"
            )
        return None

    @torch.no_grad()
    def _scores_the_sample_as(self, stored: Tensor) -> bool:
        with suppress(Exception):  # code that raises here will show its error when the model is called
            scores = self._scores(
                sample_inputs(self._shape), 0 if self._benchmark.scenario == "task" else None
            )
            return scores_agree(scores, stored, _TOLERANCE_ON_ANOTHER_MACHINE)
        return True

    def _require_task(self, task: int | Tensor) -> None:
        if not isinstance(task, Tensor) and task not in range(self._benchmark.tasks):
            raise ValueError(f"the tasks go from 0 to {self._benchmark.tasks - 1}")


class Standardising(nn.Module):
    """Standardises its inputs, and passes them to `inner`, whose layers it also gives by their numbers."""

    moments: Tensor

    def __init__(self, inner: Any, moments: Tensor) -> None:
        super().__init__()
        self.inner = inner
        self.register_buffer("moments", moments, persistent=False)

    def forward(self, x: Tensor) -> Any:
        return self.inner(_standardised(x, self.moments))

    def __getitem__(self, index: Any) -> Any:
        return self.inner[index]

    def __len__(self) -> int:
        return len(self.inner)


def _refuse_if_predictions_differ(reason: str | None) -> None:
    if reason:
        raise ValueError(f"this model would not predict as its run was scored: {reason}")


def _in_precision_of(module: nn.Module, x: Tensor) -> Tensor:
    """Converts float64 inputs, as pandas and NumPy give them, unless the module's weights are float64 too."""
    if x.dtype != torch.float64 or any(each.dtype == x.dtype for each in module.parameters()):
        return x
    return x.float()


def _standardised(x: Tensor, moments: Tensor) -> Tensor:
    mean, deviation = moments[:, :, None, None] if x.dim() > 2 else moments
    return x.sub(mean).div(deviation).to(moments.dtype)


def _with_features(network: Any, features: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict(features=features, output=network.output))
