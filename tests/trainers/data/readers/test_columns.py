"""Categories, yes/no columns and gaps: how they become inputs, and that later rows change nothing."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from tests.support.files import read
from trainers.config.options import OptionError
from trainers.data.benchmark import Benchmark
from trainers.data.catalog import Datasets
from trainers.data.column_encoding import category_name, encode, input_names
from trainers.data.dataset import DataError

SAVE = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", na_rep="NA"),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, double_precision=15),
}
IN_TIME = {"stream": "time", "period": 50}
IN_GROUPS = {"stream": "groups", "group": "month", "scenario": "domain"}


def visits(rows=200, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "weight": np.where(random.random(rows) < 0.2, np.nan, random.normal(70, 9, rows).round(3)),
            "pulse": random.normal(size=rows).round(3),
            "town": random.choice(np.array(["Oslo", "Leeds", "Bern", None]), rows),
            "smoker": random.choice(["yes", "no"], rows),
            "ward": random.integers(1, 4, rows),
            "month": np.arange(rows) // 50,
            "label": random.integers(0, 2, rows),
        }
    )


@pytest.fixture
def load(tmp_path):
    def loaded(frame, kind="csv", **keys):
        SAVE[kind](frame, path := tmp_path / f"set.{kind}")
        if "stream" not in keys:
            return read(path, tmp_path, **keys)
        return Datasets(tmp_path).load(Benchmark(dataset=str(path), **keys))

    return loaded


def by_row(dataset):
    """Returns the inputs in the file's order, with their names."""
    rows = np.concatenate([dataset.train.places.rows, dataset.test.places.rows])
    inputs = np.concatenate([dataset.train.inputs[:], dataset.test.inputs[:]])
    return pd.DataFrame(inputs, rows, input_names(json.loads(dataset.encoding))).sort_index()


@pytest.mark.parametrize("kind", SAVE)
def test_the_inputs_are_those_that_scikit_learn_makes(load, kind):
    frame = visits()
    dataset = load(frame, kind, features="all", categorical="ward", ignore="month")
    trained = dataset.train.places.rows
    numbers, categories = frame[["weight"]], frame[["town", "smoker", "ward"]].fillna("").astype(str)
    filled = (
        SimpleImputer(strategy="median", add_indicator=True).fit(numbers.iloc[trained]).transform(numbers)
    )
    one_hot = OneHotEncoder(sparse_output=False).fit(categories.iloc[trained]).transform(categories)
    assert np.allclose(by_row(dataset), np.hstack([filled, frame[["pulse"]], one_hot]))
    assert list(by_row(dataset))[:5] == ["weight", "weight is missing", "pulse", "town=", "town=Bern"]


@pytest.mark.parametrize("stream", [IN_TIME, IN_GROUPS], ids=["time", "groups"])
@pytest.mark.parametrize("features", ["all", ["pulse"], ["weight", "town", "ward"]], ids=str)
@pytest.mark.parametrize("seed", range(2))
def test_later_rows_change_no_earlier_input(load, stream, features, seed):
    frame, random = visits(400, seed), np.random.default_rng(seed)
    frame.loc[50:, "weight"] += 100
    frame.loc[60:, "town"] = [f"town {random.integers(row // 8)}" for row in range(60, 400)]
    frame.loc[random.integers(160, 400, 30), ["pulse", "ward"]] = np.nan
    frame.loc[300:, "smoker"] = "formerly"
    whole = by_row(load(frame, features=features, **stream))
    for rows in (50, 150, 350):
        assert by_row(load(frame[:rows], features=features, **stream)).equals(whole[:rows])


def test_gaps_are_filled_from_the_first_tasks_training_data(load):
    frame = visits()
    frame.loc[40:, "weight"] += 1000  # from the first period's test data on
    frame.loc[120, "pulse"] = np.nan
    inputs = by_row(load(frame, **IN_TIME))
    for name in ("weight", "pulse"):
        assert np.allclose(inputs[name], frame[name].fillna(frame[name][:40].median()))
        assert inputs[f"{name} is missing"].tolist() == frame[name].isna().tolist()


def test_the_first_task_is_the_first_in_the_order_of_the_groups(load, tmp_path):
    frame = visits().assign(weight=lambda each: each.weight + 100 * each.month)
    frame["month"] = np.repeat(["Mar 2024", "Jan 2024", "Apr 2024", "Feb 2024"], 50)
    for order, usual in [(None, 170), (["Apr 2024", "Jan 2024"], 270)]:
        encoding = json.loads(load(frame, group_order=order, **IN_GROUPS).encoding)
        assert encoding[0]["fill"] == pytest.approx(usual, abs=5)
    datasets, keys = Datasets(tmp_path), IN_GROUPS | {"dataset": "set.csv"}
    datasets.info(Benchmark(**keys), tmp_path)
    with pytest.raises(OptionError, match="differs between cells"):
        datasets.info(Benchmark(**keys, group_order=["Apr 2024", "Jan 2024"]), tmp_path)


