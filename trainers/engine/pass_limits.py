"""Turns `train.micro_batch` and `train.activation_checkpointing` into limits, and checks that they apply."""

from trainers.config.options import OptionError
from trainers.config.train_options import TrainOptions
from trainers.layers.module import ModuleLayer, draws_in_training, modules_that_train
from trainers.layers.pieces import PassLimits
from trainers.models.network import Network
from trainers.models.pretrained import Pretrained

# Evaluation takes at least this many examples at a time, since fewer leave a GPU idle.
_FEWEST_EVALUATED = 32


def pass_limits(train: TrainOptions, network: Network) -> PassLimits:
    """Returns the limits. A pretrained model always has some, as a stream's own batches are too large."""
    micro, checkpointing = train.micro_batch, train.activation_checkpointing
    if micro or not isinstance(network.backbone, Pretrained):
        return PassLimits(micro, micro, micro, checkpointing)
    return PassLimits(None, train.batch_size, max(train.batch_size, _FEWEST_EVALUATED), checkpointing)


def check_pass_limits(train: TrainOptions, network: Network, method: type) -> None:
    """Raises `OptionError` where one of the two keys would change the result, or could not act."""
    backbone, layers = network.backbone, _module_layers(network)
    has_blocks = isinstance(backbone, Pretrained) and any(layer.blocks for layer in layers)
    for key in (key for key in ("micro_batch", "activation_checkpointing") if getattr(train, key)):
        if hasattr(method, "plain_class"):
            raise OptionError(
                f"train.{key}", "cannot act in a plain method, which has its own training loop. Remove it"
            )
    if train.micro_batch and backbone.needs_whole_batch:
        advice = "Use train.activation_checkpointing" if has_blocks else "Lower train.batch_size"
        raise OptionError(
            "train.micro_batch",
            "would change the result, as this model computes over its whole batch in training, "
            f"as BatchNorm does. {advice} instead",
        )
    # On a frozen model's cached features there are no layers, and so there is no memory to save.
    if train.activation_checkpointing and backbone.layers and not has_blocks:
        raise OptionError(
            "train.activation_checkpointing",
            "needs a pretrained model that is made of repeated blocks. Use train.micro_batch instead",
        )


def dropout_warning(train: TrainOptions, network: Network) -> str | None:
    """Returns a warning if micro-batches change the masks of a module's own dropout."""
    trained = [
        layer.template for layer in _module_layers(network) if layer.template not in layer.frozen_modules
    ]
    modules = [each for template in trained for each in modules_that_train(template)]
    if not (train.micro_batch and any(map(draws_in_training, modules))):
        return None
    return (
        "Under train.micro_batch, the model's own dropout draws its masks piece by piece. "
        "Results then differ from those of whole batches as they would with another seed."
    )


def _module_layers(network: Network) -> list[ModuleLayer]:
    return [layer for layer in network.backbone.layers if isinstance(layer, ModuleLayer)]
