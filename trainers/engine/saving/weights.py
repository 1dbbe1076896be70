"""A run's weights, as safetensors bytes that say in JSON which network and predictor they belong to.

A winner is kept in one of two forms: as its method's `Predictor`, which loads as ordinary modules, or as the
state that the method's own `predict` reads. For a user's method, the form is tried out before it is saved.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainers.data.dataset import Dataset
from trainers.engine import hook_checks
from trainers.engine.config import Run
from trainers.engine.method import Method
from trainers.engine.pack import Pack
from trainers.engine.plain.method import PlainAdapter, scores_of_plain
from trainers.engine.plain.parts import Standardise
from trainers.engine.predictor import Predictor, tasks_seen
from trainers.engine.saving import own_predict
from trainers.files import tensor_file
from trainers.importing import summary_of

_EXAMPLES = 8  # the examples of each task on which a form is tested
_TOLERANCE = 0.01  # a GPU may have scored the run in TF32
_NOT_STORED = ("sample_texts", "generates")  # fields of `DatasetInfo`

Scorer = Callable[[Tensor, int | None], Tensor]  # from one run's inputs and the task to its scores


def save_weights(pack: Pack, runs: Sequence[Run], dataset: Dataset, is_final: bool = True) -> list[bytes]:
    """Returns each run's weights file. Weights that are not final predict as the pack does now."""
    tasks_learned = pack.stream.benchmark.tasks if is_final else pack.tasks_learned
    moments = pack.stream.benchmark.moments(dataset, runs[0].seed)
    outline = own_predict.Outline(dataset.info, moments, pack.problem.moments)
    common = {
        "outline": {key: each for key, each in asdict(outline.info).items() if key not in _NOT_STORED},
        "peak": dataset.origin.peak if dataset.origin else dataset.peak,
        "moments": outline.moments,
        "target_moments": outline.target_moments,
        "shared": pack.model.network.backbone.checksum,
        "tasks_learned": tasks_learned,
    }
    if pack.stream.benchmark.stream == "time" and runs[0].config.method_class.predict_from_previous:
        common["needs_previous_label"] = True
    saved = []
    with torch.no_grad(), torch.random.fork_rng([]):  # new layers draw weights
        forms = _Forms(pack, runs, outline, tasks_learned)
        for index, run in enumerate(runs):
            form = forms.verified_form(index)
            manifest = common | form.manifest | {"params": run.config.params(), "seed": run.seed}
            sample = {} if forms.sample_scores is None else {"sample_scores": forms.sample_scores[index]}
            saved.append(tensor_file.write(form.tensors | sample, manifest))
    return saved


def sample_inputs(shape: Sequence[int]) -> Tensor:
    """Returns made-up inputs. A loaded winner scores them again, to detect that its code has changed."""
    return torch.tensor(np.random.RandomState(0).rand(_EXAMPLES, *shape), dtype=torch.get_default_dtype())


def scores_agree(ours: Tensor, theirs: Tensor, tolerance: float = _TOLERANCE) -> bool:
    """Returns whether two [batch, outputs] agree. A few rows may differ, as rounding can tip a near tie."""
    if ours.shape != theirs.shape:
        return False
    ours, theirs = ours.detach().cpu().double(), theirs.detach().cpu().double()
    scale = theirs.abs().where(theirs.abs() < 1e4, 0).amax(1, keepdim=True)  # without masked outputs
    close = ours.isclose(theirs, tolerance, 0, equal_nan=True) | ((ours - theirs).abs() <= tolerance * scale)
    return int((~close.all(1)).sum()) <= len(ours) // 4


@dataclass(frozen=True)
class _Form:
    manifest: dict[str, Any]
    tensors: dict[str, Tensor]
    load: Callable[[], Scorer]


