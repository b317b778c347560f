"""The HTTP interface and a replica, joined in this process."""

import asyncio
import json
import shutil
import threading

import httpx
import pytest
from fastapi.testclient import TestClient

import recray
from recray.serving import batching, schemas
from recray.serving.answering import LlmAccess
from recray.serving.batching import Call
from recray.serving.http import create_app, token_for
from recray.serving.replica import ModelReplica
from tests.serving.shop import ONCE, after


def client_of(replica, token=None):
    async def backend(calls):
        return replica.answer(calls)

    return TestClient(create_app(backend, lanes=1, token=token))


def pairs(rows):
    return [(row["user"], row["item"], row["rank"]) for row in rows]


def top(client, user="u5"):
    return [row["item"] for row in client.post("/recommend", json={"users": [user]}).json()["recommendations"]]


@pytest.fixture(scope="module")
def replica(trained, tmp_path_factory):
    return ModelReplica(trained("repeats").out, tmp_path_factory.mktemp("cache"), LlmAccess())


@pytest.fixture(scope="module")
def client(replica):
    return client_of(replica)


REQUESTS = [
    {"users": ["u5", "007"], "k": 3},
    {"users": ["u6", "stranger"], "k": 3},
    {"users": ["u5"], "events": {"u5": ["i2", "i6"]}, "k": 3},
    {"users": ["u7"], "events": [{"user": "u7", "item": "i2", "time": "2024-04-23 10:00:00", "rating": 5}], "k": 3},
    {"users": ["u8"], "events": ["i2"], "k": 3},
    {"users": ["u8", "u9"], "events": [], "k": 3},
    {"history": {"guest": ["i1", "i5"]}, "k": 3},
    {"basket": ["i1", "i5"], "k": 3},
    {"users": ["u5"], "basket": ["i1"], "k": 3},
    {"users": ["u5"], "where": {"brand": "Maker A", "price": "..15"}, "cap": 2, "deny": ["i9"], "explain": True},
    {"users": ["u5"], "filter_seen": True, "allow": ["i0", "i2"], "where_not": {"category": ["Toys"]}},
]


@pytest.mark.parametrize(
    ("method", "name", "body"),
    [
        *(("recommend", "recommendations", body) for body in REQUESTS),
        ("similar", "similar", {"items": ["i1", "unsold"], "k": 4, "cap": {"brand": 2}}),
        ("together", "together", {"items": ["i1", "i2"], "where": {"category": "Toys"}}),
        ("audience", "audience", {"items": ["i1"], "k": 4}),
    ],
)
def test_the_answers_are_those_of_python(client, loaded, method, name, body):
    expected = getattr(loaded("repeats"), method)(**body).to_dict("records")
    assert expected and client.post(f"/{method}", json=body).json()[name] == expected


def test_a_request_gets_the_same_answer_in_a_batch(replica):
    bodies = [*REQUESTS, {"users": ["u5"], "events": {"u6": ["i1"]}, "k": 3}]
    calls = [Call("recommend", schemas.RecommendRequest(**body).model_dump(exclude_none=True)) for body in bodies]
    for batch in (calls[:-1], calls):
        for call, reply in zip(batch, replica.answer(batch).replies, strict=True):
            [alone] = replica.answer([call]).replies
            assert reply.status == alone.status == (422 if call is calls[-1] else 200)
            together, apart = (json.loads(one.body) for one in (reply, alone))
            assert pairs(together.pop("recommendations", [])) == pairs(apart.pop("recommendations", []))
            assert together == apart


