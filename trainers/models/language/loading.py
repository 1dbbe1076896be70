"""Loads a language model of transformers, and checks our way of running it against the library's own."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainers.config.options import OptionError
from trainers.models.encoders.base import are_close
from trainers.models.encoders.from_transformers import (
    NO_REMOTE_CODE,
    load_tokenizer,
    refuse_remote_code,
    with_weights,
)
from trainers.models.encoders.loading import quiet_transformers, trying
from trainers.models.encoders.texts import longest_text
from trainers.models.hub import ModelFiles, read_json
from trainers.models.language.decoding import greedy
from trainers.models.language.model import LanguageModel, as_rows
from trainers.models.language.prompting import Prompting
from trainers.models.language.random_gpt import RANDOM_GPT, random_gpt

_EXAMPLES = "such as distilbert/distilgpt2 or google-t5/t5-small"


def load_language_model(
    files: ModelFiles, prefix: str, max_tokens: int | None, frozen: bool
) -> LanguageModel:
    """Loads a model in evaluation mode, without gradients. Only a `frozen` model can defer its logits."""
    with trying(f"{files.source} cannot generate text"), quiet_transformers():
        trunk, tokenizer = random_gpt() if files == RANDOM_GPT else _from_files(files.folder)
        trunk.eval().requires_grad_(False)
        # The library maps the weights' file into memory, so all processes share it. The hub's files never
        # change, but a write to a user's file would change the weights.
        for tensor in [*trunk.parameters(), *trunk.buffers()] if Path(files.source).is_absolute() else ():
            tensor.data = tensor.data.clone()
        _fuse_activations(trunk)
        own_limit = longest_text(trunk, tokenizer.model_max_length)
        if max_tokens and max_tokens > own_limit:
            raise OptionError("model.max_tokens", f"is more than the {own_limit:,} that {files.source} takes")
        prompting = Prompting(tokenizer, max_tokens or own_limit, prefix, trunk.config.is_encoder_decoder)
        if prompting.longest_answer < 3:
            raise OptionError("model.max_tokens", "leaves no room for an answer. Raise it")
        model = LanguageModel(trunk, prompting, frozen and _ends_with_its_head(trunk)).eval()
        _check(model)
    if files != RANDOM_GPT:
        files.require_unchanged()
    return model


def _from_files(folder: Path) -> tuple[Any, Any]:
    import transformers

    if "model_type" not in (described := read_json(folder / "config.json")):
        raise ValueError(f"it is not a language model of transformers, {_EXAMPLES}")
    refuse_remote_code(described)
    config = transformers.AutoConfig.from_pretrained(folder, **NO_REMOTE_CODE)
    kinds = {True: "SEQ_TO_SEQ_CAUSAL", False: "CAUSAL"}
    known = getattr(transformers, f"MODEL_FOR_{kinds[bool(config.is_encoder_decoder)]}_LM_MAPPING")
    if type(config) not in known or (hasattr(config, "is_decoder") and _is_an_encoder(config)):
        raise ValueError(f"it is neither a causal nor an encoder-decoder model, {_EXAMPLES}")
    trunk = with_weights(
        folder, "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
    )
    return trunk, load_tokenizer(folder)


def _is_an_encoder(config: Any) -> bool:
    """Returns whether the model is an encoder like BERT, which transformers also lists as causal."""
    import transformers

    is_masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return is_masked and not (config.is_decoder or config.is_encoder_decoder)


def _fuse_activations(trunk: nn.Module) -> None:
    """Replaces GPT-2's GELU, which takes eight operators, by torch's single one of the same formula."""
    for path, module in list(trunk.named_modules()):
        if type(module).__name__ == "NewGELUActivation":
            trunk.set_submodule(path, nn.GELU("tanh"))


def _ends_with_its_head(trunk: Any) -> bool:
    """Returns whether the logits are the output layer's results. Some models scale or cap those."""
    head, tokens = trunk.get_output_embeddings(), torch.zeros(1, 1, dtype=torch.long)
    marker = torch.linspace(-100, 100, len(head.weight)).view(1, 1, -1)
    with head.register_forward_hook(lambda *_: marker.clone()):
        logits = trunk(
            tokens, **({"decoder_input_ids": tokens} if trunk.config.is_encoder_decoder else {})
        ).logits
    return type(head) is nn.Linear and torch.equal(logits, marker)


def _check(model: LanguageModel) -> None:
    """Compares padded batches, and decoding with a cache, with the library's passes over single examples."""
    prompts = [[token % model.vocabulary for token in each] for each in ([5, 9, 7], [11])]
    answers = greedy(model.trunk, model.prompting, prompts, 2)
    outputs = model(as_rows(list(zip(prompts, answers, strict=True)))).unflatten(1, (-1, model.feature_size))
    for prompt, answer, ours in zip(prompts, answers, outputs, strict=True):
        if model.prompting.separate:
            theirs = model.trunk(torch.tensor([prompt]), labels=torch.tensor([answer])).logits[0]
        else:
            theirs = model.trunk(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
        if not are_close(model.logits(ours[: len(answer)]), theirs):
            raise ValueError("its logits change in a padded batch, or are not finite")
        if not are_close(theirs[range(len(answer)), answer], theirs.amax(1)):
            raise ValueError("it answers differently with a cache than without")
