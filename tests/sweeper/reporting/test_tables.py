"""What the tables say of lost seeds, stale cells and budgets; several sweeps as one; and LaTeX."""

import csv
import io
import re
import shutil
from dataclasses import replace
from unittest import mock

import pyarrow.parquet
import pytest

import sweeper
from sweeper.reporting.contests import benchmarks, contests
from sweeper.reporting.estimates import Estimate
from sweeper.reporting.figures import compared
from sweeper.reporting.latex import as_latex
from sweeper.reporting.page import render_page
from sweeper.reporting.standings import standings
from sweeper.reporting.tables import Table, cells_table
from sweeper.reporting.tex import beyond_pdflatex, tex
from sweeper.reporting.verdicts.pairing import with_baseline, with_best_rivals
from sweeper.store.ledger import Ledger
from tests.support.latex import overfull
from tests.support.reading import output, pivot_table, read, rows_of
from tests.support.sweeps import finished
from trainers.metrics.catalog import BUILT_IN

QUICK = {"train.steps": 4, "seeds": [0, 1, 2]}
STALE = "mine.py has changed"
SI = {"name": "si", "strength": {"loguniform": [0.1, 10]}}
GRID = {"method": {"grid": [{"name": "naive"}, SI]}, "search": {"trials": 2, "sampler": "random"}}


@pytest.fixture(scope="module", autouse=True)
def no_mark_for_weak_penalties():
    """In four steps every penalty is negligible. test_fair_defaults.py has the tests of that mark."""
    with mock.patch("trainers.engine.loop.log_restraint"):
        yield


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """In `small`, at width 8 `ewc` always diverged and `naive` lost a seed; `si` at width 16 is stale."""
    home = tmp_path_factory.mktemp("home")
    methods = [{"name": name} for name in ("naive", "ewc", "si", "joint")]
    finished(home, QUICK | {"model.width": {"grid": [8, 16]}, "method": {"grid": methods}})
    accuracies = [0.5, 0.9, 0.4, 0.95, 0.6, 0.7, 0.8, 0.96]
    with Ledger(home / "small/ledger.db") as ledger:
        for run in ledger.runs():
            final = accuracies[run.cell] + 0.01 * run.seed
            run.record["test"]["matrix"] = [[0.99] * 3, [0.99] * 3, [final] * 3]
            ledger.set_record(run.id, run.record, run.environment)
            ledger.set_state([run.id] if run.cell == 1 or (run.cell, run.seed) == (0, 2) else [], "diverged")
        ledger.put("stale", {"6": STALE})
    finished(home, QUICK | GRID | {"name": "a"})
    other = {"trials": 3, "sampler": "random", "objective": "forgetting"}
    finished(home, QUICK | GRID | {"name": "b", "train.lr": 0.05, "search": other})
    return home


def lines(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]


def test_every_cell_has_its_place_in_a_pivot_with_its_marks(home):
    arguments = "best", "small", "--home", home, "--rows", "method", "--columns", "width"
    text = output(*arguments)
    assert lines(text)[2:5] == [
        ["naive", "50.50 ± 0.50†", "61.00 ± 0.58"],
        ["ewc", "diverged", "71.00 ± 0.58"],
        ["si", "41.00 ± 0.58", "81.00 ± 0.58‡"],
    ]
    notes = [
        "† Only the seeds that did not diverge or fail: naive, width 8 (2 of 3).",
        f"‡ Stale ({STALE}): si, width 16.",
    ]
    assert text.splitlines()[-2:] == notes
    markdown = output(*arguments, "--format", "markdown")
    assert "| naive | 50.50 ± 0.50† |" in markdown and "| ewc | diverged |" in markdown
    assert markdown.splitlines()[-3::2] == notes
    latex = output(*arguments, "--format", "latex").splitlines()
    assert latex[4:8] == [
        r"naive & $50.50 \pm 0.50$\rlap{$^{\dagger}$} & $61.00 \pm 0.58$ \\",
        r"ewc & diverged & $71.00 \pm 0.58$ \\",
        r"si & $\mathbf{41.00 \pm 0.58}$ & $\mathbf{81.00 \pm 0.58}$\rlap{$^{\ddagger}$} \\",
        r"joint & $96.00 \pm 0.58$ & $97.00 \pm 0.58$ \\",
    ]
    assert all(any(note[2:] in line and line[0] != "%" for line in latex) for note in notes)


