"""Races, retuning, first points and documented ranges, on the real engine and ledger."""

from collections import Counter, defaultdict
from statistics import fmean

import jsonschema
import pytest
import torch

import sweeper
from search_spaces.nodes import plain
from sweeper.lookup import find_sweep, read_results
from sweeper.reporting.caveats import range_warnings
from sweeper.reporting.page import render_page
from sweeper.reporting.specs import winners_spec
from sweeper.scheduling.messages import Raised
from sweeper.spec.loading import load_plan
from sweeper.store.home import Home
from tests.support.sweeps import SMALL, bench, finished, outcomes
from trainers.methods.registry import built_in_methods

SEARCH = {"train.steps": 6, "train.lr": {"loguniform": [5e-3, 0.05]}, "search.trials": 6}
RACE = SEARCH | {"search.race": {"top": 3, "seeds": 2}}
RATES = [0.001, 0.01, 0.05]
RETUNE = {"train.steps": 6, "train.lr": {"choice": RATES}, "search.retune": ["train.lr"]}


def rows_of(home):
    return outcomes(sweeper.load("small", home=home))


def best_of(home):
    [best] = sweeper.best("small", home=home).to_pylist()
    return best


def results_of(home):
    return read_results(find_sweep(Home.at(home), "small"))


def by_validation(rows):
    scores = defaultdict(list)
    for row in rows:
        scores[row["trial"]].append(row["val"]["acc"])
    return sorted(scores, key=lambda trial: -fmean(scores[trial]))


def dropped_after_every_segment(home, changes):
    while True:
        with bench(home, changes) as sweep:
            if not (segment := sweep.next()):
                return
            sweep.train(segment, until=segment.pack.tasks_learned + 1)


def test_a_race_reruns_the_best_and_picks_by_all_their_seeds(tmp_path):
    upsets = 0
    for seed in range(3):
        home, changes = tmp_path / str(seed), RACE | {"search.seed": seed, "search.confirm": 1}
        assert finished(home, changes) == sweeper.validate(SMALL, set=changes).runs == 6 + 3 * 2 + 1
        searched, raced, [fresh] = (
            [row for row in rows_of(home) if row["phase"] == phase] for phase in ("search", "race", "confirm")
        )
        top = by_validation(searched)[:3]
        assert {(row["trial"], row["seed"]) for row in raced} == {(t, s) for t in top for s in (5000, 5001)}
        winner = by_validation([row for row in searched + raced if row["trial"] in top])[0]
        assert best_of(home)["trial"] == fresh["trial"] == winner
        assert (
            sweeper.load("small", home=home).model(seed=0).params["train.lr"] == fresh["params"]["train.lr"]
        )
        assert len(list(home.glob("small/weights/*"))) == 3 * 3 + 1
        upsets += winner != top[0]
    assert upsets


def test_a_race_that_is_added_later_or_interrupted_ends_as_an_undisturbed_one(tmp_path):
    changes = RACE | {"resources.pack": 1}
    finished(tmp_path / "whole", changes)
    finished(tmp_path / "later", SEARCH | {"resources.pack": 1})
    assert finished(tmp_path / "later", changes | {"search.race.seeds": 1}) == 3
    assert finished(tmp_path / "later", changes) == 3
    dropped_after_every_segment(tmp_path / "broken", changes)
    assert rows_of(tmp_path / "whole") == rows_of(tmp_path / "later") == rows_of(tmp_path / "broken")
    assert best_of(tmp_path / "later")["n"] == 3
    assert sweeper.load("small", home=tmp_path / "later").model()(torch.rand(1, 1, 8, 8)).shape == (1, 10)
    with pytest.raises(sweeper.BadInput, match=r"search.race: .* → \(not set\)"):
        finished(tmp_path / "later", SEARCH)


def test_the_first_to_end_its_race_is_not_shown_as_the_winner(tmp_path):
    with bench(tmp_path, RACE | {"resources.pack": 1}) as sweep:
        for _ in range(6):
            sweep.train(sweep.next())
        leader = best_of(tmp_path)["trial"]
        for _ in range(5):
            sweep.train(sweep.next())
            assert (best_of(tmp_path)["trial"], best_of(tmp_path)["n"]) == (leader, 1)


