"""Tables, figures and MLflow for regression, multilabel, rare classes and a user's metric."""

import json
from statistics import fmean

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix

import sweeper
from sweeper.reporting.estimates import Estimate, decimals_of
from sweeper.reporting.examples import class_accuracies, confusion
from sweeper.reporting.figures import plots
from sweeper.reporting.latex import as_latex
from sweeper.reporting.page import render_page
from sweeper.reporting.standings import standings
from sweeper.reporting.tables import Table, cells_table
from sweeper.reporting.verdicts.differences import differences
from sweeper.reporting.verdicts.pairing import with_best_rivals
from sweeper.store.home import Home
from sweeper.store.kept import SCORES_FILE
from tests.support.mirrors import Seen, file_of, mirror, new_home
from tests.support.reading import output, pivot_table, read, rows_of
from tests.support.sweeps import finished
from trainers.files.final_scores import FinalScores, TaskScores
from trainers.metrics.catalog import BUILT_IN

MISSES = """
def misses(scores, targets):
    return {}(scores.argmax(1) != targets).sum().item()

misses.higher_is_better = False
"""


def spec(name, data, changes=None, **benchmark):
    return {
        "name": name,
        "benchmark": {"dataset": str(data), "stream": "groups", "group": "month"} | benchmark,
        "model": {"width": 8},
        "train": {"lr": {"grid": [1e-5, 0.03]}, "steps": 30, "batch_size": 32},
        "seeds": [0, 1, 2],
    } | (changes or {})


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """In each sweep the second cell learns, and the first hardly moves. No fraud occurs in the last month."""
    home, rng = new_home(tmp_path_factory.mktemp("home")), np.random.default_rng(0)
    month, (x, y) = np.repeat([1, 2, 3], 500), rng.normal(size=(2, 1500))
    targets = {
        "prices": {"price": 5000 + 900 * x + 100 * month * y},
        "fraud": {"label": (x > 1.3) & (month < 3)},
        "tags": {"left": x > 0, "up": y > 0.5},
    }
    for name, own in targets.items():
        columns = {"month": month, "x": x, "y": y} | own
        table = np.column_stack(list(columns.values()))
        np.savetxt(home / f"{name}.csv", table, "%g", ",", header=",".join(columns), comments="")
    prices = spec("prices", home / "prices.csv", problem="regression", label="price")
    finished(home, {"train.eval_every": 10}, prices)
    finished(
        home,
        spec=spec(
            "fraud", home / "fraud.csv", {"metrics": ["auroc", "nll"]}, label="label", scenario="domain"
        ),
    )
    finished(home, spec=spec("tags", home / "tags.csv", problem="multilabel", label=["left", "up"]))
    return home


def column_of(table, title):
    return [row[table.header.index(title)] for row in table.rows]


def figures_of(results):
    return {plot.name: plot for _, plot in plots(standings(results))}


def test_a_regression_is_ranked_by_its_least_error_in_the_targets_units(home):
    results, rows = read(home, "prices"), rows_of("best", "prices", "--home", home)
    table, (worse, better) = cells_table(results), (row["test"]["mae"] for row in rows)
    assert table.header == ["lr", "test mae", "test mae_bwt", "test rmse", "test r2", "n"]
    assert better["mean"] < 500 < worse["mean"] < 1000
    assert str(column_of(table, "test mae")[1]) == f"{better['mean']:.1f} ± {better['sem']:.1f}"
    for title in ("test mae", "test rmse", "test r2"):
        assert [each.best for each in column_of(table, title)] == [False, True]
    assert "percent" not in table.caption and "Lower is better: mae, mae_bwt and rmse." in table.caption

    difference, _ = differences(with_best_rivals(standings(results)))
    assert (difference.cell.name, difference.verdict) == ("learning rate 0.03", "better")
    assert difference.mean == pytest.approx(better["mean"] - worse["mean"])
    assert "accura" not in render_page("prices", results, []) + output("results", "prices", "--home", home)


