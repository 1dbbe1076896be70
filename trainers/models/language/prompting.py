"""Turns prompts and answers into a language model's tokens, and tokens back into text.

An exported model holds a copy of this file, so it imports nothing of sweeper.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any

Tokens = list[int]

_PROMPT, _ANSWER = "\ue000prompt\ue000", "\ue000answer\ue000"  # placeholders that no template has
_FIXED_DAY = datetime(2024, 7, 26)  # some templates print the date, and tokens must not depend on the day


class Prompting:
    """Builds token sequences: without a chat template, the prompt, a space, the answer and the end token.

    With a template, the prompt is a user's turn and the answer is the assistant's.
    A special token's name in the user's text is read as ordinary text.

    Args:
        limit: The most tokens that the model takes at once.
        prefix: A text to put before each prompt.
        separate: Whether an encoder reads the prompt, so that it does not share `limit` with the answer.

    Attributes:
        ends: The tokens that end an answer.
    """

    def __init__(self, tokenizer: Any, limit: int, prefix: str, separate: bool) -> None:
        if tokenizer.eos_token_id is None:
            raise ValueError("its tokenizer has no end token")
        self.tokenizer, self.limit, self.prefix, self.separate = tokenizer, limit, prefix, separate
        self.is_chat = bool(tokenizer.chat_template)
        added = tokenizer.added_tokens_decoder
        self._special = {*tokenizer.all_special_ids, *(each for each in added if added[each].special)}
        self._special_names = tokenizer.convert_ids_to_tokens(sorted(self._special))
        opening, closing = self._tokens_around_a_text()
        self._opening, self._closing = opening, closing if separate else []
        self._before_answer, self._after_answer = " ", [tokenizer.eos_token_id]
        if self.is_chat:
            self._read_the_template()
        self.ends = {tokenizer.eos_token_id, self._after_answer[-1]}
        first, second = self.prompts(["a", "?"])
        # What all prompts begin with, such as a template's header, is never cut.
        self._header = sum(
            1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
        )
        self.longest_answer = limit if separate else limit - len(first)

    def __deepcopy__(self, memo: object) -> "Prompting":
        """Returns this object itself. It never changes, so copies of a model share it."""
        return self

    def prompts(self, texts: Sequence[str]) -> list[Tokens]:
        """Returns each prompt's tokens, without truncation."""
        texts = [self.prefix + text for text in texts]
        if self.is_chat:
            return list(map(self._as_a_turn, texts))
        return [self._opening + tokens + self._closing for tokens in self._of_texts(texts)]

    def answers(self, texts: Sequence[str]) -> list[Tokens]:
        """Returns the tokens that the model must predict, with the end token."""
        opening = self._opening if self.separate else []
        spaced = self._of_texts([self._before_answer + text for text in texts])
        return [opening + tokens + self._after_answer for tokens in spaced]

    def plain_texts(self, texts: Sequence[str]) -> list[tuple[Tokens, Tokens]]:
        """Returns each text as a prompt and an answer. The prompt is the start token, so all is predicted."""
        end, start = self.tokenizer.eos_token_id, self.tokenizer.bos_token_id
        prompt = (self._opening or [end if start is None else start]) + self._of_texts([self.prefix])[0]
        return [(prompt, [*tokens, end]) for tokens in self._of_texts(texts)]

    def shortened(self, prompt: Tokens, answer_length: int) -> Tokens:
        """Returns the prompt, cut at its start until the answer fits. A template's header is kept."""
        excess = len(prompt) - (self.limit if self.separate else self.limit - answer_length)
        return prompt[: self._header] + prompt[self._header + excess :] if excess > 0 else prompt

    def room_after(self, prompt: Tokens) -> int:
        """Returns the most tokens that an answer to this prompt can have."""
        return self.limit if self.separate else self.limit - len(prompt)

    def text_of(self, tokens: Tokens) -> str:
        """Returns the text without special tokens. A token for an unknown character stays visible."""
        hidden = (self._special - {self.tokenizer.unk_token_id}) | self.ends
        shown = [token for token in tokens if token not in hidden]
        return str(self.tokenizer.decode(shown, clean_up_tokenization_spaces=False)).strip()

    def _of_texts(self, texts: Sequence[str], as_text: bool = True) -> list[Tokens]:
        if not texts:
            return []
        found = self.tokenizer(
            list(texts), add_special_tokens=False, split_special_tokens=as_text, verbose=False
        )
        return list(found["input_ids"])

    def _tokens_around_a_text(self) -> tuple[Tokens, Tokens]:
        """Returns the special tokens that the tokenizer puts before a text, and those after it."""
        found = self.tokenizer("a", return_special_tokens_mask=True)
        tokens, added = found["input_ids"], found["special_tokens_mask"]
        return tokens[: added.index(0)], tokens[len(added) - added[::-1].index(0) :]

    def _read_the_template(self) -> None:
        """Finds what the template puts around an answer. The first special token after an answer ends it."""
        asked = self._rendered(_PROMPT)
        before, placed, after = self._rendered(_PROMPT, _ANSWER).partition(_ANSWER)
        if not placed or _PROMPT not in asked:
            raise ValueError("its chat template leaves out a user's or an assistant's turn")
        self._before_answer = before.removeprefix(asked) if before.startswith(asked) else ""
        [closing] = self._of_texts([after], as_text=False)
        ordinary = list(takewhile(lambda token: token not in self._special, closing))
        self._after_answer = [*ordinary, *(closing[len(ordinary) :][:1] or [self.tokenizer.eos_token_id])]

    def _as_a_turn(self, text: str) -> Tokens:
        if not any(name in text for name in self._special_names):
            return self._of_texts([self._rendered(text)], as_text=False)[0]
        before, after = self._of_texts(self._rendered(_PROMPT).split(_PROMPT, 1), as_text=False)
        return before + self._of_texts([text])[0] + after

    def _rendered(self, prompt: str, answer: str | None = None) -> str:
        turns = [{"role": "user", "content": prompt}]
        turns += [{"role": "assistant", "content": answer}] if answer else []
        return str(
            self.tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=not answer, strftime_now=_FIXED_DAY.strftime
            )
        )
