"""Each model's own maths beside a dense computation."""

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

from recray.graph.models.graphda import LINKS, rebuilt
from tests.graph.toy import EDGES, EVENTS, EXTRAS, ITEM_TEXT, PROFILED_USERS, USER_TEXT, USERS, training
from tests.plain import dense_operator, normalised, plain_info_nce, same

OPERATOR = dense_operator(EVENTS.matrix)
ALL = torch.arange(140)
TEXT = torch.tensor(np.vstack([USER_TEXT * (USERS < PROFILED_USERS)[:, None], ITEM_TEXT]))


def model_and_batch(variant, **changes):
    model = training(variant, contrast_block=4096, **changes).model
    return model, next(iter(model.batches()))


def layer_mean(operator, table):
    return (table + operator @ table + operator @ operator @ table) / 3


def plain_bpr(nodes, batch):
    return -functional.logsigmoid((nodes[batch.user] * (nodes[batch.liked] - nodes[batch.other])).sum(1)).mean()


def by_side(first, second, batch, temperature):
    sides = batch.anchors[batch.anchors < 80], batch.anchors[batch.anchors >= 80]
    return sum(plain_info_nce(first[side], second[side], temperature) for side in sides)


def test_mf_and_lightgcn():
    for name, encode in (("mf", lambda table: table), ("lightgcn", lambda table: layer_mean(OPERATOR, table))):
        model, batch = model_and_batch(name, l2=0)
        same(model.loss(batch), plain_bpr(encode(model.table), batch), model.table)


def test_votegcl():
    model, batch = model_and_batch("votegcl", cl_weight=0.3, l2=0)
    augmented = layer_mean(dense_operator(EVENTS.matrix.maximum(EDGES.matrix)), model.table)
    contrast = plain_info_nce(augmented[batch.anchors], layer_mean(OPERATOR, model.table)[batch.anchors], 0.2)
    same(model.loss(batch), plain_bpr(augmented, batch) + 0.3 * contrast, model.table)


@pytest.mark.parametrize("rounds", [1, 6, 64])
def test_smoothing_averages_the_start_over_the_graph_with_its_added_edges(rounds):
    noise, found = (training("votegcl", smoothing=n).model.table.detach() for n in (0, rounds))
    step = (torch.eye(140) + dense_operator(EVENTS.matrix.maximum(EDGES.matrix))) / 2
    expected = torch.linalg.matrix_power(step, rounds) @ noise
    torch.testing.assert_close(found, expected * 0.2 * 140**0.5 / expected.norm(), atol=1e-5, rtol=1e-3)


def test_the_served_graph_and_the_readout_are_settings():
    model, _ = model_and_batch("votegcl", served_graph="observed", readout="last")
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
    nodes, expected = np.vstack([USER_TEXT, ITEM_TEXT]), np.zeros((140, 140))
    scores = nodes @ nodes.T - np.diag(np.full(140, np.inf))
    for node in range(140):
        for side in (np.arange(80), np.arange(80, 140)):
            expected[node, side[np.argsort(-scores[node, side])[:LINKS]]] = 1
    np.testing.assert_array_equal(rebuilt(USER_TEXT, ITEM_TEXT).toarray(), np.maximum(expected, expected.T))


def test_graphaug(monkeypatch):
    model, batch = model_and_batch("graphaug")
    monkeypatch.setattr("recray.graph.models.graphaug.BOTTLENECK", 0.01)  # large enough for an error to show
    torch.nn.init.normal_(model.mix)
    users, items = (torch.tensor(ends).long() for ends in EVENTS.matrix.nonzero())
    items += 80

    def mixed(operator):
        powers = torch.stack([model.table, operator @ model.table, operator @ operator @ model.table])
        return (model.mix.softmax(0)[:, None] * powers).sum(0)

    def drawn_view(logits):
        uniform = torch.rand(len(logits))
        weights = torch.sigmoid(logits + uniform.log() - (1 - uniform).log())
        kept = torch.zeros(140, 140).index_put((users, items), torch.where(weights > 0.2, weights, 0))
        return mixed(OPERATOR * (kept + kept.T))

    clean = mixed(OPERATOR)
    hidden = model.node_part(clean.detach()[users]) + model.node_part(clean.detach()[items])
    logits = model.edge_part(hidden.relu())[:, 0]
    torch.manual_seed(1)
    first, second = drawn_view(logits), drawn_view(logits)
    centre, spread = ((first + second) / 2)[batch.anchors].chunk(2, dim=1)
    divergence = kl_divergence(Normal(centre, functional.softplus(spread)), Normal(0, 1)).sum(1).mean()
    expected = plain_bpr(clean, batch) + 0.1 * by_side(first, second, batch, 0.9) + 0.01 * divergence
    torch.manual_seed(1)
    same(model.loss(batch), expected, *model.parameters())


