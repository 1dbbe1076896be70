"""Hands a model's files to the library that owns them, and tries the encoder before anything relies on it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import torch

from trainers.config.options import OptionError
from trainers.models.encoders import from_sentence_transformers, from_timm, from_transformers
from trainers.models.encoders.base import Encoder, EncoderSettings, are_close
from trainers.models.encoders.images import ImageEncoder, sample_image
from trainers.models.encoders.texts import TextEncoder
from trainers.models.hub import ModelFiles, read_json, require

Loader = Callable[[Path, EncoderSettings], Encoder]


def by_its_library(folder: Path, settings: EncoderSettings) -> Encoder:
    if (folder / "modules.json").exists():
        with quiet_transformers():
            return from_sentence_transformers.load(folder, settings)
    if "architecture" in read_json(folder / "config.json"):
        return from_timm.load(folder, settings)
    with quiet_transformers():
        return from_transformers.load(folder, settings)


def load_encoder(files: ModelFiles, settings: EncoderSettings, load: Loader = by_its_library) -> Encoder:
    """Loads and tests an encoder. Returns it frozen, and in evaluation mode."""
    with trying(f"{files.source} cannot serve as an encoder"):
        encoder = load(files.folder, settings).eval().requires_grad_(False)
        # Libraries map the weights' file into memory, where a later write to that file would change them.
        for tensor in [*encoder.parameters(), *encoder.buffers()]:
            tensor.data = tensor.data.clone()
        sample = _sample(encoder)
        features = encoder(sample)
        encoder.feature_size = features.shape[1]
        if load is by_its_library and not are_close(encoder(sample), features):
            raise ValueError("its features of one input differ from call to call, or are not finite")
    files.require_unchanged()
    return encoder


@lru_cache(maxsize=16)
def check_images(encoder: ImageEncoder, shape: tuple[int, ...], source: str) -> None:
    """Raises if the model cannot encode images of this shape, which its processor may size differently."""
    with trying(f"{source} cannot encode images of {shape[1]} × {shape[2]} pixels"):
        if encoder.input_size(shape) != encoder.input_size(_sample(encoder).shape[1:]):
            size = encoder(torch.zeros(1, *shape)).shape[1]
            if size != encoder.feature_size:
                raise ValueError(f"it gives {size} features for them, and not {encoder.feature_size}")


def _sample(encoder: Encoder) -> torch.Tensor:
    if isinstance(encoder, TextEncoder):
        return encoder.tokens(["a " * encoder.length])
    return sample_image(encoder.trunk)


@contextmanager
def trying(failure: str) -> Iterator[None]:
    """Turns any error in the block into an `OptionError` whose message starts with `failure`."""
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            yield
    except OptionError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        named = cause if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: {cause}"
        raise OptionError("model.source", f"{failure}: {named}") from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silences transformers, which would show a progress bar and list the classifier's weights as unused."""
    require("transformers")
    from transformers.utils import logging as theirs

    loggers = [logging.getLogger(name) for name in ("transformers", "sentence_transformers")]
    levels, bars = [logger.level for logger in loggers], theirs.is_progress_bar_enabled()
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    theirs.disable_progress_bar()
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        if bars:
            theirs.enable_progress_bar()
