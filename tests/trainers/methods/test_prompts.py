"""Prompts, adapters and the slow learner, against their equations written out for one image at a time."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge
from torch import nn

from tests.support.packs import CPU, digits, make_run, trained_pack
from trainers import corrections, diagnosis
from trainers.config.options import OptionError
from trainers.engine.costs import pack_size, run_bytes
from trainers.engine.loop import learn_next_task
from trainers.engine.pack import Pack
from trainers.methods.registry import built_in_methods
from trainers.models.encoders import ImageEncoder
from trainers.models.pretrained import Pretrained
from trainers.models.random_vit import RANDOM_VIT

close = partial(torch.testing.assert_close, atol=2e-5, rtol=1e-4)
SPLIT = {
    **{"benchmark.stream": "split", "benchmark.scenario": "class", "benchmark.train_size": 24},
    **{"benchmark.tasks": 2, "benchmark.classes_per_task": 3, "train.batch_size": 6, "train.steps": 3},
}
VIT = {"model.name": "pretrained", "model.source": RANDOM_VIT.source, "model.crop": 16}  # four patches
RUN = 1  # the one that is compared, in a pack of two seeds


def pack_of(method, tasks=2, model=VIT, **options):
    params = (
        SPLIT | model | {"method.name": method} | {f"method.{key}": value for key, value in options.items()}
    )
    return trained_pack([make_run(params, seed) for seed in (0, 1)], tasks=tasks)


def some_of(pack, task):
    return next(pack.stream.in_order(task, limit=6))


def slow_vit(pack, image, prompts=(), prefixes=None, adapter=None):
    """The output tokens for one image. A block's prefix is a pair: its keys and its values."""
    encoder = pack.model.network.backbone.options.encoder()
    trunk = encoder.trunk
    patches = trunk.patch_embed(encoder.preprocess(image[None]))[0]
    prompts = [prompt + trunk.pos_embed[0, 0] for prompt in prompts]
    tokens = torch.cat([*prompts, torch.cat([trunk.cls_token[0], patches]) + trunk.pos_embed[0]])
    for number, block in enumerate(trunk.blocks):
        q, k, v = block.attn.qkv(block.norm1(tokens)).chunk(3, dim=1)
        if prefixes and number in prefixes:
            k, v = torch.cat([prefixes[number][0], k]), torch.cat([prefixes[number][1], v])
        heads = zip(*(each.chunk(block.attn.num_heads, dim=1) for each in (q, k, v)), strict=True)
        mixed = [(q @ k.T / q.shape[1] ** 0.5).softmax(1) @ v for q, k, v in heads]
        tokens = tokens + block.attn.proj(torch.cat(mixed, dim=1))
        tokens = tokens + block.mlp(block.norm2(tokens)) + (adapter(number, tokens) if adapter else 0)
    return trunk.norm(tokens)


def head(pack, features):
    flat = pack.model.part("head")[RUN]
    return flat[:-6].view(6, -1) @ features + flat[-6:]


def cosine(first, second):
    return first @ second / (first.norm() * second.norm())


def among_new_classes(logits, label):
    return -logits[3:].log_softmax(0)[label - 3]


def assert_loss(pack, batch, expected, parameters):
    """Its value, and its gradient for each of the parameters."""
    ours = pack.method.loss(batch)[RUN]
    close(ours, expected)
    close(torch.autograd.grad(ours, parameters), torch.autograd.grad(expected, parameters))


def assert_predictions(pack, scores_of):
    x = torch.cat([some_of(pack, task).x for task in range(2)], dim=1)
    close(pack.method.predict(x, None)[RUN], torch.stack([scores_of(image) for image in x[RUN]]))


