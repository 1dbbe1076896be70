"""The user's Parquet files, class folders and .npz files."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support.files import channels_first, picture, png, read, write
from trainers.data.dataset import DataError


@pytest.fixture
def load(tmp_path):
    return lambda path, **options: read(tmp_path / path, tmp_path / "data", **options)


def folders(root, test="test", classes=("10", "9")):
    for split, offset in [("train", 0), (test, 50)]:
        for number, name in enumerate(classes):
            for index in range(2):
                write(root / split / name / f"{index}.png", picture(offset + 10 * number + index))


@pytest.mark.parametrize("test", ["test", "val", "Valid"])
def test_class_folders_with_strays(tmp_path, load, test):
    folders(tmp_path / "set", test)
    for stray in [
        ".DS_Store",
        "train/.DS_Store",
        "train/9/Thumbs.db",
        "train/9/._0.png",
        "train/9/notes.txt",
    ]:
        write(tmp_path / "set" / stray, b"\0")
    write(tmp_path / "set/train/.ipynb_checkpoints/0.png", picture(0))
    (tmp_path / "set/train/9/1.png").rename(tmp_path / "set/train/9/1.PNG")
    dataset = load("set")
    assert np.array_equal(dataset.train.inputs, channels_first([picture(seed) for seed in (0, 1, 10, 11)]))
    assert dataset.train.labels.tolist() == dataset.test.labels.tolist() == [1, 1, 0, 0]  # 9 comes before 10


def test_without_a_test_split_every_fifth_of_each_class_is_test_data(tmp_path, load):
    for index in range(20):
        write(tmp_path / "set" / ("cat", "chien é")[index % 2] / f"{index:02d}.png", picture(index))
    assert np.array_equal(load("set").test.inputs, channels_first([picture(seed) for seed in (8, 18, 9, 19)]))


def test_modes_sizes_and_orientation(tmp_path, load):
    gray, clear = picture(1)[:, :, 0], np.dstack([picture(2), np.tile(np.uint8([255, 0]), (6, 3))])
    turned, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(picture(3)).save(turned, "PNG", exif=exif)
    images = [
        gray,
        gray.astype(np.uint16) * 257,
        clear,
        turned.getvalue(),
        np.full((30, 12, 3), 77, np.uint8),
    ]
    for index, image in enumerate(images):
        write(tmp_path / f"set/train/a/{index}.png", image)
    write(tmp_path / "set/train/b/0.png", picture(4))
    opaque = np.where(clear[:, :, 3:] == 255, picture(2), 255)
    expected = [np.dstack([gray] * 3)] * 2 + [opaque, picture(3)[::-1, ::-1]]
    assert np.array_equal(load("set").train.inputs[:4], channels_first(expected))
    assert np.array_equal(load("set").test.inputs, np.full((1, 3, 6, 6), 77))
    assert load("set", image_size=4).info.shape == (3, 4, 4)


def test_gray_images_keep_one_channel(tmp_path, load):
    for name in "ab":
        write(tmp_path / f"set/{name}/0.png", picture(0)[:, :, 0])
    assert load("set").info.shape == (1, 6, 6)


def test_images_are_decoded_once_and_again_when_their_content_changes(tmp_path, load):
    folders(tmp_path / "set")
    first = load("set").fingerprint
    [cached] = (tmp_path / "data/decoded").iterdir()
    np.save(cached, np.zeros((8, 3, 6, 6), np.uint8))
    (tmp_path / "set").rename(tmp_path / "moved")
    assert not load("moved").train.inputs.any()
    cached.write_bytes(cached.read_bytes()[:200])
    assert load("moved").fingerprint == first
    write(tmp_path / "moved/train/9/0.png", picture(99))
    assert load("moved").fingerprint != first


@pytest.mark.parametrize("content", [b"", b"<html>404</html>", png(picture(0))[:70]])
def test_a_corrupt_image_is_named(tmp_path, load, content):
    folders(tmp_path / "set")
    write(tmp_path / "set/train/9/bad.jpg", content)
    with pytest.raises(DataError, match=r"train/9/bad\.jpg is not a readable image"):
        load("set")


def test_a_class_that_only_the_test_data_has_is_named(tmp_path, load):
    folders(tmp_path / "set")
    write(tmp_path / "set/test/Cat/0.png", picture(0))
    with pytest.raises(DataError, match="class `Cat`"):
        load("set")


def parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def images(*seeds):
    return [{"bytes": png(picture(seed)), "path": f"{seed}.png"} for seed in seeds]


@pytest.mark.parametrize("names", ["data/{split}-0000{shard}-of-00002.parquet", "{split}/000{shard}.PARQUET"])
@pytest.mark.parametrize("labels", [[3, 40], ["ant", "bee"], [3.0, 40.0], [False, True]])
def test_sharded_images(tmp_path, load, names, labels):
    for split, shard, seeds in [("train", 0, (0, 1)), ("train", 1, (2, 3)), ("validation", 0, (4, 5))]:
        path = tmp_path / "set" / names.format(split=split, shard=shard)
        parquet(path, id=[7, 8], image=images(*seeds), label=labels[::-1])
    dataset = load("set")
    assert np.array_equal(dataset.train.inputs, channels_first([picture(seed) for seed in range(4)]))
    assert (dataset.train.labels.tolist(), dataset.test.labels.tolist()) == ([1, 0, 1, 0], [1, 0])


def test_features_with_a_split_column_as_pandas_saves_them(tmp_path, load):
    columns = {
        "a": [1, 2, 3, 4],
        "v": [[0.5, 6], [0, 7], [0, 8], [0, 9]],
        "species": pa.array(list("qpqp")).dictionary_encode(),
    }
    frame = pa.table(columns | {"split": ["train", "Test", "train", "train"]}).to_pandas()
    frame.set_axis([9, 4, 7, 1]).to_parquet(tmp_path / "one.parquet")
    dataset = load("one.parquet")
    assert dataset.train.inputs.tolist() == [[1, 0.5, 6], [3, 0, 8], [4, 0, 9]]
    assert (dataset.train.labels.tolist(), dataset.test.labels.tolist(), dataset.peak) == ([1, 1, 0], [0], 1)


def test_an_ambiguous_label_column_is_named_and_can_be_chosen(tmp_path, load):
    parquet(tmp_path / "one.parquet", img=images(0, 1, 2), fine_label=[0, 1, 2], coarse_label=[0, 0, 1])
    with pytest.raises(DataError, match=r"`fine_label`, `coarse_label`\. Name it with benchmark\.label"):
        load("one.parquet")
    with pytest.raises(DataError, match=r"unknown column `coarse`\. Use one of: .*coarse_label"):
        load("one.parquet", label="coarse")
    assert load("one.parquet", label="coarse_label").info.class_sizes == (2, 1)


@pytest.mark.parametrize(
    ("columns", "complaint"),
    [
        (
            {"x": [1, 2], "label": [1, None]},
            r"Row 1 \(from 0\) of .*one.parquet, column `label`, has no label",
        ),
        ({"x": [1, 2], "label": [float("nan"), 1]}, "Row 0 .* has no label"),
        ({"x": [1, 2], "label": [0.5, 1]}, "has the label 0.5"),
        ({"x": [1, float("inf")], "label": [0, 1]}, "Row 1 .* no finite value in the column `x`"),
        ({"x": [[1], [1, 2]], "label": [0, 1]}, "column `x`"),
        ({"a": [1, 2], "b": [0, 1]}, "unclear which column"),
        ({"x": [1, 2], "label": [1, 1]}, "at least two classes"),
        (
            {"image": [*images(0), {"bytes": b"no", "path": "b.png"}], "label": [0, 1]},
            r"Row 1 .*\(b.png\) is not",
        ),
        ({"image": [*images(0), None], "label": [0, 1]}, "Row 1 .* has no image"),
    ],
)
def test_bad_parquet(tmp_path, load, columns, complaint):
    parquet(tmp_path / "one.parquet", **columns)
    with pytest.raises(DataError, match=complaint):
        load("one.parquet")


@pytest.mark.parametrize("name", ["cut.parquet", "cut.npz"])
def test_a_file_that_is_not_what_it_says(tmp_path, load, name):
    write(tmp_path / name, b"version https://git-lfs")
    with pytest.raises(DataError, match=f"{name} is not a readable"):
        load(name)


PICTURES = np.stack([picture(seed) for seed in range(4)])


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x,
        lambda x: x.transpose(0, 3, 1, 2),
        lambda x: x.astype(float),
        lambda x: x.astype(int),
        lambda x: x / 255,
    ],
)
@pytest.mark.parametrize(
    "names", ["x_train y_train x_test y_test", "train_images train_labels val_images val_labels"]
)
def test_npz_images(tmp_path, load, arrange, names):
    arrays = arrange(PICTURES[:3]), np.array([["b"], ["a"], ["b"]]), arrange(PICTURES[3:]), np.array(["a"])
    np.savez(tmp_path / "set.npz", **dict(zip(names.split(), arrays, strict=True)))
    dataset = load("set.npz")
    np.testing.assert_allclose(
        dataset.train.inputs / dataset.peak, channels_first(PICTURES[:3]) / 255, atol=1e-6
    )
    assert (dataset.train.labels.tolist(), dataset.test.labels.tolist()) == ([1, 0, 1], [0])


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        ({"arr_0": PICTURES}, "holds arr_0. It needs"),
        ({"X": PICTURES, "y": np.eye(3)}, "one label for each of the 4"),
        ({"x": PICTURES, "y": np.array([[1, 0], [0, 1], [1, 1], [0, 1]])}, r"`y\[2\]` .* is not one-hot"),
        ({"x": PICTURES, "y": np.array([[1, 0], [0.3, 0.7], [1, 0], [0, 1]])}, r"`y\[1\]` .* is not one-hot"),
        ({"x": np.array([[0, 1], [2, 1e300], [1, 1]]), "y": np.arange(3)}, r"`x\[1\]` .* 1e\+300, too large"),
        ({"x": np.float32([[0], [1], [9.97e36]]), "y": np.arange(3)}, r"`x\[2\]` .* too large"),
        ({"x": PICTURES, "y": np.array([0, 1, None, 1])}, "not of objects"),
        ({"x": PICTURES, "y": np.array([0, 1, np.nan, 1])}, r"`y\[2\]`"),
        ({"x": np.array([[0.0], [np.inf]]), "y": np.arange(2)}, r"`x\[1\]`"),
    ],
)
def test_bad_npz(tmp_path, load, arrays, complaint):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(DataError, match=complaint):
        load("set.npz")


def test_split_folders_under_longer_names_and_beside_a_metadata_file(tmp_path, load):
    folders(tmp_path / "set", "test_set")
    (tmp_path / "set/train").rename(tmp_path / "set/training_set")
    parquet(tmp_path / "set/training_set/metadata.parquet", file_name=["9/0.png"])
    assert load("set").test.labels.tolist() == [1, 1, 0, 0]


def test_a_class_may_be_named_train(tmp_path, load):
    for name in ("bus", "train"):
        write(tmp_path / f"set/{name}/0.png", picture(0))
    assert load("set").info.class_sizes == (1, 1)


def test_images_of_real_numbers(tmp_path, load):
    gray = picture(0)[:, :, 0]
    for name in "ab":
        (tmp_path / f"set/{name}").mkdir(parents=True)
        Image.fromarray(np.float32(gray / 255)).save(tmp_path / f"set/{name}/0.tif")
    assert np.array_equal(load("set").train.inputs[0, 0], gray)
    Image.fromarray(np.float32(gray)).save(tmp_path / "set/b/0.tif")
    with pytest.raises(DataError, match=r"b/0\.tif .* do not lie in \[0, 1\]"):
        load("set")


def test_keys_are_no_features_and_folders_may_hold_columns(tmp_path, load):
    for number, label in enumerate(["a%20b", "c"]):
        columns = {"id": [1, 2], "userId": [3, 4], "acid": [number, 7], "Split": ["train", "eval"]}
        parquet(tmp_path / f"set/label={label}/part-0.parquet", **columns)
    dataset = load("set")
    assert (dataset.train.inputs.tolist(), dataset.test.labels.tolist()) == ([[0], [1]], [0, 1])


@pytest.mark.parametrize("rival", ["quality", "y"])
def test_a_text_column_is_not_taken_for_the_label_beside_a_rival(tmp_path, load, rival):
    parquet(tmp_path / "one.parquet", x=[0.1, 0.2, 0.3, 0.4], colour=list("rrww"), **{rival: [5, 6, 5, 6]})
    with pytest.raises(DataError, match="unclear which column"):
        load("one.parquet")


@pytest.mark.parametrize("name", ["set.npz", "set.parquet", "set.csv", "set/a/0.png"])
def test_a_git_lfs_pointer_is_called_one(tmp_path, load, name):
    write(tmp_path / name, b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n")
    with pytest.raises(DataError, match=f"{name} is a Git LFS pointer"):
        load(name.partition("/")[0])


def test_one_hot_labels_and_features_that_are_huge_throughout(tmp_path, load):
    masses = np.array([[2e30], [3e30], [1e30]])
    np.savez(tmp_path / "set.npz", x=masses, y=np.eye(3)[[2, 0, 1]], weights=np.ones(3))
    dataset = load("set.npz")
    assert dataset.train.labels.tolist() == [2, 0, 1]
    assert np.array_equal(dataset.train.inputs, np.float32(masses))
    assert "Arrays not used: weights" in dataset.account


@pytest.mark.parametrize(("kind", "scale"), [(np.int32, 1), (np.uint16, 1), (np.uint16, 16), (np.int32, 257)])
def test_wide_pixels_are_scaled_by_the_depth_that_the_dataset_uses(tmp_path, load, kind, scale):
    bright = picture(0)[:, :, 0]
    expected = np.stack([bright, bright // 64])
    for name, pixels in zip("ab", expected, strict=True):
        (tmp_path / f"set/{name}").mkdir(parents=True)
        Image.fromarray(pixels.astype(kind) * scale).save(tmp_path / f"set/{name}/0.tif")
    assert np.array_equal(load("set").train.inputs[:, 0], expected)
    Image.fromarray(bright.astype(np.int32) - 1000).save(tmp_path / "set/b/1.tif")
    with pytest.raises(DataError, match=r"b/1\.tif .* do not lie in \[0, 65535\]"):
        load("set")


def test_rows_that_hugging_face_left_unlabelled_are_counted_and_left_out(tmp_path, load):
    notes = {"huggingface": '{"info": {"features": {"label": {"names": ["no", "yes"]}}}}'}
    (tmp_path / "set").mkdir()
    for split, labels in {"train": [0, -1, 1], "test": [-1, -1, -1], "validation": [1, 0, -1]}.items():
        table = pa.table({"x": [0.5, 1.5, 2.5], "label": labels}).replace_schema_metadata(notes)
        pq.write_table(table, tmp_path / f"set/{split}.parquet")
    dataset = load("set")
    assert (dataset.train.inputs.tolist(), dataset.test.labels.tolist()) == ([[0.5], [2.5]], [1, 0])
    assert dataset.account[-1] == (
        "Rows left out: 1 without a label (-1) in train, 3 without a label (-1) in test, "
        "1 without a label (-1) in validation"
    )
