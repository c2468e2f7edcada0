"""`bertkit serve`. Every server here is the test's own, on the loopback."""

import asyncio
import concurrent.futures
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading

import httpx
import numpy as np
import prometheus_client
import pytest
from helpers import ROOT, TOPICS, refusal

import bertkit
from bertkit.runtime.server import batching, command
from bertkit.runtime.server.responses import Refusal

TEXTS = [text for text, _ in TOPICS]
NAMES = ("topics", "reranker", "vectors", "tags", "answers")


@contextlib.contextmanager
def serving(*arguments, module="bertkit.runtime", key=""):
    words = [sys.executable, "-m", module, "serve", "--port=0", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    env = os.environ | {"BERTKIT_API_KEY": key}
    with subprocess.Popen(words, cwd=ROOT, env=env, **pipes) as process:
        try:
            first = process.stdout.readline()
            assert " at http://127.0.0.1:" in first, first + process.stdout.read()
            with httpx.Client(base_url=first.split()[-1], trust_env=False, timeout=60) as client:
                client.process, client.url = process, first.split()[-1]
                yield client
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(random_export):
    with serving(*map(random_export, NAMES), "--max_texts=30") as client:
        yield client


@pytest.fixture(scope="module")
def models(random_export):
    return {name: bertkit.load(random_export(name)) for name in NAMES}


def post(server, route, **body):
    response = server.post(route, json=body)
    assert response.status_code == 200, response.text
    return response.json()


@pytest.mark.slow
def test_every_route_gives_its_predictors_answer(server, models):
    vectors = models["vectors"].encode(TEXTS)
    np.testing.assert_allclose(
        post(server, "/embed", inputs=TEXTS, normalize=False), vectors, 0, 1e-5
    )
    (cut,) = post(server, "/embed", inputs=TEXTS[0], dimensions=4)
    assert cut == pytest.approx(vectors[0, :4] / np.linalg.norm(vectors[0, :4]), abs=1e-5)

    expected = models["topics"](long := TEXTS[0] * 9)
    best, *others = post(server, "/predict", inputs=long, model="topics")
    facts = {"is_sure": expected.is_sure, "novelty": None, "truncated": True}
    assert best == {"label": expected.label, "score": pytest.approx(expected.probability), **facts}
    assert len(others) == 2
    assert len(post(server, "/predict", inputs=[["a"], ["b"]], model="topics")) == 2
    (pair,) = post(server, "/predict", inputs=["a", "b"], model="reranker")
    assert pair["score"] == pytest.approx(models["reranker"]("a", "b").score)

    hits = post(server, "/rerank", query="river", texts=TEXTS, return_text=True)
    ranked = models["reranker"].rank("river", TEXTS)
    assert [(h["index"], h["text"]) for h in hits] == [(r.index, TEXTS[r.index]) for r in ranked]
    found = post(server, "/entities", inputs=TEXTS[0])
    entities = models["tags"](TEXTS[0])
    assert entities and [(e["text"], e["type"]) for e in found] == [
        (e.text, e.type) for e in entities
    ]
    question = {"question": "Who?", "context": TEXTS[0]}
    answer = pytest.approx(vars(models["answers"](**question)))
    assert post(server, "/answer", inputs=question) == answer
    assert post(server, "/run", inputs=question, model="answers") == answer

    assert [model["name"] for model in server.get("/info").json()["models"]] == [*NAMES]
    assert 'route="/rerank",status="200"' in server.get("/metrics").text
    assert "/entities" in server.get("/openapi.json").json()["paths"]
    assert server.get("/health").status_code == 200


@pytest.mark.slow
def test_the_official_clients(server, models):
    import openai
    from huggingface_hub import InferenceClient

    vectors = models["vectors"].encode(TEXTS, normalize_embeddings=True)
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
    reply = client.embeddings.create(input=TEXTS, model="vectors")
    np.testing.assert_allclose([one.embedding for one in reply.data], vectors, atol=1e-5)
    assert client.embeddings.create(input="a", model="vectors").usage.prompt_tokens == 3

    hub = {name: InferenceClient(f"{server.url}/models/{name}", token="unused") for name in NAMES}
    text = TEXTS[0]
    np.testing.assert_allclose(hub["vectors"].feature_extraction(text), vectors[:1], atol=1e-5)
    best, _ = hub["topics"].text_classification(text, top_k=2)
    assert best.label == models["topics"](text).label
    words = [one.word for one in hub["tags"].token_classification(text)]
    assert words == [entity.text for entity in models["tags"](text)]
    answer = hub["answers"].question_answering("Who?", text).answer
    assert answer == models["answers"]("Who?", text).answer


@pytest.mark.slow
def test_bad_requests_fail_alone_among_good_ones(server, models):
    topics = {"model": "topics"}
    cases = [
        ("/embed", {"inputs": []}, 400),
        ("/embed", {"inputs": "a" * 2_000_001}, 413),
        ("/embed", {"inputs": "a" * 100_001}, 422),
        ("/embed", {"inputs": ["a"] * 31}, 422),
        ("/embed", {"inputs": [1, 2]}, 422),
        ("/embed", {"inputs": "a", "prompt_name": "poem"}, 422),
        ("/embed", {"inputs": "a", "dimensions": 9999}, 422),
        ("/embed", {"inputs": "a", "normalise": False}, 422),
        ("/embed", {"inputs": "a " * 99, "truncate": False}, 422),
        ("/embed", {"inputs": "a", "model": "/etc"}, 404),
        ("/embed", {"inputs": "a", **topics}, 422),
        ("/predict", {"inputs": "a"}, 422),
        ("/predict", {"inputs": ["a", "b"], **topics}, 422),
        ("/predict", {"inputs": [["a"], ["a", "b"]], **topics}, 422),
        ("/run", {"inputs": {"text": ["a"]}, **topics}, 422),
        ("/models/topics", {"inputs": {"text": 1}}, 422),
        ("/entities", {"inputs": "\ud800", "\ud800": 1}, 422),
        ("/nowhere", {}, 404),
    ]
    bodies = [(route, json.dumps(body), status) for route, body, status in cases]
    bodies += [("/embed", body, 422) for body in ("", "{", "[]", "null")]
    bodies += [("/embed", body, 400) for body in ("[" * 100_000, b'"\xff"')]

    def bad(route, content, status):
        response = server.post(route, content=content, headers={"content-type": "application/json"})
        assert (response.status_code, [*response.json()]) == (status, ["error", "error_type"]), (
            content[:60]
        )

    def good(text):
        return post(server, "/predict", inputs=text, **topics)[0]["score"]

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        refused, scores = pool.map(bad, *zip(*bodies, strict=True)), pool.map(good, TEXTS * 8)
        assert len([*refused]) == len(bodies)
        expected = [result.probability for result in models["topics"](TEXTS * 8)]
        assert [*scores] == pytest.approx(expected, abs=1e-5)
    halves = json.dumps({"query": "a", "texts": ["\ud83d"], "return_text": True})
    reply = server.post("/rerank", content=halves, headers={"content-type": "application/json"})
    assert reply.json()[0]["text"] == "?"
    ((pair,),) = post(server, "/models/reranker", inputs={"text_pair": "river", "text": "a"})
    assert pair["score"] == pytest.approx(models["reranker"]("a", "river").score)
    chunks = (b" " * 100_000 for _ in range(21))  # which have no Content-Length
    assert server.post("/embed", content=chunks).status_code == 413
    assert server.get("/info", headers={"host": "rebound.example"}).status_code == 403


@pytest.mark.slow
def test_a_key_a_full_queue_and_sigterm_with_a_checkpoint(random_export):
    body, key = b'{"inputs": "a secret text"}', {"authorization": "Bearer sesame"}
    model = random_export("vectors").with_name("model")
    with serving(model, "--max_requests=1", module="bertkit", key="sesame") as server:
        for wrong in ({}, {"authorization": "Bearer sesam"}):
            assert server.post("/embed", json={"inputs": "a"}, headers=wrong).status_code == 401
        assert [server.get(path).status_code for path in ("/health", "/metrics")] == [200, 401]
        reply = server.post("/v1/embeddings", json={"input": "a"}, headers=key).json()
        assert (reply["model"], reply["usage"]["total_tokens"]) == ("vectors", 3)

        with socket.create_connection(("127.0.0.1", server.base_url.port)) as slow:
            slow.sendall(
                b"POST /embed HTTP/1.1\r\nAuthorization: Bearer sesame\r\nExpect: 100-continue\r\n"
                b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
            )
            assert b"100 Continue" in slow.recv(999)
            assert server.post("/embed", json={"inputs": "a"}, headers=key).status_code == 429
            server.process.send_signal(signal.SIGTERM)
            with pytest.raises(subprocess.TimeoutExpired):
                server.process.wait(0.5)
            slow.sendall(body)
            assert b"200 OK" in slow.recv(999)
        assert (server.process.wait(60), server.process.stdout.read()) == (0, "")


def test_what_is_refused_before_any_model_loads(closed_port, monkeypatch):
    monkeypatch.delenv("BERTKIT_API_KEY", raising=False)
    assert "BERTKIT_API_KEY" in refusal("serve", "model", host="0.0.0.0")
    assert "Cannot listen" in refusal("serve", "model", port=closed_port)
    assert "NAME=" in refusal("serve", "a/ner", "b/ner/model")
    assert command.by_name(["out/ner/", "x=org/name"]) == {"ner": "out/ner/", "x": "org/name"}


def test_waiting_requests_share_a_batch_and_pass_a_long_one():
    calls, gate = [], threading.Event()

    def shout(texts):
        calls.append(texts)
        if len(texts[0]) > 100:
            assert gate.wait(60)
        if "bad" in texts:
            raise ValueError("bad")
        return [text.upper() for text in texts]

    async def requests():
        batcher = batching.Batcher(prometheus_client.Histogram("sizes", "", registry=None))

        def send(*texts):
            return [asyncio.ensure_future(batcher.run(0, shout, [(text,)])) for text in texts]

        (long,) = send("x" * 9999)
        assert await asyncio.gather(*send("a", "b")) == [["A"], ["B"]] and ["a", "b"] in calls
        good, bad = await asyncio.gather(*send("c", "bad"), return_exceptions=True)
        assert good == ["C"] and isinstance(bad, ValueError)
        *abandoned, one_too_many = send(*["y" * 9999] * batching.MAX_LONG_REQUESTS)
        with pytest.raises(Refusal, match="long requests are waiting"):
            await one_too_many
        for request in abandoned:
            request.cancel()
        await asyncio.wait(abandoned)
        assert not long.done()
        gate.set()
        assert await long == ["X" * 9999] and ["y" * 9999] not in calls

    asyncio.run(requests())


@pytest.mark.slow
def test_the_page_in_a_browser(server, models):
    if not (browser := shutil.which("chromium")):
        pytest.skip("It needs chromium.")
    from playwright.sync_api import expect, sync_playwright

    text, fetched = "😀 The <img src=x onerror=alert(1)> river <b>rises</b>.", []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page()
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(server.url)

        def marks_for(model, **inputs):
            page.select_option("select", model)
            for name, value in inputs.items():
                page.fill(f"textarea[name={name}]", value)
            page.click("button")
            expect(page.locator("#result mark").first).to_be_visible(timeout=30_000)
            assert not page.locator("#result img, #result b").count()
            return page.eval_on_selector_all("mark", "all => all.map(m => m.firstChild.data)")

        assert marks_for("topics", text=text) == [w.text for w in models["topics"].explain(text)]
        assert page.locator("progress").count() == 3
        assert marks_for("tags", text=text) == [entity.text for entity in models["tags"](text)]
        answer = models["answers"]("Who?", text).answer
        assert marks_for("answers", question="Who?", context=text) == [answer]
    assert all(url.startswith(server.url) for url in fetched)