class _Forms:
    """Finds, for each run of a pack, a form that predicts as the run was scored."""

    def __init__(
        self, pack: Pack, runs: Sequence[Run], outline: own_predict.Outline, tasks_learned: int
    ) -> None:
        self._pack, self._runs, self._outline = pack, runs, outline
        self._learned = tasks_learned
        self._predictor = hook_checks.predictor(pack.method.predictor(), pack.model, tasks_learned)
        self._is_users_method = not type(pack.method).__module__.startswith("trainers.")

    def verified_form(self, run: int) -> _Form:
        """Returns a form that predicts as the run was scored.

        If there is none, the manifest says why, and the loaded model refuses to predict.
        """
        kind = type(self._pack.method)
        as_usual = all(
            getattr(kind, name) is getattr(Method, name) for name in ("predict", "predictor", "active")
        )
        if as_usual or not self._is_users_method:  # the contract checks this for the built-in methods
            return self._as_predictor(run)
        forms, problems = [self._as_own_predict, self._as_predictor], {}
        for make in reversed(forms) if self._has_its_predictor() else forms:
            try:
                if self._agrees(form := make(run), run):
                    return form
                problems[make] = "it predicts differently once it is loaded"
            except Exception as error:  # the run's figures are right, whatever the user's code raises here
                problems[make] = summary_of(error)
        problem = (
            f"the `predict` of {self._runs[run].config.method_name} cannot be kept: {problems[forms[0]]}"
        )
        warnings.warn(f"The winner will not be able to predict, as {problem}", stacklevel=1)
        form = self._as_predictor(run)
        form.manifest["cannot_predict"] = problem
        return form

    @cached_property
    def sample_scores(self) -> Tensor | None:
        """The scores of `sample_inputs`, [runs, batch, outputs]. Only deterministic user code has them."""
        pack = self._pack
        if (self._is_users_method or ":" in self._runs[0].config.model_name) and not self._is_random:
            x = sample_inputs(pack.stream.shape).to(pack.device)
            with suppress(Exception):  # the user's code need not take made-up inputs
                return pack.method.predict(x.expand(pack.runs, *x.shape), self._task_argument(0))
        return None

    def _has_its_predictor(self) -> bool:
        method = self._pack.method
        if isinstance(method, PlainAdapter):
            return method.predicts_with_the_specs_model
        last_to_override = next(
            each for each in type(method).__mro__ if {"predict", "predictor"} & {*vars(each)}
        )
        return "predictor" in vars(last_to_override)

    def _as_predictor(self, run: int) -> _Form:
        kind, tensors = type(self._predictor), self._predictor.export(run)

        def load() -> Scorer:
            on_host = {name: each.detach().cpu() for name, each in tensors.items()}
            loaded, moments = kind.load(on_host, self._pack.model.network), self._pack.model.moments
            loaded = replace(loaded, tasks_seen=tasks_seen(self._runs[run].config.params(), self._learned))
            loaded.networks.eval()
            prepare = torch.nn.Identity() if moments is None else Standardise(moments.cpu())
            return lambda x, task: kind.scores(loaded, prepare(x.cpu()), task)

        name = None if kind is Predictor else f"{kind.__module__}:{kind.__qualname__}"
        return _Form({"predictor": name}, tensors, load)

    def _as_own_predict(self, run: int) -> _Form:
        method, (state, rows) = self._pack.method, self._own_state
        tensors = {path: each[run] for path, each in rows.items()}
        # A plain method's model is in its pickle. `model.init` needs a copy outside it, if it was trained.
        if not isinstance(method, PlainAdapter) or not method.model.weights.equal(method.model.initial()[0]):
            tensors |= Predictor([method.model]).export(run)
        saved = own_predict.Saved(self._runs[run], self._outline, state, tensors, self._learned)
        return _Form({"method_state": state}, tensors, lambda: saved.module(self._pack.device))

    @cached_property
    def _own_state(self) -> tuple[Any, dict[str, Tensor]]:
        method = self._pack.method
        return own_predict.describe(
            self._pack, lambda: [method.predict(x, task) for x, task, _ in self._probes]
        )

    def _agrees(self, form: _Form, run: int) -> bool:
        scorer = form.load()
        pairs = [(scorer(x[run], task), scores[run]) for x, task, scores in self._probes]
        if self._is_random:  # scores cannot be compared, so only a form that runs the method's code is safe
            return "method_state" in form.manifest or self._has_its_predictor()
        return all(scores_agree(*pair) for pair in pairs)

    @cached_property
    def _probes(self) -> list[tuple[Tensor, int | None, Tensor]]:
        """A few training inputs of each task, with the task that `predict` is told, and their scores."""
        pack, probes = self._pack, []
        # Under `evaluate: current`, nothing else asks the method about a task that is yet to come.
        is_asked_ahead = pack.settings[0].evaluate != "current"
        for task in range(pack.stream.benchmark.tasks if is_asked_ahead else self._learned):
            x = next(pack.stream.in_order(task, limit=_EXAMPLES)).x
            probes.append((x, self._task_argument(task), pack.method.predict(x, self._task_argument(task))))
        return probes

    @cached_property
    def _is_random(self) -> bool:
        method, (x, task, scores) = self._pack.method, self._probes[0]
        if isinstance(method, PlainAdapter):
            return not scores_agree(scores_of_plain(method.plain, x[0], task, seed=1), scores[0])
        return not all(map(scores_agree, method.predict(x, task), scores))

    def _task_argument(self, task: int) -> int | None:
        return task if self._pack.stream.benchmark.scenario == "task" else None
