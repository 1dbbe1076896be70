"""Loads a model of transformers with its processor or tokenizer. Its features are its classifier's inputs."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from trainers.config.options import OptionError
from trainers.models.encoders.base import Encoder, EncoderSettings
from trainers.models.encoders.images import ImageEncoder, sample_image
from trainers.models.encoders.preprocessing import TORCH_FILTERS, Preprocessing, Resizing
from trainers.models.encoders.readouts import Pooled, without_classifier
from trainers.models.encoders.texts import SAMPLE_TEXTS, TextEncoder, longest_text
from trainers.models.hub import read_json, require

NO_REMOTE_CODE: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
REMOTE_CODE_PROBLEM = (
    "the model wants to run code from its repository, which sweeper never allows. "
    "Read that code, and wrap the model in a module of your own"
)
_CLASSIFIERS = "ForImageClassification", "ForSequenceClassification"
_CLASS_TOKENS = "cls_token", "class_embedding"


def load(folder: Path, settings: EncoderSettings) -> Encoder:
    refuse_remote_code(config := read_json(folder / "config.json"))
    if "vision_config" in config and "text_config" in config:
        raise OptionError(
            "model.source", "the model takes both images and texts. Use timm's copy of its image tower"
        )
    saved_as = (config.get("architectures") or [""])[0]
    kind = next((each for each in _CLASSIFIERS if saved_as.endswith(each) and not settings.pooling), None)
    model = with_weights(folder, f"AutoModel{kind}") if kind else load_trunk(folder)
    wrap = _for_texts if model.main_input_name == "input_ids" else _for_images
    encoder = wrap(folder, model, bool(kind), settings)
    encoder.libraries = ("transformers",)
    return encoder


def refuse_remote_code(config: dict[str, Any]) -> None:
    require("transformers")
    import transformers

    if "auto_map" in config and config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise OptionError("model.source", REMOTE_CODE_PROBLEM)


def load_trunk(folder: Path) -> Any:
    """Returns the model without any head. For an encoder-decoder model, it returns the encoder."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, **NO_REMOTE_CODE)
    # `AutoModelForTextEncoding` can load an encoder that was saved without its decoder, as with T5.
    of_texts = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    model = with_weights(folder, "AutoModelForTextEncoding" if of_texts else "AutoModel", unused="pooler.")
    drop_trained_pooler(model)
    return model.get_encoder() if model.config.is_encoder_decoder else model


def drop_trained_pooler(trunk: Any) -> None:
    """Removes a pooler that has weights. It is a pretraining head, and random if the files lack it."""
    if any(name.startswith("pooler.") for name, _ in trunk.named_parameters()):
        trunk.pooler = None


def with_weights(folder: Path, auto_class: str, unused: str | tuple[()] = ()) -> Any:
    """Loads a model, and raises if its files lack weights whose names do not start with `unused`."""
    import transformers

    model, report = getattr(transformers, auto_class).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **NO_REMOTE_CODE
    )
    if missing := [key for key in report["missing_keys"] if not key.startswith(unused)]:
        raise ValueError(f"its files lack weights such as `{min(missing)}`")
    return model


def _readout(
    model: Any, has_classifier: bool, sample: dict[str, Any], settings: EncoderSettings
) -> tuple[Any, nn.Module]:
    """Returns the trunk, and the module that makes features of it."""
    trunk = model.base_model if has_classifier else model
    if settings.pooling:
        return trunk, Pooled(trunk, settings.pooling)
    if has_classifier:
        if readout := without_classifier(model, sample):
            return trunk, readout
    elif "input_ids" in sample:
        return trunk, Pooled(trunk, "mean")
    elif (output := trunk(**sample, return_dict=True)).get("pooler_output") is not None:
        return trunk, Pooled(trunk, "own")
    elif output.last_hidden_state.dim() == 3 and any(
        name.endswith(_CLASS_TOKENS) for name, _ in trunk.named_parameters()
    ):
        return trunk, Pooled(trunk, "first")
    lack = (
        "its classifier takes no single vector" if has_classifier else "it has no classifier or class token"
    )
    raise OptionError("model.pooling", f"is needed for this model, as {lack}. Set it to mean or first")


@dataclass(frozen=True)
class Tokenizer:
    tokenizer: Any
    prefix: str
    length: int
    takes_types: bool = False  # the model has `token_type_ids`

    def __call__(self, texts: list[str]) -> dict[str, Tensor]:
        """Tokenizes texts and pads them here, as a tokenizer may have no padding token."""
        batch = self.tokenizer(
            [self.prefix + text for text in texts],
            truncation=True,
            max_length=self.length,
            return_attention_mask=True,
        )
        return {
            key: pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], batch_first=True)
            for key, rows in batch.items()
            if key != "token_type_ids" or self.takes_types
        }