def test_the_figures_of_a_regression_show_its_values_and_errors(home):
    figures, runs = figures_of(read(home, "prices")), rows_of("results", "prices", "--home", home)
    assert {"mae-so-far", "rmse-so-far", "ranking-r2", "matrices-rmse", "errors"} <= figures.keys()
    assert not any("accura" in plot.caption for plot in figures.values())
    assert figures["ranking"].figure.axes[0].get_yticklabels()[0].get_text() == "learning rate 0.03"

    matrix = np.mean([run["test"]["matrices"]["mae"] for run in runs if run["cell"] == 1], 0)
    [image], [of_r2] = (figures[name].figure.axes[1].images for name in ("matrices", "matrices-r2"))
    assert image.get_array().filled(np.nan) == pytest.approx(matrix)
    assert (image.get_cmap().name, of_r2.get_cmap().name) == ("viridis_r", "viridis")
    assert figures["tasks"].figure.axes[1].lines[0].get_ydata()[-1] == pytest.approx(matrix[-1, 0])

    cell = standings(read(home, "prices"))[1]
    errors = np.concatenate([(s.tasks[2].scores - s.tasks[2].targets)[:, 0] for s in cell.final_scores])
    assert np.abs(errors).mean() == pytest.approx(matrix[-1, 2], rel=1e-4)
    box = figures["errors"].figure.axes[1].patches[2]
    assert [box.get_y(), box.get_y() + box.get_height()] == pytest.approx(np.percentile(errors, [25, 75]))


def test_rare_classes_show_balanced_accuracy_and_where_a_metric_is_undefined(home):
    table, runs = cells_table(read(home, "fraud")), rows_of("results", "fraud", "--home", home)
    assert table.header[1:-1] == ["test acc", "test bwt", "test balanced_acc", "test auroc", "test nll"]
    last_rows = [run["test"]["matrices"]["auroc"][-1] for run in runs if run["cell"] == 1]
    assert {row[2] for row in last_rows} == {None}
    auroc = column_of(table, "test auroc")[1]
    assert str(auroc).startswith(f"{fmean(fmean(row[:2]) for row in last_rows):.3f} ± ")
    assert auroc.marks == "¶" and column_of(table, "test nll")[1].marks == ""
    undefined, dominant = table.notes
    assert undefined.startswith("¶ auroc is undefined on some tasks") and "over 90%" in dominant
    assert "In percent: acc, bwt and balanced_acc. Lower is better: nll." in table.caption
    assert r"\rlap{$^{\P}$}" in as_latex(table)
    assert output("results", "fraud", "--metric", "auroc", "--home", home).count("¶") == 2 * len(runs) + 1
    assert "¶ auroc is undefined" in figures_of(read(home, "fraud"))["ranking-auroc"].caption


def test_a_multilabel_sweep_has_its_own_columns_and_each_labels_f1(home):
    results = read(home, "tags")
    assert cells_table(results).header[1:-1] == [
        "test average_precision",
        "test average_precision_bwt",
        "test f1",
    ]
    panel = figures_of(results)["by-label"].figure.axes[0]
    assert [each.get_text() for each in panel.get_xticklabels()] == ["left", "up"]
    f1 = rows_of("best", "tags", "--home", home)[1]["test"]["f1"]["mean"]
    assert panel.images[0].get_array()[1].mean() == pytest.approx(100 * f1, abs=1)


@pytest.mark.parametrize("cost", ["seconds", "stored_bytes", "flops", "trained_parameters"])
def test_a_cost_can_be_a_tables_metric(home, cost):
    table, rows = (
        pivot_table(read(home, "prices"), "lr", None, cost),
        rows_of("best", "prices", "--home", home),
    )
    shown = [float(str(each).replace(",", "")) for each in column_of(table, cost)]
    assert shown == pytest.approx([row[cost] for row in rows], abs=0.005)
    assert "percent" not in table.caption
    assert cost in output("results", "prices", "--metric", cost, "--home", home).splitlines()[0]


