"""The full configuration of a run."""

import json
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

from trainers.config.options import OptionError, Options, unknown
from trainers.config.train_options import TrainOptions
from trainers.data.benchmark import Benchmark
from trainers.data.dataset import DatasetInfo, Encoded
from trainers.data.splits import TaskSizes
from trainers.data.users_transform import check_transform
from trainers.engine.method import Method
from trainers.engine.pass_limits import check_pass_limits
from trainers.engine.python_state import is_users_code
from trainers.engine.torch_optimizers import check_optimizer, with_class_defaults
from trainers.models import find_backbone
from trainers.models.backbone import Backbone
from trainers.models.language.backbone import Generative
from trainers.models.network import Heads, Network
from trainers.models.pretrained import Pretrained
from trainers.problems import PROBLEMS

_LETTERS_IN_A_TOKEN = 3


@dataclass(frozen=True)
class Allowance:
    """The steps and operations that `train.flops` allows in one task."""

    steps: int | None  # None if the task's length is given in another way
    flops: int  # what the task will then cost


@dataclass(frozen=True)
class Config:
    benchmark: Benchmark
    model_name: str
    model: Backbone.Options
    method_name: str
    method_class: type[Method]
    method: Options
    train: TrainOptions
    allowances: tuple[Allowance, ...] = ()  # one for each task, set by `budget.with_allowances`

    def __post_init__(self) -> None:
        if self.train.outputs is None:
            outputs = self.method_class.default_outputs if self.benchmark.scenario == "class" else "seen"
            object.__setattr__(self, "train", self.train.model_copy(update={"outputs": outputs}))
        if self.generates and type(self.model) is Pretrained.Options:
            given = {key: getattr(self.model, key) for key in self.model.model_fields_set}
            object.__setattr__(self, "model", Generative.Options(**given))
        if not self.trains_first_task:
            train = self.method_class.train_section(self.train, self.method)
            if self.train.flops and not train.flops:  # the method fixes its length, and the budget caps it
                train = train.model_copy(update={"flops": self.train.flops})
            object.__setattr__(self, "train", train)
        if self.method_class.trains_first_task and not self.trains_first_task:
            return  # nothing is trained, so the method's choices for the model do not apply
        omitted = type(self.model).model_fields.keys() - self.model.model_fields_set
        if defaults := {k: v for k, v in self.method_class.default_model_options.items() if k in omitted}:
            object.__setattr__(self, "model", self.model.model_copy(update=defaults))

    @property
    def trains_first_task(self) -> bool:
        """Whether a method that otherwise takes no gradient step trains this model on the first task."""
        is_fixed = self.model_name == "linear" or (
            isinstance(self.model, Pretrained.Options) and self.model.is_fixed
        )
        return self.method_class.trains_first_task and not is_fixed

    @property
    def generates(self) -> bool:
        return self.benchmark.problem_class.generates

    def params(self) -> dict[str, Any]:
        """Returns every setting, defaults included, under dotted keys."""
        sections = {
            "benchmark": self.benchmark.written(),
            "model": {"name": self.model_name} | self.model.written(),
            "method": {"name": self.method_name} | self.method.written(),
            "train": self.train.written(),
        }
        return {
            f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()
        }

    def fitted(self, info: DatasetInfo) -> Self:
        """Returns this configuration, checked against its dataset and with all derived settings filled in."""
        self.check_without_data()
        benchmark = self.benchmark.fitted(info)
        model = self.method_class.model_section(self.model, self.method, benchmark.tasks)
        model = find_backbone(self.model_name, self.generates).fitted(model, info)
        train = with_class_defaults(self.train) if self.train.names_an_optimizer_class else self.train
        fitted = replace(self, benchmark=benchmark, model=model, train=train)
        seen = fitted.encoded_info(info)
        network = fitted.network(seen)
        self.method_class.check(self.method, network, seen)
        check_pass_limits(train, network, self.method_class)
        if self.benchmark.transform:
            check_transform(self.benchmark.transform, self.benchmark.input_shape(info))
        if train.names_an_optimizer_class:
            self._check_optimizer(train, network)
        if train.first_task.names_an_optimizer_class:
            self._check_optimizer(train.at_task(0), network)
        return fitted

    def _check_optimizer(self, train: TrainOptions, network: Network) -> None:
        # A plain method's optimizer gets no trial step: it has its own parameters, and may get a closure.
        check_optimizer(train, None if hasattr(self.method_class, "plain_class") else network.shapes)

    def encoding(self, info: DatasetInfo) -> Encoded | None:
        """Returns what a pretrained model precomputes of this dataset: `features`, `tokens` or None."""
        if info.encoded or not isinstance(self.model, Pretrained.Options):
            return info.encoded
        if self.model.is_fixed and not (self.benchmark.varies_inputs or self.method_class.runs_the_backbone):
            return "features"
        return "tokens" if info.texts else None

    def encoded_info(self, info: DatasetInfo) -> DatasetInfo:
        """Returns the info of the dataset as a sweep's workers get it, after any encoding."""
        if info.encoded or not (encoded := self.encoding(info)):
            return info
        encoder: Any = self.model.encoder()  # type: ignore[attr-defined]
        if self.generates:  # a guess at the mean, for estimates; only the tokenizer can tell the longest
            size = (
                sum(map(len, info.sample_texts)) // max(len(info.sample_texts), 1) // _LETTERS_IN_A_TOKEN + 2
            )
        else:
            size = encoder.feature_size if encoded == "features" else encoder.length
        return replace(info, shape=(size,), in_unit_range=False, encoded=encoded, raw_shape=info.shape)

    @property
    def init(self) -> str | None:
        """The file of starting weights that `model.init` names, if any."""
        return find_backbone(self.model_name).init(self.model)

    @property
    def data_key(self) -> str:
        """A key that is equal for runs that train on the same arrays."""
        if not isinstance(self.model, Pretrained.Options):
            return self.benchmark.data_key
        model = {key: value for key, value in self.model.shared().items() if key not in ("head", "init")}
        return repr(
            [
                self.benchmark.data_key,
                model,
                self.benchmark.varies_inputs,
                self.method_class.runs_the_backbone,
            ]
        )

    def check_without_data(self) -> None:
        benchmark, method = self.benchmark, self.method_class
        self._check_problem()
        if self.generates:
            self._check_generation()
        if self.train.class_weights != "none":
            self._check_class_weights()
        if benchmark.scenario not in method.scenarios:
            served = " or ".join(method.scenarios)
            problem = f"{self.method_name} cannot serve the {benchmark.scenario} scenario, only {served}"
            raise OptionError("method.name", f"{problem}. Give it a variant with a scenario of its own")
        if benchmark.overlap and method.needs_disjoint_tasks:
            problem = f"{self.method_name} needs each class to stay in its task, but `overlap` moves examples"
            raise OptionError("method.name", f"{problem}. Give it a variant with `overlap: 0`")
        for key, values in self._values_per_task().items():
            if len(values) > benchmark.tasks:
                raise OptionError(key, f"has {len(values)} values for {benchmark.tasks} task(s). Remove some")
        if benchmark.normalize and isinstance(self.model, Pretrained.Options):
            raise OptionError(
                "benchmark.normalize", "a pretrained model brings its own normalisation. Use model.normalize"
            )
        if benchmark.task_free:
            self._check_task_free()

    def _check_problem(self) -> None:
        name, method, wanted = self.method_name, self.method_class, self.benchmark.problem
        for stranger in (each for each in method.problems if each not in PROBLEMS):
            raise OptionError(
                "method.name", f"`problems` of {name}: {unknown('problem', stranger, PROBLEMS)}"
            )
        if wanted in method.problems:
            return
        if method.needs_classes and not self.benchmark.problem_class.has_classes:
            problem = f"{name} cannot serve {wanted}, as {method.needs_classes}"
            raise OptionError("method.name", f"{problem}. Choose another method")
        if self.generates and not is_users_code(method):
            problem = f"{name} cannot serve generation, as it needs a model with a fixed set of outputs"
            raise OptionError("method.name", f"{problem}. Choose another method")
        declaration = json.dumps([*method.problems, wanted])[1:-1]
        raise OptionError(
            "method.name",
            f"{name} serves {' and '.join(method.problems)}, not {wanted}. If its loss suits {wanted}, as "
            f"`self.label_loss` does, give its class `problems = ({declaration})`",
        )

    def _check_generation(self) -> None:
        if not isinstance(self.model, Generative.Options):
            advice = "Use {name: pretrained, source: distilbert/distilgpt2, lora: true}, for example"
            raise OptionError("model.name", f"{self.model_name} cannot generate text. {advice}")
        method = self.method_class
        if hasattr(method, "plain_class"):
            raise OptionError(
                "method.name", "a plain method cannot serve generation. Extend `Method` instead"
            )
        if method.predict is not Method.predict and method.predictor is Method.predictor:
            problem = f"answers are decoded from the model that `predictor` gives, and {self.method_name}"
            raise OptionError("method.name", f"{problem} overrides only `predict`. Override `predictor` too")

    def _check_class_weights(self) -> None:
        benchmark = self.benchmark
        obstacles = {
            f"{benchmark.problem} has no classes to count": not benchmark.problem_class.has_classes,
            f"{self.method_name} has its own way to treat classes": not self.method_class.takes_class_weights,
            "a task-free stream hides each task's class sizes": benchmark.task_free,
            "under `overlap`, the few examples of other tasks would outweigh a task's own": benchmark.overlap,
        }
        for obstacle in (text for text, applies in obstacles.items() if applies):
            raise OptionError("train.class_weights", f"cannot act, as {obstacle}. Use `none`")

    def _values_per_task(self) -> dict[str, list[Any]]:
        sections = {"model": self.model, "method": self.method, "train": self.train}
        return {
            f"{name}.{key}": values
            for name, each in sections.items()
            for key, values in each.values_per_task.items()
        }

    def _check_task_free(self) -> None:
        train, advice = self.train, "which `task_free` hides"
        if need := self.method_class.needs_boundaries(self.method):
            raise OptionError(
                "method.name", f"{self.method_name} needs the boundaries between tasks, {advice}. {need}"
            )
        at_boundaries = {
            "train.lr_decay": train.lr_decay != 1,
            "train.reset_optimizer": train.reset_optimizer,
            "train.first_task": train.first_task.given(),
            "train.schedule": train.schedule != "constant",
            "train.warmup": train.warmup,
        }
        for key, used in (at_boundaries | self._values_per_task()).items():
            if used:
                raise OptionError(key, f"acts at the boundaries between tasks, {advice}. Remove it")

    def network(self, info: DatasetInfo) -> Network:
        benchmark, info = self.benchmark, self.encoded_info(info) if info.texts else info
        backbone = backbone_for(self.model_name, self.model, benchmark, info)
        return Network(backbone, heads_for(benchmark, info), backbone.head(self.model))

    def steps_by_task(self, info: DatasetInfo, seed: int, with_phases: bool = True) -> list[int]:
        """Returns a run's training steps in each task. Learning curves leave out the later phases."""
        sizes, first, later = TaskSizes(self.benchmark, info, seed), self.train_in(0), self.train_in(1)
        if not self.allowances:
            first, later = (self._with_estimated_steps(each, info) for each in (first, later))
        examples = self.method_class.examples_per_task(sizes, self.method)
        return [
            train.steps_for(count)
            + with_phases * self.method_class.phase_steps(task, self.method, train, sizes)
            for task, count in enumerate(examples)
            for train in [self.train_in(task) if self.allowances else later if task else first]
        ]

    def train_at(self, task: int) -> TrainOptions:
        """Returns the `train` section as it holds in a task, with its budget still in operations."""
        train = self.train.at_task(task)
        return train.one_pass() if task and self.trains_first_task else train

    def train_in(self, task: int) -> TrainOptions:
        """Returns the `train` section as it holds in a task, with a measured budget turned into steps."""
        train = self.train_at(task)
        if task >= len(self.allowances):
            return train
        return train.model_copy(update={"flops": None}).changed({"steps": self.allowances[task].steps})

    def _with_estimated_steps(self, train: TrainOptions, info: DatasetInfo) -> TrainOptions:
        """Estimates the steps of an unmeasured budget. A step costs three forward passes."""
        if not train.flops or train.epochs or train.steps:
            return train
        step = 6 * example_cost(self, info) * train.batch_size
        return train.changed({"steps": max(int(train.flops / (step * self.method_class.relative_cost)), 1)})

    def steps(self, info: DatasetInfo, seed: int, tasks: int | None = None) -> int:
        """Returns a run's training steps over all its tasks, or over the first `tasks`."""
        return sum(self.steps_by_task(info, seed)[:tasks])

    def pack_key(self, info: DatasetInfo, seed: int) -> str:
        """Returns a key that is equal for runs that can share a pack."""
        benchmark, method = self.benchmark, self.method_class
        shared: list[object] = [self.model_name, self.method_name]
        shared += [section.shared() for section in (benchmark, self.model, self.method, self.train)]
        if benchmark.orders_classes_by_seed:  # the sizes of the tasks may then depend on the seed
            sizes, trains = TaskSizes(benchmark, info, seed), (self.train.at_task(0), self.train)
            any_size = method.handles_padding and all(
                each.steps and each.schedule != "restarts" for each in trains
            )
            examples = None if any_size else [sizes.examples, method.examples_per_task(sizes, self.method)]
            shared += [examples, method.memory_layout(sizes, self.method)]
            if benchmark.normalize is True:  # a pack has one set of moments
                shared.append(benchmark.normalized_by(info, seed))
        return json.dumps(shared, sort_keys=True)


