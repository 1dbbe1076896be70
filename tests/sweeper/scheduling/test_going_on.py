"""A sweep whose stream grows takes its winners on, and they equal fresh runs of their settings."""

import shutil
from pathlib import Path
from unittest import mock

import pytest

import sweeper
from sweeper.afterwards.evaluation import Request, add_metrics
from sweeper.driver.display import Display
from sweeper.driver.sweep import drive, executor_for
from sweeper.executors.work import Worker
from sweeper.reporting.tables import cells_table
from sweeper.reporting.text import as_text
from sweeper.spec.loading import load_plan
from sweeper.store.contents import paths_made_by_sweeper
from sweeper.store.home import Home
from tests.support.growing import assert_like_fresh, results_of, table_rows, write_table
from tests.support.sweeps import SMALL, bench, finished
from trainers import Benchmark
from trainers.engine import segment

TUNED = {"train.lr": {"choice": [0.0001, 0.02, 0.00001]}}


def sites(tmp_path, **benchmark):
    keys = {"dataset": str(tmp_path / "sites.csv"), "stream": "groups", "group": "site", "scenario": "domain"}
    return SMALL | {
        "benchmark": keys | {"normalize": True} | benchmark,
        "method": {"name": "er", "memory": 20},
        "train": {"lr": 0.02, "steps": 6, "batch_size": 16},
    }


def learned_tasks(home, changes=None, spec=SMALL, **options):
    """Runs a sweep, and returns the task of each run each time that one was trained."""
    tasks, learn = [], segment.learn_next_task

    def noted(pack, *arguments):
        tasks.extend([pack.tasks_learned] * pack.runs)
        return learn(pack, *arguments)

    with mock.patch.object(segment, "learn_next_task", noted):
        finished(home, changes, spec, **options)
    return sorted(tasks)


def winner_of(home, cell=0):
    return results_of(home).winners[cell]


def fresh_record(tmp_path, changes=None, spec=SMALL):
    finished(tmp_path / "fresh", changes, spec)
    return winner_of(tmp_path / "fresh").runs[0].record


def evaluate(home, metric):
    """`sweeper evaluate` without the mirror, which is slow."""
    folder = Home.at(home).folder("small")
    with folder.reading() as (ledger, _):
        add_metrics(folder, ledger, Request([metric]), print)


def files_in(home, folder):
    root = home / "small" / folder
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*.*"))


def test_only_the_winner_learns_only_the_new_tasks(tmp_path):
    spec = SMALL | {"method": {"name": "ewc"}, "seeds": [0, 1]}
    finished(tmp_path, TUNED, spec)
    before, [chosen] = results_of(tmp_path), sweeper.load("small", home=tmp_path).best().to_pylist()
    assert files_in(tmp_path, "states") == [
        f"run{run.id}/state-task3.safetensors" for run in before.winners[0].runs
    ]

    assert learned_tasks(tmp_path, TUNED | {"benchmark.tasks": 5}, spec) == [3, 3, 4, 4]
    after, [best] = results_of(tmp_path), sweeper.load("small", home=tmp_path).best().to_pylist()
    assert [run.id for run in after.runs] == [run.id for run in before.runs]
    assert [run for run in after.runs if run.trial != best["trial"]] == [
        run for run in before.runs if run.trial != best["trial"]
    ]
    assert (best["trial"], best["objectives"], best["final"]) == (chosen["trial"], chosen["objectives"], True)
    assert (best["params"]["benchmark.tasks"], after.chosen_on(0), before.chosen_on(0)) == (5, 3, None)
    fresh = fresh_record(tmp_path, {"benchmark.tasks": 5}, spec)
    assert_like_fresh(after.winners[0].runs[0].record, fresh, kept_rows=3)
    fresh_summary = sweeper.load("small", home=tmp_path / "fresh").best().to_pylist()[0]["test"]
    assert best["test"] == fresh_summary and best["test"]["acc_next"]["mean"] is not None
    assert files_in(tmp_path, "states") == [
        f"run{run.id}/state-task5.safetensors" for run in after.winners[0].runs
    ]
    assert not files_in(tmp_path, "checkpoints")
    assert best["chosen_on"] == 3
    table = as_text(cells_table(after))
    assert "lr=0.02" in table and "tasks=" not in table and "chosen on the first 3 tasks" in table
    assert "Settings were chosen on the first 3 tasks" in sweeper.load("small", home=tmp_path).report()
    assert not finished(tmp_path, TUNED | {"benchmark.tasks": 5}, spec)