def test_a_table_of_complete_numbers_keeps_an_input_for_each_column(load):
    frame = visits()[["pulse", "month", "label"]]
    frame.loc[120, "pulse"] = np.nan
    dataset = load(frame, **IN_GROUPS)
    median = frame.pulse[dataset.train.places.rows[dataset.groups.train == 0]].median()
    assert np.allclose(by_row(dataset), frame[["pulse"]].fillna(median))
    assert any("not marked" in line and "pulse (1, median" in line for line in dataset.account)
    assert by_row(load(frame, features="all", **IN_GROUPS))["pulse is missing"].sum() == 1


def test_every_later_category_has_inputs_of_its_own(load):
    frame = visits(400).assign(town=["Oslo"] * 50 + [f"town {row // 4}" for row in range(350)])
    inputs = by_row(load(frame, features=["town"], **IN_TIME))
    assert len(inputs.drop_duplicates()) == frame.town.nunique() == 89
    assert inputs.sum(axis=1).min() == 1


def test_rare_categories_of_a_large_first_task_share_inputs(load):
    towns = [f"town {number}" for number in [*range(300), *range(100)] * 10]
    dataset = load(visits(4000).assign(town=towns), features=["town", "pulse"])
    assert dataset.info.shape == (128 + 12 + 1,)
    assert {f"town=town {number}" for number in range(100)} <= set(by_row(dataset))


def test_normalizing_leaves_categories_and_indicators_as_they_are(load):
    dataset = load(visits(), features=["weight", "smoker"])
    weights = dataset.train.inputs[:, 0]
    assert np.allclose(dataset.moments(), [[weights.mean(), 0, 0, 0], [weights.std(), 1, 1, 1]])


def test_raw_rows_in_any_form_are_encoded_as_the_file_was(load, tmp_path):
    frame = visits().assign(code=["007", "NA", "1.50", "None"] * 50, flag=[True, False, None, True] * 50)
    frame.loc[70:, "ward"] = np.resize([7, np.nan, 1], 130)
    dataset = load(frame, features="all", categorical=["ward", "code"], **IN_TIME)
    encoding, path = json.loads(dataset.encoding), tmp_path / "set.csv"
    for table in (
        frame,
        pd.read_csv(path),
        pd.read_csv(path).convert_dtypes(),
        pd.read_csv(path, dtype=str, keep_default_na=False),
        pd.read_json(io.StringIO(frame.to_json())).to_dict("list"),
        pa.table(frame),
    ):
        assert np.array_equal(encode(encoding, table), by_row(dataset))
    unknown = encode(encoding, frame[:1].assign(town="Atlantis"))
    assert not unknown[0, [name.startswith("town") for name in input_names(encoding)]].any()
    for table, complaint in [
        (frame.drop(columns="town"), "`town` is missing"),
        (frame.assign(pulse="high"), "`pulse` takes numbers, and has 'high'"),
        (frame.assign(pulse=np.inf), "`pulse` has inf"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            encode(encoding, table)


def test_categories_that_are_spelt_alike_are_pointed_out(load):
    account = load(visits().replace("Bern", "oslo"), features=["town", "pulse"]).account
    assert "Categories: town (4; `Oslo` and `oslo` differ only in spelling, and count as two)" in account


def test_the_names_of_categories():
    cells = [3, 3.0, "03", " 3.00", "30", 1e20, True, "Yes", "FALSE", None, np.nan, "NA", "none", "e\u0301"]
    names = ["3"] * 4 + ["30", str(10**20), "yes", "yes", "no", "", "", "", "none", "é"]
    assert list(map(category_name, cells)) == names


def test_a_time_stream_marks_a_gap_that_first_appears_later(load):
    frame = visits()[["pulse", "label"]]
    complete = by_row(load(frame, **IN_TIME))
    frame.loc[120, "pulse"] = np.nan
    inputs = by_row(load(frame, **IN_TIME))
    assert inputs["pulse is missing"].tolist() == frame.pulse.isna().tolist()
    assert inputs.pulse[120] == pytest.approx(frame.pulse[:40].median())
    assert inputs[:120].equals(complete[:120])


@pytest.mark.parametrize(
    "dose",
    [
        ["\\N" if row % 3 else row / 7 for row in range(400)],
        ["unknown" if row < 150 else row / 7 for row in range(400)],
        [f"{row % 30 / 2} mg" for row in range(400)],
    ],
    ids=["mostly words", "words at first", "units"],
)
def test_numbers_among_words_become_categories_only_if_the_spec_says_so(load, dose):
    frame, stream = visits(400).assign(dose=dose), IN_TIME | {"period": 150}
    for features in ("all", ["pulse", "dose"]):
        with pytest.raises(DataError, match=r"`dose` of .* holds numbers mixed with words or units"):
            load(frame, features=features, **stream)
    assert "dose" not in load(frame, **stream).columns
    assert json.loads(load(frame, categorical="dose", **stream).encoding)[-1]["kind"] == "category"


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl"])
def test_all_takes_neither_keys_nor_times_nor_free_text(load, kind):
    frame = visits().assign(
        visit_id=np.arange(200) % 7,
        ticket=[f"T{7 * row}" for row in range(200)],
        day=["2024-01-31", "2024-02-01"] * 100,
        note=[f"Came in for check number {row}" for row in range(200)],
        sensor=[None] * 60 + [1.5] * 140,
    )
    dataset = load(frame, kind, features="all", **IN_GROUPS)
    trained = dataset.train.places.rows[dataset.groups.train == 0]
    assert dataset.account[4:] == (
        "Columns used: weight, pulse, town, smoker, ward",
        "Categories: town (4)",
        "Missing values, filled with the median and marked by a second input: "
        f"weight ({frame.weight.isna().sum()}, median {frame.weight[trained].median():g})",
        "Yes/no columns: smoker",
        "Columns not used: visit_id (a row number or key), ticket (keys), day (times), note (free text), "
        "sensor (empty in the first task)",
        "To use one of these, list it with the others in benchmark.features. "
        "Free text, keys and times also need benchmark.categorical.",
    )
    chosen = load(frame, kind, features=["sensor", "day", "ticket"], categorical="day", **IN_GROUPS)
    assert by_row(chosen)["sensor is missing"].sum() == 60


def test_without_features_only_numbers_and_named_categories_are_taken(load):
    assert load(visits()).columns == ("weight", "pulse", "ward", "month")
    assert load(visits()).account[-1].endswith("`features: all` adds town, smoker.")
    assert load(visits(), categorical="town").columns == ("weight", "pulse", "town", "ward", "month")
    assert load(visits().rename(columns={"pulse": "all"}), features="all").columns == ("all",)


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"categorical": "twon"}, "benchmark.categorical: unknown column `twon`. Did you mean `town`"),
        ({"categorical": "ward", "features": ["pulse"]}, "Add it to benchmark.features"),
        ({"categorical": "ward", "ignore": "ward"}, "in both benchmark.ignore and benchmark.categorical"),
        ({"categorical": "label", "label": "label"}, "in both benchmark.label and benchmark.categorical"),
        ({"features": ["note"]}, "`note` of .* holds free text.*benchmark.text"),
        ({"features": ["tags"]}, "`tags` of .* holds nested values"),
        ({"features": "all"}, "`price` of .* holds numbers as text.*benchmark.categorical"),
        ({"features": "all", "ignore": "price"}, "`verdict` maps one to one to the labels"),
    ],
)
def test_what_cannot_be_taken_for_sure(load, keys, complaint):
    frame = visits().assign(
        note=[f"Came in for check number {row}" for row in range(200)],
        tags=[["a"]] * 200,
        price=["3.5", "4"] * 100,
        verdict=lambda each: np.where(each.label, "ill", "well"),
    )
    with pytest.raises(DataError, match=complaint):
        load(frame, "parquet", **keys)


