"""Wraps a language model as a module that takes examples' tokens, and returns outputs for their answers."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from trainers.data.dataset import prompt_and_answer
from trainers.layers.base import Shape
from trainers.models.encoders.base import Encoder
from trainers.models.language.prompting import Prompting, Tokens
from trainers.ops.numerics import limit_fragmentation

# An example is a row of floats: its prompt's tokens, then its answer's tokens plus this number, then −1.
ANSWER = 2**20
_LONGEST_SAMPLE = 48  # tokens


class LanguageModel(Encoder):
    """Maps rows of tokens to [batch, longest answer × `feature_size`], with zeros after each answer's end.

    The output at a token is what predicts that token. Logits are computed at no other position.

    Attributes:
        trunk: The model of transformers, with its output layer.
        defers_logits: Whether the outputs are the frozen output layer's inputs, which are far fewer than
            logits. `logits` finishes the pass. Otherwise the outputs are the logits.
    """

    libraries = ("transformers",)

    def __init__(self, trunk: Any, prompting: Prompting, defers_logits: bool) -> None:
        super().__init__()
        self.trunk, self.prompting, self.defers_logits = trunk, prompting, defers_logits
        self.vocabulary, width = self.head.weight.shape
        self.feature_size = width if defers_logits else self.vocabulary

    @property
    def head(self) -> nn.Linear:
        return self.trunk.get_output_embeddings()  # type: ignore[no-any-return]

    def logits(self, outputs: Tensor) -> Tensor:
        """Returns the logits for outputs of shape [tokens, feature_size]."""
        return self.head(outputs) if self.defers_logits else outputs

    def tokenized(self, texts: Sequence[str]) -> list[tuple[Tokens, Tokens]]:
        """Returns the whole prompt and the answer of each of a dataset's examples."""
        prompts, answers = zip(*map(prompt_and_answer, texts), strict=True)
        if prompts[0] is None:
            return self.prompting.plain_texts(answers)
        return list(zip(self.prompting.prompts(prompts), self.prompting.answers(answers), strict=True))

    def tokens(self, texts: Sequence[str]) -> Tensor:
        """Returns a dataset's examples as rows. A long example loses the start of its prompt."""
        examples = self.tokenized(texts)
        if prompt_and_answer(texts[0])[0] is not None:
            examples = [(self.prompting.shortened(asked, len(given)), given) for asked, given in examples]
        return as_rows(examples)

    def samples(self, input_shape: Shape) -> Tensor:
        """Returns two made-up rows of at most that length. The last third of each is its answer."""
        length = max(min(input_shape[0], self.prompting.limit, _LONGEST_SAMPLE), 3)
        rows = torch.arange(2 * length).view(2, length) % self.vocabulary
        return (rows + ANSWER * (torch.arange(length) >= length - length // 3)).float()

    def forward(self, rows: Tensor) -> Tensor:
        limit_fragmentation()
        rows = rows[:, : int((rows >= 0).sum(1).max())]
        is_wanted = answers_in(rows) >= 0
        inputs, positions = (self._for_two_stacks if self.prompting.separate else self._for_one_stack)(rows)
        selected: list[Tensor] = []

        def select(head: nn.Module, given: tuple[Tensor]) -> Tensor:
            selected.append(given[0][positions])
            return selected[0][None, :0] if self.defers_logits else selected[0][None]

        with self.head.register_forward_pre_hook(select):
            logits = self.trunk(**inputs, use_cache=False).logits
        found = selected[0] if self.defers_logits else logits[0]
        return found.new_zeros(*is_wanted.shape, self.feature_size).index_put_((is_wanted,), found).flatten(1)

    def _for_one_stack(self, rows: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Returns a causal model's inputs, and the positions that predict an answer's token.

        Padding comes last, so no token attends to it. A text beyond the limit is read in several windows.
        """
        tokens, positions = rows[:, :-1].long().clamp(min=0) % ANSWER, rows[:, 1:] >= ANSWER
        if tokens.shape[1] > (limit := self.prompting.limit):
            missing = -tokens.shape[1] % limit
            tokens, positions = (F.pad(each, (0, missing)).view(-1, limit) for each in (tokens, positions))
        return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}, positions

    def _for_two_stacks(self, rows: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Returns an encoder-decoder model's inputs, and the positions that predict an answer's token."""
        is_prompt, answers = (rows >= 0) & (rows < ANSWER), answers_in(rows)
        is_prompt = is_prompt[:, : int(is_prompt.sum(1).max())]
        start = self.trunk.config.decoder_start_token_id
        inputs = {
            "input_ids": rows[:, : is_prompt.shape[1]].long() * is_prompt,
            "attention_mask": is_prompt.long(),
            "decoder_input_ids": F.pad(answers[:, :-1].clamp(min=0), (1, 0), value=start),
        }
        return inputs, answers >= 0


def as_rows(examples: Sequence[tuple[Tokens, Tokens]]) -> Tensor:
    """Encodes each example's prompt and answer as one padded row."""
    rows = [torch.tensor([*prompt, *(ANSWER + token for token in answer)]) for prompt, answer in examples]
    return pad_sequence([row.float() for row in rows], True, -1)


def parts_of(row: Sequence[float]) -> tuple[Tokens, Tokens]:
    """Returns a row's prompt and its answer."""
    return [int(each) for each in row if 0 <= each < ANSWER], [
        int(each) - ANSWER for each in row if each >= ANSWER
    ]


def answers_in(rows: Tensor) -> Tensor:
    """Returns the rows' answers, [rows, longest answer], filled up with −1."""
    is_answer = rows >= ANSWER
    lengths = is_answer.sum(1, keepdim=True)
    places = torch.arange(int(lengths.max()), device=rows.device) < lengths
    return torch.full_like(places, -1, dtype=torch.long).masked_scatter_(
        places, rows[is_answer].long() - ANSWER
    )
