"""The files of `problem: generation`: prompts with answers, or plain texts."""

import pytest

from tests.support.files import write
from trainers.data.benchmark import Benchmark
from trainers.data.catalog import Datasets
from trainers.data.dataset import DataError, prompt_and_answer


@pytest.fixture
def load(tmp_path):
    def loaded(lines, names=("set.csv",), **keys):
        paths = [str(write(tmp_path / name, "\n".join(lines).encode())) for name in names]
        stream = {"dataset": paths, "stream": "datasets"}
        if len(paths) == 1:
            stream = {"dataset": paths[0], "stream": "permuted", "tasks": 1}
        return Datasets(tmp_path / "data").load(Benchmark(problem="generation", **stream, **keys))

    return loaded


def examples_of(dataset):
    return {prompt_and_answer(text) for text in [*dataset.train.inputs, *dataset.test.inputs]}


def test_answers_are_kept_as_they_are_written(load):
    answers = ["007", "0.50", "1e3", "NA", "true", "31/01/2024"]
    dataset = load(["prompt,answer", *(f"q{row},{each}" for row, each in enumerate(answers))])
    assert examples_of(dataset) == {(f"q{row}", each) for row, each in enumerate(answers)}


def test_answers_that_are_names_of_splits_do_not_split_the_data(load):
    dataset = load(["prompt,answer", *(f"q{row},{'train' if row % 2 else 'test'}" for row in range(10))])
    assert [prompt_and_answer(text)[0] for text in dataset.test.inputs] == ["q4", "q9"]


@pytest.mark.parametrize(("name", "written"), [("set.csv", '"So, {}"'), ("set.tsv", "So, {}")])
def test_plain_text_needs_only_one_column(load, name, written):
    dataset = load(["text", *map(written.format, range(10))], [name], text="text")
    assert examples_of(dataset) == {(None, f"So, {row}") for row in range(10)}


def test_a_comma_in_the_only_column_needs_quotes(load):
    with pytest.raises(DataError, match=r"Line 2 .* has 2 cells.* Quote cells that hold commas"):
        load(["text", *(f"So, {row}" for row in range(10))], text="text")


def test_a_column_of_numbers_is_no_plain_text(load):
    with pytest.raises(DataError, match=r"`count` of .* holds numbers"):
        load(["count,words", *(f"{row},some words" for row in range(10))], text="count")


def test_the_description_counts_no_targets(load):
    lines = ["prompt,answer", *(f"q{row},a{row}" for row in range(10))]
    assert str(load(lines).info) == "8 training prompts with answers"
    assert str(load(lines, ["a.csv", "b.csv"]).info) == "16 training prompts with answers"
    assert str(load(lines, text="answer").info) == "8 training texts"
