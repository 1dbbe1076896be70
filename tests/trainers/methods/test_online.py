"""The online replay methods, against their formulas in plain torch."""

import copy
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils import vector_to_parameters

from tests.support.modules import twin
from tests.support.packs import CPU, digits, make_run, trained_pack
from tests.support.steps import (
    SPLIT,
    at_task,
    flat,
    flat_gradient,
    label_loss,
    own_units,
    sgd_step,
    step_gradient,
    watch_fetches,
)
from trainers.data.colour import recoloured
from trainers.engine.loop import learn_next_task
from trainers.engine.pack import Pack
from trainers.methods.common.contrast import contrastive_loss

SCENARIOS = pytest.mark.parametrize("scenario", ["task", "domain", "class"])
CLASS = {"benchmark.scenario": "class"}
SGD = CLASS | {"train.optimizer": "sgd", "train.lr": 0.2, "train.batch_size": 6}


def stored_in(pack):
    return pack.stream.fetch(pack.method.memory.stored().clone())


def test_ers_plain_mean_is_the_cross_entropy_of_both_batches_from_the_second_step_on():
    options = {
        "method.name": "er",
        "method.weighting": "mean",
        "method.selection": "reservoir",
        "method.memory": 4,
    }
    run = make_run(SPLIT | CLASS | options)
    pack = trained_pack([run], tasks=0)
    next(learn_next_task(pack))
    batch, old, net = next(pack.stream.in_order(0)), stored_in(pack), twin(pack, 0, run.config)
    expected = F.cross_entropy(
        net(torch.cat([batch.x[0], old.x[0]]))[:, :3], torch.cat([batch.y[0], old.y[0]])
    )
    torch.testing.assert_close(pack.method.loss(batch)[0], expected)


def test_der_holds_all_logits_to_those_that_an_example_had_when_it_was_met():
    pack, config, batch = at_task(1, CLASS | {"method.name": "der", "method.memory": 10, "method.alpha": 0.3})
    net, old, logits = twin(pack, 0, config), stored_in(pack), pack.method.memory.values[0, :10].clone()
    expected = F.cross_entropy(net(batch.x[0]), batch.y[0]) + 0.3 * F.mse_loss(net(old.x[0]), logits)
    torch.testing.assert_close(pack.method.loss(batch)[0], expected)
    new = torch.isin(stored_in(pack).examples[0], batch.examples)
    assert new.any()
    torch.testing.assert_close(pack.method.memory.values[0, :10][new], net(stored_in(pack).x[0][new]))


@SCENARIOS
def test_fdr_holds_probabilities_to_those_at_the_end_of_each_examples_own_task(scenario):
    options = {"method.name": "fdr", "method.memory": 12, "method.alpha": 0.3, "benchmark.scenario": scenario}
    pack, config, batch = at_task(2, options)
    ended = [twin(trained_pack([make_run(SPLIT | options)], tasks=tasks), 0, config) for tasks in (1, 2)]
    net, old, distances = twin(pack, 0, config), stored_in(pack), []
    for x, task in zip(old.x[0], old.task[0].tolist(), strict=True):
        now, then = (own_units(each(x[None])[0], scenario, task, 3).softmax(0) for each in (net, ended[task]))
        distances.append(torch.dist(now, then))
    expected = label_loss(net, batch, scenario, 3) + 0.3 * torch.stack(distances).mean()
    torch.testing.assert_close(pack.method.loss(batch)[0], expected)


def test_er_ace_keeps_absent_old_classes_out_of_the_incoming_loss_alone():
    options = {"method.name": "er_ace", "method.memory": 12, "model.batch_norm": True}
    pack, config, batch = at_task(1, CLASS | options)
    net, old = twin(pack, 0, config).train(), stored_in(pack)
    replayed = F.cross_entropy(net(old.x[0]), old.y[0])
    # The three classes that are yet to come stay in both softmaxes.
    expected = F.cross_entropy(net(batch.x[0])[:, 3:], batch.y[0] - 3) + replayed
    torch.testing.assert_close(pack.method.loss(batch)[0], expected)
    # Once all three of this task have been met, a batch of two classes leaves the third alone too.
    pack.method.met[:, :6] = True
    two = pack.stream.fetch(batch.examples[batch.y < 5][None], 1)
    expected = F.cross_entropy(net(two.x[0])[:, [3, 4, 6, 7, 8]], two.y[0] - 3) + replayed
    torch.testing.assert_close(pack.method.loss(two)[0], expected)