def test_new_groups_may_lie_anywhere_in_the_file(tmp_path):
    spec = sites(tmp_path) | {"metrics": ["nll"]}
    write_table(tmp_path / "sites.csv", table_rows(2))
    finished(tmp_path, spec=spec)
    for groups in (3, 5):
        write_table(tmp_path / "sites.csv", sorted(table_rows(groups), key=lambda row: -int(row["site"][1])))
        assert learned_tasks(tmp_path, spec=spec) == {3: [2], 5: [3, 4]}[groups]
    record, fresh = winner_of(tmp_path).runs[0].record, fresh_record(tmp_path, spec=spec)
    assert [row.count(None) for row in record["test"]["matrices"]["nll"]] == [3, 2, 0, 0, 0]
    for folder in ("weights", "scores"):
        [ours], [theirs] = ((home / "small" / folder).iterdir() for home in (tmp_path, tmp_path / "fresh"))
        assert ours.read_bytes() == theirs.read_bytes()
    assert record["test"]["matrices"]["nll"][2:] == fresh["test"]["matrices"]["nll"][2:]
    assert results_of(tmp_path).chosen_on(0) == 2
    assert len(files_in(tmp_path, "history")) == len(files_in(tmp_path, "states")) == 2


def by_month(rows):
    return [{"day": f"2024-0{int(row.pop('site')[1]) + 1}-15"} | row for row in rows]


def months(tmp_path):
    spec = sites(tmp_path, stream="time", time="day", period="month", problem="regression", label="p")
    del spec["benchmark"]["group"]
    return spec


def test_a_last_period_that_has_gained_rows_is_learned_again(tmp_path):
    spec, rows = months(tmp_path), by_month(table_rows(4))
    write_table(tmp_path / "sites.csv", rows[:150])
    finished(tmp_path, spec=spec)
    write_table(tmp_path / "sites.csv", rows)
    assert learned_tasks(tmp_path, spec=spec) == [2, 3]
    assert_like_fresh(winner_of(tmp_path).runs[0].record, fresh_record(tmp_path, spec=spec), kept_rows=2)


def test_an_only_period_that_has_gained_rows_starts_again(tmp_path):
    spec, rows = months(tmp_path), by_month(table_rows(2))
    write_table(tmp_path / "sites.csv", rows[:40])
    finished(tmp_path, TUNED, spec)
    write_table(tmp_path / "sites.csv", rows)
    assert learned_tasks(tmp_path, TUNED, spec) == [0, 1]
    winner = winner_of(tmp_path)
    fresh = fresh_record(tmp_path, {"train.lr": winner.params["train.lr"]}, spec)
    assert_like_fresh(winner.runs[0].record, fresh, kept_rows=0)


def test_rows_beyond_the_last_task_train_nothing(tmp_path):
    spec = sites(tmp_path, tasks=2)
    write_table(tmp_path / "sites.csv", table_rows(2))
    finished(tmp_path, spec=spec)
    before = winner_of(tmp_path).runs[0].record
    write_table(tmp_path / "sites.csv", table_rows(3))
    assert learned_tasks(tmp_path, spec=spec) == []
    assert winner_of(tmp_path).runs[0].record["test"] == before["test"]
    assert learned_tasks(tmp_path, {"benchmark.tasks": 3}, spec) == [2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[71].update(q=9), r"task 1 \(`2024-02`\).*differs is data row 72 of .*sites.csv"),
        (lambda rows: rows[58].update(p=9), r"task 0 \(`2024-01`\).*differs is data row 59 of"),
        (lambda rows: rows[130].update(q=9), r"task 2 \(`2024-03`\).*differs is data row 131 of"),
        (lambda rows: rows.pop(65), r"differs is data row 66 of .* had 60 examples, and now has 59"),
        (lambda rows: rows.append(rows[70] | {"q": 9}), r"data row 241 of .* is new, and only the last"),
        (lambda rows: rows.__delitem__(slice(60)), r"task 0 was `2024-01`, and would now be `2024-02`"),
        (
            lambda rows: rows.__delitem__(slice(120, None)),
            r"stream had 3 tasks, and now has only 2",
        ),
    ],
)
def test_changed_history_is_refused_and_nothing_is_lost(tmp_path, change, message):
    spec, rows = months(tmp_path), by_month(table_rows(4))
    write_table(tmp_path / "sites.csv", rows[:180])
    finished(tmp_path, spec=spec)
    before = results_of(tmp_path).runs, files_in(tmp_path, "states"), files_in(tmp_path, "history")
    change(rows)
    write_table(tmp_path / "sites.csv", rows)
    with pytest.raises(sweeper.BadInput, match=message):
        finished(tmp_path, spec=spec)
    assert (results_of(tmp_path).runs, files_in(tmp_path, "states"), files_in(tmp_path, "history")) == before


