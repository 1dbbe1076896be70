"""Encodes a dataset once, as a pretrained model's features or tokens. Features are cached on disk."""

import hashlib
import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import nn

from trainers.data.dataset import DataError, Dataset, Origin
from trainers.data.splits import split_rows
from trainers.engine.config import Config, Run
from trainers.engine.token_counts import token_warnings
from trainers.models.encoders import Encoder, ImageEncoder, TextEncoder
from trainers.models.language.model import LanguageModel, answers_in
from trainers.models.pretrained import Pretrained, precision_of
from trainers.ops.frozen_convolutions import frozen_copy
from trainers.ops.numerics import numerics

# Part of the cache's key: raise it whenever encoding changes.
_VERSION = 2
_IMAGES_IN_A_CHUNK, _TEXTS_IN_A_CHUNK, _BATCH = 128, 512, 32
_SMALL_SIDE = 96  # a whole chunk of such images is one batch

Rows = NDArray[np.int64]  # the training examples are numbered first, and the test examples after them


class Encoding:
    """Encodes a dataset chunk by chunk into `dataset`. Rows that no run needs stay NaN."""

    def __init__(self, config: Config, raw: Dataset, cache: Path) -> None:
        assert isinstance(config.model, Pretrained.Options)
        self.options, self._raw, info = config.model, raw, config.encoded_info(raw.info)
        assert info.encoded
        self._training, size = len(raw.train.labels), len(raw.train.labels) + len(raw.test.labels)
        encoder = self.options.encoder()
        train: Any = raw.train.targets
        test: Any = raw.test.targets
        if isinstance(encoder, LanguageModel):
            token_warnings(config, raw)  # raises if an answer does not fit
            self._values = (rows := encoder.tokens([*raw.train.inputs, *raw.test.inputs])).numpy()
            answers = answers_in(rows).int().numpy()
            train, test = answers[: self._training], answers[self._training :]
        elif info.encoded == "tokens":
            assert isinstance(encoder, TextEncoder)
            tokens = encoder.tokens([*raw.train.inputs, *raw.test.inputs])
            self._values = F.pad(tokens, (0, max(encoder.length - tokens.shape[1], 0)), value=-1).numpy()
        else:
            self._values = np.full((size, *info.shape), np.nan, np.float32)
        self._needed = np.zeros(size, bool)
        self.dataset = replace(
            raw,
            train=replace(raw.train, inputs=self._values[: self._training], targets=train),
            test=replace(raw.test, inputs=self._values[self._training :], targets=test),
            peak=1,
            origin=Origin(info.encoded, raw.info.shape, raw.fingerprint, raw.peak),
        )
        key = (
            _VERSION,
            raw.fingerprint,
            raw.peak,
            self.options.revision,
            self.options.files().paths,
            self.options.settings(),
            [(library, version(library)) for library in encoder.libraries],
            self.options.precision,
        )
        self._folder = cache / hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        for chunk in sorted(self._folder.glob("*.npz")) if info.encoded == "features" else ():
            with (
                suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile),
                np.load(chunk) as saved,
            ):
                self._values[saved["rows"]] = saved["features"]

    def need(self, runs: Iterable[Run]) -> None:
        cuts = {(repr(run.config.benchmark), run.config.benchmark.seed_for(run.seed)): run for run in runs}
        for run in cuts.values():
            for task in (
                split_rows(run.config.benchmark, self._raw, run.seed) if not self._needed.all() else ()
            ):
                for split, rows in task.items():
                    self._needed[rows.numpy() + self._training * (split == "test")] = True

    def missing_chunks(self) -> list[Rows]:
        rows = np.flatnonzero(self._needed & np.isnan(self._values[:, 0]))
        if texts := self._raw.info.texts:  # texts of similar length need the least padding
            rows = rows[np.argsort([len(text) for text in self.inputs(rows)], kind="stable")]
        size = _TEXTS_IN_A_CHUNK if texts else _IMAGES_IN_A_CHUNK
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def arguments(self, rows: Rows) -> tuple[Pretrained.Options, NDArray[Any], float]:
        """Returns the arguments of `encode`, which may be called in another process."""
        return self.options, self.inputs(rows), self._raw.peak

    def inputs(self, rows: Rows) -> NDArray[Any]:
        train, test, tested = self._raw.train.inputs, self._raw.test.inputs, rows >= self._training
        inputs = np.empty((len(rows), *train.shape[1:]), train.dtype)
        inputs[~tested], inputs[tested] = train[rows[~tested]], test[rows[tested] - self._training]
        return inputs

    def add(self, rows: Rows, features: NDArray[np.float32], keep: bool = True) -> None:
        if not np.isfinite(features).all():
            raise DataError(
                f"{self.options.source} gives features that are not finite. Try model.precision: fp32."
            )
        self._values[rows] = features
        draft = self._folder / f"{os.getpid()}.draft"
        # A data folder that is read-only or full only costs the time of encoding again.
        with suppress(OSError):
            if keep:
                self._folder.mkdir(parents=True, exist_ok=True)
                with draft.open("wb") as file:
                    np.savez(file, rows=rows, features=features)
                draft.replace(self._folder / f"{hashlib.sha256(rows.data).hexdigest()[:16]}.npz")


@torch.no_grad()
def encode(
    options: Pretrained.Options, inputs: NDArray[Any], peak: float, device: torch.device
) -> NDArray[np.float32]:
    on_host = options.encoder()
    encoder, features = _on_device(on_host, device), []
    is_small = isinstance(on_host, ImageEncoder) and max(on_host.input_size(inputs.shape[1:])) <= _SMALL_SIDE
    size = _IMAGES_IN_A_CHUNK if is_small else _BATCH
    with numerics(device), precision_of(options, device):
        for start in range(0, len(inputs), size):
            batch = inputs[start : start + size]
            x = (
                encoder.tokens(batch.tolist())
                if isinstance(encoder, TextEncoder)
                else torch.tensor(batch) / peak
            )
            features.append(encoder(x.to(device)).float().cpu())
    return torch.cat(features).numpy()


@lru_cache(maxsize=1)
def _on_device(encoder: Encoder, device: torch.device) -> nn.Module:
    return frozen_copy(encoder, device)
