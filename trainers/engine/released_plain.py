"""Tells whether an earlier release, which lacked today's checks, gave wrong results for a plain method."""

from dataclasses import replace
from typing import cast

import torch

from trainers.data.dataset import Dataset
from trainers.engine.config import Config, Run
from trainers.engine.loop import learn_next_task
from trainers.engine.pack import Pack
from trainers.engine.plain.attribute_reads import names_in_code
from trainers.engine.plain.checks import Misleading
from trainers.engine.plain.method import PlainAdapter
from trainers.engine.plain.parts import modules_in
from trainers.layers.module import draws_in_training
from trainers.models.pretrained import Pretrained
from trainers.seeds import CPU
from trainers.torch_private import AnyBatchNorm

_EXAMPLES = 64  # of each task


def was_wrong(config: Config, dataset: Dataset) -> bool:
    """Returns whether the results were wrong. It trains the method briefly, as stored results do not tell."""
    if not issubclass(config.method_class, PlainAdapter):
        return False
    if isinstance(config.model, Pretrained.Options):  # that release ignored `runs_the_backbone`
        was_cached = config.model.frozen and not config.benchmark.varies_inputs
        return was_cached and config.method_class.runs_the_backbone
    benchmark = config.benchmark.model_copy(update={"train_size": _EXAMPLES})
    brief = replace(config, benchmark=benchmark, train=config.train.one_pass())
    try:
        with torch.no_grad():
            pack = Pack([Run(brief, 0)], dataset, CPU)
            method = cast(PlainAdapter, pack.method)
            while pack.tasks_learned < benchmark.tasks and (pack.tasks_learned < 2 or not method.has_learned):
                list(learn_next_task(pack))
    except Misleading:
        return True
    except Exception:  # the user's code need not work on so few examples
        return False
    return method.bytes_added_to_model > 0 or _predicted_in_training_mode(method)


def _predicted_in_training_mode(method: PlainAdapter) -> bool:
    """Returns whether `predict` used dropout or BatchNorm outside the spec's model in training mode."""
    plain = method.plain
    if not method.overrides_predict or {"eval", "train"} & names_in_code(type(plain), "predict"):
        return False
    own = {each for module in modules_in(vars(plain), depth=4) for each in module.modules()}
    return any(
        each.training and (draws_in_training(each) or isinstance(each, AnyBatchNorm))
        for each in own - set(plain.model.modules())
    )