def load_tokenizer(folder: Path) -> Any:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **NO_REMOTE_CODE)
    require_vocabulary(tokenizer)
    return tokenizer


def require_vocabulary(tokenizer: Any) -> None:
    """Raises if the tokenizer's files are missing, in which case every word would be unknown."""
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ValueError("it lacks its tokenizer's files")


def _for_texts(folder: Path, model: Any, has_classifier: bool, settings: EncoderSettings) -> TextEncoder:
    settings.refuse_those_for_images()
    tokenizer = load_tokenizer(folder)
    length = longest_text(model, tokenizer.model_max_length)
    takes_types = "token_type_ids" in inspect.signature(model.forward).parameters
    tokenize = Tokenizer(tokenizer, settings.prefix or "", length, takes_types)
    trunk, readout = _readout(model, has_classifier, tokenize(SAMPLE_TEXTS[:1]), settings)
    # A decoder's classifier finds a text's last token by the model's own padding token.
    pad: Any = getattr(model.config, "pad_token_id", None)
    is_token = pad is not None and 0 <= pad < len(tokenizer)
    encoder = TextEncoder(trunk, readout, tokenize, length, pad if is_token else tokenizer.pad_token_id or 0)
    encoder.tokenizer, encoder.prefix = tokenizer, tokenize.prefix
    encoder.eval().check_against(lambda text: readout(**tokenize([text]))[0])
    return encoder


@dataclass(frozen=True)
class _Process:
    processor: Any

    def __call__(self, image: Image.Image) -> Tensor:
        pixels: Tensor = self.processor(image, return_tensors="pt")["pixel_values"][0]
        return pixels


def _for_images(folder: Path, model: Any, has_classifier: bool, settings: EncoderSettings) -> ImageEncoder:
    import transformers

    settings.refuse_those_for_texts()
    if model.main_input_name != "pixel_values":
        raise ValueError(f"it takes `{model.main_input_name}`, which are neither images nor texts")
    plain: dict[str, Any] = {} if settings.normalize else {"do_normalize": False}
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **plain, **NO_REMOTE_CODE)
    own, channels = _resizing(processor), getattr(model.config, "num_channels", 3)
    preprocess = Preprocessing.like(_Process(processor), channels, own, settings)

    parameters, arguments = inspect.signature(model.forward).parameters, {}
    changed = preprocess.resizing
    if own and changed and changed.crop != own.crop and "interpolate_pos_encoding" in parameters:
        arguments["interpolate_pos_encoding"] = True
    if "noise" in parameters and hasattr(model.config, "mask_ratio"):
        model.config.mask_ratio = 0.0
        model.register_forward_pre_hook(_keep_patches_in_order, with_kwargs=True)

    sample = {"pixel_values": preprocess(sample_image(model)), **arguments}
    trunk, readout = _readout(model, has_classifier, sample, settings)
    return ImageEncoder(trunk, preprocess, readout, **arguments)


def _keep_patches_in_order(model: Any, given: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Stops a masked autoencoder from shuffling its patches, as it does even in evaluation mode."""
    batch, _, height, width = (pixels := inputs["pixel_values"]).shape
    patches = (height // model.config.patch_size) * (width // model.config.patch_size)
    return given, inputs | {"noise": torch.arange(patches, device=pixels.device).expand(batch, -1)}


def _resizing(processor: Any) -> Resizing | None:
    """Returns what the processor is expected to do. `Preprocessing` checks that it does."""
    described = processor.to_dict()

    def sides(key: str) -> tuple[int, int] | None:
        size = described.get(key) or {}
        return (size["height"], size["width"]) if size.get("height") else None

    resample = described.get("resample", Image.Resampling.BILINEAR)
    name = Image.Resampling(resample).name.lower() if isinstance(resample, int) else ""
    size = sides("size") or (described.get("size") or {}).get("shortest_edge")
    crop = sides("crop_size") if described.get("do_center_crop") else sides("size")
    if described.get("crop_pct") and isinstance(size, int):  # ConvNeXt's processor, which ResNets use too
        crop = size, size
        size = crop if size >= 384 else int(size / described["crop_pct"])
    return Resizing(size, crop, TORCH_FILTERS[name]) if size and crop and name in TORCH_FILTERS else None
