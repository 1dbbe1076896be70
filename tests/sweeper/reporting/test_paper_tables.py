"""The tables of a paper: several benchmarks, grouped headers, an ablation, and costs."""

import random
import re
from statistics import fmean
from unittest import mock

import numpy as np
import pytest

import sweeper
from sweeper.reporting.bounds import bounds
from sweeper.reporting.contests import best_cells, leaders
from sweeper.reporting.costs import in_units
from sweeper.reporting.estimates import Estimate
from sweeper.reporting.latex import as_latex
from sweeper.reporting.page import render_page
from sweeper.reporting.standings import axes_of, standings
from sweeper.reporting.tables import Amount, Table, cells_table
from sweeper.store.ledger import Ledger
from tests.support.latex import overfull
from tests.support.reading import output, pivot_table, read, rows_of
from tests.support.sweeps import finished
from trainers.metrics.catalog import BUILT_IN

QUICK = {"train.steps": 2, "seeds": [0, 1]}
SPLIT = {"benchmark.stream": "split", "benchmark.scenario": "class", "benchmark.tasks": 5}
REPLAY = [{"name": name, "memory": {"grid": [10, 20]}} for name in ("er", "agem")]
METHODS = QUICK | {"method": {"grid": [{"name": "naive"}, *REPLAY]}}
SWITCHES = {f"benchmark.{key}": {"grid": [False, True]} for key in ("augment", "normalize")}
BOTH = ["permuted", "split"]


