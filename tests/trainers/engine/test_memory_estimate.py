"""The estimates of a pretrained model's memory, against the tensors that a step really holds."""

import dataclasses

import pytest

from sweeper.scheduling.packing import Waiting, form_packs
from sweeper.scheduling.workforce import Workforce
from tests.support import language
from tests.support.memory import PeakMemory
from tests.support.packs import CPU, digits, make_run
from trainers import Datasets
from trainers.engine import costs
from trainers.engine.loop import learn_next_task
from trainers.engine.pack import Pack
from trainers.engine.saving.weights import save_weights

VIT = {"model.name": "pretrained", "model.source": "sweeper:random-vit", "model.crop": 64}
ONE_STEP = {
    "benchmark.stream": "split",
    "benchmark.scenario": "class",
    "benchmark.tasks": 2,
    "train.steps": 1,
}
LIMITS = [{}, {"train.micro_batch": 4}, {"train.activation_checkpointing": True}]
LORA = {"model.lora.rank": 2}


def peak_of_a_step(runs, dataset):
    with PeakMemory() as memory:
        next(learn_next_task(Pack(runs, dataset, CPU, recording=False)))
    return memory.peak * costs._ALLOCATOR_FACTOR  # which the estimate allows for, and tensors do not show


@pytest.mark.parametrize("limits", LIMITS, ids=str)
@pytest.mark.parametrize("changes", [{"model.frozen": False}, LORA, {"method.name": "l2p"}], ids=str)
def test_for_images_it_is_within_a_factor_of_two(changes, limits):
    run = make_run(ONE_STEP | VIT | changes | limits)
    assert 0.5 < costs.run_bytes(run.config, digits().info) / peak_of_a_step([run], digits()) < 2


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
@pytest.mark.parametrize("changes", [{}, {"model.lora": False, "model.frozen": False}], ids=["lora", "full"])
def test_for_generation_it_follows_the_lengths_of_the_texts(tmp_path, kind, changes):
    source = language.save_model(tmp_path / kind, kind, limit=256)
    for times in (6, 30):
        rows = [
            row | {"prompt": row["task"][0] + "abc " * times + str(number)}
            for number, row in enumerate(language.rows())
        ]
        rows = [row | {"answer": "de" * times} for row in rows]
        file = language.write_rows(tmp_path / f"{times}.jsonl", rows)
        [run], dataset = language.runs_and_data(file, source, changes | {"train.batch_size": 12})
        info = Datasets(tmp_path).load(run.config.benchmark).info
        assert 0.5 < costs.run_bytes(run.config, info) / peak_of_a_step([run], dataset) < 2


def test_the_estimated_steps_of_a_budget_follow_the_lengths_of_the_texts(tmp_path):
    source, steps = language.save_model(tmp_path / "gpt2", limit=256), []
    for times in (10, 30):
        rows = [
            row | {"prompt": "abc " * times + str(n), "answer": "de" * times}
            for n, row in enumerate(language.rows())
        ]
        file = language.write_rows(tmp_path / f"{times}.jsonl", rows)
        [run], _ = language.runs_and_data(file, source)
        config = dataclasses.replace(run.config, train=run.config.train.changed({"flops": 1e12}))
        steps.append(config.steps(Datasets(tmp_path).load(config.benchmark).info, seed=0))
    assert 2.5 < steps[0] / steps[1] < 9  # between linear and quadratic in the length


def test_stored_weights_hold_none_of_the_texts_that_estimates_use(tmp_path):
    file = language.write_rows(tmp_path / "rows.jsonl")
    runs, dataset = language.runs_and_data(file, "sweeper:random-gpt")
    raw = Datasets(tmp_path).load(runs[0].config.benchmark)
    vars(dataset)["info"] = dataclasses.replace(dataset.info, sample_texts=raw.info.sample_texts)
    [stored] = save_weights(Pack(runs, dataset, CPU), runs, dataset)
    assert any("first 3" in each for each in raw.info.sample_texts) and b"first 3" not in stored


def test_lora_runs_share_packs_and_their_trunk_counts_once():
    info, params = digits().info, ONE_STEP | VIT | LORA | {"train.batch_size": 128}
    runs = {
        number: Waiting(make_run(params | {"train.lr": 0.01 * number}), info, 0, 2) for number in range(1, 9)
    }
    config = runs[1].run.config
    trunk, own = costs.shared_bytes(config, info), costs.run_bytes(config, info)
    assert trunk >= sum(each.nbytes for each in config.model.encoder().parameters())

    def sizes(host_bytes):
        return [len(each) for each in form_packs(runs, Workforce(2, 1, 0, host_bytes=host_bytes), None)]

    assert sizes(2**33) == [4, 4]
    assert sizes(trunk + 5 * own) == [2, 2, 2, 2]  # half of the room is left for errors of the estimate
