"""The page, its figures, pivoted tables, winners as specs and models, and the export to Optuna."""

import base64
import html
import itertools
import math
import re
import shutil
import subprocess
import zlib

import matplotlib.style
import numpy as np
import optuna
import pytest
import torch

import sweeper
from sweeper.reporting.curves import mean_curve, task_ends
from sweeper.reporting.figures import Picture, compared, learning, progress, tuning
from sweeper.reporting.figures.canvas import file_names
from sweeper.reporting.figures.folder import write_figures
from sweeper.reporting.figures.labels import check_formulas, fitted
from sweeper.reporting.page import render_page
from sweeper.reporting.standings import standings
from sweeper.reporting.verdicts.pairing import with_best_rivals
from sweeper.store.ledger import Ledger
from tests.support.browser import browser
from tests.support.packs import digits
from tests.support.reading import output, pivot_table, read
from tests.support.sweeps import bench, cli, finished, outcomes

LABEL = "_$x$ <i>50% & </i>\\"
SPEC = {
    "model.width": {"grid": [4, 16, 64]},
    "train": {"steps": 8, "lr": 0.03, "batch_size": 32, "eval_every": 5},
    "seeds": [0, 1, 2],
    "search.trials": 6,
    "variants": [
        {"label": LABEL},
        {"label": "joint", "method": {"name": "joint"}},
        {
            "label": "si",
            "method": {"name": "si", "strength": {"uniform": [0, 1]}, "damping": {"uniform": [1, 2]}},
        },
    ],
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    finished(home, SPEC)
    return home


@pytest.fixture(scope="module")
def results(home):
    return read(home, "small")


@pytest.fixture(scope="module")
def best(home):
    return sweeper.best("small", home=home).to_pylist()


def text_of(cell):
    return f"{100 * cell['test']['acc']['mean']:.2f} ± {100 * cell['test']['acc']['sem']:.2f}"


@pytest.fixture(scope="module")
def written(home, tmp_path_factory):
    """The folder in which the command wrote its page, and its figures under `out`."""
    folder = tmp_path_factory.mktemp("report")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert output("report", "small", "--home", home, "--figures", "out") == "small.html\n"
    return folder


def test_the_page_stands_alone_and_its_figures_come_as_files(written, best):
    page = (written / "small.html").read_text()
    names = [
        *("against-model-width", "heatmap", "ranking", "accuracy-so-far", "stability-gap", "log-loss"),
        *("log-penalty-restraint", "tasks", "matrices", "by-class", "confusion"),
        *("tuning-method-damping", "tuning-method-strength", "search-history", "importances"),
    ]
    assert re.findall(r'<figure id="(.*?)"', page) == names
    for name in names:
        assert (written / f"out/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (written / f"out/{name}.png").read_bytes().startswith(b"\x89PNG")
    captions = dict(line.split(": ", 1) for line in (written / "out/captions.txt").read_text().splitlines())
    assert list(captions) == names
    assert "against width" in captions["against-model-width"]
    assert not re.search(r"\w[._][a-z]|\b(acc|bwt)\b", " ".join(captions.values()))
    assert all(text_of(cell) in page for cell in best)
    assert "digits, permuted, 3 tasks, domain scenario" in page and "batch_size: 32" in page
    assert f"at width 64: naive {text_of(best[2])}, joint {text_of(best[5])}." in page
    assert html.escape(LABEL) in page and "<i>" not in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="(.*?)"', page)} == {"data:"}


def test_figures_have_a_papers_widths_and_no_type_under_7_points(written):
    widths = set()
    for file in written.glob("out/*.pdf"):
        pdf = file.read_bytes()
        widths.add(float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1]) / 72)
        drawing = zlib.decompress(re.search(rb"stream\n(.*?)endstream", pdf, re.DOTALL)[1])
        assert min(map(float, re.findall(rb"(\S+) Tf", drawing))) >= 7, file.name
    assert widths == {5.5}


