"""A frozen Vision Transformer of timm, with prompts or adapters. One pass serves all runs of a pack."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.layers.blocks import checkpointed
from trainers.models.encoders import Encoder, ImageEncoder
from trainers.models.timm_private import with_positions
from trainers.seeds import map_shared

# Given a block's number and its tokens after attention, [runs, batch, tokens, width], what to add to them.
Adapter = Callable[[int, Tensor], Tensor]


def is_plain_vit(encoder: Encoder) -> bool:
    """Returns whether the encoder is a standard ViT of timm, which `features` can run."""
    if not isinstance(encoder, ImageEncoder) or encoder.readout is not None:
        return False
    from timm.layers.attention import Attention
    from timm.models.vision_transformer import Block, VisionTransformer

    return type(encoder.trunk) is VisionTransformer and all(
        type(block) is Block and type(block.attn) is Attention and block.attn.gate is None
        for block in encoder.trunk.blocks
    )


def features(
    encoder: Any,
    x: Tensor,
    prompts: Tensor | None = None,
    prefixes: Mapping[int, Tensor] | None = None,
    adapter: Adapter | None = None,
    checkpointing: bool = False,
) -> Tensor:
    """Returns features [runs, batch, width] for images [runs, batch, channels, height, width].

    Args:
        prompts: [runs, batch, length, width]: tokens that go before the image's, at the class token's
            position. The features are then the mean of their outputs.
        prefixes: By block, [runs, batch, 2, length, width]: further keys and values for its attention.
        adapter: Runs beside the MLP of every block.
        checkpointing: Attention and the MLPs keep only their inputs for the backward pass.
    """
    trunk, runs_and_batch = encoder.trunk, x.shape[:2]

    def once_if_shared(function: Callable[[Tensor], Tensor]) -> Tensor:
        return map_shared(lambda rows: function(rows.flatten(0, 1)).unflatten(0, rows.shape[:2]), x)

    if prompts is None and not prefixes and not adapter:
        return once_if_shared(encoder).float()

    tokens = once_if_shared(
        lambda images: trunk.norm_pre(with_positions(trunk, trunk.patch_embed(encoder.preprocess(images))))
    )
    if prompts is not None:
        has_position = trunk.has_class_token and not trunk.no_embed_class and trunk.pos_embed is not None
        placed = prompts + trunk.pos_embed[0, 0] if has_position else prompts
        tokens = torch.cat([trunk.norm_pre(placed), tokens], dim=2)
    tokens = tokens.flatten(0, 1)  # [runs · batch, tokens, width]
    call: Callable[..., Tensor] = checkpointed if checkpointing else _directly
    for number, block in enumerate(trunk.blocks):
        tokens = tokens + call(block, partial(_attended, block), tokens, (prefixes or {}).get(number))
        added = call(block, partial(_mlp, block), tokens)
        if adapter:
            added = added + adapter(number, tokens.unflatten(0, runs_and_batch)).flatten(0, 1)
        tokens = tokens + added
    tokens = trunk.norm(tokens)
    pooled: Tensor = (
        trunk.forward_head(tokens)
        if prompts is None
        else trunk.fc_norm(tokens[:, : prompts.shape[2]].mean(1))
    )
    return torch.unflatten(pooled.float(), 0, runs_and_batch)


def _directly(block: Any, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return function(*arguments)


def _attended(block: Any, tokens: Tensor, prefix: Tensor | None) -> Tensor:
    normed = block.norm1(tokens)
    output: Tensor = block.ls1(
        block.attn(normed) if prefix is None else _attention(block.attn, normed, prefix.flatten(0, 1))
    )
    return output


def _mlp(block: Any, tokens: Tensor) -> Tensor:
    output: Tensor = block.ls2(block.mlp(block.norm2(tokens)))
    return output


def _attention(layer: Any, tokens: Tensor, prefix: Tensor) -> Tensor:
    """Applies attention, with `prefix`, [examples, 2, length, width], put before the keys and values."""

    def by_head(rows: Tensor) -> Tensor:
        return torch.unflatten(rows, 2, (layer.num_heads, -1)).transpose(1, 2)

    queries, keys, values = map(by_head, layer.qkv(tokens).chunk(3, dim=2))
    more_keys, more_values = map(by_head, prefix.to(values.dtype).unbind(1))
    mixed = F.scaled_dot_product_attention(
        layer.q_norm(queries),
        torch.cat([more_keys, layer.k_norm(keys)], dim=2),
        torch.cat([more_values, values], dim=2),
    )
    output: Tensor = layer.proj(layer.norm(mixed.transpose(1, 2).flatten(2)))
    return output


def pass_bytes(encoder: Any, batch_size: int, more_tokens: int) -> int:
    """Returns roughly what one run's pass through `features` keeps for the backward pass."""
    trunk = encoder.trunk
    tokens = trunk.patch_embed.num_patches + trunk.num_prefix_tokens + more_tokens
    # A frozen block keeps the inputs of its two norms, attention's inputs and output, and the MLP's units.
    units = sum(6 * trunk.embed_dim + block.mlp.fc1.out_features for block in trunk.blocks)
    return int(4 * tokens * units * batch_size)
