"""Loads a model of sentence-transformers, which tokenizes, prompts and pools it."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainers.config.options import OptionError
from trainers.models.encoders import from_transformers
from trainers.models.encoders.base import EncoderSettings
from trainers.models.encoders.texts import SAMPLE_TEXTS, TextEncoder, longest_text
from trainers.models.hub import read_json, require


class _SentenceEmbedding(nn.Module):
    def __init__(self, model: nn.Module, constants: dict[str, Any]) -> None:
        """Wraps the model. `constants` are the inputs that all texts share, such as the prompt's length."""
        super().__init__()
        self.model, self.constants = model, constants

    def forward(self, **inputs: Tensor) -> Tensor:
        features: Tensor = self.model(inputs | self.constants)["sentence_embedding"]
        return features[:, : self.model.truncate_dim]


def load(folder: Path, settings: EncoderSettings) -> TextEncoder:
    require("sentence_transformers")
    from sentence_transformers import SentenceTransformer

    settings.refuse_those_for_images()
    settings.refuse(["pooling"], "is only for models that do not define their pooling, but this model does")
    modules = read_json(folder / "modules.json")
    if not all(each["type"].startswith("sentence_transformers.") for each in modules):
        raise OptionError("model.source", from_transformers.REMOTE_CODE_PROBLEM)
    if not modules[0]["type"].endswith(".Transformer"):
        raise ValueError(f"it starts with a {modules[0]['type'].rpartition('.')[2]}, and not a Transformer")
    # This raises if weights are missing, which sentence-transformers would draw at random.
    from_transformers.load_trunk(folder / modules[0]["path"])

    model: Any = SentenceTransformer(
        str(folder), device="cpu", model_kwargs={"dtype": torch.float32}, **from_transformers.NO_REMOTE_CODE
    )
    trunk = model.transformers_model
    from_transformers.require_vocabulary(model.tokenizer)
    from_transformers.drop_trained_pooler(trunk)
    model.max_seq_length = longest_text(trunk, model.max_seq_length)
    prompt = model.prompts.get(model.default_prompt_name) if settings.prefix is None else settings.prefix
    tokenize = partial(model.preprocess, prompt=prompt)
    constants = {key: value for key, value in tokenize(SAMPLE_TEXTS).items() if not torch.is_tensor(value)}
    encoder = TextEncoder(
        trunk,
        _SentenceEmbedding(model, constants),
        tokenize,
        model.max_seq_length,
        model.tokenizer.pad_token_id or 0,
    )
    encoder.eval().check_against(
        partial(model.encode, prompt=settings.prefix, convert_to_tensor=True, show_progress_bar=False)
    )
    encoder.tokenizer, encoder.prefix = model.tokenizer, prompt or ""
    encoder.libraries = "sentence-transformers", "transformers"
    return encoder