def test_figures_of_an_earlier_report_go_and_the_users_files_stay(tmp_path):
    def pictures(*names):
        return [Picture("", name, "A caption.", 1, {"png": name.encode(), "pdf": b"%PDF"}) for name in names]

    folder = tmp_path / "figures"
    write_figures(folder, pictures("ranking", "heatmap", "tasks"))
    (folder / "tasks.pdf").write_bytes(b"retouched")
    (folder / "mine.pdf").write_bytes(b"%PDF")
    write_figures(folder, pictures("ranking"))
    assert {file.name for file in folder.glob("[!.]*")} == {
        *("ranking.png", "ranking.pdf", "captions.txt", "tasks.pdf", "mine.pdf")
    }
    with pytest.raises(sweeper.BadInput, match="Cannot write to"):
        write_figures(folder / "mine.pdf", [])


def test_in_chromium_every_row_and_column_is_in_view_and_in_print(written, tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext")
    changes = {
        "train": {
            **{
                "optimizer": "sgd",
                "steps": 2,
                "momentum": {"grid": [0, 0.5]},
                "lr_decay": {"grid": [1, 0.5]},
            },
            **{"lr": {"grid": [0.1, 0.2, 0.3]}, "weight_decay": {"loguniform": [1e-6, 1e-3]}},
        },
        "variants": [{"label": "a_label_that_is_one_long_word"}, {"label": "another", "model": {"depth": 1}}],
        "search": {"trials": 2, "sampler": "random", "objective": ["pooled_incremental_acc", "forgetting"]},
        "seeds": [0, 1],
    }
    finished(tmp_path, changes)
    results = read(tmp_path, "small")
    (tmp_path / "wide.html").write_text(render_page("small", results, []))
    with browser() as page:
        page.get((written / "small.html").as_uri())
        assert len(page.image_widths()) == 15 and min(page.image_widths()) > 500
        page.get((tmp_path / "wide.html").as_uri())
        hiding = (
            "return [...document.querySelectorAll('body *')].filter(e => e.scrollHeight > e.clientHeight + 9"
        )
        assert page.execute_script(hiding + " && getComputedStyle(e).overflowY != 'visible').length") == 0
        (tmp_path / "wide.pdf").write_bytes(base64.b64decode(page.print_page()))
    command = ["pdftotext", "-layout", tmp_path / "wide.pdf", "-"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    table = " ".join(printed[: printed.index("In percent")].split())
    assert len(results.winners) == 24
    for cell in standings(results):
        tuned = f"weight_decay={cell.row['params']['train.weight_decay']:.3g}"
        assert text_of(cell.row) in table and f" {tuned} " in f"{table} "
    assert " tuned " in table and "over 2 seeds" in " ".join(printed.split())


# The words in the page's tables that stand on more than one line.
BROKEN_WORDS = """
const broken = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
while (walker.nextNode()) {
  if (!walker.currentNode.parentElement.closest("td")) continue;
  for (const word of walker.currentNode.data.matchAll(/\\S+/g)) {
    const range = new Range();
    range.setStart(walker.currentNode, word.index);
    range.setEnd(walker.currentNode, word.index + word[0].length);
    if (range.getClientRects().length > 1) broken.push(word[0]);
  }
}
return broken;
"""


def test_no_number_breaks_in_print_however_narrow_the_sheet(tmp_path):
    method = {"name": "er", "memory": {"choice": [421, 422]}}
    train = {"steps": 1, "lr": {"choice": [1.25e-5, 2.25e-5]}, "weight_decay": {"choice": [1.25e-5, 2.25e-5]}}
    finished(tmp_path, {"method": method, "train": train, "search.trials": 8})
    (tmp_path / "small.html").write_text(render_page("small", read(tmp_path, "small"), []))
    with browser() as page:
        page.get((tmp_path / "small.html").as_uri())
        assert re.search(r"memory=42[12] .*lr=[12].25e-05", page.text())
        page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
        page.execute_script("document.body.style.width = '1in'")
        assert page.execute_script(BROKEN_WORDS) == []


def test_a_report_can_be_had_at_any_moment(tmp_path):
    with bench(
        tmp_path, {"train.lr": {"grid": [0.1, 1e30]}, "train.optimizer": "sgd", "resources.pack": 1}
    ) as sweep:
        segment = sweep.next()
        page = sweeper.report("small", home=tmp_path)
        assert "not finished" in page and page.count(">pending</td>") == 2
        sweep.train(segment)
        sweep.finish()
    page = sweeper.report("small", home=tmp_path)
    assert "NaN or infinity" in page and re.search(r">1e\+30</td><td[^>]*>diverged<", page)


def test_rivals_are_compared_at_each_width_and_joint_is_none(written, results):
    pairs = [(each.cell, each.other) for each in with_best_rivals(standings(results))]
    assert [{(cell.settings["model.width"], cell.method) for cell in pair} for pair in pairs] == [
        {(width, "naive"), (width, "si")} for width in (4, 4, 16, 16, 64, 64)
    ]
    page = (written / "small.html").read_text()
    assert "from the best rival at each width" in page and "correction for 3 comparisons" in page


def test_accuracy_so_far_is_the_mean_over_the_tasks_learned(results):
    figure = next(progress.plots(standings(results))).figure
    assert [panel.get_title() for panel in figure.axes] == ["width 4", "width 16", "width 64"]
    assert [text.get_text() for text in figure.legends[0].texts] == [LABEL, "joint", "si"]
    seeds = [run.record["test"]["matrix"] for run in results.winners[7].runs]
    expected = [100 * np.mean([matrix[task][: task + 1] for matrix in seeds]) for task in range(3)]
    assert figure.axes[1].lines[2].get_xydata() == pytest.approx(np.array([[1, 2, 3], expected]).T)


def test_each_logged_name_has_a_figure_of_its_mean_by_step(tmp_path):
    finished(tmp_path, {"train.steps": 1, "seeds": [0, 1]})
    logs = [[(10, 1), (20, 3), (30, None)], [(5, 0), (15, 4), (25, 6), (30, 1)]]
    with Ledger(tmp_path / "small/ledger.db") as ledger:
        for run, points in zip(ledger.runs(), logs, strict=True):
            run.record["logs"] = {"../Pull $": [{"step": step, "value": value} for step, value in points]}
            ledger.set_record(run.id, run.record, run.environment)
    _, plot = progress.plots(standings(read(tmp_path, "small")))
    assert (plot.name, plot.figure.axes[0].get_ylabel()) == ("log--Pull", "../Pull $")
    np.testing.assert_equal(plot.figure.axes[0].lines[0].get_xydata(), [[10, 1.5], [20, 4], [30, np.nan]])
    assert list(file_names("log", ["a b", "A/B", "损失"]).values()) == ["log-a-b", "log-A-B-2", "log"]


def test_learning_curves_end_each_task_at_its_last_step_with_the_matrixs_row(results):
    cell = standings(results)[2]
    panel = next(learning.plots([cell])).figure.axes[0]
    assert [line[0][0] for line in panel.collections[0].get_segments()] == [8, 16, 24]
    steps, first_task = panel.lines[0].get_data()
    assert steps == pytest.approx([5, 8, 10, 15, 16, 20, 24])
    matrices = [record["test"]["matrix"] for record in cell.records]
    assert first_task[[1, 4, 6]] == pytest.approx(100 * np.mean(matrices, 0)[:, 0])
    within = [record["test"]["curve"][1]["accuracy"][0] for record in cell.records]
    assert first_task[2] == pytest.approx(100 * np.mean(within))


def test_a_task_of_epochs_ends_where_the_record_says(tmp_path):
    train = {"epochs": 1, "batch_size": 10, "eval_every": 4}
    finished(tmp_path, {"benchmark.train_size": 70, "train": train, "train.steps": None})
    [cell] = standings(read(tmp_path, "small"))
    assert task_ends(cell.records[0], cell.row["params"]) == ([7, 14, 21], True)


def test_seeds_whose_tasks_differ_in_length_are_averaged_within_each_task():
    def record(points, rows, **ends):
        curve = [{"step": step, "task": task, "accuracy": [acc, 0]} for step, task, acc in points]
        return {"test": {"curve": curve, "matrix": [[acc, 0] for acc in rows]}, **ends}

    params = {"train.eval_every": 10, "train.steps": None}
    short = record([(10, 0, 0.5), (20, 0, 0.7), (30, 1, 0.4)], [0.8, 0.2], task_ends=[20, 38])
    long = record([(10, 0, 0.1), (20, 0, 0.3), (30, 0, 0.6), (40, 0, 0.9)], [1, 0.4], task_ends=[40, 45])
    curve = mean_curve([short, long], params)
    assert (list(curve.steps), curve.exact) == ([10, 20, 20, 30, 38], True)
    assert curve.values[:, 0] == pytest.approx([0.4, 0.8, 0.9, 0.4, 0.3])
    del short["task_ends"]
    assert task_ends(short, params) == ([24.5, 34.5], False)
    assert task_ends(short, params | {"train.steps": 12, "train.first_task.steps": 21}) == ([21, 33], True)


def test_trials_stand_against_their_setting_with_the_diverged_and_pruned_ones_marked(tmp_path):
    rates = [1e-5, 1e-4, 0.1, 0.3, 1e30]
    finished(tmp_path, {"train.lr": {"choice": rates}, "train.optimizer": "sgd", "search.pruner": "halving"})
    results = read(tmp_path, "small")
    [plot] = tuning.plots(standings(results))
    [panel] = plot.figure.axes
    kinds = [text.get_text() for text in plot.figure.legends[0].texts]
    drawn = {
        kind: sorted(map(tuple, line.get_xydata())) for kind, line in zip(kinds, panel.lines, strict=True)
    }
    runs = {rates.index(run.params["train.lr"]): run for run in results.runs}
    complete = [
        (x, 100 * results.metrics(run, "val")["acc"]) for x, run in runs.items() if run.state == "complete"
    ]
    assert drawn["complete"] == sorted(complete)
    assert drawn["winner"] == [max(complete, key=lambda point: point[1])]
    for kind, state in {"pruned": "pruned", "diverged or failed": "diverged"}.items():
        assert {x for x, _ in drawn[kind]} == {x for x, run in runs.items() if run.state == state}
    assert [float(tick.get_text()) for tick in panel.get_xticklabels()] == rates
    assert (panel.get_xlabel(), plot.figure.get_figwidth()) == ("learning rate", 3.25)


@pytest.mark.parametrize("inches", [0.4, 1.2, 3])
def test_labels_that_must_be_shortened_stay_distinct(inches):
    filler = "a long label that goes on and on"
    texts = [f"{filler} {word} {filler}, width {width}" for word in ("one", "two") for width in (8, 16)]
    texts += ["x" * 60 + middle + "x" * 60 for middle in "ab"]
    texts += [" ".join(words) for words in itertools.permutations(["first" * 9, "second" * 9, "third" * 9])]
    labels = fitted(texts, inches)
    assert len(set(labels)) == len(texts)
    assert all(
        len(lines := label.split("\n")) <= 2 and max(map(len, lines)) <= 17.2 * inches for label in labels
    )
    assert inches < 3 or ("one" in labels[0] and labels[0].endswith("width 8"))


def test_a_formula_in_a_figure_is_kept_whole_or_refused():
    with matplotlib.style.context({"text.parse_math": True}):
        assert fitted([r"EWC with $\lambda = 10^3 + x$"], 0.5) == ["EWC with\n$\\lambda = 10^3 + x$"]
    with pytest.raises(sweeper.BadInput, match=r"cannot set \$\\mine\$"):
        check_formulas([r"$\lambda$-EWC", r"$\mine$"])


def test_the_lines_against_an_axis_hold_the_cells_means(results, best):
    panel = next(compared.plots(standings(results))).figure.axes[0]
    solid = [line for line in panel.lines if line.get_linestyle() == "-"]
    assert [y for line in solid for y in line.get_ydata()] == [
        100 * cell["test"]["acc"]["mean"] for cell in best
    ]
    assert list(solid[0].get_xdata()) == [math.log(width) for width in (4, 16, 64)]


def test_zero_and_infinity_lie_beyond_the_ends_of_a_log_scale():
    betas = [0, 0.5, 1, 2, 20, math.inf]
    places, logarithmic = compared._places(betas)
    assert logarithmic and all(map(math.isfinite, places.values()))
    assert sorted(places, key=places.get) == betas


def test_a_pivoted_table(home, results, best):
    arguments = ("best", "small", "--home", home, "--rows", "label", "--columns", "width")
    latex = output(*arguments, "--format", "latex")
    lines = latex[latex.index(r"\begin{tabular}") :].splitlines()
    assert lines[2] == r"label & width 4 & width 16 & width 64 \\"
    assert (
        lines[5]
        == " & ".join(["joint", *(f"${text_of(cell)}$" for cell in best[3:6])]).replace("±", r"\pm") + r" \\"
    )
    assert lines[-1].startswith("% Test accuracy. In percent: mean ± standard error over 3 seeds.")
    turned = pivot_table(results, None, "label", "bwt")
    assert [row[0] for row in turned.rows] == ["4", "16", "64"]
    assert turned.rows[2][2].mean == best[5]["test"]["bwt"]["mean"]
    with pytest.raises(sweeper.BadInput, match="Did you mean `width`"):
        pivot_table(results, "widht", None, "acc")


def test_what_one_method_compares_and_another_tunes_does_not_split_the_other(tmp_path):
    methods = [
        {"name": "ewc", "strength": {"grid": [1, 10]}},
        {"name": "si", "strength": {"loguniform": [1, 99]}},
    ]
    changes = {
        "method": {"grid": methods},
        "model.width": {"grid": [8, 16]},
        "train.steps": 3,
        "search.trials": 3,
    }
    finished(tmp_path, changes)
    table = pivot_table(read(tmp_path, "small"), "method", "width", "acc")
    assert [row[:2] for row in table.rows] == [["ewc", "1"], ["ewc", "10"], ["si", ""]]


def test_a_winner_as_a_spec_runs_to_the_same_result(home, best, tmp_path):
    output("best", "small", "--home", home, "--cell", 7, "-o", tmp_path / "winner.yaml")
    assert sweeper.validate(tmp_path / "winner.yaml").runs == 3
    finished(tmp_path, sweeper.load("small", home=home).spec(7))
    rows = outcomes(sweeper.load("small-best-7", home=tmp_path))
    assert rows[0]["params"] == {
        key: value for key, value in best[7]["params"].items() if key in rows[0]["params"]
    }
    assert sum(row["test"]["acc"] for row in rows) / 3 == pytest.approx(
        best[7]["test"]["acc"]["mean"], abs=0.003
    )
    assert sweeper.validate(sweeper.load("small", home=home).spec()).runs == 27


def test_a_winners_model_scores_what_the_matrix_says(home, results, tmp_path):
    model, run = sweeper.load("small", home=home).model(8, seed=1), results.winners[8].runs[1]
    x, y = torch.tensor(digits().test.inputs) / digits().peak, torch.tensor(digits().test.labels)
    scores = [(model(model.as_task(x, task)).argmax(1) == y).double().mean().item() for task in range(3)]
    assert scores == run.record["test"]["matrix"][-1]
    for wrong in [(x[:, 0], 0), (x.double(), 0), (x.numpy(), 0), (x, 3), (x, -1)]:
        with pytest.raises(ValueError, match=r"float32 tensor of shape \[batch, 1, 8, 8\]|from 0 to 2"):
            model.as_task(*wrong)
    with pytest.raises(sweeper.BadInput, match="Name a cell from 0 to 8"):
        sweeper.load("small", home=home).model()
    (tmp_path / "junk").write_bytes(b"junk")
    with pytest.raises(sweeper.BadInput, match="not a sweep's weights"):
        sweeper.load_model(tmp_path / "junk")


def test_a_winner_at_the_edge_of_its_range_is_warned_of(tmp_path):
    finished(tmp_path, {"train.lr": {"choice": [1e-5, 1e-4, 1e-2]}})
    warning = cli("best", "small", "--home", tmp_path).stderr
    assert "train.lr = 0.01 lies at the edge" in warning
    assert "Widen the range and run the sweep again. Its finished trials are kept" in warning


def test_the_export_holds_each_cells_study_and_replaces_only_its_own(home, best, tmp_path):
    url = f"sqlite:///{tmp_path}/studies.db"
    names = sweeper.export("small", optuna=url, home=home)
    assert output("export", "small", "--optuna", url, "--home", home).splitlines() == names
    study = optuna.load_study(study_name=names[7], storage=url)
    assert (len(names), len(study.trials), study.best_trial.number) == (9, 6, best[7]["trial"])
    assert study.best_value == pytest.approx(best[7]["val"]["acc"]["mean"])
    assert study.best_params["method.strength"] == best[7]["params"]["method.strength"]
    study.ask()
    with pytest.raises(sweeper.BadInput, match="has gained trials"):
        sweeper.export("small", optuna=url, home=home)
    assert len(study.trials) == 7
    study.set_user_attr("sweeper.sweep", "another")
    with pytest.raises(sweeper.BadInput, match="not this sweep's"):
        sweeper.export("small", optuna=url, home=home)
    with pytest.raises(sweeper.BadInput, match="Give a URL"):
        sweeper.export("small", optuna="studies.db", home=home)
