"""The file of `model.init` is one of a sweep's inputs."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import sweeper
from sweeper.spec.loading import Surroundings, load_plan
from tests.support.sweeps import SMALL, finished, outcomes

# At this rate nothing is learned, so the first row is what the weights scored before.
STILL = SMALL | {"model": {"width": 16, "init": "start.safetensors"}, "train": {"lr": 1e-12, "steps": 1}}


@pytest.fixture
def spec(tmp_path):
    finished(tmp_path / "earlier", {"seeds": [0, 1], "benchmark.seed": 0})
    take_weights(tmp_path, 1)
    (path := tmp_path / "spec.json").write_text(json.dumps(STILL))
    return path


def take_weights(folder, run):
    shutil.copy(folder / f"earlier/small/weights/run{run}.safetensors", folder / "start.safetensors")


def last_rows(home):
    return [run["test"]["matrix"][-1] for run in outcomes(sweeper.load("small", home=home))]


def test_other_content_makes_the_cell_stale(spec, tmp_path):
    home, earlier = tmp_path / "home", last_rows(tmp_path / "earlier")
    finished(home, spec=spec)
    assert last_rows(home) == earlier[:1] != earlier[1:]
    assert finished(home, spec=spec) == 0
    take_weights(tmp_path, 2)
    for changes in {}, {"benchmark.tasks": 4}:  # nor does it go on from the other start
        with pytest.raises(sweeper.BadInput, match=r"the model start\.safetensors has changed"):
            finished(home, changes, spec)
    finished(home, spec=spec, redo="stale")
    assert last_rows(home) == earlier[1:]


def test_a_sweep_that_goes_on_equals_a_fresh_one(spec, tmp_path):
    learning = {"train.lr": 0.01, "train.steps": 5, "method.name": "joint"}
    finished(tmp_path / "grown", learning, spec)
    for home in "grown", "fresh":
        finished(tmp_path / home, learning | {"benchmark.tasks": 4}, spec)
    assert last_rows(tmp_path / "grown") == last_rows(tmp_path / "fresh")


def test_a_start_on_other_categories_and_gaps_predicts_as_the_winner(tmp_path):
    random = np.random.default_rng(0)

    def spec_of(name, shops, warmth, features):
        rows = pd.DataFrame({"shop": random.choice(shops, 200), "warmth": random.normal(warmth, 3, 200)})
        rows["sold"] = rows.warmth * 2 + 10 * rows.shop.str.len() + random.normal(size=200)
        rows.loc[::6, "warmth"] = None
        rows.loc[150::2, "shop"] = "Lima"  # only the second task has it
        rows.to_csv(path := tmp_path / f"{name}.csv", index=False)
        benchmark = {"dataset": str(path), "problem": "regression", "label": "sold", "features": features}
        return SMALL | {"benchmark": benchmark | {"stream": "time", "period": 100, "normalize": True}}, rows

    finished(tmp_path / "old", spec=spec_of("old", ["Oslo", "Porto", "Leeds"], 5, ["shop", "warmth"])[0])
    later, rows = spec_of("new", ["Porto", "Bern", "Oslo", "Ghent"], 20, ["warmth", "shop"])
    start = {"model.init": str(tmp_path / "old/small/weights/run1.safetensors"), "train.lr": 1e-12}
    finished(tmp_path / "new", start, later)
    old, new = (sweeper.load("small", home=tmp_path / home).model() for home in ("old", "new"))
    torch.testing.assert_close(new(new.encode(rows)), old(old.encode(rows)), atol=1e-3, rtol=0)


def test_a_misfit_is_reported_at_its_place_in_the_spec(spec):
    with pytest.raises(sweeper.BadInput, match=r"spec\.json.*model\.init: .* model\.width: 16, .* has 9"):
        sweeper.validate(spec, set={"model.width": 9})


def test_submit_sends_the_file_along(spec, tmp_path, monkeypatch):
    from sweeper.service import api
    from sweeper.service.request import MODULES
    from sweeper.service.upload import staged

    def submit(order, modules, data):
        (tmp_path / "start.safetensors").unlink()
        with staged(order, modules, data) as upload:
            [cell] = load_plan(order.spec, surroundings=Surroundings(modules=upload / MODULES)).cells
            started.append(cell.confirm.typical.init)

    started = []
    monkeypatch.setattr(api, "_cluster", lambda address: SimpleNamespace(submit=submit))
    sweeper.submit(spec, address="unused")
    assert started == ["start.safetensors"]


def test_workers_get_the_file_from_the_driver(spec, tmp_path, ray_cluster, no_mirror, monkeypatch):
    from sweeper.driver import sweep

    def read_and_remove(*arguments):
        inputs = read_inputs(*arguments)
        (tmp_path / "start.safetensors").unlink()  # as on a node without the driver's disk
        return inputs

    read_inputs = sweep.read_inputs
    monkeypatch.setattr(sweep, "read_inputs", read_and_remove)
    sweeper.run(spec, set={"seeds": [0, 1], "benchmark.seed": 0, "resources.pack": 1}, home=tmp_path / "ray")
    assert last_rows(tmp_path / "ray") == last_rows(tmp_path / "earlier")[:1] * 2
