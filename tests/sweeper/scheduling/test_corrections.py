"""A correction makes the old runs that it affects stale, and no others."""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import numpy as np
import pandas as pd
import pytest

import sweeper
from tests.support.packs import make_run
from tests.support.sweeps import SMALL, bench, finished
from trainers import corrections
from trainers.corrections import Correction
from trainers.methods import built_in

RATES = {"train.lr": {"grid": [0.01, 0.02]}, "train.steps": 2}
HIGH_RATES = Correction("rates", "high rates were halved", lambda params: params["train.lr"] > 0.015)


@pytest.fixture
def correct(monkeypatch):
    return lambda new: monkeypatch.setattr(corrections, "CORRECTIONS", [*corrections.CORRECTIONS, new])


@contextmanager
def earlier_release():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corrections, "CORRECTIONS", [])
        yield patch


def stale(home):
    return sweeper.load("small", home=home).best()["stale"].to_pylist()


def test_affected_runs_are_marked_at_once_and_can_be_redone(tmp_path, correct):
    finished(tmp_path, RATES)
    correct(HIGH_RATES)
    assert stale(tmp_path) == [None, "high rates were halved"]
    with pytest.raises(sweeper.BadInput, match=r"code:\n  cell 1 \(lr=0.02\): high rates were halved\n`"):
        finished(tmp_path, RATES)
    assert finished(tmp_path, RATES, redo="stale") == 1
    assert (finished(tmp_path, RATES), stale(tmp_path)) == (0, [None, None])


def test_a_run_that_began_before_the_correction_stays_stale(tmp_path, correct):
    with bench(tmp_path, RATES) as stopped:
        stopped.train(stopped.next(), until=1)
    correct(HIGH_RATES)
    finished(tmp_path, RATES, keep_stale=True)
    assert finished(tmp_path, RATES, redo="stale") == 1


@pytest.mark.parametrize(("classes", "redone"), [(10, 1), (3, 0)])
def test_the_data_can_narrow_a_correction(tmp_path, correct, classes, redone):
    def confirms(config, dataset):
        return len(dataset.info.class_sizes) == classes

    finished(tmp_path, RATES)
    correct(Correction("rates", "high rates were halved", HIGH_RATES.affects, confirms))
    assert stale(tmp_path) == [None, None]
    assert finished(tmp_path, RATES, redo="stale") == redone


def test_cells_whose_data_is_read_differently_open_and_can_be_redone(tmp_path):
    def write(name, seed):
        x, y = np.random.default_rng(seed).random((40, 4), np.float32), np.arange(40) % 2
        np.savez(tmp_path / name, x_train=x, y_train=y, x_test=1 - x, y_test=y)

    write("a.npz", 0), write("b.npz", 1)
    changes = {"benchmark.dataset": {"grid": [str(tmp_path / "a.npz"), str(tmp_path / "b.npz")]}}
    finished(tmp_path, changes)
    write("b.npz", 2)
    for options in ({}, {"keep_stale": True}, {"redo": 0}):
        with pytest.raises(sweeper.BadInput, match=r"b\.npz has changed\n.*--redo stale"):
            finished(tmp_path, changes, **options)
    assert sweeper.load("small", home=tmp_path).states() == {"complete": 2}
    assert (finished(tmp_path, changes, redo="stale"), finished(tmp_path, changes)) == (1, 0)


def test_an_old_wa_is_marked_before_its_sweep_is_run_again(tmp_path, monkeypatch):
    changes = {"benchmark": {"dataset": "digits", "stream": "split", "scenario": "class", "tasks": 2}}
    with monkeypatch.context() as before:
        before.setattr(corrections, "CORRECTIONS", [])
        finished(tmp_path, changes | {"method.name": {"grid": ["naive", "wa"]}, "train.steps": 2})
    assert [reason and "wa lengthen" in reason for reason in stale(tmp_path)] == [None, True]


def sites(path, names, lacking=False):
    """Returns a spec on a table with three classes, of which the first site may lack one."""
    rows = np.arange(180)
    frame = pd.DataFrame(np.random.default_rng(0).random((180, 3)), columns=[*"abc"])
    frame = frame.assign(site=np.array(names)[rows % 2], label=rows % 3)
    frame[~(lacking & (rows % 6 == 0))].to_csv(path, index=False)
    benchmark = {"dataset": str(path), "stream": "groups", "group": "site", "scenario": "task"}
    return SMALL | {"benchmark": benchmark, "train": {"steps": 2}}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"train.weight_decay": {"grid": [0, 0.01]}}, [False, True]),
        ({"train.first_task.weight_decay": 0.01}, [True]),
        ({"train.optimizer": "adamw", "benchmark.scenario": {"grid": ["task", "domain"]}}, [True, False]),
        (
            {"train.optimizer": "adamw", "method.name": {"grid": ["packnet", "ncm", "er"]}},
            [False, False, True],
        ),
    ],
)
def test_old_runs_are_stale_where_weight_decay_reached_idle_heads(tmp_path, changes, expected):
    with earlier_release():
        finished(tmp_path, {"benchmark.scenario": "task", "train.steps": 2} | changes)
    assert ["heads of other tasks" in (reason or "") for reason in stale(tmp_path)] == expected


@pytest.mark.parametrize("lacking", [True, False])
def test_an_old_fecam_is_stale_if_a_group_lacks_a_class(tmp_path, lacking):
    spec = sites(tmp_path / "set.csv", ["Leeds", "Oslo"], lacking)
    changes = {"method.name": {"grid": ["fecam", "ncm"]}, "model": {"name": "linear"}}
    with earlier_release():
        finished(tmp_path, changes, spec)
    assert finished(tmp_path, changes, spec, redo="stale") == lacking