def test_er_aces_logits_stay_ten_times_the_cosines():
    run = make_run(SPLIT | CLASS | {"method.name": "er_ace", "train.weight_decay": 0.1})
    pack = trained_pack([run])
    (trunk, head), x = twin(pack, 0, run.config), next(pack.stream.in_order(0, "test")).x
    cosines = F.cosine_similarity(trunk(x[0])[:, None], head.weight, dim=2)
    torch.testing.assert_close(pack.method.predict(x, None)[0], 10 * cosines)


@pytest.mark.parametrize("baseline", ["current", "best"])
def test_mir_replays_the_earlier_tasks_examples_that_a_virtual_step_hurts_most(baseline):
    options = {"method.name": "mir", "method.memory": 40, "method.replay_batch": 3, "method.candidates": 40}
    pack, config, batch = at_task(2, SGD | options | {"method.baseline": baseline})
    pack.method.after_step(pack.stream.fetch(pack.stream.examples(2), 2))
    net, old = twin(pack, 0, config), stored_in(pack)
    assert 3 < (old.task == 2).sum() < 37
    ahead = copy.deepcopy(net)
    sgd_step(ahead, F.cross_entropy(ahead(batch.x[0]), batch.y[0]), 0.2)
    before, after = (F.cross_entropy(each(old.x[0]), old.y[0], reduction="none") for each in (net, ahead))
    if baseline == "best":
        before = before.minimum(pack.method.memory.values[0, :40, 0])
    worst = (after - before).masked_fill(old.task[0] == 2, -1e9).topk(3).indices
    loss = F.cross_entropy(net(batch.x[0]), batch.y[0]) + F.cross_entropy(
        net(old.x[0, worst]), old.y[0, worst]
    )
    torch.testing.assert_close(step_gradient(pack, batch), flat_gradient(loss, net))


def test_mer_is_algorithm_1_of_its_paper():
    options = {
        "method.name": "mer",
        "method.outer_batch": 1,
        "method.inner_batch": 1,
        "method.replay_batch": 3,
    }
    run = make_run(SPLIT | SGD | options | {"method.draws": 2, "method.beta": 0.3, "method.gamma": 0.6})
    pack = trained_pack([run], tasks=1)
    net, fetched = twin(pack, 0, run.config), watch_fetches(pack)
    next(learn_next_task(pack))
    incoming, singles = fetched[0].examples[0].tolist(), iter(fetched[1:])
    for example in incoming:
        at_first = flat(net)
        for _ in range(2):
            before, batch = flat(net), [next(singles) for _ in range(4)]
            assert int(batch[0].examples) == example
            for one in batch:
                sgd_step(net, F.cross_entropy(net(one.x[0])[:, :6], one.y[0]), 0.2)
            vector_to_parameters(before + 0.3 * (flat(net) - before), net.parameters())
        vector_to_parameters(at_first + 0.6 * (flat(net) - at_first), net.parameters())
        assert int(next(singles).examples) == example  # which is then offered to the memory
    torch.testing.assert_close(pack.model.weights[0], flat(net))
    assert pack.method.memory.offered == 66


@pytest.mark.parametrize(("inner_batch", "steps"), [(1, 10 * 11), ("all", 1)])
def test_mer_takes_its_authors_ten_batches_for_an_example_and_one_in_mammoths_form(inner_batch, steps):
    options = {"method.name": "mer", "method.inner_batch": inner_batch}
    options |= {"method.draws": None, "method.replay_batch": None, "train.batch_size": 1}
    pack = Pack([make_run(options)], digits(), CPU)
    pack.method.memory.offer(next(pack.stream.in_order(0)))
    next(learn_next_task(pack))
    assert pack.optimizer.steps == steps


