"""Folders of images that could be misread: splits at any depth, domains, and links."""

import numpy as np
import pytest

from tests.support.files import read, write
from trainers.config.options import OptionError
from trainers.data.dataset import DataError

TOYS = "car/a kite/b toy_train/a toy_train/b"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "set"


@pytest.fixture
def load(root):
    return lambda **options: read(root, root.parent / "data", **options)


def fill(root, *folders, count=1):
    """An image's brightness is its folder's place among these."""
    for place, folder in enumerate(folders):
        for index in range(count):
            write(root / folder / f"{index}.png", np.full((2, 2), place, np.uint8))


def contents(examples):
    return list(zip(examples.inputs[:, 0, 0, 0].tolist(), examples.labels.tolist(), strict=True))


@pytest.mark.parametrize(
    "folders",
    [
        "trainval/a trainval/b test/a test/b val/a",
        "train/a train/b test/a test/b trainval/a",
        "seg_train/a seg_train/b seg_test/a seg_test/b seg_val/a seg_pred",
        "bus/train train/train bus/test train/test",
        "a/train b/train a/test b/test a/val",
        "a/Training_set b/Training_set a/val b/val",
        "a/images/train b/images/train a/images/test b/images/test",
    ],
)
def test_splits_at_any_depth(root, load, folders):
    fill(root, *folders.split())
    dataset = load()
    assert (contents(dataset.train), contents(dataset.test)) == ([(0, 0), (1, 1)], [(2, 0), (3, 1)])


def test_the_account_of_a_folder(root, load):
    fill(root, "train/a", "train/b", "test/a", "val/a", "unlabelled", count=2)
    write(root / "train/c/notes.txt", b"")
    write(root / "labels.csv", b"file,label")
    (root / "train/d").mkdir()
    assert load().account == (
        "Splits: 4 training and 2 test examples (train/ and test/)",
        "Copies: 2 training examples repeat another, and stay in the same split",
        "Classes: a (2), b (2)",
        "Label: the folders' names",
        "Files not used: train/c/, train/d/, unlabelled/, val/, labels.csv",
    )


@pytest.mark.parametrize(
    ("folders", "complaint"),
    [
        ("art/a art/b photo/a photo/b", "stream: groups.*label: inner.*label: outer"),
        (
            "train/art/a train/art/b train/photo/a",
            "two ways. If art, photo are domains, and a, b the classes",
        ),
        ("learn/a learn/b test/a test/b", "name them `train` and `test`"),
        ("a b test/a test/b", "test holds the classes a, b again"),
        ("a b a/test b/test", r"a/0\.png belongs to no split"),
        ("bullet_train test_tube", "label: outer"),
        (TOYS, r"car, kite, toy_train are the classes.*label: outer.*ignore: \[car, kite\]"),
        ("bus train/a train/b", r"label: outer.*ignore: \[bus\]"),
        ("toy_train/a toy_train/b test_tube/a", "rename them `train` and `test`.*label: outer"),
        ("art/toy_train art/test_tube photo/toy_train", "rename them `train` and `test`.*label: inner"),
        ("train/a train/b test/a training/a", "both a split `train` and a split `training`"),
    ],
)
def test_a_layout_with_two_readings_is_asked_about(root, load, folders, complaint):
    fill(root, *folders.split())
    with pytest.raises(DataError, match=complaint):
        load()


@pytest.mark.parametrize(
    ("folders", "label", "names", "labels"),
    [
        ("art/a art/b photo/a photo/b", "outer", ("art", "photo"), [0, 0, 1, 1]),
        ("art/a art/b photo/a photo/b", "inner", ("a", "b"), [0, 1, 0, 1]),
        (
            "art/test_tube art/train photo/train photo/zebra",
            "inner",
            ("test_tube", "train", "zebra"),
            [0, 1, 1, 2],
        ),
        ("x/invalid x/valid", "inner", ("invalid", "valid"), [0, 1]),
        ("bullet_train test_tube", "outer", ("bullet_train", "test_tube"), [0, 1]),
        (TOYS, "outer", ("car", "kite", "toy_train"), [0, 1, 2, 2]),
        (TOYS, "inner", ("a", "b"), [0, 1, 0, 1]),
        ("bus/a train/a train/b", "outer", ("bus", "train"), [0, 1, 1]),
        ("toy_train/a test_tube/a", "outer", ("test_tube", "toy_train"), [0, 1]),
        ("art/toy_train art/test_tube", "inner", ("test_tube", "toy_train"), [0, 1]),
        ("cifar_train/a cifar_train/b", None, ("a", "b"), [0, 1]),
        ("cat/images dog/images", None, ("cat", "dog"), [0, 1]),
        ("cat/manx cat/persian dog/pug", None, ("cat", "dog"), [0, 0, 1]),
    ],
)
def test_which_folders_are_the_classes(root, load, folders, label, names, labels):
    fill(root, *folders.split())
    dataset = load(label=label)
    assert (dataset.names, dataset.train.labels.tolist()) == (names, labels)


