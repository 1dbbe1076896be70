from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from torch import Tensor

from trainers import flops
from trainers.config.options import OptionError, option
from trainers.data.dataset import DatasetInfo
from trainers.data.stream import Batch
from trainers.engine.optimizers import Optimizer, gradient_of
from trainers.methods.common.distillation import Distilling
from trainers.methods.common.replay import outputs_together, replay_batch_option, weighted
from trainers.models.network import Network
from trainers.models.vae import VAE
from trainers.problems import ALL_BUT_GENERATION
from trainers.seeds import concat_batches

_GENERATORS = {"generator", "previous_generator"}


class DGR(Distilling):
    """Deep Generative Replay (Shin et al., 2017): a VAE's samples, labelled by the teacher, are replayed.

    The generator learns step by step beside the classifier, and replays its own previous copy. It never sees
    the classifier, so runs of one seed and one `train` section have the same, which is worked out once.
    """

    name = "dgr"
    problems = ALL_BUT_GENERATION
    checkpoints_within_task = handles_padding = True
    shortens_last_task = True
    relative_cost = 9
    unsaved = ("vae", "replayed", "distinct")
    step_attributes = ("replayed",)

    class Options(Distilling.Options):
        distill: bool = option(
            False,
            "Uses the teacher's soft targets (DGR+distill) instead of its labels.",
            per_run=True,
            first_task=False,
            search="{choice: [false, true]}",
        )
        latent: int = option(100, "The size of the VAE's code.", next_task=True, ge=1, le=65536)
        replay_batch: int | None = replay_batch_option()

        def idle_options(self, benchmark: Any, train: Any, info: DatasetInfo) -> dict[str, str]:
            if any(self.values_per_task.get("distill", [self.distill])):
                return super().idle_options(benchmark, train, info)
            return dict.fromkeys(["temperature", "reduction"], "it acts only with `distill: true`")

    @classmethod
    def check(cls, options: Options, network: Network, info: DatasetInfo) -> None:
        if not (info.images and info.in_unit_range):
            raise OptionError(
                "method.name", "dgr models pixels in [0, 1], and this dataset holds other values"
            )

    def setup(self) -> None:
        backbone, seeds = self.model.network.backbone, self.draws.seeds
        self.vae = VAE(self.stream.shape, backbone.width, self.options.latent, backbone.convolutional)
        alike = len(seeds.distinct) == 1 and self.runs_train_alike
        self.distinct = slice(1 if alike else None)  # the runs whose generators differ
        # [different generators, the VAE's parameters]
        self.generator = self.vae.initial(seeds, "generator")[0][self.distinct]
        self.generator_optimizer = Optimizer(self.settings[self.distinct], seeds.device)
        self.generator_optimizer.describe_weights(self.vae.shapes, self.draws)

    def begin_task(self) -> None:
        self.previous_generator = self.generator.clone()
        self.generator_optimizer.begin_task(self.settings[self.distinct])

    def loss(self, batch: Batch) -> Tensor:
        if not self.task:
            return super().loss(batch)
        z = self.draws.normal("replayed codes", self.options.replay_batch or self.batch_size, self.vae.latent)
        with self.counted_for_all_runs():
            samples = self.vae.generate(self.previous_generator, z[self.distinct])
        self.replayed = samples.expand(len(z), *samples.shape[1:])
        current, replayed = outputs_together(self, batch.x, self.replayed)
        imitation = self.distillation_loss(replayed, self.replayed, soft=self.options.distill)
        return weighted(self.label_loss(current, batch), imitation, self.task)

    def after_step(self, batch: Batch) -> None:
        # Nothing is ever sampled from the last task's generator.
        if self.task < self.heads.tasks - 1:
            with self.counted_for_all_runs():
                gradient = gradient_of(partial(self.generator_loss, batch), self.generator)
            self.generator_optimizer.follow(self.optimizer)
            self.generator_optimizer.clip([gradient])
            self.generator_optimizer.step(self.generator, gradient)

    def end_task(self) -> None:
        super().end_task()
        self.generator_optimizer.end_task()
        del self.previous_generator

    def counted_for_all_runs(self) -> AbstractContextManager[None]:
        """Charges the work of a shared generator to each of the runs that share it."""
        return flops.counted_times(self.draws.seeds.runs // len(self.generator))

    def generator_loss(self, batch: Batch) -> Tensor:
        x, size = concat_batches([batch.x, self.replayed]) if self.task else batch.x, batch.x.shape[1]
        noise = self.draws.normal("codes", x.shape[1], self.vae.latent)
        with self.model.precision(training=True):
            losses = self.vae.loss(self.generator, x[self.distinct], noise[self.distinct])
        current = losses[:, :size].mean(1)
        return weighted(current, losses[:, size:].mean(1), self.task) if self.task else current

    def stored_bytes(self) -> int:
        return self.teacher.stored_bytes() + self.generator[0].nbytes

    def state(self) -> dict[str, Any]:
        """Returns the state. A checkpoint needs a row for each run, so a shared generator is repeated."""
        state = super().state()
        return state | {
            name: state[name].expand(self.draws.seeds.runs, -1) for name in _GENERATORS & state.keys()
        }

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state | {name: state[name][self.distinct] for name in _GENERATORS & state.keys()})