def test_gss_scores_an_example_by_its_gradients_largest_cosine_with_stored_ones(monkeypatch):
    monkeypatch.setattr("trainers.methods.gss._WEIGHTS_AT_ONCE", 6000)  # so that it takes several passes
    options = {"method.name": "gss", "method.memory": 12, "method.replay_batch": 2, "method.compared": 5}
    pack, config, batch = at_task(2, SGD | options)
    net, fetched = twin(pack, 0, config), watch_fetches(pack)
    scores = pack.method.scores_of(batch, pack.method.stored_directions())[0]

    def gradients(batch, size):
        parts = zip(batch.x[0].split(size), batch.y[0].split(size), strict=True)
        return torch.stack([flat_gradient(F.cross_entropy(net(x), y), net) for x, y in parts])

    cosines = F.cosine_similarity(gradients(batch, 1)[:, None], gradients(fetched[0], 2), dim=2)
    assert cosines.shape == (6, 5)
    torch.testing.assert_close(scores, cosines.amax(1))


def test_gss_gives_up_an_example_by_its_score_and_only_to_an_opposed_batch():
    runs = [make_run({"method.name": "gss", "method.memory": 3}, seed) for seed in range(600)]
    pack = Pack(runs, digits(), CPU)
    method, opposed = pack.method, torch.arange(600) >= 100
    method.memory.examples = torch.arange(3).repeat(600, 1)
    method.scores = torch.tensor([-0.4, 0, 0.8]).repeat(600, 1)
    method.stored_directions = lambda: torch.ones(600, 1, 1)
    method.directions = lambda batch, groups: torch.where(opposed, -0.8, 0.1)[:, None, None]
    method.after_step(pack.stream.fetch(torch.full((600, 1), 50), 0))
    taken = method.memory.examples == 50
    assert not taken[~opposed].any()
    assert (method.scores[taken] == -0.8).all()
    # Picked with 0, 1/4 and 3/4, and then beaten with 1 / 1.2 and 1.8 / 2.
    torch.testing.assert_close(
        taken[opposed].float().mean(0), torch.tensor([0, 0.208, 0.675]), atol=0.05, rtol=0
    )


def test_gss_alternates_steps_on_the_batch_and_on_the_memory():
    run = make_run(SPLIT | SGD | {"method.name": "gss", "method.memory": 12, "method.updates": 2})
    pack = trained_pack([run], tasks=1)
    net, fetched = twin(pack, 0, run.config), watch_fetches(pack)
    next(learn_next_task(pack))
    for batch in (fetched[0], fetched[1], fetched[0], fetched[2]):
        sgd_step(net, F.cross_entropy(net(batch.x[0])[:, :6], batch.y[0]), 0.2)
    torch.testing.assert_close(pack.model.weights[0], flat(net))
    assert not torch.isin(fetched[1].examples, fetched[2].examples).any()


def test_the_contrastive_loss_is_khoslas_sum_over_class_mates():
    z, labels = (
        torch.randn(7, 5, generator=torch.Generator().manual_seed(0), requires_grad=True),
        [0, 1, 0, 1, 1, 2, 2],
    )

    def likeness(i, j):
        return (F.cosine_similarity(z[i], z[j], dim=0) / 0.3).exp()

    expected = 0
    for i, label in enumerate(labels):
        others = [j for j in range(7) if j != i]
        mates, everyone = [j for j in others if labels[j] == label], sum(likeness(i, j) for j in others)
        expected -= sum((likeness(i, j) / everyone).log() for j in mates) / len(mates) / 7
    [ours] = contrastive_loss(z[None], F.one_hot(torch.tensor([labels])).float(), torch.tensor([0.3]))
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, z), torch.autograd.grad(expected, z))


def test_scr_normalises_each_view_by_its_own_statistics():
    options = {"method.name": "scr", "method.memory": 12, "model.batch_norm": True}
    pack, config, batch = at_task(1, CLASS | options)
    pack.method.distorted = lambda x: x.flip(4) / 2
    trunk, projector, old = twin(pack, 0, config)[0].train(), pack.method.projector.module(0), stored_in(pack)
    x, y = torch.cat([batch.x[0], old.x[0]]), torch.cat([batch.y[0], old.y[0]] * 2)
    projections = projector(torch.cat([trunk(x), trunk(x.flip(3) / 2)]))
    expected = contrastive_loss(projections[None], F.one_hot(y[None]).float(), torch.tensor([0.1]))
    torch.testing.assert_close(pack.method.loss(batch), expected)


