"""What methods need to add, freeze and merge LoRA adapters by task."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, cast

import torch
from torch import Tensor

from trainers.config.options import OptionError
from trainers.data.stream import Batch
from trainers.engine.method import Method
from trainers.engine.model import Model
from trainers.models.lora.layer import Adapter, LoraLayer
from trainers.models.network import Heads
from trainers.models.pretrained import Pretrained
from trainers.models.random_vit import RANDOM_VIT


class LoraMethod(Method):
    """A method with LoRA. Each adapted layer has one trained adapter, and room for frozen ones."""

    # What the frozen slots hold: the adapter of each earlier task, or one merged change of any rank.
    keeps: ClassVar[Literal["each task", "merged"] | None] = None
    smallest_model: ClassVar[Mapping[str, Any]] = {
        "name": "pretrained",
        "source": RANDOM_VIT.source,
        "lora": {"rank": 4},
    }

    @classmethod
    def model_section(cls, model: Any, options: Any, tasks: int) -> Any:
        if not (isinstance(model, Pretrained.Options) and model.lora):
            problem = f"{cls.name or cls.__name__} needs a pretrained model with adapters"
            raise OptionError("model.lora", f"{problem}. Add `lora: true` to one")
        room = {"each task": model.lora.rank * (tasks - 1), "merged": "full", None: 0}[cls.keeps]
        return model.model_copy(update={"lora": model.lora.model_copy(update={"frozen_rank": room})})

    @classmethod
    def needs_task_count(cls, options: Any, heads: Heads) -> str | None:
        return "it sets aside room for an adapter of each task" if cls.keeps == "each task" else None

    def adapters(self, model: Model | None = None) -> dict[str, Adapter]:
        """Returns views of the model's adapters, by their layers' names. In a loss they carry gradients."""
        model = model or self.model
        layer, network = self._lora_layer(), model.network
        return layer.adapters(
            network.split(model.weights)[layer], network.split_statistics(model.statistics)[layer]
        )

    def freeze_adapters(self, slot: int) -> None:
        """Copies each trained adapter into a slot of its layer's room. Slots count from 0."""
        for adapter in self.adapters().values():
            adapter.frozen_A[:, adapter.slot(slot)] = adapter.A
            adapter.frozen_B[:, :, adapter.slot(slot)] = adapter.scale[:, None, None] * adapter.B

    def set_frozen_change(self, layer: str, change: Tensor, model: Model | None = None) -> None:
        """Makes the layer's frozen adapters add `change`, [runs, outputs, inputs], to its weight."""
        if self.keeps != "merged":
            raise ValueError('a change of any rank needs `keeps = "merged"`')
        adapter, (outputs, inputs) = self.adapters(model)[layer], change.shape[1:]
        identity = torch.eye(min(outputs, inputs), device=change.device)
        adapter.frozen_A.copy_(identity if inputs <= outputs else change)
        adapter.frozen_B.copy_(change if inputs <= outputs else identity)

    def new_adapters(self) -> None:
        """Starts the trained adapters afresh, with a new A and a B of zero, and resets the optimizers."""
        network = self.model.network
        drawn = network.initial(self.draws.seeds, "adapters", self.task)[0]
        self.model.part("backbone").copy_(drawn[:, network.parts["backbone"]])
        self.reset_optimizers()

    def layer_inputs(self, batch: Batch) -> dict[str, Tensor]:
        """Returns what each adapted layer gets, [runs, tokens of all examples, inputs]. Padding is zero."""
        layer, (runs, examples) = self._lora_layer(), batch.y.shape[:2]
        if not layer.stackable:
            raise ValueError("the layers of this model do not get a batch's examples one after another")
        found = self.model.activations(batch.x, *(f"{path}.input" for path in layer.paths.values()))
        inputs = {}
        for name, x in zip(layer.paths, found, strict=True):
            x = x.view(runs, examples, -1, x.shape[2])
            if batch.x.dim() == 3:  # tokens, padded with −1
                x = x * (batch.x[:, :, : x.shape[2], None] >= 0)
            inputs[name] = (x if batch.valid is None else x * batch.valid[:, :, None, None]).flatten(1, 2)
        return inputs

    def _lora_layer(self) -> LoraLayer:
        return cast(LoraLayer, self.model.network.backbone.layers[0])