@pytest.mark.parametrize(
    ("layout", "extra"),
    [
        ("{split}/{label}", "holdout/a"),
        ("{split}/{label}", "train_extra/a"),
        ("{split}/{label}", "test_noisy/a"),
        ("{split}/{label}", "dev_board/c"),
        ("{label}/{split}", "a/dev_board"),
    ],
)
def test_images_like_those_that_are_used_are_passed_over_only_on_request(root, load, layout, extra):
    fill(
        root,
        *(layout.format(split=split, label=label) for split in ("train", "test") for label in "ab"),
        extra,
    )
    name = max(extra.split("/"), key=len)
    with pytest.raises(DataError, match=rf"benchmark\.ignore: \[{name}\]"):
        load()
    assert contents(load(ignore=[name]).test) == [(2, 0), (3, 1)]


def test_images_of_an_unread_format_are_not_passed_over_unless_they_were_converted(root, load):
    fill(root, "a", "b")
    write(root / "a/0.HEIC", b"")
    assert load().info.class_sizes == (1, 1)
    write(root / "c/0.HEIC", b"")
    with pytest.raises(DataError, match=r"c/0\.HEIC is an image of a format that cannot be read"):
        load()


@pytest.mark.parametrize(("target", "complaint"), [("gone", "which is not there"), (".", "holds the link")])
def test_a_link_that_leads_nowhere_is_named_and_can_be_ignored(root, load, target, complaint):
    fill(root, "a", "b")
    (root / "c").symlink_to(target)
    with pytest.raises(DataError, match=rf"set/c is a link to .*{complaint}.*ignore: \[c\]"):
        load()
    assert load(ignore=["c"]).names == ("a", "b")
    with pytest.raises(OptionError, match="no file or folder `d`"):
        load(ignore=["c", "d"])


@pytest.mark.parametrize(
    ("link", "target", "make"),
    [
        ("test/b/0.png", "train/b/0.png", "symlink_to"),
        ("test/b/0.png", "train/b/0.png", "hardlink_to"),
        ("test/b", "train/b", "symlink_to"),
    ],
)
def test_an_image_is_never_on_both_sides_through_a_link(root, load, link, target, make):
    fill(root, "train/a", "train/b", "test/a")
    (root / link).parent.mkdir(exist_ok=True)
    getattr(root / link, make)(root / target)
    with pytest.raises(DataError, match=r"train/b/0\.png is training data and .*test/b/0\.png is test data"):
        load()
    assert contents(load(ignore=[link]).test) == [(2, 0)]


def test_where_every_fifth_is_test_data_a_link_stays_with_its_target(root, load):
    for shade in range(10):
        write(root / "ab"[shade // 5] / f"{shade}.png", np.full((2, 2), shade, np.uint8))
    for shade in range(10, 13):
        write(root / f"a/z{shade}.png", np.full((2, 2), shade, np.uint8))
    (root / "a/9.png").symlink_to("4.png")
    dataset = load()
    assert contents(dataset.test) == [(4, 0), (4, 0), (9, 1)]
    assert [shade for shade, _ in contents(dataset.train)] == [0, 1, 2, 3, 10, 11, 12, 5, 6, 7, 8]


def test_tables_beside_a_folder_of_images_are_asked_about(root, load):
    fill(root, "plots")
    write(root / "data.csv", b"x,label\n0.5,a\n0.7,b\n")
    with pytest.raises(DataError, match=r"list plots in benchmark\.ignore"):
        load()
    assert load(ignore=["plots"]).names == ("a", "b")