def test_gaps_hide_no_column_that_gives_the_label_away(load):
    frame, gaps = visits(), np.where(np.arange(200) % 30, 0, np.nan)
    assert "Nr" not in load(frame.assign(Nr=np.arange(200) + gaps)).columns
    with pytest.raises(DataError, match="`code` maps one to one"):
        load(frame.assign(code=frame.label + 5 + gaps))
    total = frame.assign(label=frame.pulse + frame.ward, ward=frame.ward + gaps)
    with pytest.raises(DataError, match="`pulse`, `ward` gives a target exactly"):
        load(total, problem="regression", **IN_TIME)


@pytest.mark.parametrize("column", ["pulse", "label"])
def test_a_column_that_outgrows_the_first_period_is_warned_of(tmp_path, column):
    frame = visits().assign(**{column: [0] * 50 + [200] * 150})
    frame.to_csv(tmp_path / "set.csv", index=False)
    keys = IN_TIME | {"dataset": "set.csv", "problem": "regression", "features": ["weight", "pulse"]}
    datasets, benchmark = Datasets(tmp_path), Benchmark(**keys, normalize=True)
    datasets.load(benchmark, tmp_path)
    assert f"can ruin training: {column} (around {200 * 0.75**0.5:.0f})." in datasets.unscaled(benchmark)


def test_unscaled_features_are_warned_of(tmp_path):
    visits().to_csv(tmp_path / "set.csv", index=False)
    datasets, keys = Datasets(tmp_path), IN_TIME | {"dataset": "set.csv"}

    def warning(**others):
        datasets.load(benchmark := Benchmark(**keys, **others), tmp_path)
        return datasets.unscaled(benchmark)

    assert "can ruin training: weight (around 69." in warning()
    assert warning(normalize=True) is warning(features=["pulse", "town"]) is None