def example_cost(config: Config, info: DatasetInfo) -> int:
    """Returns the multiplications of one example's forward pass."""
    network = config.network(config.encoded_info(info))
    if isinstance(backbone := network.backbone, Pretrained):
        return backbone.example_costs(info, config.train.batch_size).multiplications
    return network.multiplications


def heads_for(benchmark: Benchmark, info: DatasetInfo) -> Heads:
    return Heads(benchmark.scenario, benchmark.outputs_per_task(info), benchmark.problem)


def backbone_for(name: str, options: Options, benchmark: Benchmark, info: DatasetInfo) -> Backbone:
    """Returns the backbone to train. On cached features, only a linear head is left."""
    if info.encoded == "features":
        return built_backbone("linear", "{}", tuple(info.shape))
    return built_backbone(
        name, json.dumps(options.shared()), benchmark.input_shape(info), benchmark.problem_class.generates
    )


@lru_cache(maxsize=64)
def built_backbone(
    name: str, options: str, input_shape: tuple[int, ...], generates: bool = False
) -> Backbone:
    """Builds a backbone once for each shape. Backbones hold no run's state, and a user's is slow to build."""
    backbone = find_backbone(name, generates)
    return backbone(input_shape, backbone.Options.model_validate(json.loads(options)))


@dataclass(frozen=True)
class Run:
    config: Config  # fitted to its dataset
    seed: int

    @property
    def first_task_key(self) -> str:
        """A key that is equal for runs of a pack that must learn the first task identically."""
        sections = [each.at_task(0) for each in (self.config.model, self.config.method, self.config.train)]
        early = [
            [value for key, value in each if each.trait(key, "first_task") is not False] for each in sections
        ]
        return repr((self.seed, early))
