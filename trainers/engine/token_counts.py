"""Checks a dataset of prompts and answers against a language model's tokenizer, before any training."""

from trainers.config.options import OptionError
from trainers.data.dataset import Dataset, prompt_and_answer
from trainers.engine.config import Config
from trainers.models.language.backbone import Generative

LONGEST_TEXT = 2**15  # tokens; every example takes as much memory as the longest


def token_warnings(config: Config, dataset: Dataset) -> list[str]:
    """Returns warnings about examples that are too long, or have characters that the tokenizer lacks.

    Raises `OptionError` for an example that the model cannot be trained on.
    """
    assert isinstance(config.model, Generative.Options)
    model = config.model.encoder()
    texts, prompting = [*dataset.train.inputs, *dataset.test.inputs], model.prompting
    examples, is_plain = model.tokenized(texts), prompt_and_answer(texts[0])[0] is None
    if is_plain and prompting.separate:
        problem = "an encoder-decoder model needs prompts and answers"
        raise OptionError("benchmark.text", f"{problem}. For plain text, use a causal model")
    longest = max(range(len(examples)), key=lambda number: len(examples[number][1]))
    if (length := len(examples[longest][1])) > (
        most := LONGEST_TEXT if is_plain else prompting.longest_answer
    ):
        raise OptionError(
            "benchmark.text" if is_plain else "benchmark.answer",
            f"{dataset.place_of(longest)} has {length:,} tokens to predict, and at most {most:,} fit. "
            + (
                "Split it into several rows"
                if is_plain
                else "An answer is never cut. Shorten it, or remove the row"
            ),
        )
    of_all, limit = f"of the {len(examples):,} examples", f"the model's {prompting.limit:,} tokens"
    if is_plain:
        long = sum(len(prompt) + len(answer) - 1 > prompting.limit for prompt, answer in examples)
        warnings = {f"{of_all} are longer than {limit}, and are read in several windows.": long}
    else:
        cut = sum(len(prompting.shortened(prompt, len(answer))) < len(prompt) for prompt, answer in examples)
        warnings = {f"{of_all} are longer than {limit}, and lose the start of their prompt.": cut}
    unknown = prompting.tokenizer.unk_token_id
    lossy = sum(unknown not in prompting.ends and unknown in answer for _, answer in examples)
    problem = "have characters to predict that the tokenizer lacks. All those count as its one unknown token."
    return [
        f"{count:,} {text}" for text, count in (warnings | {f"{of_all} {problem}": lossy}).items() if count
    ]
