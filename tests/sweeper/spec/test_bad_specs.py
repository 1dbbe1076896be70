"""Each mistake is reported with its file, line and key, and a way to mend it."""

import pytest

import sweeper

GOOD = """\
name: good
benchmark:
  dataset: digits
  stream: split
  scenario: task
  tasks: 5
model:
  width: 10
method:
  name: ewc
  strength: 1
train:
  lr: 0.1
seeds: [0]
"""

MISTAKES = [
    ("width: 10", "widht: 10", 8, "model.widht", "Did you mean `width`?"),
    ("train:", "trian:", 12, "trian", "Did you mean `train`?"),
    ("dataset: digits", "datset: digits", 3, "benchmark.datset", "Did you mean `dataset`?"),
    ("seeds: [0]", "search: {trails: 3}", 14, "search.trails", "Did you mean `trials`?"),
    ("name: ewc", "name: EWC", 10, "method.name", "Did you mean `ewc`?"),
    ("name: ewc", "name: naive", 11, "method.strength", "unknown key"),
    ("dataset: digits", "dataset: minst", 3, "benchmark.dataset", "Did you mean `mnist`?"),
    ("stream: split", "stream: permutted", 4, "benchmark.stream", "Did you mean `permuted`?"),
    ("lr: 0.1", "lr: {log_uniform: [1, 2]}", 13, "train.lr", "Did you mean `loguniform`?"),
    ("lr: 0.1", "lr: 0.1\n  lr: 0.2", 14, "lr", "duplicate key"),
    ("lr: 0.1", "lr: [0.1, 0.2]", 13, "train.lr", "{grid: [0.1, 0.2]}"),
    ("name: ewc", "name: [ewc, si]", 10, "method.name", "{grid: "),
    ("lr: 0.1", "lr: {grid: []}", 13, "train.lr", "empty"),
    ("lr: 0.1", "lr: {grid: 3}", 13, "train.lr", "takes a list"),
    ("lr: 0.1", "lr: {grid: [1, 1.0]}", 13, "train.lr", "twice"),
    ("lr: 0.1", "lr:\n    grid:\n      - 0.1\n      - -1", 16, "train.lr", "must be above 0"),
    ("lr: 0.1", "lr: {uniform: [0, 1]}", 13, "train.lr", "0.0 is out of range"),
    ("width: 10", "dropout: {uniform: [0, 1]}", 8, "model.dropout", "must be below 1"),
    ("width: 10", "dropout: {choice: [0, 0.1, 2]}", 8, "model.dropout", "must be below 1"),
    ("width: 10", "width: {uniform: [10, 20]}", 8, "model.width", "use `int`"),
    ("lr: 0.1", "lr: {uniform: [2, 1]}", 13, "train.lr", "from low to high"),
    ("strength: 1", "strength: {loguniform: [0, 1]}", 11, "method.strength", "above 0"),
    ("lr: 0.1", "lr: .nan", 13, "train.lr", "finite"),
    ("lr: 0.1", "lr: true", 13, "train.lr", "must be a number"),
    ("lr: 0.1", "lr: 0,1", 13, "train.lr", 'not "0,1"'),
    ("lr: 0.1", "lr:", 13, "train.lr", "not nothing"),
    ("lr: 0.1", "epochs: 1\n  steps: 5", 14, "train.steps", "Remove one"),
    ("lr: 0.1", "lr: {choice: [{grid: [1, 2]}]}", 13, "train.lr", "inside a choice"),
    ("tasks: 5", "tasks: {grid: [5, 3]}", 6, "benchmark.tasks", "don't divide into 3 tasks"),
    ("tasks: 5", "tasks: 5\n  classes_per_task: 3", 7, "benchmark.classes_per_task", "needs 15 classes"),
    ("tasks: 5", "tasks: {choice: [2, 5]}", 6, "benchmark.tasks", "cannot be tuned"),
    (
        "tasks: 5",
        "tasks: 5\n  validation: 0\n  normalize: {choice: [true, false]}",
        7,
        "benchmark.validation",
        "is tuned",
    ),
    ("  tasks: 5\n", "", 2, "benchmark.tasks", "is missing"),
    ("name: good", "name: ../up", 1, "name", "no slash"),
    ("name: good", "name: ..", 1, "name", "no leading dot"),
    ("name: good", "name: /etc", 1, "name", "no slash"),
    ("name: good", "name: mlflow.db", 1, "name", "taken"),
    ("seeds: [0]", "seeds: 3", 14, "seeds", "takes a list"),
    ("seeds: [0]", "seeds: []", 14, "seeds", "empty"),
    ("seeds: [0]", "seeds: [1, 1]", 14, "seeds", "twice"),
    ("seeds: [0]", "seeds: [-1]", 14, "seeds", "at least 0"),
    ("seeds: [0]", "search: {trials: {grid: [1, 2]}}", 14, "search.trials", "can be an axis"),
    ("seeds: [0]", "variants:\n  - label: a\n  - label: a", 16, "variants.label", "twice"),
    ("seeds: [0]", "variants:\n  - train: {lr: 1}", 15, "variants.label", "is missing"),
    ("seeds: [0]", "variants:\n  - label: a\n    train: {lr: -1}", 16, "train.lr", "out of range"),
    ("seeds: [0]", "variants:\n  - label: a\n    search: {trials: 1}", 16, "variants.search", "same budget"),
    ("method:\n  name: ewc\n  strength: 1", "method: ewc", 9, "method", "{name: ewc}"),
]


