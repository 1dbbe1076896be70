"""`train.evaluate: current`, from the engine to the tables and the report."""

import json
from statistics import fmean

import pytest

import sweeper
from sweeper.dashboard.table import CellTable
from sweeper.dashboard.views import table_views
from sweeper.lookup import find_sweep, read_results
from sweeper.mirror.series import score_points
from sweeper.reporting.page import render_page
from sweeper.reporting.tables import cells_table
from sweeper.store.home import Home
from tests.support.packs import CPU, digits, make_run
from tests.support.reading import pivot_table
from tests.support.sweeps import SMALL, finished
from trainers.engine import evaluation
from trainers.engine.costs import examples_evaluated
from trainers.engine.segment import train_segment

CURRENT = {"train.evaluate": "current"}


@pytest.mark.parametrize("scenario", ["task", "domain", "class"])
def test_each_task_is_evaluated_once_and_scores_as_it_does_in_the_whole_matrix(scenario, monkeypatch):
    params = {"benchmark.stream": "split", "benchmark.tasks": 5, "benchmark.scenario": scenario}
    [whole] = train_segment([make_run(params)], digits(), CPU).records
    run, scores_of, scored = make_run(params | CURRENT), evaluation.scores_of, []
    monkeypatch.setattr(
        evaluation, "scores_of", lambda pack, x, task: scored.append(x.shape[1]) or scores_of(pack, x, task)
    )
    [record] = train_segment([run], digits(), CPU).records
    assert sum(scored) == sum(record["val"]["sizes"] + record["test"]["sizes"])
    assert sum(scored) == examples_evaluated(run.config, digits().info, 0, 5)
    for task, (row, full) in enumerate(zip(record["test"]["matrix"], whole["test"]["matrix"], strict=True)):
        assert row == [full[task] if column == task else None for column in range(5)]


def test_a_search_must_say_that_it_goes_by_the_learning_accuracy():
    tuned = CURRENT | {"train.lr": {"choice": [0.01, 0.1]}}
    with pytest.raises(sweeper.BadInput, match=r"acc needs the earlier tasks.*Use learning_acc"):
        sweeper.validate(SMALL, set=tuned)
    assert sweeper.validate(SMALL, set=tuned | {"search.objective": "learning_acc"}).trials == 2


@pytest.mark.parametrize(
    "changes",
    [
        {"train.evaluate": {"grid": ["all", "current"]}},
        {
            **{
                "train.lr": {"choice": [1e-5, 0.01, 0.03]},
                "model.width": {"grid": [8, 16]},
                "train.eval_every": 20,
            },
            "search": {"objective": "learning_acc", "pruner": "halving"},
        },
    ],
    ids=["beside whole matrices", "searched"],
)
def test_tables_figures_and_the_dashboard_go_by_the_learning_accuracy(changes, tmp_path):
    finished(tmp_path, CURRENT | {"method.name": {"grid": ["naive", "joint"]}, "seeds": [0, 1]} | changes)
    results = read_results(find_sweep(Home.at(tmp_path), "small"))
    run = next(
        run
        for winner in results.winners.values()
        for run in winner.runs
        if run.params["train.evaluate"] == "current"
    )
    diagonal = [row[task] for task, row in enumerate(run.record["test"]["matrix"])]
    defined = {name: value for name, value in results.metrics(run, "test").items() if value is not None}
    assert defined.keys() == {"learning_acc", "acc_learning", "balanced_acc_learning", "omega"}
    assert defined["learning_acc"] == fmean(diagonal)
    assert [point.value for point in score_points(run, 0) if point.key == "test/current_acc"] == diagonal

    table = cells_table(results)
    assert "test acc" not in table.header
    assert any("ignores forgetting" in note for note in table.notes) == ("train.evaluate" in changes)
    assert all(row[table.header.index("test learning_acc")].mean for row in table.rows)
    assert "test/learning_acc" in json.dumps(table_views(CellTable(results)))
    page = render_page("small", results)
    assert "Test accuracy on each task when it has just been learned" in page
    assert "test accuracy:" not in page and "Final test accuracy" not in page
    if "train.evaluate" not in changes:
        with pytest.raises(sweeper.BadInput, match="bwt is undefined here"):
            pivot_table(results, "method", None, "bwt")


@pytest.mark.parametrize(
    ("changes", "enough", "warning"),
    [
        (
            {"method.name": "packnet", "benchmark.tasks": 60, "method.pruned": 0.8},
            {"method.pruned": 0.95},
            "Raise method.pruned",
        ),
        ({"method.name": "gdumb", "train.epochs": 1}, {"train.epochs": 30}, "more train.epochs"),
    ],
)
def test_a_method_warns_of_a_stream_or_a_length_that_starves_it(changes, enough, warning):
    changes |= {"benchmark.scenario": "task"}
    [given] = sweeper.validate(SMALL, set=changes).idle_settings
    assert warning in given
    assert not sweeper.validate(SMALL, set=changes | enough).idle_settings