@pytest.mark.parametrize("variant", [{}, {"diversify": True}, {"batchwise": True}], ids=str)
def test_l2p(variant):
    options = {"pool": 7, "top": 2, "length": 3, "key_loss": 0.3, "batchwise": False} | variant
    pack = pack_of("l2p", **options)
    method, batch = pack.method, some_of(pack, 1)
    uses = pack_of("l2p", tasks=1, **options).method.uses[RUN]
    assert uses.sum() == 3 * 6 * 2  # steps, images and prompts

    def distances(image):
        return [1 - cosine(slow_vit(pack, image)[0], key) for key in method.keys[RUN]]

    def nearest(image, weights=(1,) * 7):
        distance = distances(image)
        return sorted(range(7), key=lambda m: (distance[m] * weights[m], distance[m]))[:2]

    def logits(image, chosen):
        return head(pack, slow_vit(pack, image, [method.prompts[RUN, m] for m in chosen])[:6].mean(0))

    if variant.get("batchwise"):  # keys under which the images disagree
        method.keys.data[:, :6] = pack.model.features(batch.x)
    chosen = plain = [nearest(image) for image in batch.x[RUN]]
    if variant.get("diversify"):
        chosen = [nearest(image, uses / uses.sum()) for image in batch.x[RUN]]
    if variant.get("batchwise"):
        chosen = [sorted(range(7), key=lambda m: -sum(m in each for each in plain))[:2]] * 6
    assert (list(map(set, chosen)) != list(map(set, plain))) == bool(variant)
    losses = [
        among_new_classes(logits(image, own), label) + 0.3 * sum(distances(image)[m] for m in own)
        for image, label, own in zip(batch.x[RUN], batch.y[RUN], chosen, strict=True)
    ]
    assert_loss(pack, batch, sum(losses) / 6, [method.prompts, method.keys])
    assert_predictions(pack, lambda image: logits(image, nearest(image)))


def test_dualprompt():
    pack = pack_of("dualprompt", general_blocks=[0, 1], general_length=2, expert_length=3, key_loss=0.3)
    method, batch = pack.method, some_of(pack, 1)

    def logits(image, task):
        general, expert = method.general[RUN], method.experts[task][RUN]
        prefixes = {0: general[0], 1: torch.cat([general[1], expert[0]], dim=1)}
        return head(pack, slow_vit(pack, image, prefixes=prefixes)[0])

    def match(image, task):
        return cosine(slow_vit(pack, image)[0], method.keys[task][RUN])

    losses = [
        among_new_classes(logits(image, 1), label) + 0.3 * (1 - match(image, 1))
        for image, label in zip(batch.x[RUN], batch.y[RUN], strict=True)
    ]
    assert_loss(pack, batch, sum(losses) / 6, [method.general, method.experts[1], method.keys[1]])
    for task in range(2):  # keys of unequal lengths, under which both experts are chosen
        method.keys[task].data[:] = (1 + task) * pack.model.features(some_of(pack, task).x)[:, 0]
    assert_predictions(pack, lambda image: logits(image, max(range(2), key=partial(match, image))))


def test_an_expert_starts_from_the_last_one_which_then_stays():
    pack = pack_of("dualprompt", tasks=1)
    method = pack.method
    expert, key, general, old_units = (
        each.clone()
        for each in (method.experts[0], method.keys[0], method.general, pack.model.weights[:, :192])
    )
    steps = learn_next_task(pack)
    next(steps)
    # A fresh Adam's first step moves each weight by the rate.
    close((method.experts[1] - expert).abs().median(), torch.tensor(0.01))
    close((method.general - general).abs().median(), torch.tensor(0.01))
    list(steps)
    assert torch.equal(method.experts[0], expert) and torch.equal(method.keys[0], key)
    assert torch.equal(pack.model.weights[:, :192], old_units)


