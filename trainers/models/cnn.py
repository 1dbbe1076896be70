"""The thesis's convolutional network (5.2.3)."""

import math

from torch import Tensor, nn

from trainers.config.options import option
from trainers.layers.base import Forward, Shape
from trainers.layers.convolution import Conv
from trainers.models.backbone import Activation, Backbone, Modules, Staged, last_relu_option, require_images


class CNN(Staged):
    """Three 3 × 3 convolutions of stride 2, with 4, 8 and 16 times `multiplier` channels."""

    convolutional = True

    class Options(Backbone.Options):
        multiplier: int = option(1, "Multiplies the number of channels in every layer.", ge=1, le=256)
        last_relu: bool = last_relu_option()

    def __init__(self, input_shape: Shape, options: Options) -> None:
        require_images(input_shape)
        self.layers, shape = [], input_shape
        for channels in (4, 8, 16):
            layer = Conv(shape, channels * options.multiplier, stride=2)
            self.layers.append(layer)
            shape = layer.output_shape
        self.width, self.feature_size = shape[0], math.prod(shape)
        self.activation_names = ["hidden1", "hidden2", "hidden3"]
        self.last_relu = options.last_relu
        self.last_stage_layers = self.layers[-1:]

    def early_stages(self, x: Tensor, forward: Forward) -> Tensor:
        for name, layer in zip(self.activation_names[:-1], self.layers[:-1], strict=True):
            x = self.activated(name, layer(x, forward), forward)
        return x

    def last_stage(self, x: Tensor, forward: Forward) -> Tensor:
        return self.activated(self.activation_names[-1], self.layers[-1](x, forward), forward).flatten(2)

    def module(self, layers: Modules, activation: Activation) -> nn.Module:
        modules = [each for layer in self.layers for each in (layers[layer], activation())]
        return nn.Sequential(*modules[: None if self.last_relu else -1], nn.Flatten())
