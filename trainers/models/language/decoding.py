"""Greedy decoding with a cache, for causal and encoder-decoder models of transformers.

An exported model holds a copy of this file, so it imports nothing else of sweeper but `prompting`.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from trainers.models.language.prompting import Prompting, Tokens

# Takes a prompt's number and its answer so far. Returns whether the rest of that answer is needed.
GoesOn = Callable[[int, Tokens], bool]

_TOKENS_IN_A_BATCH = 2048  # of prompts


def answer(trunk: Any, prompting: Prompting, prompts: Sequence[str], max_new_tokens: int | None) -> list[str]:
    """Returns the model's answer to each prompt. A long prompt loses its start."""
    max_new_tokens = usual_answer_length(prompting) if max_new_tokens is None else max_new_tokens
    if not 1 <= max_new_tokens <= prompting.longest_answer:
        raise ValueError(f"max_new_tokens must be from 1 to {prompting.longest_answer}")
    if not all(isinstance(each, str) and each.strip() for each in prompts):
        raise ValueError("each prompt must be a text that is not empty")
    tokens = [prompting.shortened(each, max_new_tokens) for each in prompting.prompts(prompts)]
    return list(map(prompting.text_of, greedy(trunk, prompting, tokens, max_new_tokens)))


def usual_answer_length(prompting: Prompting) -> int:
    """Returns the default of `max_new_tokens`."""
    return min(128, prompting.longest_answer // 2)


def greedy(
    trunk: Any,
    prompting: Prompting,
    prompts: Sequence[Tokens],
    max_new_tokens: int,
    goes_on: GoesOn = lambda number, tokens: True,
) -> list[Tokens]:
    """Decodes each prompt greedily until an end token or the limit, and returns the new tokens."""
    answers: list[Tokens] = [[] for _ in prompts]

    def is_open(number: int) -> bool:
        tokens, room = answers[number], min(max_new_tokens, prompting.room_after(prompts[number]))
        return tokens[-1] not in prompting.ends and len(tokens) < room and goes_on(number, tokens)

    for numbers in batches_by_length(list(map(len, prompts)), _TOKENS_IN_A_BATCH):
        decoder = _Decoder(trunk, [prompts[number] for number in numbers])
        while numbers:
            for number, token in zip(numbers, decoder.next_tokens(), strict=True):
                answers[number].append(token)
            still_open = [place for place, number in enumerate(numbers) if is_open(number)]
            if 0 < len(still_open) < len(numbers):
                decoder.keep(still_open)
            numbers = [numbers[place] for place in still_open]
    return answers


def batches_by_length(lengths: Sequence[int], most_tokens: int) -> Iterator[list[int]]:
    """Yields batches of examples of similar length, each with a limit on its tokens after padding."""
    batch: list[int] = []
    for number in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[number] > most_tokens:
            yield batch
            batch = []
        batch.append(number)
    if batch:
        yield batch


class _Decoder:
    """Decodes a batch of prompts. Unlike `generate`, it drops a row from the cache when its answer ends."""

    def __init__(self, trunk: Any, prompts: Sequence[Tokens]) -> None:
        self._trunk, self._head, self._cache = trunk, trunk.get_output_embeddings(), None
        self._is_causal = not trunk.config.is_encoder_decoder
        arguments = inspect.signature(trunk.forward).parameters
        self._takes_positions = "position_ids" in arguments
        self._cache_name = "cache" if "cache" in arguments else "past_key_values"  # by the library's version
        rows = [torch.tensor(each) for each in prompts]
        padded = pad_sequence(rows, True, -1, "left" if self._is_causal else "right")
        padded = padded.to(self._head.weight.device)
        self._tokens, self._mask = padded.clamp(min=0), (padded >= 0).long()
        if not self._is_causal:
            with torch.no_grad():
                self._encoded = trunk.get_encoder()(input_ids=self._tokens, attention_mask=self._mask)[0]
            self._tokens = self._tokens.new_full((len(rows), 1), trunk.config.decoder_start_token_id)

    @torch.no_grad()
    def next_tokens(self) -> Tokens:
        def last_position(head: Any, inputs: tuple[Tensor]) -> Tensor:
            return inputs[0][:, -1:]

        with self._head.register_forward_pre_hook(last_position):
            output = self._trunk(
                **self._inputs(), **{self._cache_name: self._cache}, attention_mask=self._mask, use_cache=True
            )
        self._cache, self._tokens = getattr(output, self._cache_name), output.logits.argmax(2)
        if self._is_causal:
            self._mask = torch.cat([self._mask, torch.ones_like(self._tokens)], dim=1)
        return list(self._tokens[:, 0].tolist())

    def keep(self, places: list[int]) -> None:
        """Keeps these rows of the batch, and drops the others."""
        rows = torch.tensor(places, device=self._tokens.device)
        self._tokens, self._mask = self._tokens[rows], self._mask[rows]
        self._cache.reorder_cache(rows)  # type: ignore[attr-defined]
        if not self._is_causal:
            self._encoded = self._encoded[rows]

    def _inputs(self) -> dict[str, Any]:
        if not self._is_causal:
            return {"encoder_outputs": (self._encoded,), "decoder_input_ids": self._tokens}
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -self._tokens.shape[1] :]
        return {"input_ids": self._tokens} | ({"position_ids": positions} if self._takes_positions else {})
