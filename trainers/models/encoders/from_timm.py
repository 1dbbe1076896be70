"""Loads a model of timm, with timm's own transform."""

from pathlib import Path
from typing import Any

from torch import nn

from trainers.models.encoders.base import EncoderSettings
from trainers.models.encoders.images import ImageEncoder
from trainers.models.encoders.preprocessing import TORCH_FILTERS, Preprocessing, Resizing
from trainers.models.hub import require


def load(folder: Path, settings: EncoderSettings) -> ImageEncoder:
    require("timm")
    import timm.data

    settings.refuse_those_for_texts()
    settings.refuse(["pooling"], "is only for models that do not define their pooling, but timm's models do")
    trunk: Any = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    data = timm.data.resolve_model_data_config(trunk)  # type: ignore[attr-defined, no-untyped-call]
    first = next((each for each in trunk.modules() if isinstance(each, nn.Conv2d)), None)
    channels = data["input_size"][0] if first is None else first.in_channels
    for key, neutral in {"mean": 0.0, "std": 1.0}.items():
        values = data[key] if settings.normalize else [neutral]
        if len(values) != channels and len(set(values)) > 1:
            raise ValueError(
                f"it takes {channels} channel(s), but `{key}` in its config.json has {len(values)} values. "
                "Correct that, or set model.normalize: false"
            )
        data[key] = values if len(values) == channels else [values[0]] * channels
    own = _resizing(data)
    transform = timm.data.create_transform(**data)  # type: ignore[attr-defined]
    preprocess = Preprocessing.like(transform, channels, own, settings)
    changed = preprocess.resizing
    if own and changed and changed.crop != own.crop and trunk.pretrained_cfg.get("fixed_input_size"):
        trunk = timm.create_model(
            f"local-dir:{folder}", pretrained=True, num_classes=0, img_size=changed.crop
        )
    encoder = ImageEncoder(trunk, preprocess)
    encoder.libraries = ("timm",)
    return encoder


def _resizing(data: dict[str, Any]) -> Resizing | None:
    """Returns what timm's transform is expected to do. `Preprocessing` checks that it does."""
    if data["interpolation"] not in TORCH_FILTERS:
        return None
    _, height, width = data["input_size"]
    size = int(height / data["crop_pct"]), int(width / data["crop_pct"])
    keeps_proportions = data["crop_mode"] != "squash" and height == width
    return Resizing(
        size[0] if keeps_proportions else size,
        (height, width),
        TORCH_FILTERS[data["interpolation"]],
        rounds_margins=True,
    )
