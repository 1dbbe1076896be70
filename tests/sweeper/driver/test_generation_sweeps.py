"""`problem: generation` from a spec to a report and an exported winner."""

import json
from pathlib import Path

import pandas as pd
import pytest

import sweeper
from sweeper.errors import BadInput
from sweeper.spec.loading import load_plan
from tests.support import language
from tests.support.sweeps import finished


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language")
    rows = [row | {"prompt": "<b>" + row["prompt"]} for row in language.rows(24)]
    return {
        "name": "words",
        "benchmark": {"dataset": language.write_rows(folder / "rows.jsonl", rows), "problem": "generation"}
        | {"stream": "groups", "group": "task"},
        "model": {"name": "pretrained", "source": language.save_model(folder / "model"), "lora": True},
        "method": {"name": {"grid": ["naive", "er"]}},
        "train": {"lr": {"choice": [1e-6, 0.03]}, "epochs": 2, "batch_size": 6},
        "metrics": ["exact_match"],
    }


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def sweep(spec, home):
    finished(home, spec=spec)
    return sweeper.load("words", home=home)


def changed(spec, **sections):
    return spec | {name: spec.get(name, {}) | keys for name, keys in sections.items()}


def test_validate_counts_prompts_and_no_targets(spec):
    [line] = sweeper.validate(spec).data.values()
    assert line == "40 training prompts with answers"


def test_the_search_takes_the_rate_with_the_lower_nll(sweep):
    assert [row["params"]["train.lr"] for row in sweep.best().to_pylist()] == [0.03, 0.03]
    run = next(row for row in sweep.results().to_pylist() if row["params"]["train.lr"] < 1e-3)
    assert run["test"]["acc"] is None
    assert run["test"]["matrices"]["nll"][0] == pytest.approx(run["test"]["initials"]["nll"], rel=1e-3)


def test_predictions_and_later_metrics_agree_with_the_record(sweep, home):
    table = sweep.predictions(0).to_pandas()
    assert list(table["prompt"][:2]) == ["<b>first 20:", "<b>first 21.........:"]
    nll = (table["nll"] * table["tokens"]).groupby(table["task"]).sum() / table.groupby("task")[
        "tokens"
    ].sum()
    best = sweeper.evaluate("words", ["perplexity", "rouge_l"], home=home).best().to_pylist()[0]["test"]
    assert best["nll"]["mean"] == pytest.approx(nll.mean(), rel=1e-5)
    assert best["perplexity"]["mean"] == pytest.approx((2.718281828**nll).mean(), rel=1e-4)
    assert best["exact_match"]["mean"] == (table["answer"] == table["target"]).mean()


def test_the_report_shows_answers_after_each_task_as_text(sweep):
    page = sweep.report()
    assert "&lt;b&gt;first 20:" in page and "<b>first" not in page
    assert page.count("<td>before training</td>") == page.count("<td>after second</td>") == 8


def test_an_exported_winner_answers_as_the_winner(sweep, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    sweep.export(tmp_path / "model", cell=1)
    prompts = ["first 3:", "second 12....:"]
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    answers = served.predict(pd.DataFrame({"prompt": prompts}), {"max_new_tokens": 6})
    assert list(answers["answer"]) == sweep.model(1).generate(prompts, 6)
    assert json.loads((tmp_path / "model/adapter_config.json").read_text())["task_type"] == "CAUSAL_LM"


def test_csv_and_parquet_give_the_examples_of_json_lines(spec, tmp_path):
    frame = pd.read_json(spec["benchmark"]["dataset"], lines=True)
    frame.to_csv(tmp_path / "rows.csv", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    frame.to_parquet(tmp_path / "rows.parquet")
    fingerprints = set()
    for file in (spec["benchmark"]["dataset"], tmp_path / "rows.csv", tmp_path / "rows.parquet"):
        plan = load_plan(changed(spec, benchmark={"dataset": str(file)}))
        fingerprints.add(plan.datasets.load(plan.cells[0].search.typical.benchmark).fingerprint)
    assert len(fingerprints) == 1


def test_validation_counts_the_examples_that_lose_the_start_of_their_prompt(spec):
    rows = map(json.loads, Path(spec["benchmark"]["dataset"]).read_text("utf-8").splitlines())
    long = sum(len(f"{row['prompt']} {row['answer']}".encode()) + 1 > 32 for row in rows)
    [warning] = load_plan(changed(spec, model={"max_tokens": 32})).warnings
    assert warning.startswith(f"{long} of the 48 examples are longer than the model's 32 tokens")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"lora": False}}, r"model\.lora: .*nothing to learn"),
        ({"model": {"max_tokens": 8}}, r"benchmark\.answer: data row \d+ of .*rows.jsonl has 8 tokens"),
        ({"model": {"max_tokens": 65}}, r"model\.max_tokens: is more than the 64"),
        ({"model": {"dropout": 0.1}}, r"model\.dropout: has no meaning"),
        ({"model": {"lora": {"targets": ["lm_head"]}}}, "output layer"),
        ({"model": {"source": "sweeper:random-vit"}}, r"model\.source"),
        ({"benchmark": {"answer": "anser"}}, "Did you mean `answer`"),
        ({"benchmark": {"answer": "prompt"}}, "both benchmark.prompt and benchmark.answer"),
        ({"benchmark": {"label": "answer"}}, r"benchmark\.label: has no meaning"),
        ({"benchmark": {"text": "prompt"}}, "exact_match needs prompts and answers"),
        ({"benchmark": {"scenario": "task"}}, "Use `domain`"),
        ({"method": {"name": "ewc", "fisher": "exact"}}, r"method\.fisher"),
        ({"method": {"name": "fdr"}}, "fdr cannot serve generation"),
    ],
)
def test_mistakes(spec, changes, message):
    with pytest.raises(BadInput, match=message):
        load_plan(changed(spec, **changes))


@pytest.mark.parametrize(("answer", "message"), [("", "has no text"), ("a\0b", "NUL")])
def test_a_bad_cell_is_named(spec, tmp_path, answer, message):
    rows = language.rows()
    rows[2]["answer"] = answer
    with pytest.raises(BadInput, match=rf"Line 3 of .*column `answer`, .*{message}"):
        load_plan(changed(spec, benchmark={"dataset": language.write_rows(tmp_path / "bad.jsonl", rows)}))


def test_a_users_metric_gets_texts_and_a_winner_goes_on_to_a_new_group(spec, tmp_path, monkeypatch):
    (tmp_path / "of_texts.py").write_text("def length(given, true):\n    return len(' '.join(true))\n")
    monkeypatch.chdir(tmp_path)
    rows, file = language.rows(), tmp_path / "rows.jsonl"
    growing = changed(spec, benchmark={"dataset": language.write_rows(file, rows)})
    growing |= {"method": {"name": "derpp"}, "metrics": ["of_texts:length"], "train": {"batch_size": 6}}
    finished(tmp_path, spec=growing)
    language.write_rows(
        file, rows + [row | {"task": "third", "answer": "longer than before"} for row in rows[:16]]
    )
    finished(tmp_path, spec=growing)
    [run] = sweeper.load("words", home=tmp_path).results().to_pylist()
    assert run["test"]["matrices"]["length"][-1] == [len("a aa a aa"), len("né néné né néné"), 4 * 18 + 3]
    assert run["test"]["matrices"]["nll"][0][2] is None  # so the first task was not learned again