def test_a_group_that_sorts_first_needs_an_order(tmp_path):
    spec, rows = sites(tmp_path), table_rows(3)
    write_table(tmp_path / "sites.csv", rows[60:])
    finished(tmp_path, spec=spec)
    write_table(tmp_path / "sites.csv", rows)
    with pytest.raises(sweeper.BadInput, match=r"was `s1`, and would now be `s0`\. List the old groups"):
        finished(tmp_path, spec=spec)
    order = {"benchmark.group_order": ["s1", "s2", "s0"]}
    assert learned_tasks(tmp_path, order, spec) == [2]
    assert_like_fresh(winner_of(tmp_path).runs[0].record, fresh_record(tmp_path, order, spec), kept_rows=2)


@pytest.mark.parametrize("classes", ["ab", "abc"])
def test_a_stream_of_datasets_gains_a_dataset(tmp_path, classes):
    paths = [str(tmp_path / f"{name}.csv") for name in "zyx"]
    for place, path in enumerate(paths):
        rows = table_rows(3, classes=lambda group: classes if group == 2 else "ab")[60 * place :][:60]
        write_table(Path(path), [{key: row[key] for key in ["label", *"pqrs"]} for row in rows])
    spec = sites(tmp_path) | {"keep": "tasks"}
    spec["benchmark"] = {"dataset": paths[:2], "stream": "datasets", "scenario": "domain"}
    finished(tmp_path, spec=spec)
    spec["benchmark"]["dataset"] = paths
    assert learned_tasks(tmp_path, spec=spec) == [2]
    evaluate(tmp_path, "balanced_acc")
    record = winner_of(tmp_path).runs[0].record
    assert None not in record["test"]["matrix"][0]
    if classes == "ab":  # a third class makes the head grow
        assert_like_fresh(record, fresh_record(tmp_path, spec=spec), kept_rows=0)


SPLIT = {"benchmark.stream": "split", "benchmark.scenario": "class", "benchmark.tasks": 2}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"benchmark.stream": "rotated"}, "every task of a rotated stream depends on the number of tasks"),
        ({"method": {"name": "der", "memory_per_class": 2}}, "der depends on the number of tasks"),
        (SPLIT, "its tasks had used up the classes"),
        (SPLIT | {"benchmark.classes_per_task": 2, "benchmark.normalize": True}, "change the moments"),
        (SPLIT | {"benchmark.classes_per_task": 2, "benchmark.overlap": 0.1}, "under `overlap`"),
    ],
)
def test_tasks_that_depend_on_their_number_are_refused(tmp_path, changes, message):
    changes = changes | {"train.steps": 2}
    finished(tmp_path, changes)
    with pytest.raises(sweeper.BadInput, match=message):
        finished(tmp_path, changes | {"benchmark.tasks": 5})


def test_a_users_method_that_reads_the_number_of_tasks_is_refused(tmp_path, monkeypatch):
    (tmp_path / "counts_tasks.py").write_text(
        "from trainers.methods import Method\n"
        "class Shares(Method):\n"
        "    def setup(self): self.share = 1 / self.heads.tasks\n"
        "class Harmless(Shares):\n"
        "    needs_task_count = classmethod(lambda cls, options, heads: None)\n"
    )
    monkeypatch.chdir(tmp_path)
    changes = {"method.name": {"grid": ["counts_tasks:Shares", "counts_tasks:Harmless"]}, "train.steps": 2}
    finished(tmp_path, changes)
    changes |= {"benchmark.tasks": 4}
    with pytest.raises(
        sweeper.BadInput, match=r"cell 0 .*: .* reads `self.heads.tasks`.*\nNothing was changed"
    ):
        finished(tmp_path, changes)
    assert learned_tasks(tmp_path, changes, redo="stale") == [0, 1, 2, 3, 3]


