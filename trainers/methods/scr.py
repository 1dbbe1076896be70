import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainers.config.options import option
from trainers.data.dataset import DatasetInfo
from trainers.data.stream import Batch
from trainers.engine.predictor import Predictor
from trainers.methods.common.class_members import mean_directions, members_of
from trainers.methods.common.contrast import Contrasting, contrastive_loss
from trainers.methods.common.replay import OnlineReplay, replay_batch_option
from trainers.methods.common.requirements import require_trained_backbone
from trainers.models.network import Network

_REPLAYED = 100


class SCR(Contrasting, OnlineReplay):
    """Supervised Contrastive Replay (Mai et al., 2021): features by contrast, and the nearest class mean."""

    name = "scr"
    results_version = 2  # version 1 also learned from the very first batch, and had one pass for both views
    checkpoints_within_task = handles_padding = True
    needs_classes = "it contrasts classes, and predicts the nearest class mean"
    takes_class_weights = False
    unsaved = ("means",)
    relative_cost = 8

    class Options(Contrasting.Options):
        replay_batch: int | None = replay_batch_option("Examples in a replayed batch; by default 100.")
        temperature: float = option(
            0.1, "τ of the contrastive loss.", per_run=True, search="{loguniform: [0.03, 1]}", gt=0
        )
        projection: int = option(128, "The outputs of the projection head.", ge=1, le=65536)

    @classmethod
    def check(cls, options: Options, network: Network, info: DatasetInfo) -> None:
        super().check(options, network, info)
        require_trained_backbone(cls.name, network)

    @classmethod
    def activation_bytes(cls, options: Options, network: Network, batch_size: int) -> int:
        views = 2 * (batch_size + (options.replay_batch or _REPLAYED))
        return 24 * views * (views + sum(layer.activations for layer in network.layers))

    def setup(self) -> None:
        self.memory, size = self.reservoir(), self.feature_size
        self.projector = nn.Sequential(
            nn.Linear(size, size), nn.ReLU(), nn.Linear(size, self.options.projection)
        )
        self.means: Tensor | None = None

    def loss(self, batch: Batch) -> Tensor:
        if not self.memory:  # as in the authors' code, the very first batch is only stored
            return 0 * self.model.weights.sum(1)
        replayed = self.memory.sample(self.options.replay_batch or _REPLAYED)
        x = torch.cat([batch.x, replayed.x], dim=1)
        members = torch.cat([members_of(self, batch), members_of(self, replayed)] * 2, dim=1)
        # Each view has a pass of its own, and so its own statistics in BatchNorm.
        features = torch.cat([self.model.features(view, training=True) for view in (x, self.distorted(x))], 1)
        return contrastive_loss(self.projector(features), members.float(), self.options.temperature)

    def after_step(self, batch: Batch) -> None:
        self.memory.offer(batch)
        self.means = None

    def class_means(self) -> Tensor:
        if self.means is None:
            self.means = mean_directions(self, self.memory.stored(), self.heads.units)
        return self.means

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        return self.active(F.normalize(self.model.features(x), dim=2) @ self.class_means().mT, task)

    def predictor(self) -> Predictor:
        return Predictor([self.model], means=self.class_means())