def test_coda_prompt():
    pack = pack_of("coda_prompt", pool=5, length=4, blocks=[1, 0], orthogonality=7)
    parts, batch = pack.method.components, some_of(pack, 1)
    p, k, a = (torch.cat(parts[kind], dim=2)[RUN] for kind in ("prompts", "keys", "attention"))

    def logits(image):
        query, prefixes = slow_vit(pack, image)[0], {}
        for index, block in enumerate([1, 0]):
            prompt = sum(cosine(query * a[index, m], k[index, m]) * p[index, m].view(4, -1) for m in range(4))
            prefixes[block] = prompt[:2], prompt[2:]
        return head(pack, slow_vit(pack, image, prefixes=prefixes)[0])

    losses = [
        among_new_classes(logits(image), y) for image, y in zip(batch.x[RUN], batch.y[RUN], strict=True)
    ]
    penalty = sum(F.mse_loss(rows @ rows.T, torch.eye(4)) for kind in (p, k, a) for rows in kind)
    assert_loss(pack, batch, sum(losses) / 6 + 7 * penalty, [each[1] for each in parts.values()])
    assert_predictions(pack, logits)


def test_new_components_are_orthonormal_and_old_ones_stay():
    pack = pack_of("coda_prompt", tasks=1)
    before = {kind: each[0].clone() for kind, each in pack.method.components.items()}
    with torch.no_grad():
        pack.method.add_components()
    for old, new in pack.method.components.values():
        close(new @ torch.cat([old, new], dim=2).mT, F.pad(torch.eye(5), [5, 0]).expand(2, 2, -1, -1))
    for kind, (old, _) in pack_of("coda_prompt").method.components.items():
        assert torch.equal(old, before[kind])


def test_aper():
    """The whole of it: `torch.optim` trains the adapters on the first task's batches, and nothing after."""
    params = SPLIT | VIT | {"method.name": "aper", "method.scale": 0.5, "method.adapter_dropout": 0}
    params |= {"train.optimizer": "sgd", "train.lr": 0.2, "train.momentum": 0.9, "model.head": "linear"}
    runs = [make_run(params, seed) for seed in (0, 1)]
    start = Pack(runs, digits(), CPU)
    own = {name: nn.Parameter(each[RUN].detach().clone()) for name, each in start.method.adapters.items()}
    assert not own["up"].any()

    def adapter(block, tokens):
        hidden = (tokens @ own["down"][block] + own["down_bias"][block]).relu()
        return 0.5 * (hidden @ own["up"][block] + own["up_bias"][block])

    optimizer = torch.optim.SGD([*own.values(), start.model.weights.requires_grad_()], 0.2, momentum=0.9)
    for batch in start.method.batches():
        logits = [head(start, slow_vit(start, image, adapter=adapter)[0])[:3] for image in batch.x[RUN]]
        optimizer.zero_grad()
        F.cross_entropy(torch.stack(logits), batch.y[RUN]).backward()
        optimizer.step()
    pack = trained_pack(runs)
    close({name: each[RUN] for name, each in pack.method.adapters.items()}, own)

    def features(image):
        return torch.cat([slow_vit(pack, image)[0], slow_vit(pack, image, adapter=adapter)[0]])

    batches = [next(pack.stream.in_order(task)) for task in range(2)]
    x, y = torch.cat([each.x[RUN] for each in batches]), torch.cat([each.y[RUN] for each in batches])
    means = [torch.stack([features(image) for image in x[y == label]]).mean(0) for label in range(6)]
    assert_predictions(pack, lambda image: torch.stack([cosine(features(image), mean) for mean in means]))


def test_aper_has_its_authors_cosine_head_and_old_runs_of_a_linear_one_are_stale():
    params = make_run(SPLIT | VIT | {"method.name": "aper"}).config.params() | {"model.source": "timm/vit"}

    def is_stale(head, given=()):
        missed = corrections.missed_by(params | {"model.head": head}, {}, given)
        return "aper-head" in [each.name for each in missed]

    assert params["model.head"] == "cosine"
    assert is_stale("linear") and not is_stale("linear", ["model.head"]) and not is_stale("cosine")