def test_a_sweep_without_states_says_so_and_can_be_redone(tmp_path):
    finished(tmp_path, TUNED)
    shutil.rmtree(tmp_path / "small/states")
    longer = TUNED | {"benchmark.tasks": 4}
    with pytest.raises(sweeper.BadInput, match=r"(?s)kept no state.*earlier release.*--redo stale"):
        finished(tmp_path, longer)
    assert learned_tasks(tmp_path, longer, redo="stale") == sorted([0, 1, 2, 3] * 3)
    assert results_of(tmp_path).chosen_on(0) is None


def test_an_unfinished_search_cannot_go_on(tmp_path):
    with bench(tmp_path, TUNED) as first:
        first.train(first.next(), until=1)
    with pytest.raises(sweeper.BadInput, match="has not finished its earlier stream"):
        finished(tmp_path, TUNED | {"benchmark.tasks": 4})


@pytest.mark.parametrize("stop", ["before the first step", "after a task", "by a failure"])
def test_an_interruption_loses_nothing(tmp_path, stop):
    changes = {"method": {"name": "si"}}
    finished(tmp_path, changes)
    with bench(tmp_path, changes | {"benchmark.tasks": 5}) as killed:
        if stop == "after a task":
            killed.train(killed.next(), until=4)
        elif stop == "by a failure":
            with mock.patch.object(Worker, "_on_step", side_effect=RuntimeError("broken")):
                killed.finish()
            assert killed.ledger.failed_runs()
        else:  # and before its checkpoint was written
            shutil.rmtree(tmp_path / "small/checkpoints")
    assert not results_of(tmp_path).winners
    expected = [4] if stop == "after a task" else [3, 4]
    assert learned_tasks(tmp_path, changes | {"benchmark.tasks": 5}) == expected
    fresh = fresh_record(tmp_path, changes | {"benchmark.tasks": 5})
    assert_like_fresh(winner_of(tmp_path).runs[0].record, fresh, kept_rows=3)


def test_a_damaged_state_gives_way_to_the_one_before(tmp_path):
    spec = sites(tmp_path)
    write_table(tmp_path / "sites.csv", table_rows(2))
    finished(tmp_path, spec=spec)
    (tmp_path / "small/states/run1/state-task2.safetensors").write_bytes(b"torn")
    write_table(tmp_path / "sites.csv", table_rows(3))
    assert learned_tasks(tmp_path, spec=spec) == [1, 2]
    assert winner_of(tmp_path).runs[0].record["test"] == fresh_record(tmp_path, spec=spec)["test"]
    assert paths_made_by_sweeper(tmp_path / "small") == [tmp_path / "small"]  # so `rm` leaves nothing


def test_the_stream_may_grow_again_before_the_winner_has_caught_up(tmp_path):
    finished(tmp_path)
    with bench(tmp_path, {"benchmark.tasks": 5}) as killed:
        killed.train(killed.next(), until=4)
    assert learned_tasks(tmp_path, {"benchmark.tasks": 6}) == [3, 4, 5]
    fresh = fresh_record(tmp_path, {"benchmark.tasks": 6})
    assert_like_fresh(winner_of(tmp_path).runs[0].record, fresh, kept_rows=3)


def test_kept_weights_fill_the_earlier_rows(tmp_path):
    changes = {"keep": "tasks", "metrics": ["nll"]}
    finished(tmp_path, changes)
    finished(tmp_path, changes | {"benchmark.tasks": 5})
    fresh = fresh_record(tmp_path, changes | {"benchmark.tasks": 5})
    assert_like_fresh(winner_of(tmp_path).runs[0].record, fresh, kept_rows=0)
    sweep = sweeper.load("small", home=tmp_path)
    assert [sweep.model(0, after_task=task).tasks_learned for task in range(5)] == [1, 2, 3, 4, 5]


