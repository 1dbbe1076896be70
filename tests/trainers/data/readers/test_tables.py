"""CSV files as people save them, and columns that must not become features unasked."""

import gzip

import numpy as np
import pandas as pd
import pytest

from tests.support.files import read, write
from trainers.config.options import OptionError
from trainers.data.benchmark import Benchmark
from trainers.data.dataset import DataError

CLEAN = "mass,age,label\n1234.5,3,NA\n-0.25,40,é\n7,5,007\n"


@pytest.fixture
def load(tmp_path):
    def loaded(content, name="set.csv", **options):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        write(tmp_path / name, content.encode() if isinstance(content, str) else content)
        return read(tmp_path / name.partition("/")[0], tmp_path / "data", **options)

    return loaded


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1234.5", "1.234,50").replace("-0.25", "−2,5E-1"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
        ",,,\n" + CLEAN.replace("\n", ",\n") + ",,,\n\n \n",
        '"","mass","age","label"\n"8",1234.5,3,"NA"\n"2",-0.25,40,"é"\n"5",7,5,"007"\n',
        'note,mass,age,label\n"a, ""b""\nc",1234.5,3,NA\n,-0.25,40,é\n\nd,7,5,007\n',
        'mass,age,label\n"x",1234.5,3,NA\n"y",-0.25,40,é\n"z",7,5,007\n',
        "mass,age,label\n1,1234.5,3,NA\n2,-0.25,40,é\n3,7,5,007\n",
        "mass,age,label\n1234.5,3,NA,\n-0.25,40,é,\n7,5,007,\n",
        CLEAN.replace("label", "label,,"),
        CLEAN.replace("7,5", "mass,age,label\n7,5"),
        'mass, "age", "label"\n"1,234.5" , 3, "NA"\n-0.25, 40, "é" \n7, 5, "007"\n',
    ],
)
def test_however_a_table_was_saved(load, text):
    dataset = load(text)
    assert dataset.train.inputs.tolist() == [[1234.5, 3], [-0.25, 40], [7, 5]]
    assert (dataset.names, dataset.train.labels.tolist()) == (("007", "NA", "é"), [1, 2, 0])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (CLEAN.encode("cp1252"), "Line 3 of .* is not UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        ("", "holds no rows"),
        ("mass,label\n", "holds no rows"),
        ("My study\n" + CLEAN, "'My study', which is one column"),
        ("My study,,\n" + CLEAN, "column without a name"),
        ("1.5,3,a\n2.5,4,a\n3.5,1,b\n", "begins with an example.*header: false"),
        (CLEAN.replace("-0.25", "-0,25"), "Line 3 of .* has 4 cells"),
        (CLEAN.replace("é", '"é'), "Line 3 of .* stray quote.*quote: none"),
        (CLEAN.replace("é", '"é" or so'), "Line 3 of .* stray quote"),
        ('x,note,label\n1,"a\nb",p\n2,c,d,q\n', "Line 4 of .* has 4 cells"),
        ('x,note,label\n1,"a,p\n2,b,q"\n', "Line 2 of .* has 2 cells.*quote: none"),
        ("x,label\n1,5,a\n7,25,b\n4,5,a\n", "Line 2 of .* has 3 cells"),
        ("x,label\n1,a,\n7,b,c\n", "Line 2 of .* has 3 cells"),
        (CLEAN.replace("age", "mass"), "two columns named `mass`"),
        (CLEAN.replace("40", "4O"), "Line 3 of .* has '4O' in the column `age`"),
        (
            "\n" + CLEAN.replace("\n-0.25,40", "\n\n-0.25,inf"),
            "Line 5 of .* no finite value in the column `age`",
        ),
        ('x,note,label\n1,"a\nb",p\ninf,c,q\n', "Line 4 of .* no finite value"),
        ("x,label\n5%,a\n7%,b\n", "'5%' in the column `x`"),
        ('x,label\n"1,234",a\n7,b\n', "Line 2 of .* '1,234' .* may mark decimals or thousands"),
        ("x;label\n1.234;a\n7;b\n", "may mark decimals or thousands"),
        ("x;z;label\n1,5;2.5;a\n7;1;b\n", "Use one sign"),
        ("x,label\n1,0\n2,1\n3,NA\n", "Line 4 of .* has no label"),
        ("x,label\n1,0\n2,1e300\n1e300,1\n", "Line 4 of .* too large"),
        ("x,is_train,label\n1,1,a\n2,0,b\n", "seems to define the splits"),
    ],
)
def test_a_table_that_cannot_be_read_for_sure(load, content, complaint):
    with pytest.raises(DataError, match=complaint):
        load(content)