@pytest.mark.parametrize("ridge", ["auto", 30])
def test_ranpac_adapter(ridge):
    """It learns the adapters of `aper`, and then regresses on random features of the adapted model."""
    pack = pack_of("ranpac_adapter", features=12, ridge=ridge, scale=1)
    own = {name: each[RUN] for name, each in pack_of("aper", scale=1).method.adapters.items()}
    close({name: each[RUN] for name, each in pack.method.adapters.items()}, own)

    def adapter(block, tokens):
        hidden = (tokens @ own["down"][block] + own["down_bias"][block]).relu()
        return hidden @ own["up"][block] + own["up_bias"][block]

    def hidden(image):
        return (slow_vit(pack, image, adapter=adapter)[0] @ pack.method.projection[RUN]).relu().double()

    batches = [next(pack.stream.in_order(task)) for task in range(2)]
    x = torch.stack([hidden(image) for each in batches for image in each.x[RUN]])
    y = F.one_hot(torch.cat([each.y[RUN] for each in batches])).double()

    def weights(ridge, rows):
        return torch.tensor(Ridge(ridge, fit_intercept=False, solver="svd").fit(x[rows], y[rows]).coef_)

    def held_out_error(ridge):  # on the last 5 of the second task's 24 examples
        return (x[43:] @ weights(ridge, slice(24, 43)).T - y[43:]).square().sum()

    chosen = min((10.0**power for power in range(-8, 9)), key=held_out_error) if ridge == "auto" else ridge
    solution = weights(chosen, slice(48))
    assert_predictions(pack, lambda image: (solution @ hidden(image)).float())


