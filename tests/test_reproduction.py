"""The page of published results says what the kept tables hold."""

import json
import re
from statistics import fmean

import pytest
from PIL import Image

import sweeper
from reproduction import leaderboard, tables
from reproduction.differences import load_differences, save_differences
from reproduction.keep import outcome_of
from reproduction.outcomes import Cell, Outcome, load_outcomes, pooled
from reproduction.write import DOCS, draw, pages
from tests.support.presets import offline_plan


def cell(acc, label=None, scenario="task", **grid):
    scores = dict(enumerate(acc))
    grid = {key.replace("_", "."): value for key, value in grid.items()}
    return Cell(label=label, scenario=scenario, grid=grid, tuned={}, acc=scores, bwt=scores)


def lines(table):
    return [[each.strip() for each in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


def page(outcomes):
    return "".join(pages(outcomes).values())


def test_the_pages_are_up_to_date():
    for name, text in pages(load_outcomes()).items():
        assert (DOCS / name).read_text(encoding="utf-8") == text, "run `python -m reproduction.write`"


def test_every_cell_of_every_preset_has_its_place_on_the_page(tmp_path, monkeypatch):
    monkeypatch.setattr("reproduction.write.load_differences", lambda _: {"best": {}, "er": {}, "peak": {}})

    def made_up(preset):
        cells = [
            Cell(
                label=each.label,
                scenario=each.search.typical.benchmark.scenario,
                grid=json.loads(json.dumps(each.grid).replace("Infinity", '"inf"')),
                tuned={key: {"per_task": [1]} for key in each.retuned},
                acc={0: 1000 + number},
                last={0: 1000 + number},
                mae_next={0: 1000 + number},
                nll={0: 1000 + number},
                bwt={0: 0},
                nll_bwt={0: 0},
                exact_match={0: 0},
                nll_rows=[[0] * 4],
                on_new_tasks={0: [1000 + number, 0, 0, 0]},
                curves={1: [90], 2: [80, 90]},
            )
            for number, each in enumerate(offline_plan(preset).cells)
        ]
        return Outcome(command=preset, hardware="", runs=0, seconds=0, cells=cells)

    for preset in sweeper.presets().keys() - {"quickstart"}:
        outcome = made_up(preset)
        text = page({preset: [outcome]})
        assert all(text.count(f"| {each.acc[0]:.2f} |") == 1 for each in outcome.cells), preset
        assert f"The preset is `{preset}`" not in text and f"The preset is `{preset}`" in page({})
        draw({preset: [outcome]}, tmp_path)
        for name in re.findall(r"figures/(\S+\.png)", text):
            Image.open(tmp_path / name).verify()


def part(*cells):
    return Outcome(command="", hardware="", runs=0, seconds=0, cells=list(cells))


def test_parts_add_cells_and_seeds(tmp_path):
    later = cell([], "DGR", "class").model_copy(update={"acc": {5: 92}, "bwt": {5: -7}})
    part(cell([90], "DGR", "class", benchmark_scenario="class")).save(tmp_path / "a.json")
    part(later, cell([99], "DGR", "task")).save(tmp_path / "a.b.json")
    cells = pooled(load_outcomes(tmp_path)["a"])
    assert [(each.scenario, each.acc) for each in cells] == [("class", {0: 90, 5: 92}), ("task", {0: 99})]


@pytest.mark.parametrize("change", [{"acc": {0: 95}}, {"acc": {1: 95}, "tuned": {"train.lr": 1}}])
def test_no_part_replaces_anothers_figure(change):
    with pytest.raises(ValueError, match="two parts hold"):
        pooled([part(cell([90])), part(cell([90]).model_copy(update=change))])


@pytest.mark.parametrize(
    ("acc", "shown"),
    [
        ([88.5, 88.7], "88.60 ± 0.10"),  # many errors below, but under 1.5 points
        ([87, 89], "88.00 ± 1.00"),  # the reverse
        ([87.9, 88.1], "**88.00 ± 0.10** ↓"),
        ([99], "99.00"),
        ([], "no complete run"),
    ],
)
def test_a_shortfall_is_marked(acc, shown):
    published = {"EWC": {"task": [90, 0.1], "class": [20, 0]}}
    [row] = lines(tables.scenarios([cell(acc, "EWC")], published, points=1.5, errors=3))
    assert row[:7] == ["EWC", shown, "90.00 ± 0.10", "", "", "not run", "20.00 ± 0.00"]


def test_differences_from_the_baseline_are_paired_by_seed():
    cells = [cell([50, 70], method_beta=1), cell([51, 73, 0], method_beta="inf"), cell([], method_beta=0)]
    rows = lines(tables.along(cells, "method.beta", {}, baseline=1))
    assert [row[::3] for row in rows] == [["1", ""], ["∞", "2.00 ± 1.00"], ["0", ""]]


def test_each_beta_is_shown_with_its_difference_from_the_thesiss_peak():
    cells = [cell([60], method_beta=beta) for beta in (0.5, 5, "inf")]
    differences = {"peak": {"0.5": [-9, -12, -6], "inf": [2, -1, 5]}}
    rows = lines(tables.against_peak(cells, {0.5: 58.3, 5: 71.0, "inf": 68.3}, differences))
    assert [row[::4] for row in rows] == [
        ["0.5", "▼ −9.0 (−12.0 to −6.0)"],
        ["5", ""],
        ["∞", "+2.0 (−1.0 to 5.0)"],
    ]
    without_infinity = lines(tables.against_peak(cells[:2], {5: 71.0, "inf": 68.3}, {"peak": {}}))
    assert without_infinity[1][:2] == ["∞", "not run"]


def test_a_winners_lead_is_paired_by_seed():
    rows = lines(tables.against([cell([50, 70, 0], "rival"), cell([51, 73], "winner")], "rival"))
    assert [row[::3] for row in rows] == [["winner", "2.00 ± 1.00"], ["rival", ""]]


def test_a_figure_may_lie_two_deviations_or_one_and_a_half_points_below_buzzegas():
    published = {"ER": {"Class-IL": [90, 2], "Task-IL": [99, 0.1]}, "PNN": {"Task-IL": [99, 0.1]}}
    cells = [
        cell([acc], label, "class").model_copy(update={"task_aware": {0: aware}})
        for label, acc, aware in [("ER", 86.1, 97.4), ("ER, batch 10", 85.9, 97.6)]
    ]
    rows = lines(tables.dark_experience([*cells, cell([98], "PNN")], published))
    assert [row[1:5:2] for row in rows] == [["86.10", "**97.40** ↓"], ["**85.90** ↓", "97.60"], ["", "98.00"]]


def test_the_leaderboard_marks_only_real_differences_and_leaves_joint_unranked():
    means = {"naive": 50, "joint": 99, "der": 90, "er": 90.2}
    differences = {
        "best": {"er": [0.2, -1, 1.4], "der": [-0.2, -1.4, 1], "naive": [-40.2, -42, -38.4]},
        "er": {"joint": [8.8, 7, 10.6], "der": [-0.2]},
    }
    rows = lines(
        leaderboard.ranking([cell([acc], method_name=name) for name, acc in means.items()], differences)
    )
    assert [(row[0], row[1], row[3], row[4]) for row in rows] == [
        ("", "`joint`", "", "▲ +8.8 (7.0 to 10.6)"),
        ("1", "`er`", "+0.2 (−1.0 to 1.4)", ""),
        ("2", "`der`", "−0.2 (−1.4 to 1.0)", "−0.2 (no verdict)"),
        ("3", "`naive`", "▼ −40.2 (−42.0 to −38.4)", ""),
    ]


@pytest.mark.parametrize("preset", ["leaderboard", "leaderboard-text", "equal-compute"])
def test_the_kept_differences_are_of_the_kept_winners(preset):
    cells = pooled(load_outcomes()[preset])
    means = {each.grid["method.name"]: fmean(each.acc.values()) for each in cells}
    expected = {name: mean - means["er"] for name, mean in means.items() if name != "er"}
    kept = {name: points[0] for name, points in load_differences(preset)["er"].items()}
    assert kept == pytest.approx(expected, abs=0.005)


def test_the_differences_of_a_sweep_are_kept_by_method(tmp_path):
    spec = {
        "name": "pair",
        "benchmark": {"dataset": "digits", "stream": "split", "scenario": "class", "tasks": 2},
        "model": {"width": 16},
        "method": {"grid": [{"name": "naive"}, {"name": "er", "memory": 50}]},
        "train": {"steps": 40, "lr": 0.01},
        "seeds": [0, 1, 2],
    }
    sweep = sweeper.run(spec, home=tmp_path, in_process=True)
    save_differences("leaderboard", sweep, tmp_path)
    kept = load_differences("leaderboard", tmp_path)
    naive, er = (100 * row["test"]["acc"]["mean"] for row in sweep.best().to_pylist())
    difference, low, high = kept["er"]["naive"]
    assert difference == pytest.approx(naive - er, abs=0.001)
    assert low < difference < high
    assert kept["best"]["er"][0] == -difference


def test_the_winners_shown_runs_are_kept(tmp_path):
    def run(trial, phase, seed, acc, state="complete"):
        params = {"benchmark.scenario": "task", "method.strength": 10**trial}
        identity = {"cell": 0, "trial": trial, "phase": phase, "seed": seed, "state": state}
        curve = [{"step": 10 + task, "task": task, "accuracy": [acc] * 7} for task in (0, 6)]
        return identity | {
            "params": params,
            "seconds": 2,
            "test": {"acc": acc, "bwt": acc - 1, "curve": curve},
        }

    runs = [run(0, "search", 0, 0.5), run(1, "search", 0, 0.9), run(1, "confirm", 7, 0.8)]
    runs.append(run(1, "confirm", 8, 0, "diverged"))
    winner = runs[2] | {"label": None, "grid": {}, "stored_bytes": 0, "flops": 3e9}
    outcome_of(["sweeper", "run", "a b"], "a core", "", runs, [winner]).save(tmp_path / "kept.json")
    [kept] = load_outcomes(tmp_path)["kept"]
    assert (kept.command, kept.runs, kept.seconds) == ("sweeper run 'a b'", 4, 8)
    assert [(c.tuned, c.acc, c.bwt) for c in kept.cells] == [({"method.strength": 10}, {7: 80}, {7: -20})]
    assert kept.cells[0].flops == 3 * 10**9
    assert kept.cells[0].curves == {10: [80], 16: [80] * 5}
