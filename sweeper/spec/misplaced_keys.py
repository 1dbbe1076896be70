"""Finds where a key belongs that was written in the wrong place, or under another tool's name for it."""

from collections.abc import Iterator

from sweeper.spec.settings import Resources, Search, Settings
from trainers import BACKBONES, SECTIONS, built_in_methods, options_class

_SYNONYMS = {
    "benchmark.dataset": "data data_path dataset_name",
    "benchmark.tasks": "n_tasks num_tasks n_experiences",
    "benchmark.classes_per_task": "increment n_classes_per_task",
    "benchmark.base_classes": "init_cls initial_increment",
    "benchmark.label": "target label_column",
    "benchmark.group": "groups group_by",
    "benchmark.features": "columns",
    "benchmark.ignore": "exclude drop",
    "model.name": "backbone arch architecture convnet_type",
    "model.width": "hidden hidden_size hidden_dim hidden_units mlp_hidden_size",
    "model.depth": "layers n_layers num_layers hidden_layers",
    "method.name": "strategy algorithm",
    "method.memory": "buffer_size mem_size memory_size",
    "method.replay_batch": "minibatch_size batch_size_mem",
    "method.strength": "lambda e_lambda ewc_lambda",
    "train.lr": "learning_rate",
    "train.epochs": "n_epochs num_epochs max_epochs train_epochs",
    "train.steps": "n_iters iters max_steps",
    "train.batch_size": "batch train_mb_size",
    "train.weight_decay": "wd optim_wd",
    "train.momentum": "optim_mom",
    "train.nesterov": "optim_nesterov",
    "train.schedule": "scheduler lr_scheduler",
    "train.milestones": "lr_milestones",
    "search.trials": "n_trials num_trials num_samples run_cap",
    "search.objective": "metric",
    "search.sampler": "search_alg",
    "search.pruner": "early_terminate",
    "search.timeout": "time_budget_s",
    "resources.workers": "n_jobs max_concurrent_trials",
    "resources": "resources_per_trial",
    "name": "study_name experiment_name project",
}
_OTHER_NAMES = {name: key for key, names in _SYNONYMS.items() for name in names.split()}


def keys_meant_by(written: str) -> list[str]:
    """Returns the dotted keys that a written key, dotted or not, may stand for, the likeliest first."""
    name = written.rpartition(".")[2].lower().lstrip("-").replace("-", "_")
    found = [key for key in dict.fromkeys(key for key, _ in _keys()) if key.rpartition(".")[2] == name]
    if written in found:
        return [written]
    if name == "seed":  # this means a run's seed far more often than the benchmark's or the sampler's
        return ["seeds"]
    return found[:1] if name == "name" else found or ([_OTHER_NAMES[name]] if name in _OTHER_NAMES else [])


def owners(key: str) -> list[str]:
    """Returns the built-in models or methods that have this option."""
    return [owner for each, owner in _keys() if each == key and owner]


def section_of_name(name: str) -> str | None:
    return "model" if name in BACKBONES else "method" if name in built_in_methods() else None


def _keys() -> Iterator[tuple[str, str]]:
    yield from ((key, "") for key in (*Settings.model_fields, *SECTIONS, "variants"))
    named = {"model": list(BACKBONES), "method": list(built_in_methods())}
    for section in SECTIONS:
        if section in named:
            yield f"{section}.name", ""
        for name in named.get(section, [""]):
            yield from ((f"{section}.{key}", name) for key in options_class(section, name).model_fields)
    for section, fields in {"search": Search.model_fields, "resources": Resources.model_fields}.items():
        yield from ((f"{section}.{key}", "") for key in fields)