def test_slca():
    """The whole of it in `torch.nn`, on the engine's batches and noise."""
    params = SPLIT | {"method.name": "slca", "method.slowdown": 0.3, "method.samples": 8, "model.width": 5}
    params |= {"train.optimizer": "sgd", "train.lr": 0.1, "train.momentum": 0.9, "train.weight_decay": 0.01}
    runs = [make_run(params | {"method.align_lr": 0.05, "method.temperature": 0.2}, seed) for seed in (0, 1)]
    pack, other = trained_pack(runs), Pack(runs, digits(), CPU)
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(64, 5), nn.ReLU(), nn.Linear(5, 5), nn.ReLU())
    whole = nn.Linear(5, 6)
    nn.utils.vector_to_parameters(other.model.weights[RUN], [*backbone.parameters(), *whole.parameters()])
    heads, gaussians = nn.ModuleList(nn.Linear(5, 3) for _ in range(2)), []
    for task, own in enumerate(heads):
        own.load_state_dict(
            {name: each[3 * task : 3 * task + 3] for name, each in whole.state_dict().items()}
        )
        groups = [{"params": backbone.parameters(), "lr": 0.03}, {"params": own.parameters()}]
        optimizer = torch.optim.SGD(groups, 0.1, momentum=0.9, weight_decay=0.01)
        other.draws.begin_task(task)
        other.method.task = task
        for batch in other.method.batches():
            optimizer.zero_grad()
            F.cross_entropy(own(backbone(batch.x[RUN])), batch.y[RUN] - 3 * task).backward()
            optimizer.step()
        batch = next(other.stream.in_order(task))
        for label in range(3 * task, 3 * task + 3):
            features = backbone(batch.x[RUN][batch.y[RUN] == label]).detach()
            root = torch.linalg.cholesky(features.T.cov() + 1e-4 * torch.eye(5))
            gaussians.append(([0.95, 1][task] * features.mean(0), root))

    aligned = copy.deepcopy(heads)
    optimizer = torch.optim.SGD(aligned.parameters(), 0.05, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 2 * 6)
    for _ in range(2):
        noise = other.draws.normal("features", 6, 8, 5)[RUN]
        drawn = torch.stack(
            [mean + root @ z for (mean, root), rows in zip(gaussians, noise, strict=True) for z in rows]
        )
        for places in other.draws.shuffle("phase 1", torch.arange(48).expand(2, -1))[RUN].split(8):
            logits = [each(drawn[places]) for each in aligned]
            norm = sum(each.norm(dim=1, keepdim=True) for each in logits) / 2
            optimizer.zero_grad()
            F.cross_entropy(torch.cat(logits, dim=1) / norm / 0.2, places // 8).backward()
            optimizer.step()
            schedule.step()

    def scores(image, by):
        return torch.cat([each(backbone(image[None]))[0] for each in by])

    assert_predictions(pack, partial(scores, by=aligned))
    # A further task would go on from the head as it was before.
    close(pack.model(batch.x)[RUN, 0], scores(batch.x[RUN, 0], heads))


def test_slca_fine_tunes_a_pretrained_model():
    moved = [
        pack_of("slca", model=VIT | {"model.frozen": False}, tasks=tasks).model.part("backbone")
        for tasks in (0, 1)
    ]
    # Three steps of Adam, each of at most about 0.01 · 0.01.
    assert 2e-4 < (moved[1] - moved[0]).abs().max() < 3.1e-4


@pytest.mark.parametrize(
    ("method", "changes", "key", "message"),
    [
        ("l2p", {"model.name": "mlp"}, "model.name", "needs a pretrained Vision Transformer"),
        ("aper", {"model.frozen": False}, "model.frozen", "keeps the pretrained weights frozen"),
        ("l2p", {"method.top": 5}, "method.top", "more than the 4 prompts"),
        ("dualprompt", {"method.expert_blocks": [2]}, "method.expert_blocks", "0 to 1, and no block 2"),
        ("coda_prompt", {"method.blocks": [0, 0]}, "method.blocks", "twice"),
        ("coda_prompt", {"method.pool": 1}, "method.pool", "each of the 2 tasks"),
        ("coda_prompt", {"method.pool": 66}, "method.pool", "64 orthogonal keys"),
        ("slca", VIT, "model.frozen", "frozen: false"),
        ("slca", {"model.name": "linear"}, "model.name", "nothing to train"),
        ("slca", {"model.head": "cosine"}, "model.head", "linear head"),
    ],
)
def test_refusals(method, changes, key, message):
    with pytest.raises(OptionError, match=message) as refusal:
        make_run(SPLIT | {"method.name": method} | changes)
    assert refusal.value.key == key


def test_another_pretrained_model_is_refused(monkeypatch):
    run = make_run(SPLIT | {"method.name": "l2p"})
    other = ImageEncoder(nn.Flatten(), run.config.model.encoder().preprocess, None)
    monkeypatch.setattr(Pretrained.Options, "encoder", lambda self: other)
    with pytest.raises(OptionError, match="timm's plain VisionTransformer"):
        run.config.fitted(digits().info)


def test_a_pack_holds_one_trunk_and_is_sized_by_its_activations():
    assert pack_of("l2p", tasks=0).model.weights.shape == (2, 6 * 65)  # the head alone
    pack = pack_of("l2p", tasks=0, length=20)
    batch, kept = next(pack.stream.in_order(0, limit=24)), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        loss = pack.method.loss(batch)
    config = make_run(
        SPLIT | VIT | {"method.name": "l2p", "method.length": 20, "train.batch_size": 480}
    ).config
    assert loss.requires_grad
    assert 1 < run_bytes(config, digits().info) / (sum(kept.values()) / 2 * 20) < 3
    assert pack_size(config, digits().info, gpu_bytes=2**31) == 6  # recording keeps them twice


def test_doctor_skips_them_without_timm(monkeypatch):
    monkeypatch.setattr(diagnosis, "find_spec", lambda name: None)
    monkeypatch.setattr(diagnosis, "_differences", lambda changes, device: (0, 0))
    outcomes = {each.subject: each.outcome for each in diagnosis.prove(CPU)}
    assert {name for name in built_in_methods() if outcomes[name] == "skipped"} == {
        *("l2p", "dualprompt", "coda_prompt", "aper", "ranpac_adapter"),
        *("ease", "olora", "inflora", "sd_lora", "merge"),
    }
