"""The private names that the engine relies on, against the timm that is installed."""

import torch

from trainers.models.timm_private import with_positions


def test_positions_are_added_to_the_class_token_and_the_patches():
    from timm.models import VisionTransformer

    vit = VisionTransformer(8, 4, num_classes=0, embed_dim=8, depth=1, num_heads=2)
    patches = torch.rand(1, 4, 8)
    expected = torch.cat([vit.cls_token, patches], dim=1) + vit.pos_embed
    assert torch.equal(with_positions(vit, patches), expected)