def test_scr_only_stores_its_first_batch():
    pack = Pack([make_run(SPLIT | CLASS | {"method.name": "scr"})], digits(), CPU)
    before, steps = pack.model.weights.clone(), learn_next_task(pack)
    with torch.no_grad():
        next(steps)
        assert len(pack.method.memory) > 0
        assert torch.equal(pack.model.weights, before)
        next(steps)
    assert not torch.equal(pack.model.weights, before)


def test_scr_predicts_the_nearest_mean_of_its_memory():
    run = make_run(SPLIT | CLASS | {"method.name": "scr", "method.memory": 60})
    pack = trained_pack([run])
    trunk, old, x = twin(pack, 0, run.config)[0], stored_in(pack), next(pack.stream.in_order(1, "test")).x
    features = F.normalize(trunk(old.x[0]))
    means = F.normalize(torch.stack([features[old.y[0] == label].mean(0) for label in range(9)]))
    nearest = torch.cdist(F.normalize(trunk(x[0])), means).argmin(1)
    assert torch.equal(pack.method.predict(x, None)[0].argmax(1), nearest)


def test_scrs_second_view_strays_with_the_distortion():
    pack = Pack(
        [make_run(SPLIT | {"method.name": "scr", "method.distortion": each}) for each in (0, 0.2, 1)],
        digits(),
        CPU,
    )
    x = next(pack.stream.in_order(0)).x
    none, some, full = (pack.method.distorted(x) - x).abs().flatten(1).mean(1)
    assert 0 == none < some < full


def test_scr_leaves_permuted_images_as_they_are():
    pack = Pack([make_run({"method.name": "scr"})], digits(), CPU)
    x = next(pack.stream.in_order(0)).x
    assert pack.method.distorted(x).equal(x)


def test_recolouring_equals_torchvisions():
    changes = pytest.importorskip("torchvision.transforms.functional")
    image = torch.rand(3, 6, 5, generator=torch.Generator().manual_seed(0))
    expected = changes.adjust_contrast(changes.adjust_brightness(image, 1.3), 0.7)
    expected = changes.adjust_hue(changes.adjust_saturation(expected, 1.2), -0.08)
    ours = recoloured(image[None, None], torch.tensor([[[0.3, -0.3, 0.2, -0.08]]]))[0, 0]
    torch.testing.assert_close(ours, expected, atol=1e-3, rtol=0)


def test_gdumb_trains_from_the_start_on_a_balanced_memory_alone():
    run = make_run(SPLIT | SGD | {"method.name": "gdumb", "method.memory": 18, "train.epochs": 2})
    net, pack = twin(trained_pack([run], tasks=0), 0, run.config), trained_pack([run], tasks=2)
    fetched = watch_fetches(pack)
    list(learn_next_task(pack))
    for batch in fetched:
        sgd_step(net, F.cross_entropy(net(batch.x[0]), batch.y[0]), 0.2)
    torch.testing.assert_close(pack.model.weights[0], flat(net))
    seen = torch.cat([batch.y[0] for batch in fetched]).tolist()
    assert Counter(seen) == dict.fromkeys(range(9), 2 * 2)


def test_cutmix_weighs_the_two_labels_by_their_pixels():
    pack, config, batch = at_task(2, SGD | {"method.name": "gdumb", "method.cutmix": 1})
    box = pack.method.box(batch.x)
    rows, columns = box[0, 0, 0].any(1), box[0, 0, 0].any(0)
    assert 0 < box.sum() == rows.sum() * columns.sum() < 64
    pack.method.box = lambda x: box
    mixed, partners, share = batch.x[0].clone(), torch.arange(6) - 1, box.sum() / 64
    mixed[:, :, box[0, 0, 0]] = batch.x[0, partners][:, :, box[0, 0, 0]]
    targets = (1 - share) * F.one_hot(batch.y[0], 9) + share * F.one_hot(batch.y[0, partners], 9)
    torch.testing.assert_close(
        pack.method.loss(batch)[0], F.cross_entropy(twin(pack, 0, config)(mixed), targets)
    )