@pytest.mark.parametrize(
    ("names", "metric", "message"),
    [
        ("prices", "acc", "regression has no acc. It has mae, rmse and r2"),
        ("fraud", "ece_bwt", "ece was not measured here.*--metrics ece"),
        ("fraud", "aurok", "auroc"),
        (["prices", "fraud"], None, "ranked by mae and acc. Choose"),
    ],
)
def test_a_metric_that_a_table_cannot_show_is_explained(home, names, metric, message):
    with pytest.raises(sweeper.BadInput, match=message):
        pivot_table(read(home, names), "benchmark", None, metric)


def test_each_benchmarks_column_shows_the_metric_that_it_is_ranked_by(home):
    table = pivot_table(read(home, ["prices", "fraud"]), "lr", None, None)
    assert list(zip(table.groups, table.header, strict=True))[1:3] == [
        (("prices",), "mae"),
        (("fraud",), "acc"),
    ]


def test_problems_are_ranked_apart(home):
    sweeps = read(home, ["prices", "fraud"])
    table = cells_table(sweeps)
    assert [each.best for each in column_of(table, "test mae")] == [False, True, False, False]
    assert [str(each) for each in column_of(table, "test acc")[:2]] == ["–", "–"]
    assert (
        "The problems differ, and are ranked apart: regression by mae and classification by acc."
        in table.notes
    )
    assert {"regression-ranking", "classification-ranking"} <= figures_of(sweeps).keys()


def test_a_table_is_ranked_by_the_objective_unless_sweeps_differ_in_it(home, tmp_path, monkeypatch):
    for name, sign in ("counted", ""), ("negated", "-"):
        (tmp_path / f"{name}_metric.py").write_text(MISSES.format(sign))
        changes = {"metrics": [f"{name}_metric:misses"], "search": {"objective": "misses"}, "seeds": [0]}
        monkeypatch.chdir(tmp_path)
        finished(home, spec=spec(name, home / "fraud.csv", changes, label="label", scenario="domain"))
    table = cells_table(read(home, "counted"))
    assert table.header[1:4] == ["test misses", "test misses_bwt", "test acc"]
    many, few = column_of(table, "test misses")
    assert few.best and not many.best and few.mean < many.mean

    table = cells_table(read(home, ["counted", "fraud"]))
    assert "The sweeps were judged by different metrics, so all are ranked by acc." in table.notes
    assert any(note.startswith("auroc was not measured") for note in table.notes)
    table = cells_table(read(home, ["counted", "negated"]))
    assert not any(each.best for each in column_of(table, "test misses"))
    assert any(note.startswith("misses is not the same function") for note in table.notes)


def test_the_stability_gap_has_columns_and_a_figure(tmp_path):
    finished(tmp_path, {"train.eval_every": 1, "train.steps": 6, "seeds": [0]})
    results, [run] = read(tmp_path, "small"), rows_of("results", "small", "--home", tmp_path)
    assert cells_table(results).header[1:-1] == [
        "test acc",
        "test bwt",
        "test min_acc",
        "test worst_case_acc",
    ]
    [line] = figures_of(results)["stability-gap"].figure.axes[0].lines
    later = [100 * point["accuracy"][0] for point in run["test"]["curve"] if point["task"]]
    assert line.get_xdata()[0] == 6 and min(line.get_ydata()[1:]) == pytest.approx(min(later))


