"""Every private name of timm that the engine calls. A test fails when timm changes one."""

from typing import Any

from torch import Tensor


def with_positions(vit: Any, patches: Tensor) -> Tensor:
    """Returns a ViT's embedded patches with their positions added, after its class and register tokens."""
    tokens: Tensor = vit._pos_embed(patches)
    return tokens