def complaint(tmp_path, content, **arguments):
    path = tmp_path / "spec.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(sweeper.BadInput) as caught:
        sweeper.run(path, home=tmp_path / "home", **arguments)
    assert not (tmp_path / "home").exists()
    return str(caught.value).removeprefix(str(path))


@pytest.mark.parametrize(
    ("old", "new", "line", "key", "advice"), MISTAKES, ids=[each[1] for each in MISTAKES]
)
def test_mistakes(tmp_path, old, new, line, key, advice):
    message = complaint(tmp_path, GOOD.replace(old, new))
    assert message.startswith(f":{line}: {key}: ")
    assert advice in message


def test_a_method_in_a_scenario_that_it_cannot_serve(tmp_path):
    spec = GOOD.replace("scenario: task", "scenario: {grid: [task, class]}").replace(
        "ewc\n  strength: 1", "xdg"
    )
    assert complaint(tmp_path, spec).startswith(":10: method.name: xdg cannot serve the class scenario")


def test_an_objective_that_a_cell_lacks(tmp_path):
    spec = (
        GOOD.replace("task\n", "class\n").replace("0.1", "{uniform: [0.1, 1]}") + "search: {objective: fwt}"
    )
    assert complaint(tmp_path, spec).startswith(
        ":15: search.objective: fwt is undefined in the class scenario"
    )


LAUGHS = "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("", "a spec is a mapping"),
        ("- a\n- b", "a spec is a mapping"),
        (GOOD.replace("  width", "\twidth"), ":8: YAML allows no tabs"),
        (GOOD.replace("[0]", "[0"), "from line 14"),
        (GOOD + "---\n" + GOOD, "single document"),
        (GOOD.replace("good", "größe").encode("cp1252"), "Save the file as UTF-8"),
        (GOOD.replace("0.1", "!!python/object/apply:os.getcwd []"), "train.lr"),
        (GOOD + "#" * 10**6, "at most 1 MB"),
        ("a: " + "[" * 40 + "]" * 40, "nested at most"),
        ("a: " + "[" * 5000 + "]" * 5000, "nested at most"),
        (LAUGHS, "at most 200,000 values"),
        (
            GOOD.replace("10", "{int: [1, 400]}").replace("lr: 0.1", "epochs: {int: [1, 400]}"),
            "at most 100,000 runs",
        ),
        (
            GOOD.replace("lr: 0.1", "\n  ".join(f"{k}: {{grid: {list(range(99))}}}" for k in "abcde")),
            "100,000 runs",
        ),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_files_that_are_no_spec_or_past_a_limit(tmp_path, content, advice):
    assert advice in complaint(tmp_path, content)


@pytest.mark.parametrize(
    ("typed", "pasted", "line"),
    [
        ("name: good", "name:~good", 1),
        ("  width: 10", "~~width: 10", 8),
        ("lr: 0.1", "lr:~0.1", 13),
        ("seeds: [0]", "# a~comment\nseeds: [0,~1]", 15),
    ],
)
def test_a_no_break_space_is_named(tmp_path, typed, pasted, line):
    content = GOOD.replace(typed, pasted.replace("~", "\N{NO-BREAK SPACE}"))
    assert f"line {line} holds a no-break space" in complaint(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"```yaml\n{GOOD}```\n", "Remove any ``` lines"),
        ('{\n  // a note\n  "name": "a",\n  "seeds": [0]\n}', "line 2 seems to be a comment"),
        (GOOD.replace("seeds: [0]", "seeds: [0.0]"), "without quotes or decimal points, not 0.0"),
    ],
    ids=["fence", "comment", "point"],
)
def test_what_was_pasted_with_a_spec_is_named(tmp_path, content, cause):
    assert cause in complaint(tmp_path, content)


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        ({"set": ["train.lr"]}, "--set train.lr: write KEY=VALUE"),
        ({"set": ["train.rl=1"]}, "--set train.rl=1: train.rl: unknown key"),
        ({"set": ["lr=1"]}, "--set lr=1: lr: unknown key"),
        ({"set": ["train.lr=-1"]}, "--set train.lr=-1: train.lr: -1 is out of range"),
        ({"set": ["train.lr={grid: [1"]}, "--set train.lr={grid: [1: not valid YAML"),
        ({"name": "a/b"}, "--name: name: "),
    ],
)
def test_mistakes_on_the_command_line_are_blamed_on_it(tmp_path, arguments, start):
    assert complaint(tmp_path, GOOD, **arguments).startswith(start)


def test_a_misspelt_preset():
    with pytest.raises(sweeper.BadInput, match="Did you mean `quickstart`"):
        sweeper.validate("quikstart")


def test_a_file_named_without_its_suffix(tmp_path):
    (tmp_path / "first.yaml").write_text(GOOD)
    with pytest.raises(sweeper.BadInput, match=r"Did you mean `.*first\.yaml`"):
        sweeper.validate(tmp_path / "first")


def test_a_method_named_by_its_file(tmp_path):
    assert "as `steady:CLASS`" in complaint(tmp_path, GOOD, set={"method": {"name": "steady.py"}})
