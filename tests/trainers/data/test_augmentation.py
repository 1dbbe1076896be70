"""Resized crops, brightness and Cutout, against torchvision."""

from contextlib import nullcontext

import jsonschema
import numpy as np
import pytest
import torch
from pydantic import ValidationError
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.functional import adjust_brightness, erase, resized_crop

from tests.support.packs import CPU, digits, make_run
from tests.support.pretended_device import pretended_device
from trainers.config.options import OptionError
from trainers.data.augmentation import crop_boxes, cut_out, resized_crops
from trainers.data.benchmark import Benchmark
from trainers.data.dataset import Dataset, Examples
from trainers.engine.pack import Pack


def uniform(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def fetched(augment, seeds=(0,), device=CPU, training=True):
    params = {"benchmark.augment": augment, "benchmark.seed": 0}
    stream = Pack([make_run(params, seed) for seed in seeds], digits(), device).stream
    return stream.fetch(stream.examples(0), 0, training=training).x


@pytest.mark.parametrize("size", [(32, 32), (8, 90)])
def test_boxes_are_distributed_as_torchvisions(size):
    torch.manual_seed(0)
    theirs = np.array(
        [RandomResizedCrop.get_params(torch.empty(size), (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1000)]
    )
    ours = crop_boxes(uniform(1, 4000, 22), *size)[0].numpy()
    assert (ours[:, :2] + ours[:, 2:] <= size).all()
    for column in range(4):
        assert ks_2samp(ours[:, column], theirs[:, column], method="asymp").statistic < 0.06


def test_a_box_is_stretched_as_by_torchvision():
    images, boxes = uniform(2, 20, 3, 12, 17), crop_boxes(uniform(2, 20, 22), 12, 17)
    pairs = zip(images.flatten(0, 1), boxes.flatten(0, 1).long().tolist(), strict=True)
    theirs = torch.stack([resized_crop(image, *box, [12, 17]) for image, box in pairs])
    torch.testing.assert_close(resized_crops(images, boxes).flatten(0, 1), theirs)


def test_brightness_is_torchvisions():
    plain, varied = fetched("brightness", training=False)[0], fetched("brightness")[0]
    dim = (plain > 0) & (plain < 0.75)
    factors = ((varied * dim).sum((1, 2, 3)) / (plain * dim).sum((1, 2, 3))).tolist()
    torch.testing.assert_close(varied, torch.stack(list(map(adjust_brightness, plain, factors))))
    assert (min(factors), max(factors)) == pytest.approx((1 - 63 / 255, 1 + 63 / 255), abs=0.015)


def test_cutout_erases_a_box_of_half_the_sides_around_any_pixel():
    images, centres = uniform(1, 96, 3, 8, 12) + 1, torch.cartesian_prod(torch.arange(8), torch.arange(12))
    ours = cut_out(images, ((centres + 0.5) / torch.tensor([8, 12]))[None])
    for image, result, (row, column) in zip(images[0], ours[0], centres.tolist(), strict=True):
        top, left = max(row - 2, 0), max(column - 3, 0)
        assert torch.equal(result, erase(image, top, left, row + 2 - top, column + 3 - left, 0))


def test_autoaugment_and_cutout_change_images_and_leave_the_other_draws_as_they_were():
    before, after = fetched("crop+flip+autoaugment"), fetched("crop+flip+autoaugment+cutout")
    assert torch.equal(after[after > 0], before[after > 0]) and (after < before).any()
    changed = (before - fetched(True)).abs().flatten(2).amax(2) > 1 / 255
    assert 0.3 < changed.float().mean() < 0.9


def test_they_follow_the_runs_seed_in_any_pack_and_on_any_device():
    augment = "resized_crop+flip+brightness+autoaugment+cutout"
    together = fetched(augment, (0, 1))
    assert torch.equal(together[1], fetched(augment, (1,))[0])
    assert not torch.equal(together[0], together[1])
    with pretended_device() as device:
        assert fetched(augment, (0, 1), device).tolist() == together.tolist()


def test_brightness_leaves_the_crops_and_flips_as_they_were():
    assert torch.equal(fetched("crop+flip+brightness") > 0, fetched(True) > 0)


@pytest.mark.parametrize(
    "augment",
    [True, "crop+flip", "flip + crop", "cutout+resized_crop", "flip+resized_crop+crop", "flip+", "flips"],
)
def test_the_schema_accepts_the_spellings_that_the_engine_does(augment):
    given = {"dataset": "digits", "stream": "split", "scenario": "class", "tasks": 2, "augment": augment}
    is_in_schema = jsonschema.Draft202012Validator(Benchmark.model_json_schema()).is_valid(given)
    with nullcontext() if is_in_schema else pytest.raises(ValidationError):
        Benchmark(**given)


def test_spellings_and_refusals():
    def setting(augment, dataset=None):
        return make_run({"benchmark.augment": augment}, dataset=dataset).config.benchmark.augment

    assert (setting("flip + crop"), setting("flip+resized_crop")) == (True, "resized_crop+flip")
    assert setting("cutout+flip+autoaugment+crop") == "crop+flip+autoaugment+cutout"
    for augment, complaint in {
        "flip+brigtness": "mean `brightness`",
        "crop+resized_crop": "not both",
    }.items():
        with pytest.raises((OptionError, ValidationError), match=complaint):
            setting(augment)
    signed = Examples(uniform(20, 1, 4, 4).numpy() - 0.5, np.arange(20) % 2)
    for augment in ("brightness", "autoaugment"):
        with pytest.raises(OptionError, match=r"needs pixels in \[0, 1\]"):
            setting(augment, Dataset(signed, signed, peak=1))