def set_accuracies(home, name, accuracy_of):
    with Ledger(home / name / "ledger.db") as ledger:
        for run in ledger.runs():
            matrix = run.record["test"]["matrix"]
            matrix[-1] = [accuracy_of(run)] * len(matrix)
            ledger.set_record(run.id, run.record, run.environment)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The cells are naive, er at 10 and 20, and agem at 10 and 20. Once, naive wins at memory 10."""
    home = tmp_path_factory.mktemp("home")
    finished(home, METHODS | {"name": "permuted"})
    finished(home, METHODS | SPLIT | {"name": "split", "train.lr": 0.05})
    finished(home, QUICK | SWITCHES | {"name": "ablation"})
    accuracies = {"permuted": [0.1, 0.5, 0.6, 0.3, 0.7], "split": [0.4, 0.3, 0.8, 0.2, 0.5]}
    for name, of_cell in (accuracies | {"ablation": [0.1, 0.2, 0.4, 0.3]}).items():
        set_accuracies(home, name, lambda run, of_cell=of_cell: of_cell[run.cell] + 0.02 * run.seed)
    return home


def best(home, *arguments):
    return output("best", *arguments, "--home", home)


def lines(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]


def means(table):
    return [[round(100 * each.mean) for each in row if isinstance(each, Estimate)] for row in table.rows]


def test_two_benchmarks_are_one_axis_and_the_caption_says_what_it_stands_for(home):
    cells = standings(read(home, BOTH))
    assert list(axes_of(cells)) == ["benchmark.name", "method.name", "method.memory"]
    assert (cells[6].name, cells[6].name_in_benchmark) == ("split digits, er, memory 10", "er, memory 10")
    table = cells_table(read(home, BOTH))
    assert table.header[:4] == ["benchmark", "method", "memory", "test acc"]
    assert re.search(
        r"split digits: class scenario, 5 tasks, .*learning rate 0.05, sweep split\.", table.caption
    )


def test_the_first_table_is_method_by_benchmark(home):
    assert lines(best(home, *BOTH))[:4:3] == [
        ["method", "memory", "permuted digits", "split digits", "mean rank"],
        ["er", "10", "51.00 ± 1.00", "31.00 ± 1.00", "3.50"],
    ]
    first, second, *_ = re.findall(
        r"<table>.*?</table>", render_page("both", read(home, BOTH), []), re.DOTALL
    )
    assert re.findall(r"<th(?: .*?)?>(.*?)</th>", first)[-3:] == [
        "permuted digits",
        "split digits",
        "mean rank",
    ]
    assert re.findall(r'bold">([\d.]+)', first) == ["41.00", "51.00", "81.00", "71.00"]
    assert re.findall(r"<th(?: .*?)?>(.*?)</th>", second) == ["method", "memory", "test acc", "test bwt"]


def test_several_axes_make_grouped_headers_in_every_format(home):
    table = pivot_table(read(home, BOTH), "method", "benchmark,memory", None)
    assert means(table) == [[11, 11, 41, 41], [51, 61, 31, 81], [31, 71, 21, 51]]
    assert [[each.best for each in row[1:5]] for row in table.rows] == [
        [False, False, True, False],
        [True, False, False, True],
        [False, True, False, False],
    ]
    assert [row[-1].value for row in table.rows] == [2.5, 1.5, 2]
    assert "naive has no memory, and is repeated." in table.caption
    assert table.bold_text == " Bold marks the best of each column."
    assert cells_table(read(home, BOTH)).bold_text == " Bold marks the best for each benchmark and memory."

    arguments = *BOTH, "--columns", "benchmark", "--columns", "memory"
    top, rule, header = best(home, *arguments).splitlines()[:3]
    assert lines(top) == [["permuted digits", "split digits"]]
    assert lines(header) == [["method", *["memory 10", "memory 20"] * 2, "mean rank"]]
    assert [each.end() for each in re.finditer("─+", rule)] == [
        each.end() for each in re.finditer("20", header)
    ]
    markdown = best(home, *arguments, "--format", "markdown")
    assert markdown.startswith(
        "| method | permuted digits <br>memory 10 | permuted digits <br>memory 20 | split"
    )
    latex = best(home, *arguments, "--format", "latex")
    assert r"& \multicolumn{2}{c}{permuted digits} & \multicolumn{2}{c}{split digits} &" in latex
    assert r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}" in latex


def test_several_rows_make_groups_and_several_metrics_a_header_of_their_own(home):
    table = pivot_table(read(home, BOTH), ["benchmark", "method"], "memory", ["acc", "bwt"])
    assert [row[:2] for row in table.rows][2:5] == [["", "agem"], ["split digits", "naive"], ["", "er"]]
    assert (table.breaks, table.header[2:], table.groups[3:5]) == (
        [3],
        ["acc", "bwt"] * 2,
        [("memory 10",), ("memory 20",)],
    )
    assert table.rows[4][5].mean == rows_of("best", "split", "--home", home)[2]["test"]["bwt"]["mean"]


@pytest.mark.parametrize(
    ("axis", "titles"), [("stream", ["permuted stream", "split stream"]), ("tasks", ["tasks 3", "tasks 5"])]
)
def test_a_key_that_follows_the_benchmark_can_stand_for_it(home, axis, titles):
    table = pivot_table(read(home, BOTH), None, axis, None)
    assert table.header[:4] == ["method", "memory", *titles]
    assert means(table)[0] == [11, 41]


def test_two_recipes_on_two_benchmarks_have_a_row_each(tmp_path):
    for name, changes in {"a": {}, "b": SPLIT}.items():
        for width in 8, 16:
            finished(tmp_path, QUICK | changes | {"name": f"{name}{width}", "model.width": width})
    table = pivot_table(read(tmp_path, ["a8", "a16", "b8", "b16"]), None, None, "acc")
    assert table.header == ["width", "permuted digits", "split digits", "mean rank"]
    assert [(row[0], row[2].mean) for row in table.rows] == [
        (width, rows_of("best", f"b{width}", "--home", tmp_path)[0]["test"]["acc"]["mean"])
        for width in ("8", "16")
    ]


def test_a_stream_of_datasets_is_named_by_them(tmp_path):
    generator = np.random.default_rng(0)
    for name in "left", "right":
        np.savez(tmp_path / f"{name}.npz", x=generator.normal(size=(100, 4)), y=np.arange(100) % 2)
    files = [str(tmp_path / f"{name}.npz") for name in ("left", "right")]
    finished(tmp_path, QUICK | {"name": "a"})
    both = {"dataset": files, "stream": "datasets", "scenario": "class"}
    finished(tmp_path, QUICK, {"name": "b", "benchmark": both, "model": {"width": 16}})
    assert lines(best(tmp_path, "a", "b"))[0] == ["method", "permuted digits", "left + right"]


def test_switches_are_ticks_and_blanks(home):
    for table in (
        cells_table(read(home, "ablation")),
        pivot_table(read(home, "ablation"), "augment,normalize", None, None),
    ):
        assert [row[:2] for row in table.rows] == [["", ""], ["", "✓"], ["✓", ""], ["✓", "✓"]]
    assert [row[2].best for row in table.rows] == [False, False, True, False]
    assert pivot_table(read(home, "ablation"), None, "augment", None).header == [
        "normalize",
        "no augment",
        "augment",
    ]
    assert pivot_table(read(home, "ablation"), "batch_norm", None, None).header[0] == "batch norm"
    assert r"$\checkmark$ & $\checkmark$ & $31.00" in best(home, "ablation", "--format", "latex")


def test_the_user_names_axes_and_values(home, tmp_path):
    renaming = ["split digits=S-Digits", "er=ER", "memory=buffer", "agem=ER"]
    text = best(home, *BOTH, "--columns", "benchmark", *(f"--rename={each}" for each in renaming))
    assert lines(text)[0][:4] == ["method", "buffer", "permuted digits", "S-Digits"]
    assert [line[0] for line in lines(text)[2:7]] == ["naive", *["ER (er)"] * 2, *["ER (agem)"] * 2]
    assert "S-Digits</th>" in render_with(home, {"split digits": "S-Digits"})

    finished(tmp_path, QUICK | {"name": "a"})
    assert finished(tmp_path, QUICK | {"name": "a", "names": {"permuted digits": "P", "naive": "SGD"}}) == 0
    finished(tmp_path, QUICK | SPLIT | {"name": "b"})
    assert [line[:2] for line in lines(best(tmp_path, "a", "b"))[:3:2]] == [
        ["method", "P"],
        ["SGD", mock.ANY],
    ]
    assert lines(best(tmp_path, "a", "b", "--rename", "P=Q"))[0][1] == "Q"


def render_with(home, names):
    with mock.patch("sweeper.reporting.figures.draw", return_value=[]):
        return sweeper.report(BOTH, rename=names, home=home)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rows", "method,method"], "names an axis twice"),
        (["--rows", "method", "--columns", "memory,method"], "the same axis"),
        (["--columns", "benchmark,memroy"], "Did you mean `memory`"),
        (["--rename", "split digit=S"], "Did you mean `split digits`"),
        (["--rows", "label"], "unknown axis `label`"),
        (["--rename", "er"], "takes OLD=NEW"),
        (["--rename", "er=ER", "--format", "json"], "is for tables"),
        (["--width", "3"], "go with --format latex"),
    ],
)
def test_a_table_that_cannot_be_made_is_explained(home, arguments, message):
    with pytest.raises(sweeper.BadInput, match=message):
        best(home, *BOTH, *arguments)


def test_settings_that_go_together_are_one_axis_and_constant_ones_are_stated_once(tmp_path):
    recipes = [{"optimizer": name, "lr": rate, "steps": 1} for name, rate in [("sgd", 0.1), ("adam", 0.001)]]
    finished(tmp_path, {"train": {"grid": recipes}, "model.width": {"grid": [8]}, "seeds": [0, 1]})
    header, *_, caption = best(tmp_path, "small", "--format", "markdown").splitlines()
    assert header == "| optimizer | test acc | test bwt |"
    assert caption.endswith(
        "over 2 seeds. All have width 8. "
        "optimizer sgd: learning rate 0.1. optimizer adam: learning rate 0.001."
    )


def test_costs_come_in_units_and_one_that_is_constant_is_stated_once(home):
    table, rows = (
        pivot_table(read(home, "split"), None, None, "costs"),
        rows_of("best", "split", "--home", home),
    )
    assert table.header == ["method", "memory", "time (s)", "storage (B)", "MFLOPs"]
    assert [float(str(row[4])) * 1e6 for row in table.rows] == pytest.approx(
        [row["flops"] for row in rows], rel=0.01
    )
    assert f"All have {64 * 16 + 16 + 16 * 16 + 16 + 16 * 10 + 10:,} trained parameters." in table.caption
    assert not table.bold_text


@pytest.mark.parametrize(
    ("cost", "values", "title", "texts"),
    [
        ("flops", [1.234e9, 5.678e11], "GFLOPs", ["1.2", "567.8"]),
        ("stored_bytes", [0, 512, 2e6], "storage (kB)", ["0.00", "0.51", "2,000.00"]),
        ("stored_bytes", [0, 0, None], "storage (B)", ["0", "0", "–"]),
        ("trained_parameters", [11_220_132], "trained parameters (M)", ["11.2"]),
        ("seconds", [0.0421, 3.5], "time (s)", ["0.042", "3.500"]),
    ],
)
def test_a_costs_unit_hides_no_value(cost, values, title, texts):
    found, scaled = in_units(cost, [Estimate(BUILT_IN["mae"], value) for value in values])
    assert (found, list(map(str, scaled))) == (title, texts)


def test_a_figure_that_rounds_to_zero_has_no_sign():
    assert (str(Estimate(BUILT_IN["acc"], -1e-5, 0)), str(Amount(-0.004, 2))) == ("0.00 ± 0.00", "0.00")
    assert str(Estimate(BUILT_IN["acc"], -1e-4)) == "-0.01"
    assert BUILT_IN["acc"].format(-1e-5) == "0.00"


def test_the_bounds_pair_cells_that_are_trained_alike(tmp_path):
    grids = {"method.name": {"grid": ["naive", "joint"]}, "train.lr": {"grid": [0.01, 0.1]}}
    finished(tmp_path, grids | {"train.steps": 1})
    accuracies = {("naive", 0.01): 0.1, ("naive", 0.1): 0.2, ("joint", 0.01): 0.8, ("joint", 0.1): 0.9}
    set_accuracies(
        tmp_path, "small", lambda run: accuracies[run.params["method.name"], run.params["train.lr"]]
    )
    assert bounds(standings(read(tmp_path, "small"))) == {
        "learning rate 0.01": "naive 10.00, joint 80.00",
        "learning rate 0.1": "naive 20.00, joint 90.00",
    }


def test_the_seeds_of_a_race_do_not_rank_a_cell_above_one_without_them(tmp_path):
    variants = [{"label": "fixed"}, {"label": "tuned", "train": {"lr": {"choice": [0.01, 0.1]}}}]
    finished(tmp_path, QUICK | {"variants": variants, "search": {"race": {"top": 2, "seeds": 2}}})
    set_accuracies(tmp_path, "small", lambda run: 0.9 if run.phase == "race" else 0.5 - 0.1 * run.cell)
    results = read(tmp_path, "small")
    fixed, tuned = cells = standings(results)
    assert tuned.mean("acc") == pytest.approx(fmean([0.4, 0.4, 0.9, 0.9]))
    assert best_cells(cells) == {fixed} and fixed.merit > tuned.merit
    assert leaders(cells) == [fixed]
    table = pivot_table(results, "label", None, None)
    assert str(table.rows[1][1]).endswith("‖") and table.notes[-1].endswith("tuned (40.00 without them).")


def test_rivals_that_were_tuned_for_different_metrics_are_not_ranked(tmp_path):
    tuned = QUICK | {"train.lr": {"choice": [0.01, 0.1]}}
    for name, method, objective in ("a", "naive", "acc"), ("b", "er", "forgetting"), ("c", "er", "acc"):
        finished(tmp_path, tuned | {"name": name, "method.name": method, "search.objective": objective})
    assert best_cells(standings(read(tmp_path, ["a", "c"])))
    table = cells_table(read(tmp_path, ["a", "b"]))
    assert not table.bold_text
    assert "Rivals that were tuned for different metrics are not ranked: acc and forgetting." in table.notes


def random_table(generator):
    """With grouped headers, long titles, switches, bold figures and marks."""
    words = ["cifar100", "permuted digits, domain scenario", "memory 5120", "W" * 12, "a"]
    tops = [(generator.choice(words) + str(group),) for group in range(generator.randint(1, 3))]
    groups = [top for top in tops for _ in range(generator.randint(1, 3))]

    def figure():
        marks = generator.choice(["", "", "▲", "▼§", "▲†‡‖"])
        return Estimate(BUILT_IN["acc"], generator.uniform(-1, 1), 0.1234, marks, generator.random() < 0.3)

    rows = [[generator.choice(words), switch, *(figure() for _ in groups)] for switch in ("✓", "", "✓")]
    header = ["method", "augment", *(generator.choice(words) for _ in groups)]
    return Table(header, rows, "Caption ✓", ["▲ A note."], 2, [("",), ("",), *groups], [2])


@pytest.mark.parametrize("inches", [3.25, 4.75, 6.75])
def test_pdflatex_sets_every_table_within_its_width(home, tmp_path, inches):
    generator = random.Random(0)
    tables = {
        f"random {n}": as_latex(random_table(generator), inches=inches, floating=n < 5) for n in range(40)
    }
    for arguments in (
        BOTH,
        [*BOTH, "--columns", "benchmark,memory", "--float"],
        [*BOTH, "--metric", "acc,costs"],
        ["ablation", "--float"],
    ):
        width = [] if inches == 4.75 else ["--width", inches]
        tables[" ".join(arguments)] = best(home, *arguments, *width, "--format", "latex")
    assert overfull(tables, tmp_path, inches) == []