def test_the_classes_accuracies_agree_with_balanced_accuracy_and_a_damaged_file_is_named(tmp_path):
    benchmark = {"dataset": "digits", "stream": "split", "scenario": "class", "tasks": 5}
    finished(tmp_path, {"benchmark": benchmark, "method": {"name": "er"}, "seeds": [0]})
    results, [row] = read(tmp_path, "small"), rows_of("best", "small", "--home", tmp_path)
    figures = figures_of(results)
    [by_class], [confused] = (figures[name].figure.axes[0].images for name in ("by-class", "confusion"))
    assert by_class.get_array().mean() == pytest.approx(100 * row["test"]["balanced_acc"]["mean"])
    assert confused.get_array().sum(1).tolist() == pytest.approx([100] * 10)

    Home(tmp_path).existing("small").checkpoints.kept_path(results.runs[0].id, SCORES_FILE).write_bytes(b"PK")
    page = sweeper.report("small", home=tmp_path)
    assert "cannot be read" in page and 'id="confusion"' not in page and 'id="matrices"' in page


def test_confusions_are_counted_by_label_whatever_each_seeds_order():
    rng, seeds, true, predicted = np.random.default_rng(0), [], [], []
    for _ in range(3):
        order = rng.permutation(list("abcd")).tolist()
        pairs = [(rng.integers(2, size=50) + 2 * task, rng.integers(4, size=50)) for task in range(2)]
        tasks = [TaskScores(task, 50, np.arange(50), *pair, None) for task, pair in enumerate(pairs)]
        seeds.append(FinalScores("classification", "class", [order[:2], order[2:]], tasks))
        true += [order[output] for outputs, _ in pairs for output in outputs]
        predicted += [order[output] for _, outputs in pairs for output in outputs]
    found = confusion(seeds)
    assert found.classes == list("abcd") and (found.counts == confusion_matrix(true, predicted)).all()

    # The right digit of another task is a mistake.
    wrong_task = TaskScores(0, 1, np.arange(1), np.array([0]), np.array([2]), None)
    repeated = FinalScores("classification", "class", [[0, 1], [0, 1]], [wrong_task])
    assert class_accuracies([repeated])["0 (task 0)"] == 0


def test_numbers_keep_their_digits_at_any_scale():
    mae = BUILT_IN["mae"]
    decimals = decimals_of(mae, [0.01234, 3e15, None])
    assert [str(Estimate(mae, each, decimals=decimals)) for each in (0.01234, 3e15)] == [
        "0.01234",
        "3.000e15",
    ]
    assert [str(Estimate(mae, each)) for each in (1.5e-12, 123456.7, 0.0)] == [
        "1.500e-12",
        "123,457",
        "0.000",
    ]
    latex = as_latex(Table(["a", "b"], [[Estimate(mae, 3e15), Estimate(mae, 123456.7)]], side=0))
    assert r"$3.000 \times 10^{15}$ & $123{,}457$" in latex


def test_mlflow_has_each_metrics_series_and_matrix(home):
    mirror(home, "prices")
    seen, row = Seen(home, "prices"), rows_of("results", "prices", "--home", home)[0]
    [run] = seen.runs("tags.cell = '0' AND tags.seed = '0'").values()
    for name in ("mae", "rmse", "r2"):
        matrix = row["test"]["matrices"][name]
        assert seen.series(run, f"test.{name}/task_01") == [
            (step, each[1]) for step, each in enumerate(matrix)
        ]
        so_far = [fmean(each[: task + 1]) for task, each in enumerate(matrix)]
        assert [value for _, value in seen.series(run, f"test/{name}_so_far")] == pytest.approx(so_far)
        table = json.loads(file_of(run, f"test_matrix_{name}.json").read_text())
        assert [each[1:] for each in table["data"]] == matrix
        assert Image.open(file_of(run, f"test_matrix_{name}.png")).width > 300
    assert len(seen.series(run, "test_curve.mae/task_00")) == len(row["test"]["curve"]) > 0
    assert run.data.metrics["flops"] == row["flops"] and not any("acc" in key for key in run.data.metrics)

    view = json.loads(json.loads(seen.experiment(" (table)").tags["mlflow.sharedViewState.table"])["state"])
    assert (view["orderByKey"], view["orderByAsc"]) == ("metrics.`test/mae`", True)
    assert "Best: **[lr=0.03]" in seen.note()