def test_an_old_fecam_is_stale_if_its_model_has_a_backbone_to_train(tmp_path):
    changes = {"benchmark": {"dataset": "digits", "stream": "split", "scenario": "class", "tasks": 2}}
    changes |= {"method.name": "fecam", "model": {"name": {"grid": ["linear", "mlp"]}}}
    with earlier_release():
        finished(tmp_path, changes)
    assert [reason and "untrained backbone" in reason for reason in stale(tmp_path)] == [None, True]


def test_an_old_scr_is_stale(tmp_path):
    with earlier_release():
        finished(tmp_path, {"method.name": {"grid": ["scr", "er"]}, "train.steps": 2})
    assert [bool(reason) for reason in stale(tmp_path)] == [True, False]


@pytest.mark.parametrize(
    ("method", "given", "missed"),
    [
        ("er_ace", [], ["ace", "ace-head", "ace-outputs"]),
        ("er_ace", ["model.head", "train.outputs"], ["ace"]),
        ("mer", [], ["mer-draws", "mer-beta"]),
        ("mer", ["method.draws", "method.beta"], []),
    ],
)
def test_the_old_defaults_of_er_ace_and_mer_are_corrected(method, given, missed):
    old = {"method.name": method, "model.head": "linear", "train.outputs": "seen"}
    old |= {"method.draws": 1, "method.beta": 0.1, "method.inner_batch": 1} if method == "mer" else {}
    found = corrections.missed_by(make_run(old).config.params(), {}, given)
    assert [each.name for each in found if not each.confirms] == missed


GDUMB = {"method": {"name": "gdumb", "memory": 20}, "train.steps": None, "benchmark.tasks": 2}


@contextmanager
def gdumb_of_one_pass():
    with earlier_release() as patch:
        patch.setattr(built_in("gdumb"), "train_section", lambda train, options: train)
        yield


def epochs(home):
    return [row["params"]["train.epochs"] for row in sweeper.load("small", home=home).results().to_pylist()]


def test_an_old_gdumb_of_one_pass_is_stale(tmp_path):
    with gdumb_of_one_pass():
        finished(tmp_path, GDUMB)
    assert (epochs(tmp_path), "one pass" in stale(tmp_path)[0]) == ([1], True)
    assert finished(tmp_path, GDUMB, redo="stale") == 1
    assert (epochs(tmp_path), stale(tmp_path)) == ([128], [None])


def test_an_old_gdumb_whose_spec_asked_for_one_pass_is_not_stale(tmp_path):
    with gdumb_of_one_pass():
        finished(tmp_path, GDUMB | {"train.epochs": 1})
    assert (stale(tmp_path), finished(tmp_path, GDUMB | {"train.epochs": 1})) == ([None], 0)


def test_redo_stale_keeps_old_runs_whose_data_now_needs_an_answer(tmp_path):
    spec = sites(tmp_path / "set.csv", ["Leeds", "Oslo"])
    table = pd.read_csv(tmp_path / "set.csv")
    table.assign(label=np.arange(180) // 2 % 11 + 0.5).to_csv(tmp_path / "set.csv", index=False)
    with earlier_release() as patch:
        patch.setattr("trainers.data.readers.examples.label_kinds._MOST_GRADES", 100)
        finished(tmp_path, spec=spec)
    with pytest.raises(sweeper.BadInput, match="looks like a quantity"):
        finished(tmp_path, spec=spec)
    assert finished(tmp_path, {"benchmark.problem": "classification"}, spec, redo="stale") == 0


def test_a_run_that_an_earlier_release_only_planned_gets_the_corrected_default(tmp_path):
    with gdumb_of_one_pass(), bench(tmp_path, GDUMB) as stopped:
        stopped.next()
    finished(tmp_path, GDUMB)
    assert (epochs(tmp_path), stale(tmp_path)) == ([128], [None])


def test_a_run_that_an_earlier_release_only_planned_meets_dates_in_order(tmp_path):
    def fail(*_):
        raise KeyboardInterrupt

    spec = sites(tmp_path / "set.csv", ["Jan 2024", "Feb 2024"])
    with earlier_release() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("trainers.data.groups.in_time", lambda names: None)
        patch.setattr("sweeper.scheduling.scheduler.Scheduler._hand_out", fail)
        finished(tmp_path, spec=spec)
    assert sweeper.load("small", home=tmp_path).results().num_rows == 1
    finished(tmp_path, spec=spec)
    assert list(sweeper.load("small", home=tmp_path).model(0).groups) == ["Jan 2024", "Feb 2024"]


def test_a_search_by_seconds_of_the_first_release_is_stale(tmp_path):
    changes = {"train.lr": {"choice": [0.01, 0.02]}, "train.steps": 2, "search.objective": ["acc", "seconds"]}
    finished(tmp_path, changes)
    with closing(sqlite3.connect(tmp_path / "small/ledger.db")) as db:
        db.executescript("ALTER TABLE packs DROP steps; PRAGMA user_version = 1")
    with pytest.raises(sweeper.BadInput, match="timed runs in packs"):
        finished(tmp_path, changes)
    assert finished(tmp_path, changes, redo="stale") == 2


def test_the_table_is_quick_to_import_and_its_names_are_single_words():
    program = "import sys, trainers.corrections; assert not {'torch', 'numpy'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", program], check=True)
    names = [each.name for each in corrections.CORRECTIONS]
    assert len(set(" ".join(names).split())) == len(names)