def test_rlmrec_contrasts_the_anchors_that_have_a_profile():
    model, batch = model_and_batch("rlmrec")
    nodes = layer_mean(OPERATOR, model.table)
    known = batch.anchors[TEXT[batch.anchors].any(1)]
    assert len(known) < len(batch.anchors)
    contrast = plain_info_nce(nodes[known], model.mapping(TEXT[known]), 0.2)
    same(model.loss(batch), plain_bpr(nodes, batch) + 0.01 * contrast, *model.parameters())


def test_rlmrec_gen_rebuilds_the_profiles_of_the_masked_anchors():
    model, batch = model_and_batch("rlmrec-gen", dropout=0.4)
    nodes = layer_mean(OPERATOR, model.table * ~batch.masked + model.mask * batch.masked)
    known = batch.anchors[batch.masked[batch.anchors, 0] & TEXT[batch.anchors].any(1)]
    contrast = plain_info_nce(model.mapping(nodes[known]), TEXT[known], 0.2)
    same(model.loss(batch), plain_bpr(nodes, batch) + 0.1 * contrast, *model.parameters())


def test_kar():
    model, _ = model_and_batch("kar")
    found, graphs_part = model.encode(model.graph, ALL), layer_mean(OPERATOR, model.table)
    for node, side, experts in ((3, 0, [0, 1, 2, 3, 4, 5, 6]), (90, 1, [0, 1, 7, 8, 9, 10, 11])):
        gates = model.gates[side](TEXT[node]).softmax(0)
        mixed = sum(gate * model.experts[at](TEXT[node]) for gate, at in zip(gates, experts, strict=True))
        same(found[node], graphs_part[node] + mixed, model.table)
    same(found[PROFILED_USERS], graphs_part[PROFILED_USERS], model.table)


def test_llmrec():
    model, batch = model_and_batch("llmrec")
    text = functional.normalize(layer_mean(OPERATOR, model.projection(TEXT)))
    nodes = layer_mean(OPERATOR, model.table) + 0.2 * text
    torch.manual_seed(1)
    drawn = EXTRAS["triples"][torch.randperm(80)[:13].numpy()]  # a tenth of the batch of 128
    losses = [-functional.logsigmoid(nodes[u] @ (nodes[80 + liked] - nodes[80 + other])) for u, liked, other in drawn]
    expected = plain_bpr(nodes, batch) + sum(sorted(losses)[-4:]) / 128
    torch.manual_seed(1)
    same(model.loss(batch), expected, *model.parameters())


UNEVEN = EVENTS.where(EVENTS.steps_back <= EVENTS.users % 8)


def history(model, user):
    return torch.tensor(model.data.local[UNEVEN.items[UNEVEN.indptr[user] : UNEVEN.indptr[user + 1]]])


def test_sasrec_predicts_each_step_from_the_steps_before_it():
    model, batch = model_and_batch("sasrec", events=UNEVEN, dim=8, dropout=0, max_length=5)
    losses = []
    for user in USERS:
        items = history(model, user)[-6:]
        for step in range(1, len(items)):
            state = model.encoder(model.table[items[None, :step]])[0, -1]
            losses.append(functional.cross_entropy(model.table @ state, items[step]))
    same(model.loss(batch), torch.stack(losses).mean(), model.table)
    same(sum(map(model.loss, model.split(batch, 3))), model.loss(batch), model.table)


@pytest.mark.parametrize("layers", [0, 1, 3])
def test_sasrecs_scorer_in_numpy_gives_the_states_of_torchs_encoder(layers):
    model = training("sasrec", events=UNEVEN, layers=layers, max_length=5).model.eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(std=0.5)
        expected = [model.encoder(model.table[history(model, user)[None, -5:]])[0, -1] for user in USERS]
        found = model.scorer().query_vectors(UNEVEN.queries(USERS))
        np.testing.assert_allclose(found, torch.stack(expected), atol=1e-4)
        assert not model.scorer().query_vectors(UNEVEN.queries(USERS).latest(0)).any()
