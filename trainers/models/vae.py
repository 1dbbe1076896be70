"""The variational autoencoder that generates replay."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.layers.base import Forward, Layer, Shape
from trainers.layers.convolution import Conv
from trainers.layers.layout import Layout
from trainers.layers.linear import Linear
from trainers.ops.convolution import apart, side_by_side


class VAE(Layout):
    """Two hidden layers each way: of `width` units, or convolutions of `width` / 2 and `width` channels."""

    def __init__(self, shape: Shape, width: int, latent: int, convolutional: bool) -> None:
        self.shape, self.latent = shape, latent
        self._encoder: list[Layer]
        self._decoder: list[Layer]
        if convolutional:
            first = Conv(shape, math.ceil(width / 2), stride=2)
            second = Conv(first.output_shape, width, stride=2)
            self._encoder, self._code = [first, second], second.output_shape
            self._sizes = [first.output_shape[1:], shape[1:]]
            self._decoder = [
                Conv((width, *self._sizes[0]), first.output_shape[0]),
                Conv((first.output_shape[0], *self._sizes[1]), shape[0]),
            ]
        else:
            pixels = math.prod(shape)
            self._encoder, self._code = [Linear(pixels, width), Linear(width, width)], (width,)
            self._decoder, self._sizes = [Linear(width, width), Linear(width, pixels)], []
        self._to_latent = Linear(math.prod(self._code), 2 * latent)
        self._from_latent = Linear(latent, math.prod(self._code))
        super().__init__([*self._encoder, self._to_latent, self._from_latent, *self._decoder])

    def encode(self, x: Tensor, forward: Forward) -> tuple[Tensor, Tensor]:
        """Returns the mean and the log-variance of the latent code, each [runs, batch, latent]."""
        x = x if self._sizes else x.flatten(2)
        for layer in self._encoder:
            x = layer(x, forward).relu()
        mean, log_variance = self._to_latent(x.flatten(2), forward).float().chunk(2, dim=2)
        return mean, log_variance

    def decode(self, z: Tensor, forward: Forward) -> Tensor:
        """Returns each pixel's logit, [runs, batch, *shape]."""
        x = torch.unflatten(self._from_latent(z, forward), 2, self._code)
        for index, layer in enumerate(self._decoder):
            x = x.relu()
            if self._sizes:
                x = apart(F.interpolate(side_by_side(x), self._sizes[index]), len(x))
            x = layer(x, forward)
        return x.reshape(*z.shape[:2], *self.shape)

    def loss(self, weights: Tensor, x: Tensor, noise: Tensor) -> Tensor:
        """Returns [runs, batch]: the cross-entropy plus the KL divergence, divided by the pixel count."""
        forward = Forward(self.split(weights))
        mean, log_variance = self.encode(x, forward)
        logits = self.decode(mean + noise * (log_variance / 2).exp(), forward)
        reconstruction = F.binary_cross_entropy_with_logits(logits, x, reduction="none").flatten(2).mean(2)
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(2) / 2
        return reconstruction + divergence / math.prod(self.shape)

    def generate(self, weights: Tensor, z: Tensor) -> Tensor:
        return self.decode(z, Forward(self.split(weights))).sigmoid()