def test_unknown_visitors_get_popular_items_and_a_note(client):
    found = client.post("/recommend", json={"users": ["x", 7], "k": 1}).json()
    assert [(row["user"], row["fallback"]) for row in found["recommendations"]] == [("x", True), ("7", True)]
    assert "0 of 2" in found["notes"][0]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "users"),
        ({"users": "u5"}, "users"),
        ({"users": [None]}, "users.0"),
        ({"users": ["u5"] * 1001}, "users"),
        ({"users": ["u5"], "k": 0}, "k"),
        ({"users": ["u5"], "k": "3"}, "k"),
        ({"users": [f"u{number}" for number in range(200)], "k": 1000}, "k"),
        ({"users": ["u5"], "count": 3}, "count"),
        ({"users": ["u5"], "deny": ["x"]}, "deny"),
        ({"users": ["u5"], "where": {"colour": "red"}}, "where"),
        ({"users": ["u5"], "cap": "two"}, "cap"),
        ({"users": ["u5"], "history": {"g": ["i1"]}}, "history"),
        ({"users": ["u5", "u6"], "basket": ["i1"]}, "basket"),
        ({"history": "log.csv"}, "history"),
        ({"events": [{"user": "u5", "item": "i1", "time": "soon"}]}, "events"),
        ([], "body"),
        (b"{users", "body"),
        (b'{"users": ["u5"], "k": NaN}', "k"),
        (b'{"users": ["\\ud83d"]}', "users"),
    ],
)
def test_a_bad_request_names_its_field(client, body, field):
    response = client.post("/recommend", content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == 422 and response.json()["detail"].startswith(field)


def test_a_long_body_is_refused(client):
    assert client.post("/recommend", content=b" " * (schemas.MAX_BODY_BYTES + 1)).status_code == 413


def test_health_metrics_and_the_openapi_page(replica):
    client = client_of(replica)
    client.post("/recommend", json={"users": ["stranger"]})
    assert client.get("/health").json()["model"]["users"] == 120
    metrics = client.get("/metrics").text
    assert 'recray_requests_total{path="/recommend",status="200"} 1.0' in metrics
    assert "recray_fallback_users_total 1.0" in metrics
    assert {"/recommend", "/similar", "/together", "/audience"} < set(client.get("/openapi.json").json()["paths"])
    assert client.get("/docs").status_code == 200


def test_only_loopback_goes_without_a_token(replica, monkeypatch):
    monkeypatch.delenv("RECRAY_SERVE_TOKEN", raising=False)
    assert [token_for(host) for host in ("127.0.0.1", "::1", "localhost")] == [None] * 3
    for host in ("0.0.0.0", "::", "", "shop.example", None):
        with pytest.raises(recray.InputError, match="RECRAY_SERVE_TOKEN"):
            token_for(host)
    monkeypatch.setenv("RECRAY_SERVE_TOKEN", "right")
    client = client_of(replica, token_for("0.0.0.0"))
    headers = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer right"}]
    statuses = [client.post("/recommend", json={"users": ["u5"]}, headers=given).status_code for given in headers]
    assert statuses == [401, 401, 200]
    assert (client.get("/metrics").status_code, client.get("/health").status_code) == (401, 200)


def test_waiting_requests_are_batched_and_too_many_are_turned_away(replica, monkeypatch):
    monkeypatch.setattr(batching, "MAX_WAITING", 5)
    sizes = []

    async def scenario():
        free = asyncio.Event()

        async def busy(calls):
            sizes.append(len(calls))
            await free.wait()
            return replica.answer(calls)

        transport = httpx.ASGITransport(create_app(busy, lanes=1, token=None))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:

            def ask():
                return asyncio.create_task(client.post("/recommend", json={"users": ["u5"]}))

            first = ask()
            while not sizes:
                await asyncio.sleep(0)
            others = [ask() for _ in range(6)]
            [refused], _ = await asyncio.wait(others, return_when=asyncio.FIRST_COMPLETED)
            assert (refused.result().status_code, refused.result().headers["Retry-After"]) == (503, "1")
            free.set()
            return sorted(response.status_code for response in await asyncio.gather(first, *others))

    assert (asyncio.run(scenario()), sizes) == ([200] * 6 + [503], [1, 5])


def test_no_replica_means_503():
    async def gone(calls):
        raise ConnectionError

    client = TestClient(create_app(gone, lanes=1, token=None))
    assert client.post("/recommend", json={"users": ["u5"]}).status_code == client.get("/health").status_code == 503


def test_a_new_model_is_taken_up_and_a_damaged_one_is_not(copied, tmp_path):
    folder = copied("graph")
    replica = ModelReplica(folder, tmp_path / "cache", LlmAccess())
    client = client_of(replica)
    old, old_version = top(client), client.get("/health").json()["model"]["version"]
    recray.update(folder, after(ONCE))
    new = recray.load(folder).recommend("u5")["item"].tolist()
    assert top(client) == old != new

    file = next(folder.glob("*.histories.safetensors"))
    whole = file.read_bytes()
    file.write_bytes(whole[:-100] + bytes(100))
    replica.refresh()
    assert top(client) == old and client.get("/health").json()["newer_model_refused"]
    assert top(client_of(ModelReplica(folder, tmp_path / "cache", LlmAccess()))) == old  # a replica that restarts

    file.write_bytes(whole)
    replica.refresh()
    health = client.get("/health").json()
    assert top(client) == new and health["model"]["version"] != old_version and not health["newer_model_refused"]
    shutil.rmtree(folder)
    replica.refresh()
    assert top(client) == new


def test_a_slow_llm_is_not_waited_for(with_llm, server, loaded, tmp_path):
    released = threading.Event()
    server.fault = lambda body: released.wait() and None
    try:
        client = client_of(ModelReplica(with_llm(url=[server.url]), tmp_path / "cache", LlmAccess(timeout=0.2)))
        found = client.post("/recommend", json={"users": ["u5"]}).json()
    finally:
        released.set()
    assert [row["item"] for row in found["recommendations"]] == loaded("ranker").recommend("u5")["item"].tolist()
    assert "took more than 0.2 s" in found["notes"][0]
    assert "recray_llm_skipped_users_total 1.0" in client.get("/metrics").text