def test_under_ray_it_goes_on_as_in_this_process(ray_cluster, tmp_path):
    spec = months(tmp_path) | {"keep": "tasks", "seeds": [0, 1], "resources": {"pack": 1}}
    for rows in (150, 240):
        write_table(tmp_path / "sites.csv", by_month(table_rows(4))[:rows])
        with Display(quiet=True) as display:
            executor = executor_for(None, in_this_process=False, display=display)
            drive(load_plan(spec, {}), Home.at(tmp_path).folder("small"), executor, display, mirrored=False)
    record = winner_of(tmp_path).runs[0].record
    assert record["went_on"] == [2]
    assert_like_fresh(record, fresh_record(tmp_path, spec=spec), kept_rows=0)


def test_a_summary_is_null_until_all_its_entries_are_measured(tmp_path):
    def next_f1(home):
        return sweeper.load("small", home=home).results().to_pylist()[0]["test"]["f1_next"]

    finished(tmp_path, {"metrics": ["f1"]})
    finished(tmp_path, {"benchmark.tasks": 4})  # which leaves f1 of the new task unmeasured after task 2
    evaluate(tmp_path, "f1")
    assert next_f1(tmp_path) is None
    assert winner_of(tmp_path).runs[0].record["test"]["matrices"]["f1"][3][3] is not None

    finished(tmp_path / "kept", {"keep": "tasks"})
    evaluate(tmp_path / "kept", "f1")
    finished(tmp_path / "kept", {"keep": "tasks", "benchmark.tasks": 4})
    evaluate(tmp_path / "kept", "f1")
    finished(tmp_path / "fresh", {"metrics": ["f1"], "benchmark.tasks": 4})
    assert next_f1(tmp_path / "kept") == pytest.approx(next_f1(tmp_path / "fresh"))


@pytest.mark.parametrize("scenario", ["class", "task", "domain"])
def test_heads_grow_and_the_earlier_weights_still_serve(tmp_path, scenario):
    def classes(group):
        return (
            "ac"
            if scenario == "domain" and group < 2
            else "abc"
            if scenario == "domain"
            else "adbcef"[2 * group :][:2]
        )

    spec = sites(tmp_path, scenario=scenario) | {"keep": "tasks"}
    changes = {"train.steps": 40, "method": {"name": "derpp", "memory": 40}}
    write_table(tmp_path / "sites.csv", table_rows(2, classes=classes))
    finished(tmp_path, changes, spec)
    before = winner_of(tmp_path).runs[0].record["test"]["matrix"]
    write_table(tmp_path / "sites.csv", table_rows(3, classes=classes))
    assert learned_tasks(tmp_path, changes, spec) == [2]
    sweep = sweeper.load("small", home=tmp_path)
    # It stops unless the weights after each task give the recorded accuracies.
    evaluate(tmp_path, "f1")
    matrix = winner_of(tmp_path).runs[0].record["test"]["matrix"]
    assert [row[:2] for row in matrix[:2]] == before and matrix[2][2] > 0.5
    assert sweep.model(0).labels[2] == sorted(classes(2))
    assert sweep.predictions(0).num_rows == 36


@pytest.mark.parametrize(
    ("search", "trained"),
    [
        ({"confirm": 1}, 2),
        ({"tasks": 2}, 1),
        ({"tasks": 3}, 1),
        ({"race": {"top": 2, "seeds": 1}}, 2),
        ({"retune": ["train.lr"]}, 1),
        ({"pruner": "halving"}, 1),
    ],
    ids=str,
)
def test_every_kind_of_search_goes_on(tmp_path, search, trained):
    changes = TUNED | {"search": search, "train.steps": 5}
    finished(tmp_path, changes)
    before = winner_of(tmp_path)
    assert learned_tasks(tmp_path, changes | {"benchmark.tasks": 4}) == [3] * trained
    after = winner_of(tmp_path)
    assert [run.id for run in after.runs] == [run.id for run in before.runs]
    assert {run.tasks_learned for run in after.runs} == {4} and results_of(tmp_path).is_final(0)
    assert len(files_in(tmp_path, "states")) == trained
    evaluate(tmp_path, "f1")


