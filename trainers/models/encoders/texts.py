"""An encoder of texts, and the rows of numbers that stand for texts in a dataset."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from trainers.layers.base import Shape
from trainers.models.encoders.base import Encoder, are_close

# A library's own code, from texts to a padded batch of `input_ids`, `attention_mask` and the like.
Tokenize = Callable[[list[str]], Mapping[str, Any]]

USUAL_LENGTH = 512  # tokens
SAMPLE_TEXTS = ["Red one", "Two, or THREE black words more than that: blue, green", "one"]
# A token is stored as one float, id + type × this, which is exact up to 2²⁴.
_TYPE_STEP = 2**20
_TEXTS_AT_ONCE = 256


class TextEncoder(Encoder):
    """An encoder of texts, which takes the rows that `tokens` returns.

    Args:
        readout: Maps what `tokenize` returns to features, by way of the trunk.
        limit: The most tokens that `tokenize` keeps of a text.

    Attributes:
        length: The tokens that a dataset holds for each text, unless one of its texts is longer.
        tokenizer: The transformers tokenizer. `tokenize` puts `prefix` before each text, and then calls it.
        type_step: What a token's type adds to its number in a row of `tokens`.
    """

    tokenizer: Any = None
    prefix = ""

    def __init__(
        self, trunk: nn.Module, readout: nn.Module, tokenize: Tokenize, limit: int, pad: int
    ) -> None:
        super().__init__()
        self.trunk, self.readout, self._tokenize, self._pad = trunk, readout, tokenize, pad
        self.limit, self.length = limit, min(limit, USUAL_LENGTH)
        self._has_types = "token_type_ids" in tokenize(SAMPLE_TEXTS)
        self.type_step = _TYPE_STEP * self._has_types
        self.is_batched = True

    def tokens(self, texts: Sequence[str]) -> Tensor:
        """Returns [batch, longest text's tokens], filled up with −1. They are floats, as all inputs are."""
        rows: list[Tensor] = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = self._tokenize(list(texts[start : start + _TEXTS_AT_ONCE]))
            codes = batch["input_ids"] + _TYPE_STEP * batch.get("token_type_ids", 0)
            rows += [row[mask.bool()] for row, mask in zip(codes, batch["attention_mask"], strict=True)]
        # An empty text may have no tokens. The extra row makes sure that there is at least one column.
        return pad_sequence([*rows, torch.zeros(1, dtype=torch.long)], True, -1)[:-1].float()

    def samples(self, input_shape: Shape) -> Tensor:
        return self.tokens(SAMPLE_TEXTS[:2])

    def forward(self, tokens: Tensor) -> Tensor:
        if self.is_batched:
            return self._features(tokens)
        return torch.cat([self._features(row[None]) for row in tokens])

    def check_against(self, library: Callable[[str], Tensor]) -> None:
        """Compares with the library's features of one text at a time, which no padding can change.

        Where padding changes a model's features, the encoder takes one text at a time from then on.
        """
        theirs, tokens = torch.stack([library(text) for text in SAMPLE_TEXTS]), self.tokens(SAMPLE_TEXTS)
        if are_close(theirs[0], theirs[1]):
            raise ValueError("it gives all texts the same features. Check model.pooling and model.prefix")
        try:
            self.is_batched = are_close(self._features(tokens), theirs)
        except ValueError:  # a decoder's classifier refuses batches if the model has no padding token
            self.is_batched = False
        if not self.is_batched and not are_close(self(tokens), theirs):
            raise ValueError("its features cannot be computed from its tokens alone")

    def _features(self, tokens: Tensor) -> Tensor:
        if not torch.compiler.is_exporting():  # an exported model gets no column that is all padding
            tokens = tokens[:, : max(int((tokens >= 0).sum(1).max()), 1)]
        valid, codes = tokens >= 0, tokens.long().clamp(min=0)
        inputs = {"input_ids": (codes % _TYPE_STEP).where(valid, self._pad), "attention_mask": valid.long()}
        if self._has_types:
            inputs["token_type_ids"] = codes // _TYPE_STEP
        features: Tensor = self.readout(**inputs)
        return features


def longest_text(trunk: Any, stated: int | None) -> int:
    """Returns the most tokens that fit both the stated limit and the model's positions."""
    limits = [stated, getattr(trunk.config, "max_position_embeddings", None)]
    for name, table in trunk.named_modules():
        # Models such as RoBERTa count positions from the padding token's index plus one.
        if name.endswith("position_embeddings") and getattr(table, "padding_idx", None) is not None:
            limits.append(len(table.weight) - table.padding_idx - 1)
    # Libraries write "no limit" as −1 or 10³⁰.
    return min((each for each in limits if each and 0 < each < 10**9), default=USUAL_LENGTH)
