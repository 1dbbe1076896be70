"""A tiny ViT with random weights, on which methods for pretrained models are checked without a download."""

from functools import cache
from pathlib import Path

import torch

from trainers.models.encoders import EncoderSettings, ImageEncoder
from trainers.models.encoders.preprocessing import Colours, Preprocessing, Resizing
from trainers.models.hub import ModelFiles, require
from trainers.seeds import generator

# No id on the hub has a colon. The revision must change whenever the weights do.
RANDOM_VIT = ModelFiles("sweeper:random-vit", "1", Path(), ())
_PATCH, _WIDTH = 8, 64


@cache
def random_vit(settings: EncoderSettings) -> ImageEncoder:
    """Builds the frozen ViT. By default an image is one patch, so the features keep most of a digit."""
    require("timm")
    from timm.models.vision_transformer import VisionTransformer

    settings.refuse_those_for_texts()
    settings.refuse(["pooling"], "is only for models that do not define their pooling, but this model does")
    own = Resizing(_PATCH, (_PATCH, _PATCH), "bilinear", rounds_to_bytes=False)
    resizing = own.changed(settings.resize, settings.crop)
    mean, deviation = (0.3, 0.4) if settings.normalize else (0.0, 1.0)  # about the digits'
    with torch.random.fork_rng([]):
        trunk = VisionTransformer(
            resizing.crop, _PATCH, num_classes=0, embed_dim=_WIDTH, depth=2, num_heads=2, mlp_ratio=1
        )
    # timm's own initial weights are so small that the blocks would do next to nothing.
    for name, weight in trunk.requires_grad_(False).named_parameters():
        if weight.dim() > 1:
            gain = 0.3 if "mlp" in name else 1
            torch.nn.init.orthogonal_(weight, gain, generator(0, name))
        elif name.endswith("bias"):  # torch draws the patch embedding's, differently in each process
            weight.zero_()
    encoder = ImageEncoder(trunk, Preprocessing(resizing, Colours([mean] * 3, [deviation] * 3))).eval()
    encoder.feature_size = _WIDTH
    return encoder