def test_a_sweep_that_has_gone_on_takes_seeds_and_cells_but_no_trials(tmp_path):
    changes = {"train.lr": {"loguniform": [1e-4, 0.1]}, "search.trials": 2, "method.name": "naive"}
    finished(tmp_path, changes)
    changes |= {"benchmark.tasks": 4}
    finished(tmp_path, changes)
    with pytest.raises(sweeper.BadInput, match=r"cannot be extended.*--redo 0"):
        finished(tmp_path, changes | {"search.trials": 3})
    changes |= {"seeds": [0, 1]}
    assert learned_tasks(tmp_path, changes) == [0, 1, 2, 3]
    changes |= {"method.name": {"grid": ["naive", "si"]}}
    finished(tmp_path, changes)
    results = results_of(tmp_path)
    assert [results.chosen_on(cell) for cell in (0, 1)] == [3, None]
    assert [len(results.winners[cell].runs) for cell in (0, 1)] == [2, 2] and results.is_final(0)
    finished(tmp_path, changes, redo="0")
    assert results_of(tmp_path).chosen_on(0) is None


def test_a_sweep_that_stored_no_shuffle_keeps_its_splits_until_all_is_redone(tmp_path):
    def runs(home):
        return sorted(results_of(home).runs, key=lambda run: (run.cell, run.phase, run.trial, run.seed))

    def shuffles():
        return {run.params.get("benchmark.shuffle") for run in runs(tmp_path)}

    def as_released(benchmark, info, fit=Benchmark.fitted):
        return fit(benchmark, info).model_copy(update={"shuffle": None})

    write_table(tmp_path / "sites.csv", table_rows(3))
    spec = sites(tmp_path) | {"train": {"lr": {"loguniform": [0.003, 0.1]}, "steps": 6, "batch_size": 16}}
    with mock.patch.object(Benchmark, "fitted", as_released):
        finished(tmp_path, {"search.trials": 2}, spec)
    more = {"search.trials": 3, "search.confirm": 1, "seeds": [0, 1], "method.memory": {"grid": [20, 30]}}
    finished(tmp_path, more, spec)
    finished(tmp_path / "together", more | {"benchmark.shuffle": "together"}, spec)
    assert shuffles() == {None} and len(runs(tmp_path)) == 14
    for ours, theirs in zip(runs(tmp_path), runs(tmp_path / "together"), strict=True):
        assert ours.record["test"]["matrix"] == theirs.record["test"]["matrix"]

    finished(tmp_path, more, spec, redo=["0"])
    assert shuffles() == {None}
    write_table(tmp_path / "sites.csv", table_rows(4))
    finished(tmp_path, more, spec, redo=["stale"])
    assert shuffles() == {"by_group"}
    write_table(tmp_path / "sites.csv", table_rows(5))
    assert set(learned_tasks(tmp_path, more, spec)) == {4}


def test_a_winner_that_diverged_on_a_bad_row_is_trained_again_once_that_is_mended(tmp_path):
    spec, rows = sites(tmp_path, problem="regression", label="p"), table_rows(4)
    write_table(tmp_path / "sites.csv", rows[:180])
    finished(tmp_path, {"train.optimizer": "sgd"}, spec)
    write_table(tmp_path / "sites.csv", rows[:180] + [row | {"q": 3e8 + row["q"]} for row in rows[180:]])
    finished(tmp_path, {"train.optimizer": "sgd"}, spec)
    assert [run.state for run in results_of(tmp_path).runs] == ["diverged"]
    assert learned_tasks(tmp_path, {"train.optimizer": "sgd"}, spec) == []

    write_table(tmp_path / "sites.csv", rows)
    assert learned_tasks(tmp_path, {"train.optimizer": "sgd"}, spec) == [0, 1, 2, 3]
    fresh = fresh_record(tmp_path, {"train.optimizer": "sgd"}, spec)
    assert winner_of(tmp_path).runs[0].record["test"] == fresh["test"]
    assert results_of(tmp_path).chosen_on(0) == 3


def test_reordered_classes_and_a_lost_group_are_refused(tmp_path):
    spec, rows = sites(tmp_path), table_rows(4)
    write_table(tmp_path / "sites.csv", rows[:180])
    finished(tmp_path, spec=spec)
    write_table(tmp_path / "sites.csv", rows[60:])
    with pytest.raises(sweeper.BadInput, match=r"was `s0`, and would now be `s1`\.\n"):
        finished(tmp_path, spec=spec)
    write_table(tmp_path / "sites.csv", rows)
    with pytest.raises(sweeper.BadInput, match="its classes would come in another order"):
        finished(tmp_path, {"benchmark.class_order": ["b", "a", "c"]}, spec)
    assert learned_tasks(tmp_path, {"benchmark.class_order": ["a", "b", "c"]}, spec) == [3]