def test_retuning_takes_each_tasks_best_value_and_trains_no_task_twice(tmp_path):
    changes = RETUNE | {"seeds": [0, 1], "resources.pack": 1}
    with bench(tmp_path / "retuned", changes) as sweep:
        trained = Counter()
        while segment := sweep.next():
            trained[segment.pack.tasks_learned, segment.pack.until] += len(segment.runs)
            sweep.train(segment)
    assert trained == {(0, 1): 6, (1, 2): 6, (2, 3): 6}
    size = sweeper.validate(SMALL, set=changes)
    assert (size.trials, size.runs, size.steps) == (7, len(rows_of(tmp_path / "retuned")), 18 * 6)
    assert not list(tmp_path.glob("retuned/small/checkpoints/*"))

    # The slow way: each candidate from the start.
    schedule = []
    for task in range(3):
        grid = {"grid": [{"per_task": [*schedule, rate]} for rate in RATES]}
        finished(home := tmp_path / str(task), changes | {"train.lr": grid, "search.retune": []})
        scores = [
            fmean(
                fmean(row["val"]["matrix"][task][: task + 1]) for row in rows_of(home) if row["cell"] == cell
            )
            for cell in range(3)
        ]
        schedule.append(RATES[cell := scores.index(max(scores))])
    best = best_of(tmp_path / "retuned")
    found = results_of(tmp_path / "retuned").winners[0].params["train.lr"]["per_task"]
    assert (found + found[-1:] * 2)[:3] == schedule
    assert len(set(schedule)) > 1
    assert best["test"] == sweeper.best("small", home=home).to_pylist()[cell]["test"]


def test_a_retuned_winner_confirms_races_exports_and_is_drawn(tmp_path):
    changes = RETUNE | {"train.lr": {"loguniform": [1e-3, 0.1]}, "model.width": {"choice": [8, 16]}}
    changes |= {"search.trials": 4, "search.confirm": 1, "search.race": {"top": 2, "seeds": 1}}
    finished(tmp_path, changes)
    rows, results = rows_of(tmp_path), results_of(tmp_path)
    assert Counter((row["phase"], row["state"]) for row in rows) == {
        ("search", "pruned"): 6,
        ("search", "complete"): 4,
        ("race", "complete"): 2,
        ("confirm", "complete"): 1,
    }
    assert len({row["params"]["model.width"] for row in rows if len(row["val"]["matrix"]) > 1}) == 1
    finished(tmp_path, spec=winners_spec("small", results, 0))
    [again] = outcomes(sweeper.load("small-best-0", home=tmp_path))
    assert (again["params"], again["test"]) == (rows[-1]["params"], rows[-1]["test"])
    assert "train.lr chosen anew at each task" in render_page("small", results)
    assert sweeper.export("small", optuna=f"sqlite:///{tmp_path}/studies.db", home=tmp_path)
    assert finished(tmp_path, changes) == 0
    with pytest.raises(sweeper.BadInput, match="cannot catch up"):
        finished(tmp_path, changes | {"search.trials": 5})


def test_retuning_survives_interruptions_and_the_loss_of_its_checkpoints(tmp_path):
    changes = RETUNE | {"resources.pack": 1}
    finished(tmp_path / "whole", changes)
    dropped_after_every_segment(tmp_path / "broken", changes)
    with bench(tmp_path / "lost", changes) as sweep:
        for _ in range(3):
            sweep.train(sweep.next())
    for checkpoint in tmp_path.glob("lost/small/checkpoints/*"):
        checkpoint.unlink()
    finished(tmp_path / "lost", changes)
    assert rows_of(tmp_path / "whole") == rows_of(tmp_path / "broken") == rows_of(tmp_path / "lost")


def test_retuning_goes_on_past_values_that_diverge_and_waits_for_runs_that_failed(tmp_path):
    changes = RETUNE | {
        "train.optimizer": "sgd",
        "train.lr": {"choice": [1e30, 0.1, 0.2]},
        "resources.pack": 1,
    }
    finished(tmp_path / "whole", changes)
    assert 1e30 not in results_of(tmp_path / "whole").winners[0].params["train.lr"]["per_task"]
    with bench(tmp_path, changes) as sweep:
        while segment := sweep.next():
            if segment.pack.until == 2 and segment.runs[0][0]["train.lr"]["per_task"][-1] == 0.2:
                sweep.scheduler.report(segment.pack.id, Raised("no luck"))
            else:
                sweep.train(segment)
    assert best_of(tmp_path)["n"] == 0
    finished(tmp_path, changes)
    assert rows_of(tmp_path) == rows_of(tmp_path / "whole")