def test_the_best_is_the_one_that_forgets_least_whichever_way_the_table_is_turned(home):
    table = pivot_table(read(home, "small"), "width", "method", "forgetting")
    assert table.header == ["width", "naive", "ewc", "si", "joint"]
    assert [[each.best for each in row[1:]] for row in table.rows] == [
        [False, False, True, False],  # naive forgets less, but lost a seed
        [False, False, True, False],
    ]


def test_the_other_tables_and_the_figures_have_the_marks_too(home):
    results = read(home, "small")
    for text in (output("best", "small", "--home", home), sweeper.status("small", home=home)):
        assert "50.50 ± 0.50†" in text and "81.00 ± 0.58‡" in text and STALE in text
        assert ["8", "ewc", "diverged", "–", "0", "3 diverged"] in lines(text)
    runs = output("results", "small", "--home", home)
    assert [line[:3] for line in lines(runs) if "complete ‡" in line] == [["6", "0", seed] for seed in "012"]
    assert STALE in runs
    page = render_page("small", results, [])
    assert "50.50 ± 0.50<sup>†</sup>" in page and "81.00 ± 0.58<sup>‡</sup>" in page and STALE in page
    assert re.search(r">si</td>.*<sup>‡</sup>", page[page.index("<h2>Costs") :])
    along, heatmap, ranking = compared.plots(standings(results))
    assert [text.get_text() for text in along.figure.axes[0].texts] == ["†", "‡"]
    assert {"50.5†", "×", "81.0‡"} < {text.get_text() for text in heatmap.figure.axes[0].texts}
    names = [tick.get_text() for tick in ranking.figure.axes[0].get_yticklabels()]
    assert {"naive, width 8 †", "si, width 16 ‡", "ewc, width 8"} < set(names)
    assert all(STALE in plot.caption and "(2 of 3)" in plot.caption for plot in (along, heatmap, ranking))


def test_rows_for_programs_count_the_lost_seeds_and_say_what_is_stale(home, tmp_path):
    for cells in (rows_of("best", "small", "--home", home), sweeper.best("small", home=home).to_pylist()):
        assert [(row["n"], row["lost"]) for row in cells[:3]] == [(2, 1), (0, 3), (3, 0)]
        assert [row["stale"] for row in cells] == [None] * 6 + [STALE, None]
    arguments = "results", "small", "--home", home
    output(*arguments, "-o", tmp_path / "r.parquet")
    for runs in (
        rows_of(*arguments),
        pyarrow.parquet.read_table(tmp_path / "r.parquet").to_pylist(),
        list(csv.DictReader(io.StringIO(output(*arguments, "--format", "csv")))),
    ):
        assert [row["stale"] or None for row in runs] == [None] * 18 + [STALE] * 3 + [None] * 3


def test_a_widened_range_shows_in_the_budgets_but_a_choice_that_was_tried_out_does_not(tmp_path):
    def sweep(high):
        strengths = {
            "wide": {"loguniform": [1, high]},
            "same": {"uniform": [1, 2]},
            "all": {"choice": [1, 2]},
        }
        variants = [{"label": name, "method": SI | {"strength": each}} for name, each in strengths.items()]
        finished(
            tmp_path, {"train.steps": 1, "variants": variants, "search": {"trials": 3, "sampler": "random"}}
        )
        return read(tmp_path, "small")

    assert cells_table(sweep(10)).notes == []
    results = sweep(1000)
    trials = results.cells[0].trials
    note = f"Budgets differ. With {trials} trials: wide. With 3 trials: same."
    table = cells_table(results)
    assert [row[table.header.index("trials")] for row in table.rows] == [trials, 3, 2] and trials > 3
    for extra in (["best"], ["results"], ["best", "--rows", "label"], ["best", "--format", "markdown"]):
        assert note in output(*extra, "small", "--home", tmp_path)
    assert note in render_page("small", results, [])