def test_a_csv_file_is_the_dataset_that_its_parquet_file_is(tmp_path, load):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.normal(size=40), "b": random.random(40) < 0.5, "y": [1.0, 10.0] * 20})
    frame = frame.sample(frac=1, random_state=0)
    frame.to_parquet(tmp_path / "set.parquet")
    expected = read(tmp_path / "set.parquet", tmp_path)
    for dataset in (
        load(frame.to_csv()),
        load(frame.to_csv(sep=";", decimal=",")),
        load(gzip.compress(frame.to_csv(sep="\t").encode()), "set.tsv.gz"),
    ):
        assert (dataset.fingerprint, dataset.names) == (expected.fingerprint, (1, 10))


def test_a_folder_of_tables(tmp_path, load):
    write(tmp_path / "set/test.tsv", b"label\tx\nb\t9\n")
    write(tmp_path / "set/submission.csv", b"id,label\n1,a\n")
    with pytest.raises(DataError, match=r"submission\.csv belongs to no split"):
        load("x,label\n1,a\n2,b\n", "set/train.csv")
    dataset = read(tmp_path / "set", tmp_path, ignore="submission.csv")
    assert (dataset.train.inputs.tolist(), dataset.test.inputs.tolist()) == ([[1], [2]], [[9]])
    (tmp_path / "set/test_again.csv").symlink_to("train.csv")
    with pytest.raises(DataError, match="they are one file"):
        read(tmp_path / "set", tmp_path, ignore="submission.csv")


def test_the_account_of_a_table(load):
    text = "id,a,b,town,subset,label\n1,1,2,x,train,p\n2,3,4,y,train,q\n3,5,6,x,test,q\n4,7,8,y,val,p\n"
    assert load(text, ignore=["b"]).account == (
        "Splits: 2 training and 1 test examples (train and test, by the column subset)",
        "Classes: p (1), q (1)",
        "Label: the column label",
        "Columns used: a",
        "Columns not used: id (a row number or key), b (ignored), town (categories), subset (the split)",
        "To use one of these, list it with the others in benchmark.features. `features: all` adds town.",
        "Rows left out: 1 of the split val",
    )
    assert load(text, features=["b", "id"]).train.inputs.tolist() == [[2, 1], [4, 2]]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"features": ["mas"]}, "benchmark.features: unknown column `mas`. Did you mean `mass`"),
        ({"ignore": "age, mass"}, r"write a list: \[age, mass\]"),
        ({"ignore": ["Age"]}, "benchmark.ignore: unknown column `Age`. Did you mean `age`"),
        ({"features": ["age"], "ignore": ["age"]}, "in both"),
        ({"features": ["age"], "label": "age"}, "in both"),
    ],
)
def test_columns_that_cannot_be_chosen(load, options, complaint):
    with pytest.raises(DataError, match=complaint):
        load("mass,age,town,label\n1,2,x,p\n3,4,y,q\n", **options)


ROWS = np.arange(60)
SHUFFLED = np.random.default_rng(0).permutation(60)
LABELS = ROWS // 20


def noise(**columns):
    return pd.DataFrame({"a": np.random.default_rng(1).normal(size=60), **columns, "label": LABELS})


