"""A pretrained language model as a backbone, with LoRA or fully fine-tuned."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call

from trainers.config.options import OptionError
from trainers.data.dataset import DatasetInfo
from trainers.layers.base import Forward, Shape
from trainers.layers.blocks import Borrower
from trainers.layers.example_costs import ExampleCosts, example_costs
from trainers.models.hub import ModelFiles
from trainers.models.language.loading import load_language_model
from trainers.models.language.model import LanguageModel, answers_in
from trainers.models.language.random_gpt import RANDOM_GPT
from trainers.models.pretrained import Pretrained, tokens_of
from trainers.ops.tokens import groups_by_length

Result = TypeVar("Result")

_ENCODER_ONLY_KEYS = ("dropout", "head", "resize", "crop", "normalize", "pooling")
_COPIES_OF_OUTPUTS = 3  # the copies that a step holds at once, gradients included
_loaded = lru_cache(maxsize=2)(load_language_model)


class Generative(Pretrained):
    """`model: pretrained` under `problem: generation`. The model's own output layer is its head."""

    class Options(Pretrained.Options):
        def files(self) -> ModelFiles:
            return RANDOM_GPT if self.source == RANDOM_GPT.source else super().files()

        def encoder(self) -> LanguageModel:
            return _loaded(self.files(), self.prefix or "", self.max_tokens, self.frozen)

    options: Options

    @classmethod
    def stored_options(cls, section: Any) -> Any:
        return cls.Options.model_validate(section)

    @classmethod
    def fitted(cls, options: Any, info: DatasetInfo) -> Any:
        if options.is_fixed:
            advice = "Add `lora: true` to train adapters, or `frozen: false` to train all weights"
            raise OptionError("model.lora", f"a frozen language model has nothing to learn with. {advice}")
        for key in _ENCODER_ONLY_KEYS:
            if (
                getattr(options, key) != cls.Options.model_fields[key].default
                or key in options.values_per_task
            ):
                raise OptionError(f"model.{key}", "has no meaning for generation. Remove it")
        model, fitted = options.encoder(), cls.with_files_and_targets(options)
        head = next(path for path, each in model.trunk.named_modules() if each is model.head)
        if fitted.lora and any(f".{head}".endswith(f".{each}") for each in fitted.lora.targets):
            raise OptionError("model.lora.targets", f"`{head}` is the output layer, which stays frozen")
        return fitted

    def example_costs(self, info: DatasetInfo, batch_size: int, longest: bool = False) -> ExampleCosts:
        """Returns one example's costs.

        Examples pass through the model in groups of similar length. Only the outputs are padded to the
        longest answer.
        """
        model = self.options.encoder()
        rows = tokens_of(model, info.sample_texts) if info.sample_texts else model.samples(info.shape)
        lengths, answers = (rows >= 0).sum(1).float(), (answers_in(rows) >= 0).sum(1).float()
        # A batch comes from one task, whose texts may all be among the longest.
        tokens = float(lengths.topk(math.ceil(len(rows) / 8)).values.mean() if longest else lengths.mean())
        costs = self._costs_at(min(tokens, limit := model.prompting.limit))
        windows = max(tokens / limit, 1)
        measured_logits = 0 if model.defers_logits else tokens / 3  # as in the made-up rows
        in_head = (float(answers.mean()) - measured_logits) * model.head.weight.numel()
        return ExampleCosts(
            round(windows * costs.multiplications + in_head),
            round(windows * costs.kept_bytes),
            round(windows * costs.widest_bytes),
            round(_COPIES_OF_OUTPUTS * 4 * model.feature_size * float(answers.max())),
        )

    def _measure(self, shape: Shape) -> ExampleCosts:
        template: Any = self._layer.template
        return example_costs(self._layer, template.samples(shape)[:1], template.head)

    @staticmethod
    def head(options: Any) -> str:
        return "none"

    def __call__(self, x: Tensor, forward: Forward) -> Tensor:
        """Runs the model on groups of examples of similar length, so that little work goes into padding."""
        lengths, order = (x >= 0).sum(2).sort(dim=1, stable=True)
        longest = lengths.amax(0).tolist()
        groups = groups_by_length(longest, len(x), x.device)
        if len(groups) == 1 or forward.activations:
            return self._layer(x, forward).float()
        by_length = x.take_along_dim(order[:, :, None], dim=1)
        outputs = self.joined([self._layer(by_length[:, group], forward).float() for group in groups])
        return outputs[torch.arange(len(x), device=x.device)[:, None], order.argsort(1)]

    @staticmethod
    def joined(features: Sequence[Tensor]) -> Tensor:
        """Pads each piece to the longest answer of all."""
        width = max(each.shape[2] for each in features)
        return torch.cat([F.pad(each, (0, width - each.shape[2])) for each in features], dim=1)

    def logits(self, outputs: Tensor) -> Tensor:
        """Returns the logits for the outputs at some tokens, [tokens, feature_size], of any runs."""
        model: Any = self._layer.template
        if not model.defers_logits:
            return outputs
        shared = self._layer.shared_on(outputs.device)
        return F.linear(outputs, *(shared[name] for name in self._names_in_head))

    @cached_property
    def _names_in_head(self) -> list[str]:
        """The names of the head's weight and bias. A weight tied to the embeddings has their name."""
        model: Any = self._layer.template
        names = {id(each): name for name, each in model.named_parameters()}
        return [names[id(each)] for each in model.head.parameters()]

    @property
    def vocabulary(self) -> int:
        return self.options.encoder().vocabulary

    def on_one_run(self, function: Callable[[LanguageModel], Result], forward: Forward, run: int) -> Result:
        """Returns `function` of an ordinary model that has this run's weights, in evaluation mode."""
        layer = self._layer
        own = [each[run] for each in forward.parameters[layer] + forward.statistics[layer]]
        tensors = {f"module.{slot}": each for slot, each in layer.by_slot(own, own[0].device).items()}
        caller = Borrower(layer.template, partial(function, cast(LanguageModel, layer.template))).eval()
        return functional_call(caller, tensors, (), tie_weights=False)  # type: ignore[no-any-return]