def test_values_that_differ_in_their_last_digits_keep_a_row_each(tmp_path):
    finished(tmp_path, {"train.steps": 1, "train.lr": {"grid": [0.1000001, 0.1000002]}})
    table = pivot_table(read(tmp_path, "small"), "lr", None, "acc")
    assert [row[0] for row in table.rows] == ["0.1000001", "0.1000002"]


def test_several_sweeps_rows_are_each_ones_own_with_its_name(home, tmp_path):
    for command, function in {"results": sweeper.results, "best": sweeper.best}.items():
        alone = [{"sweep": name} | row for name in "ab" for row in rows_of(command, name, "--home", home)]
        assert rows_of(command, "a", "b", "--home", home) == alone
        table = function(["a", "b"], home=home)
        assert table.select(["sweep", "cell", "test"]).to_pylist() == [
            {key: row[key] for key in ("sweep", "cell", "test")} for row in alone
        ]
    sheet = output("results", "a", "b", "--home", home, "--format", "csv")
    assert [line.split(",")[0] for line in sheet.splitlines()] == ["sweep", *"a" * 9, *"b" * 12]
    assert lines(output("results", "a", "b", "--home", home))[0][:6] == [
        *("sweep", "cell", "trial", "seed", "method", "lr")
    ]


def test_several_sweeps_are_told_apart_by_the_settings_in_which_they_differ(home):
    sweeps = read(home, ["a", "b"])
    table = cells_table(sweeps)
    assert table.header[:4] == ["sweep", "method", "lr", "test acc"]
    assert [row[:3] for row in table.rows] == [
        [name, method, rate] for name, rate in [("a", "0.02"), ("b", "0.05")] for method in ("naive", "si")
    ]
    assert table.notes == [
        "The sweeps' objectives differ: best trial by validation accuracy in a; "
        "best trial by validation forgetting in b.",
        "Budgets differ. With 3 trials: b, si, learning rate 0.05. With 2 trials: a, si, learning rate 0.02.",
    ]
    assert pivot_table(sweeps, "method", None, "acc").header == ["method", "sweep", "lr", "test acc"]
    assert pivot_table(sweeps, "method", "lr", "acc").header[1:] == ["lr 0.02 (sweep a)", "lr 0.05 (sweep b)"]
    pivot = pivot_table(sweeps, "method", "sweep", "acc")
    assert (pivot.header[1:], pivot.notes) == (["sweep a (lr 0.02)", "sweep b (lr 0.05)"], table.notes)
    assert [each.mean for each in pivot.rows[1][1:]] == [
        rows_of("best", name, "--home", home)[1]["test"]["acc"]["mean"] for name in "ab"
    ]
    assert [each.title for each in contests(standings(sweeps))] == [
        "learning rate 0.02",
        "learning rate 0.05",
    ]


def test_a_sweep_that_fixes_what_another_compares_joins_its_table_there(home):
    table = pivot_table(read(home, ["small", "a"]), "method", "width", "acc")
    assert table.header == ["method", "sweep", "strength", "width 8", "width 16"]
    assert [row[:3] for row in table.rows if row[0] == "si"] == [
        ["si", "small", "3"],
        ["si", "a", "tuned, 0.1 to 10 (log)"],
    ]
    narrow, wide = contests(standings(read(home, ["small", "a"])))
    assert [[cell.sweep for cell in each.cells].count("a") for each in (narrow, wide)] == [0, 2]


def test_sweeps_alike_are_never_pooled_and_are_compared_only_on_the_same_data(home, tmp_path):
    for name in ("a", "twin"):
        shutil.copytree(home / "a", tmp_path / name)
    [cells] = benchmarks(standings(read(tmp_path, ["a", "twin"])))
    assert [cell.row["n"] for cell in cells] == [3] * 4 and len(with_best_rivals(cells)) == 4
    with Ledger(tmp_path / "twin/ledger.db") as ledger:
        for run in ledger.runs():
            ledger.set_record(run.id, run.record, {"data_fingerprint": "0123456789abcdef"})
    sweeps = read(tmp_path, ["a", "twin"])
    assert [{cell.sweep for cell in each} for each in benchmarks(standings(sweeps))] == [{"a"}, {"twin"}]
    assert cells_table(sweeps).rows[2][:3] == ["twin", "naive", "01234567"]
    assert "domain scenario, data 01234567</h3>" in render_page("both", sweeps, [])


