"""One contract for every model, then each model's own maths beside a dense computation."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from recray.base import codec
from recray.data.interactions import Interactions
from recray.graph.losses import Shard
from recray.graph.model import FitData
from recray.graph.models import MODELS, model_class
from recray.graph.models.graphda import LINKS, rebuilt
from recray.graph.models.profiled import Profiles
from recray.graph.settings import ModelSettings
from recray.models.scorer import Embeddings, Rules
from recray.training.loop import Training
from tests.plain import dense_operator, normalised, plain_info_nce, same
from tests.support import planted

EVENTS = planted()
USERS, ITEMS = np.arange(80), np.arange(60)
EDGES = Interactions.of_pairs(USERS[:20], USERS[:20] % 4 + 4 * (USERS[:20] % 15), 80, 60)
GROUP = [
    (np.eye(4)[ids % 4] + np.random.default_rng(0).normal(0, 0.1, (len(ids), 4))).astype("f4") for ids in (USERS, ITEMS)
]
EXTRAS = {
    "profiles": Profiles(*GROUP),
    "factors": Profiles(*GROUP),
    "triples": np.column_stack([USERS, USERS % 4, (USERS + 1) % 4]),
    "teacher": Embeddings(GROUP[1], np.ones(60, bool), GROUP[0]),
}
VARIANTS = {name: {"name": name} for name in MODELS}
VARIANTS |= {f"votegcl over {name}": {"backbone": name} for name in ("lightgcn", "ngcf", "xsimgcl")}
VARIANTS["from outside"] = {"name": "recray.graph.models.mf:MF"}


def training(variant, targets=None, length=None, events=EVENTS, **changes):
    settings = ModelSettings(
        **{"dim": 16, "epochs": 25, "batch_size": 128, "patience": None} | VARIANTS[variant] | changes
    )
    return Training(
        FitData(events, EDGES if settings.name == "votegcl" else None, EXTRAS), settings, 0, targets, length
    )


def finish(run):
    while not run.done:
        run.step()
    return run.result()


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_finds_the_planted_groups_and_survives_saving(variant):
    rate = 2 * ModelSettings(**VARIANTS[variant]).learning_rate
    scorer, queries = finish(training(variant, learning_rate=rate)).scorer, EVENTS.queries(USERS)
    top = scorer.top(queries, 3, Rules.unseen(queries))
    assert (top.items % 4 == USERS[:, None] % 4).mean() > 0.6  # 0.12 by chance
    assert not EVENTS.matrix.toarray()[USERS[:, None], top.items].any()
    np.testing.assert_allclose(scorer.score(queries, top.items), top.scores, atol=1e-4)
    np.testing.assert_array_equal(
        codec.decode(codec.encode(scorer)).top(queries, 3, Rules.unseen(queries)).items, top.items
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_resumed_equals_uninterrupted(variant):
    targets = planted(length=1, seed=1)
    whole, first, second = (training(variant, targets, epochs=4, eval_every=2) for _ in range(3))
    expected = finish(whole)
    first.step(), first.step()
    second.restore(codec.decode(codec.encode(first.checkpoint())))
    assert codec.encode(finish(second)) == codec.encode(expected)
    assert [point["loss"] for point in second.curve] == [point["loss"] for point in whole.curve]


def test_it_stops_early_and_keeps_the_best_epoch():
    run = training("lightgcn", planted(length=1, seed=1), epochs=500, eval_every=1, patience=3)
    best, scores = finish(run).best_epoch, [point["criterion"] for point in run.curve]
    assert (scores[best - 1], run.epoch) == (max(scores), best + 3)


def test_a_refit_has_the_given_length_and_marks_the_items_that_it_never_saw():
    fitted = finish(training("lightgcn", length=7, events=EVENTS.where(EVENTS.items != 7)))
    assert (fitted.best_epoch, np.flatnonzero(~fitted.scorer.trained).tolist()) == (7, [7])


def model_and_batch(variant, **changes):
    model = training(variant, contrast_block=4096, **changes).model
    return model, next(iter(model.batches(Shard())))


def layer_mean(operator, table):
    return (table + operator @ table + operator @ operator @ table) / 3


def plain_bpr(nodes, batch):
    return -functional.logsigmoid((nodes[batch.user] * (nodes[batch.liked] - nodes[batch.other])).sum(1)).mean()


def by_side(first, second, batch, temperature):
    sides = batch.anchors[batch.anchors < 80], batch.anchors[batch.anchors >= 80]
    return sum(plain_info_nce(first[side], second[side], temperature) for side in sides)


OPERATOR = dense_operator(EVENTS.matrix)
ALL = torch.arange(140)


def test_mf_and_lightgcn():
    for name, encode in (("mf", lambda table: table), ("lightgcn", lambda table: layer_mean(OPERATOR, table))):
        model, batch = model_and_batch(name, l2=0)
        same(model.loss(batch), plain_bpr(encode(model.table), batch), model.table)


def test_votegcl():
    model, batch = model_and_batch("votegcl over lightgcn", cl_weight=0.3, l2=0)
    augmented = layer_mean(dense_operator(EVENTS.matrix.maximum(EDGES.matrix)), model.table)
    contrast = plain_info_nce(augmented[batch.anchors], layer_mean(OPERATOR, model.table)[batch.anchors], 0.2)
    same(model.loss(batch), plain_bpr(augmented, batch) + 0.3 * contrast, model.table)


@pytest.mark.parametrize("rounds", [1, 6, 64])
def test_smoothing_averages_the_start_over_the_graph_with_its_added_edges(rounds):
    noise, found = (training("votegcl over lightgcn", smoothing=n).model.table.detach() for n in (0, rounds))
    step = (torch.eye(140) + dense_operator(EVENTS.matrix.maximum(EDGES.matrix))) / 2
    expected = torch.linalg.matrix_power(step, rounds) @ noise
    torch.testing.assert_close(found, expected * 0.2 * 140**0.5 / expected.norm(), atol=1e-5, rtol=1e-3)


def test_the_default_schedule_learns_a_tiny_log():
    events = planted(n_users=40)
    queries, run = events.queries(USERS[:40]), Training(FitData(events), ModelSettings(dim=64), 0)
    top = finish(run).scorer.top(queries, 3, Rules.unseen(queries))
    assert (top.items % 4 == USERS[:40, None] % 4).mean() > 0.9


def test_the_served_graph_and_the_readout_are_settings():
    model, _ = model_and_batch("votegcl over lightgcn", served_graph="observed", readout="last")
    np.testing.assert_allclose(
        model.scorer().user_vectors, (OPERATOR @ OPERATOR @ model.table).detach()[:80], atol=1e-6
    )


def test_ngcf():
    model, _ = model_and_batch("ngcf", dropout=0)
    layers = [model.table]
    for plain, product in zip(model.plain, model.product, strict=True):
        own = layers[-1]
        summed = (OPERATOR + torch.eye(140)) @ own @ plain.weight.T + (OPERATOR @ own * own) @ product.weight.T
        layers.append(functional.normalize(functional.leaky_relu(summed, 0.2)))
    rows = torch.tensor([90, 3, 90, 41])
    same(model.encode(model.graph, rows), torch.cat(layers, 1)[rows], *model.parameters())


def test_sgl():
    model, batch = model_and_batch("sgl", cl_weight=0.1)
    links = [(view.hop(torch.eye(140)) > 0).float() for view in model.views]
    assert [int(link.sum()) for link in links] == [2 * 648] * 2  # nine tenths of the edges
    assert not (links[0] == links[1]).all()
    first, second = (layer_mean(normalised(link), model.table)[batch.anchors] for link in links)
    expected = plain_bpr(layer_mean(OPERATOR, model.table), batch) + 0.1 * plain_info_nce(first, second, 0.2)
    same(model.loss(batch), expected, model.table)


@pytest.mark.parametrize("name", ["simgcl", "xsimgcl"])
def test_the_noisy_models(name):
    model, batch = model_and_batch(name, cl_weight=0.1, temperature=0.2, noise=0.1)
    noises = [model.noise(ALL) for _ in range(4)]
    torch.testing.assert_close(noises[0].norm(dim=1), torch.full((140,), 0.1))
    draws = iter(noises)
    model.noise = lambda nodes: next(draws)[nodes]

    def noisy(first_noise, second_noise):
        first = OPERATOR @ model.table
        first = first + first.sign() * first_noise
        second = OPERATOR @ first
        return first, (first + second + second.sign() * second_noise) / 2

    (first_layer, view), (_, other_view) = noisy(*noises[:2]), noisy(*noises[2:])
    clean = (OPERATOR @ model.table + OPERATOR @ OPERATOR @ model.table) / 2
    scored, against = (clean, other_view) if name == "simgcl" else (view, first_layer)
    same(model.loss(batch), plain_bpr(scored, batch) + 0.1 * by_side(view, against, batch, 0.2), model.table)
    np.testing.assert_allclose(model.eval().scorer().item_vectors, clean.detach()[80:], atol=1e-6)


def test_graphda():
    nodes, expected = np.vstack(GROUP), np.zeros((140, 140))
    scores = nodes @ nodes.T - np.diag(np.full(140, np.inf))
    for node in range(140):
        for side in (np.arange(80), np.arange(80, 140)):
            expected[node, side[np.argsort(-scores[node, side])[:LINKS]]] = 1
    np.testing.assert_array_equal(rebuilt(*GROUP).toarray(), np.maximum(expected, expected.T))


def test_graphaug():
    model, batch = model_and_batch("graphaug")
    weights, adjacency = torch.rand(720, requires_grad=True), torch.zeros(140, 140)
    adjacency[model.ends] = weights
    operator = OPERATOR * (adjacency + adjacency.T)
    same(model.mix_hop(model.weighted_hop(weights)), layer_mean(operator, model.table), model.table, weights)
    model.loss(batch).backward()
    assert model.edge_part.weight.grad.abs().sum() > 0


def test_rlmrec():
    profiles = torch.tensor(np.vstack(GROUP))
    model, batch = model_and_batch("rlmrec")
    nodes = layer_mean(OPERATOR, model.table)
    contrast = plain_info_nce(nodes[batch.anchors], model.mapping(profiles[batch.anchors]), 0.2)
    same(model.loss(batch), plain_bpr(nodes, batch) + 0.01 * contrast, *model.parameters())
    model, batch = model_and_batch("rlmrec-gen")
    loss = model.loss(batch)
    nodes = layer_mean(OPERATOR, model.table * ~model.masked + model.mask * model.masked)
    masked = batch.anchors[model.masked[batch.anchors, 0]]
    same(
        loss,
        plain_bpr(nodes, batch) + 0.1 * plain_info_nce(model.mapping(nodes[masked]), profiles[masked], 0.2),
        *model.parameters(),
    )


def test_kar():
    model, _ = model_and_batch("kar")
    for node, side, experts in ((3, 0, [0, 1, 2, 3, 4, 5, 6]), (90, 1, [0, 1, 7, 8, 9, 10, 11])):
        text = torch.tensor(np.vstack(GROUP)[node])
        mixed = sum(
            weight * model.experts[at](text)
            for weight, at in zip(model.gates[side](text).softmax(0), experts, strict=True)
        )
        same(model.encode(model.graph, ALL)[node], layer_mean(OPERATOR, model.table)[node] + mixed, model.table)


def test_llmrec():
    model, _ = model_and_batch("llmrec")
    text = functional.normalize(layer_mean(OPERATOR, model.projection(torch.tensor(np.vstack(GROUP)))))
    same(model.encode(model.graph, ALL), layer_mean(OPERATOR, model.table) + 0.2 * text, *model.parameters())


def test_sasrec_predicts_each_step_from_the_steps_before_it():
    events = EVENTS.where(EVENTS.steps_back <= 2 + EVENTS.users % 6)
    model = model_class(settings := ModelSettings(name="sasrec", dim=8, dropout=0))(FitData(events), settings)
    losses = []
    for user in range(6):
        items = torch.tensor(model.data.local[events.items[events.indptr[user] : events.indptr[user + 1]]])
        for step in range(1, len(items)):
            state = model.encoder(model.table[items[None, :step]])[0, -1]
            losses.append(functional.cross_entropy(model.table @ state, items[step]))
    same(model.loss((events.queries(USERS[:6]), Shard())), torch.stack(losses).mean(), model.table)
