"""Puts a task's examples through one run's language model: their losses, and its greedy answers."""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.stream import send_heartbeat
from trainers.metrics.answers import Answered, with_single_spaces
from trainers.models.language.decoding import batches_by_length, greedy
from trainers.models.language.model import LanguageModel, answers_in, parts_of
from trainers.models.language.prompting import Tokens
from trainers.ops.tokens import pieces_of, tokens_in_a_pass

Depth = Literal["losses", "matches", "answers"]  # each costs more than the one before, and includes it


@torch.no_grad()
def answered(model: LanguageModel, rows: Tensor, depth: Depth) -> Answered:
    """Evaluates rows of tokens as far as `depth` asks. Decoding stops at the longest true answer's length."""
    losses, starts = _teacher_forced(model, rows)
    prompts, true = zip(*map(parts_of, rows.tolist()), strict=True)
    lengths = np.array(list(map(len, true)))
    if depth == "losses" or not np.isfinite(losses).all():
        return Answered(lengths, losses)

    prompting = model.prompting
    expected = list(map(prompting.text_of, true))

    def is_needed(number: int, tokens: Tokens) -> bool:
        """Returns whether to decode further. For a match alone, it stops once the answer is wrong."""
        send_heartbeat()
        so_far = with_single_spaces(prompting.text_of(tokens).rstrip("\ufffd"))  # an incomplete character
        return depth == "answers" or with_single_spaces(expected[number]).startswith(so_far)

    unfinished = [
        number
        for number, start in enumerate(starts)
        if start[-1] not in prompting.ends and is_needed(number, start)
    ]
    decoded = greedy(
        model.trunk,
        prompting,
        [prompts[number] for number in unfinished],
        int(lengths.max()),
        lambda place, tokens: is_needed(unfinished[place], tokens),
    )
    answers = dict(enumerate(starts)) | dict(zip(unfinished, decoded, strict=True))
    given = list(map(prompting.text_of, answers.values()))
    matches = np.array(
        [with_single_spaces(a) == with_single_spaces(b) for a, b in zip(given, expected, strict=True)]
    )
    return Answered(lengths, losses, expected, matches, given if depth == "answers" else None)


def _teacher_forced(model: LanguageModel, rows: Tensor) -> tuple[np.ndarray, list[Tokens]]:
    """Returns each example's loss, and the start of its greedy answer.

    Until its first mistake, greedy decoding has seen the true tokens, as this pass does. So this pass gives
    the greedy answer up to and including that mistake, and most answers need no decoding to be judged.
    """
    losses, starts = np.zeros(len(rows)), list[Tokens]([[]] * len(rows))
    for numbers in batches_by_length((rows >= 0).sum(1).tolist(), tokens_in_a_pass(rows.device)):
        send_heartbeat()
        true = answers_in(rows[numbers])
        present = true >= 0
        outputs, labels = model(rows[numbers]).unflatten(1, (-1, model.feature_size))[present], true[present]
        of_tokens, best = outputs.new_empty(len(labels)), torch.empty_like(labels)
        for piece in pieces_of(outputs, model.vocabulary):
            logits = model.logits(outputs[piece])
            of_tokens[piece] = F.cross_entropy(logits, labels[piece], reduction="none")
            best[piece] = logits.argmax(1)
        losses[numbers] = (
            of_tokens.new_zeros(true.shape).masked_scatter(present, of_tokens).cpu().double().sum(1)
        )
        predicted = true.masked_scatter(present, best)
        right = (present & (predicted == true)).cumprod(1).sum(1)
        known = torch.minimum(right + 1, present.sum(1))
        for number, tokens, count in zip(numbers, predicted.tolist(), known.tolist(), strict=True):
            starts[number] = tokens[:count]
    return losses, starts