def test_a_cell_without_the_axis_is_a_rival_at_each_of_its_values_but_compared_once(tmp_path):
    replaying = [{"name": name, "memory": {"grid": [10, 20]}} for name in ("er", "agem")]
    finished(
        tmp_path, {"train.steps": 1, "method": {"grid": [{"name": "naive"}, {"name": "si"}, *replaying]}}
    )
    held = contests(standings(read(tmp_path, "small")))
    assert {each.title: [cell.method for cell in each.cells] for each in held} == {
        f"memory {size}": ["naive", "si", "er", "agem"] for size in (10, 20)
    }
    pairs = with_baseline(standings(read(tmp_path, "small")), "naive")
    assert [pair.cell.method for pair in pairs] == ["si", "er", "er", "agem", "agem"]


def test_the_report_of_several_sweeps(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert output("report", "a", "b", "--home", home) == "a+b.html\n"
    page = (tmp_path / "a+b.html").read_text()
    assert "<th>sweep</th>" in page and "objectives differ" in page and 'id="against-train-lr"' in page
    assert "Runs of b: 12 complete." in page and "name: a" in page and "name: b" in page


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["a", "a"], "named twice"),
        (["a", "smal"], "Did you mean `small`"),
        (["a", "b", "--format", "spec"], "Name only one"),
        (["a", "--math"], "goes with --format latex"),
    ],
)
def test_what_cannot_be_shown_is_refused(home, arguments, advice):
    with pytest.raises(sweeper.BadInput, match=advice):
        output("best", *arguments, "--home", home)


def test_an_empty_list_of_names_is_refused(home):
    with pytest.raises(sweeper.BadInput, match="a list of names"):
        sweeper.best([], home=home)


def test_mathematics_passes_only_on_purpose():
    label = r"$\lambda_1 ≤ β$-EWC_2 α"
    assert tex(label) == r"\$\textbackslash{}lambda\_1 $\leq$ $\beta$\$-EWC\_2 $\alpha$"
    assert tex(label, math=True) == r"$\lambda_1 \leq  \beta $-EWC\_2 $\alpha$"
    assert tex("costs $5 -- 10%", math=True) == r"costs \$5 -{}- 10\%"
    assert beyond_pdflatex(as_latex(Table(["é ж β 中"], [], caption="±"))) == ["ж", "中"]


def test_pdflatex_sets_every_table_within_the_text_of_an_article(home, tmp_path):
    greek = [chr(code) for code in (*range(0x391, 0x3AA), *range(0x3B1, 0x3CA)) if code != 0x3A2]
    latin = [each for each in map(chr, (*range(33, 127), *range(0xA1, 0x180))) if not beyond_pdflatex(each)]
    labels = [
        "".join(greek),
        "".join(latin),
        "[x] ℓ₂ ≤ 10³ µ → inf",
        "/a/path/" + "W" * 70,
        "many words " * 12,
    ]
    figure = Estimate(BUILT_IN["acc"], -0.8888, 0.1888, "†‡", best=True)
    odd = Table(["label", "acc"], [[label, figure] for label in labels], "\\end{document}", notes=labels)
    tables = {
        f"{count} columns": as_latex(Table(["label", *["width 1024"] * count], [["ewc", *[figure] * count]]))
        for count in range(1, 13)
    }
    tables["odd"] = as_latex(odd)
    tables["odd titles"] = as_latex(Table(labels, [[figure] * len(labels)]))
    tables["a wide side"] = as_latex(
        Table([*["optimizer"] * 14, "acc"], [[*["adamw"] * 14, figure]], side=14)
    )
    tables["math"] = as_latex(
        replace(odd, rows=[[r"$\frac{λ}{2} \|θ\|^2$ 50%", figure]], notes=[]), math=True
    )
    for arguments in (["small"], ["small", "a", "b"], ["small", "a", "b", "--columns", "method"]):
        tables[" ".join(arguments)] = output("best", *arguments, "--home", home, "--format", "latex")
    assert overfull(tables, tmp_path, 4.75) == []
    assert [latex.count("88.88") for latex in tables.values()][:12] == list(range(1, 13))
    assert [tables[f"{count} columns"].count("\\toprule") for count in (4, 12)] == [1, 3]
