"""Turns images into a model's input, as the model's own processor does.

A processor works on the host, one image at a time, which is slow. So our batched version runs on the device
instead. It is used for an image size only if a test shows that it gives the same pixels as the processor.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from trainers.config.options import OptionError
from trainers.models.encoders.base import EncoderSettings

# A library's own code, from an image to [channels, height, width].
Processor = Callable[[Image.Image], Tensor]
Size = tuple[int, int]  # height and width

# torch's names for Pillow's filters. It has none of the others, such as Lanczos.
TORCH_FILTERS = {"nearest": "nearest-exact", "bilinear": "bilinear", "bicubic": "bicubic"}
# In levels of a byte. Libraries resize in fixed-point arithmetic, and so round a few pixels the other way.
_LARGEST_ERROR, _MEAN_ERROR = 2.1, 0.1
_PROBE_SIZE = 45, 62


@dataclass(frozen=True)
class Resizing:
    """Resizes a batch of images, and cuts out their middle."""

    size: int | Size  # one number is the shorter side, and the proportions are kept
    crop: Size
    filter: str  # as torch names it
    rounds_margins: bool = False  # torchvision rounds half a pixel of margin to even, and others round down
    rounds_to_bytes: bool = True  # after each direction, as Pillow does

    def changed(self, resize: int | None, crop: int | None) -> Self:
        """Applies a spec's `resize` and `crop`. If only one is given, the other is derived from it."""
        if not (resize or crop):
            return self
        own_resize, own_crop = self.size if isinstance(self.size, int) else min(self.size), min(self.crop)
        crop = crop or min(own_crop, resize or own_crop)
        resize = resize or int(crop * own_resize / own_crop)
        if crop > resize:
            raise OptionError("model.crop", f"is larger than the {resize} pixels that images are resized to")
        return replace(
            self, size=resize if isinstance(self.size, int) else (resize, resize), crop=(crop, crop)
        )

    def __call__(self, x: Tensor) -> Tensor:
        """Resizes and crops `x`, which is [batch, channels, height, width] in [0, 1]."""
        sides, size = x.shape[2:], self.size
        height, width = [side * size // min(sides) for side in sides] if isinstance(size, int) else size
        if self.rounds_to_bytes:
            x = self._resized(x, (sides[0], width))
        x = self._resized(x, (height, width))
        margins = (height - self.crop[0]) / 2, (width - self.crop[1]) / 2
        top, left = (round(each) if self.rounds_margins else int(each) for each in margins)
        return x[:, :, top : top + self.crop[0], left : left + self.crop[1]]

    def _resized(self, x: Tensor, size: Size) -> Tensor:
        if x.shape[2:] == size:
            return x
        x = F.interpolate(x, size, mode=self.filter, antialias=self.filter != "nearest-exact").clamp(0, 1)
        return _rounded_to_bytes(x) if self.rounds_to_bytes else x


@dataclass(frozen=True)
class Colours:
    """Each channel of a model's input is (pixel − mean) / deviation, for pixels in [0, 1]."""

    mean: Sequence[float]
    deviation: Sequence[float]
    reversed: bool = False  # the model takes blue, green, red

    @classmethod
    def measured(cls, processor: Processor, channels: int) -> Self:
        """Finds a processor's means and deviations by passing it images of a single colour."""

        def response(colour: str) -> Tensor:
            pixels = processor(Image.new(_mode(channels), (32, 32), colour)).double()
            return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]

        black, white, red = map(response, ["black", "white", "red"])
        deviation = 1 / (white - black)
        redness = (red - black) * deviation
        return cls((-black * deviation).tolist(), deviation.tolist(), bool(redness[-1] > redness[0]))


class Preprocessing(nn.Module):
    """Maps [batch, 1 or 3, height, width] in [0, 1] to a model's input.

    Args:
        resizing: How the batched version resizes, or None if the processor has no batched version.
        processor: The reference. Without one, the batched version is used unchecked.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, resizing: Resizing | None, colours: Colours, processor: Processor | None = None
    ) -> None:
        super().__init__()
        self.resizing, self.colours, self.processor = resizing, colours, processor
        self.channels = len(colours.mean)
        self._is_batched: dict[Size, bool] = {}
        # Buffers move to the device once. A CUDA graph cannot record an upload in each call.
        for name, values in zip(["mean", "deviation"], self._moments(), strict=True):
            self.register_buffer(name, values, persistent=False)

    @classmethod
    def like(
        cls, processor: Processor, channels: int, resizing: Resizing | None, settings: EncoderSettings
    ) -> Self:
        """Follows the processor, except where the spec's `resize` or `crop` replace its sizes."""
        if channels not in (1, 3):
            raise ValueError(f"it takes images of {channels} channels, and only gray and RGB are supported")
        own = cls(resizing, Colours.measured(processor, channels), processor)
        if not (settings.resize or settings.crop):
            return own
        # A processor with a fixed size is compared at that size, so its handling of others does not matter.
        size = resizing and (_PROBE_SIZE if isinstance(resizing.size, int) else resizing.size)
        if not (resizing and size and own.is_batched(size)):
            settings.refuse(["resize", "crop"], "cannot be combined with what this model's processor does")
        assert resizing
        return cls(resizing.changed(settings.resize, settings.crop), own.colours)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] == 3 and self.channels == 1:  # by ITU-R 601, as Pillow converts
            x = _rounded_to_bytes(0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:])
        if self.is_batched((x.shape[2], x.shape[3])):
            return self._batched(x, self.mean, self.deviation)
        return self._one_by_one(x).to(x.device)

    def is_batched(self, size: Size) -> bool:
        """Returns whether the batched version serves images of this size. It is checked once a size."""
        if self.processor is None or self.resizing is None:
            return self.resizing is not None
        if size not in self._is_batched:
            noise = np.random.default_rng(0).integers(0, 256, (1, self.channels, *size))
            x, (mean, deviation) = torch.from_numpy(noise) / 255, self._moments()
            ours, theirs = self._batched(x, mean, deviation), self._one_by_one(x)
            self._is_batched[size] = ours.shape == theirs.shape and _is_rounding((ours - theirs) * deviation)
        return self._is_batched[size]

    def _moments(self) -> Tensor:
        """Returns the means and deviations as [2, channels, 1, 1], on the host."""
        return torch.tensor([self.colours.mean, self.colours.deviation])[:, :, None, None]

    def _batched(self, x: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
        assert self.resizing
        x = self.resizing(x)
        return ((x.flip(1) if self.colours.reversed else x) - mean) / deviation

    def _one_by_one(self, x: Tensor) -> Tensor:
        assert self.processor
        arrays = (x.detach() * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).squeeze(3).cpu().numpy()
        images = [Image.fromarray(each).convert(_mode(self.channels)) for each in arrays]
        return torch.stack([self.processor(image) for image in images]).float()


def _mode(channels: int) -> str:
    return "L" if channels == 1 else "RGB"


def _is_rounding(differences: Tensor) -> bool:
    levels = 255 * differences.abs()
    return bool(levels.max() <= _LARGEST_ERROR and levels.mean() <= _MEAN_ERROR)


def _rounded_to_bytes(x: Tensor) -> Tensor:
    """Rounds to byte levels, with halves rounded up as in Pillow. Gradients pass through unchanged."""
    rounded = (x.detach() * 255 + 0.501).floor() / 255
    return rounded + (x - x.detach()) if x.requires_grad else rounded