def test_retuning_an_option_that_acts_only_after_its_task_is_refused():
    changes = {"method": {"name": "si", "damping": {"choice": [1e-4, 10]}}, "search.retune": "method.damping"}
    with pytest.raises(sweeper.BadInput, match="acts only on the next"):
        sweeper.validate(SMALL, set=changes)


@pytest.mark.parametrize(("values", "tie"), [([1e-20, 1e-21], True), ([0.01, 100], False)])
def test_retuning_among_values_that_tie_is_warned_of(tmp_path, values, tie):
    method = {"name": "si", "strength": {"choice": values}}
    finished(tmp_path, {"method": method, "search.retune": "method.strength"})
    assert any("retuning chose nothing" in each for each in range_warnings(results_of(tmp_path))) == tie


def test_a_race_keeps_the_figures_that_need_a_joint_run(tmp_path):
    variants = [
        {"label": "raced", "train": {"lr": {"choice": [0.01, 0.02]}}},
        {"label": "joint", "method": {"name": "joint"}},
    ]
    finished(tmp_path, {"variants": variants, "search.race": {"seeds": 1}})
    raced = sweeper.best("small", home=tmp_path).to_pylist()[0]
    [own] = [
        row for row in rows_of(tmp_path) if (row["cell"], row["trial"], row["seed"]) == (0, raced["trial"], 0)
    ]
    assert (raced["n"], raced["test"]["omega"]["mean"]) == (2, pytest.approx(own["test"]["omega"]))


def test_start_comes_first_in_the_cells_that_it_suits(tmp_path):
    methods = [{"name": "naive"}, {"name": "si", "tune": True}, {"name": "ewc", "tune": True}]
    start = [{"train": {"lr": 0.01}, "method.strength": 5}, {"method.name": "ewc", "method.strength": 1e6}]
    finished(tmp_path, SEARCH | {"method": {"grid": methods}, "search.trials": 3, "search.start": start})
    naive, si, ewc = (
        [
            (row["params"]["train.lr"], row["params"].get("method.strength"))
            for row in rows_of(tmp_path)
            if row["cell"] == cell
        ]
        for cell in range(3)
    )
    assert (naive[0], si[0], ewc[0], ewc[1][1]) == ((0.01, None), (0.01, 5), (0.01, 5), 1e6)
    assert len({*naive}) == len({*si}) == 3
    assert si[1][1] <= 1e3


def test_tune_searches_the_options_that_are_not_given():
    def spaces(method):
        return [plain(cell.search.space)["method"] for cell in load_plan(SMALL, {"method": method}).cells]

    assert spaces({"name": "derpp", "tune": True, "beta": 0.3}) == [
        {"name": "derpp", "beta": 0.3, "alpha": {"loguniform": [0.03, 3]}}
    ]
    tuned = {"name": "si", "strength": {"loguniform": [1e-4, 1000]}}
    assert spaces({"name": "si", "tune": {"grid": [False, True]}}) == [{"name": "si"}, tuned]
    assert spaces({"name": {"choice": ["naive", "si"]}, "tune": True}) == [
        {"choice": [{"name": "naive"}, tuned]}
    ]


def test_every_documented_range_is_valid():
    names = [name for name, method in built_in_methods().items() if not method.needs_a_pretrained_model()]
    for name in names:
        scenario = built_in_methods()[name].scenarios[-1]
        changes = {"benchmark.stream": "split", "benchmark.scenario": scenario, "benchmark.tasks": 2}
        [cell] = load_plan(SMALL, changes | {"method": {"name": name, "tune": True}}).cells
        options = built_in_methods()[name].Options
        assert (cell.trials > 1) == any(options.trait(key, "search") for key in options.model_fields)