@pytest.mark.parametrize("counter", [ROWS, 1000 - ROWS, SHUFFLED + 1, ROWS + ROWS // 25])
def test_a_row_counter_of_any_name_is_passed_over_unless_asked_for(load, counter):
    dataset = load(noise(Nr=counter))
    assert dataset.fingerprint == load(noise()).fingerprint
    assert "Columns not used: Nr (a row counter)" in dataset.account
    assert load(noise(Nr=counter), features=["a", "Nr"]).test.inputs[:, 1].tolist() == counter[4::5].tolist()


@pytest.mark.parametrize(
    ("columns", "finding"),
    [
        ({"code": 7.5 - LABELS}, "`code` maps one to one"),
        ({"p": LABELS == 0, "q": LABELS == 1}, "`p`, `q` maps one to one"),
        ({"fine_class": ROWS // 10}, "`fine_class` holds finer or coarser labels"),
        ({"coarse_class": LABELS // 2}, "`coarse_class` holds finer or coarser labels"),
        ({"case": ROWS % 40}, "`case` counts the rows"),
        ({"case": ROWS**2}, "`case` has a whole number of its own"),
        ({"case": 2 * SHUFFLED}, "`case` has a whole number of its own"),
    ],
)
def test_a_column_that_could_give_the_label_away_is_asked_about(load, columns, finding):
    frame, names = noise(**columns), list(columns)
    with pytest.raises(DataError, match=rf"{finding}.*ignore: \[{', '.join(names)}\].*benchmark\.features"):
        load(frame, label="label")
    assert load(frame, label="label", ignore=names).info.shape == (1,)
    assert load(frame, label="label", features=["a", *names]).info.shape == (1 + len(names),)


def test_a_counter_may_start_again_in_each_file(tmp_path, load):
    write(tmp_path / "set/test.csv", noise(Nr=ROWS).to_csv(index=False).encode())
    assert load(noise(Nr=ROWS), "set/train.csv").info.shape == (1,)


@pytest.mark.parametrize("slip", ["Mild", "mild.", "ｍｉｌｄ", "mild\0", "\u200bmild"])
def test_labels_that_differ_only_in_spelling_are_asked_about(load, slip):
    names = ["mild", slip, "a", "A"]
    info = load(noise().assign(label=names * 15)).info
    keys = {"dataset": "set", "stream": "permuted", "scenario": "domain", "tasks": 1}
    with pytest.raises(OptionError, match=f"`{slip}`.* differ only in spelling"):
        Benchmark(**keys).fitted(info)
    assert Benchmark(**keys, class_order=names).fitted(info).widths == (4,)


def test_a_spreadsheets_error_is_no_class(load):
    info = load(noise().assign(label=["mild", "none", "#REF!"] * 20)).info
    with pytest.raises(OptionError, match="the class `#REF!` is a spreadsheet's error"):
        Benchmark(dataset="set", stream="permuted", scenario="domain", tasks=1).fitted(info)


def test_measurements_that_only_resemble_such_columns_are_features(load):
    random = np.random.default_rng(0)
    columns = {
        "constant": 1,
        "hour": ROWS % 24,
        "has_fur": LABELS == 0,
        "telling": 10 * LABELS + ROWS % 3,
        "salary": random.integers(10**6, size=60),
        "age": np.sort(random.integers(20, 80, (3, 20))).ravel(),
    }
    assert load(noise(**columns)).info.shape == (7,)


def test_the_columns_of_an_array_are_screened_and_named_by_number(tmp_path):
    frame = noise(counter=ROWS, copy=LABELS)
    np.savez(tmp_path / "set.npz", x=frame.to_numpy()[:, :3], y=LABELS)
    with pytest.raises(DataError, match=r"ignore: \[2\]"):
        read(tmp_path / "set.npz", tmp_path)
    dataset = read(tmp_path / "set.npz", tmp_path, ignore=[2])
    assert np.array_equal(dataset.test.inputs, np.float32(frame[["a"]][4::5]))


def test_a_label_of_minus_one_beside_counted_classes_is_asked_about(load):
    info = load(noise().assign(label=ROWS % 4 - 1)).info
    keys = {"dataset": "set", "stream": "permuted", "scenario": "domain", "tasks": 1}
    with pytest.raises(OptionError, match=r"may be a class.*\[0, 1, 2\]"):
        Benchmark(**keys).fitted(info)
    assert Benchmark(**keys, class_order=[0, 1, 2]).fitted(info).task_classes(info, 0) == [[1, 2, 3]]
    assert Benchmark(**keys).fitted(load(noise().assign(label=LABELS - 1)).info).widths == (3,)