def test_the_schema_takes_the_keys_of_a_search():
    spec = SMALL | {
        "model": {"width": {"logint": [8, 64]}, "dropout": {"uniform": [0, 0.5], "step": 0.1}},
        "method": {"name": "si", "tune": True},
        "search": {
            "race": {"top": 2},
            "retune": ["model.dropout"],
            "start": [{"model.width": 8}],
            "sampler": "gp",
        },
    }
    jsonschema.validate(spec, sweeper.schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(spec | {"search": {"race": {"best": 2}}}, sweeper.schema())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.lr": {"uniform": [0.1, 1], "step": 0.4}}, "End it at 0.9 or 1.3"),
        ({"train.lr": {"loguniform": [0.1, 1], "step": 0.1}}, "only `uniform` and `int` take one"),
        ({"train.lr": {"uniform": [0.1, 1], "step": 0}}, "`step` takes a number"),
        ({"model.width": {"int": [2, 8], "step": 1.5}}, "`step` takes a whole number"),
        ({"model.width": {"uniform": [2, 8], "step": 1.5}}, "must be a whole number"),
        ({"model.width": {"logint": [0, 8]}}, "must start above 0"),
        ({"model.width": "tune.lograndint(8, 65)"}, "that is another tool's notation"),
        ({"model.dropout": "tune.quniform(0, 0.5, 0.1)"}, "that is another tool's notation"),
        ({"method.tune": ["strength"]}, "method.tune: takes true or false"),
        ({"method": {"name": "sii", "tune": True}}, "Did you mean `si`"),
        (SEARCH | {"search.start": [{"train.lr": 1}]}, "lies in no cell's search"),
        (SEARCH | {"search.start": [{"train.lrr": 0.01}]}, "Did you mean `train.lr`"),
        (SEARCH | {"search.start": [{"train.lr": 0.01}] * 7}, "Raise search.trials"),
        (SEARCH | {"search.start": {"train.lr": 0.01}}, "takes a list"),
        (SEARCH | {"search.race": {"tops": 3}}, "Did you mean `top`"),
        (SEARCH | {"search.race": 4}, "search.race: takes keys with values"),
        (RACE | {"search.objective": ["acc", "bwt"]}, "search.race: picks one winner"),
        (SEARCH | {"search.retune": ["lr"]}, "or name one of: train.lr"),
        ({"model.width": {"int": [4, 8]}, "search.retune": "model.width"}, "cannot take a value per task"),
        (RETUNE | {"benchmark.task_free": True}, "acts at the boundaries"),
        (RETUNE | {"search.trials": 1}, "at least 2 trials"),
        (
            RETUNE | {"method": {"name": "si", "tune": True}},
            "`method.strength` to be chosen on the first task",
        ),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(sweeper.BadInput, match=message):
        load_plan(SMALL, changes)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (SEARCH | {"search.pruner": "halving"}, None),
        (SEARCH | {"search.pruner": "median"}, None),
        ({"search.pruner": "halving"}, "no cell has several trials"),
        (RETUNE | {"search.pruner": "halving"}, "no cell has several trials"),
        (SEARCH | {"search.pruner": "halving", "search.tasks": 2}, "they have no third"),
        (SEARCH | {"search.pruner": "median", "search.trials": 4}, "it needs earlier rounds"),
    ],
)
def test_a_pruner_that_cannot_act_is_warned_of(tmp_path, changes, cause):
    warnings = sweeper.validate(SMALL, set=changes).idle_settings
    assert [cause in each for each in warnings] == [True] * bool(cause)
    finished(tmp_path, changes)
    if "search.retune" not in changes:
        assert ("pruned" in sweeper.load("small", home=tmp_path).states()) == (not cause)


@pytest.mark.parametrize(
    ("rates", "seeds", "warning"),
    [
        ([0.02, 0.021], [0, 1, 2], "no more than the seeds' noise"),
        ([0.02, 1e-5], [0, 1, 2], None),
        ([0.02, 1e-5], [0], "Only one seed"),
    ],
)
def test_a_lead_within_the_noise_is_warned_of(tmp_path, rates, seeds, warning):
    finished(tmp_path, {"train.lr": {"choice": rates}, "seeds": seeds})
    found = range_warnings(results_of(tmp_path))
    assert warning in found[0] if warning else not found, found
