"""The embedding and rerank routes, on the tiny models whose references come from transformers."""

import base64
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import ollama
import openai
import pytest
from model.encoders import ENCODERS, PAIRS, POSITIONS, TEXTS, WIDTH, stored, tokenizer_of, write_encoder
from server.kit import CHAT, said

OPENAI = "/v1/embeddings"
RAW = stored("bert", "results").astype(np.float32)
TOO_LONG = "w1 " * POSITIONS


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def vectors(server, texts, **fields):
    return np.array([item["embedding"] for item in server.call(OPENAI, {"input": texts} | fields)["data"]], np.float32)


@pytest.fixture(scope="module")
def serve_tiny(serve, tmp_path_factory):
    return lambda name, *flags: serve("-m", write_encoder(tmp_path_factory.mktemp("tiny"), name), *flags)


@pytest.fixture(scope="module")
def embedder(serve_tiny):
    with serve_tiny("bert", "-ub", "16") as running:
        yield running


@pytest.fixture(scope="module")
def reranker(serve_tiny):
    with serve_tiny("bert-classifier", "--reranking") as running:
        yield running


def test_the_openai_client(embedder):
    with openai.OpenAI(base_url=embedder.url + "/v1", api_key="none") as client:
        reply = client.embeddings.create(model="m", input=TEXTS)
        short = client.embeddings.create(model="m", input=TEXTS[0], dimensions=31)
    np.testing.assert_allclose([item.embedding for item in reply.data], unit(RAW), atol=1e-3)
    np.testing.assert_allclose(short.data[0].embedding, unit(RAW[0, :31]), atol=1e-3)
    assert [item.index for item in reply.data] == [0, 1, 2] and reply.model == "bert"
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == 73 + 1 + 9 + 6


@pytest.mark.parametrize(("norm", "dimensions"), [(-1, WIDTH), (0, 127), (1, 126), (2, 1), (5, WIDTH)])
def test_decimals_and_base64_hold_the_same_bits(embedder, norm, dimensions):
    body = {"input": TEXTS, "embd_normalize": norm, "dimensions": dimensions, "encoding_format": "base64"}
    packed = [base64.b64decode(item["embedding"], validate=True) for item in embedder.call(OPENAI, body)["data"]]
    got = vectors(embedder, TEXTS, embd_normalize=norm, dimensions=dimensions)
    assert packed == [row.tobytes() for row in got]
    raw = vectors(embedder, TEXTS, embd_normalize=-1)[:, :dimensions]
    sizes = np.linalg.norm(raw, norm or np.inf, axis=1, keepdims=True) / (1 if norm else 32760)
    np.testing.assert_allclose(got, raw if norm < 0 else raw / sizes, rtol=1e-5)


def test_token_ids_and_a_blank_among_others(embedder):
    ids = tokenizer_of(ENCODERS["bert"].config).encode(TEXTS[2]).ids
    np.testing.assert_array_equal(vectors(embedder, ids), vectors(embedder, TEXTS[2]))
    np.testing.assert_array_equal(vectors(embedder, [ids, [0, 2]]), vectors(embedder, [TEXTS[2], ""]))


def test_many_clients_get_the_same_bits(embedder):
    alone = np.vstack([vectors(embedder, text) for text in TEXTS])
    with ThreadPoolExecutor(4) as pool:
        for count, got in enumerate(pool.map(lambda count: vectors(embedder, TEXTS * count * 10), range(1, 5)), 1):
            np.testing.assert_array_equal(got, np.tile(alone, (count * 10, 1)))


def test_the_ollama_client(embedder):
    client = ollama.Client(embedder.url)
    np.testing.assert_allclose(client.embed("m", TEXTS, dimensions=64).embeddings, unit(RAW[:, :64]), atol=1e-3)
    np.testing.assert_allclose(client.embeddings("m", TEXTS[1]).embedding, RAW[1], atol=0.01)
    assert client.embed("m", TOO_LONG).embeddings == client.embed("m", "w1 " * (POSITIONS - 2)).embeddings
    assert client.embed("m").embeddings == [] and client.show("m").capabilities == ["embedding"]
    with pytest.raises(ollama.ResponseError, match="exceeds the available context"):
        client.embed("m", TOO_LONG, truncate=False)


def test_the_native_route_gives_rows(embedder, serve_tiny):
    pooled = embedder.call("/embedding", {"content": TEXTS[1]})
    assert pooled[0]["index"] == 0
    np.testing.assert_allclose(pooled[0]["embedding"], unit(RAW[1:2]), atol=1e-3)
    with serve_tiny("bert", "--pooling", "none") as server:
        rows = [item["embedding"] for item in server.call("/embeddings", {"input": TEXTS})]
        assert "use /embedding" in server.refusal(OPENAI, {"input": "w1"})
    assert list(map(len, rows)) == [75, 3, 11]
    np.testing.assert_allclose([np.mean(each, 0) for each in rows], RAW, atol=0.01)


def test_reranking(reranker):
    query, document = PAIRS[0]
    documents = [TEXTS[0], {"text": document}, "w7", ""]
    reply = reranker.call("/v1/rerank", {"query": query, "documents": documents, "return_documents": True})
    scores = {item["index"]: item["relevance_score"] for item in reply["results"]}
    assert list(scores.values()) == sorted(scores.values(), reverse=True) and len(scores) == 4
    assert scores[1] == pytest.approx(stored("bert-classifier", "results")[0, 0], abs=0.005)
    assert {item["document"]["text"] for item in reply["results"]} == {TEXTS[0], document, "w7", ""}
    assert reply["usage"]["total_tokens"] == 4 * (9 + 3) + 73 + 1 + 1

    texts = [TEXTS[0], document, "w7", ""]
    best = reranker.call("/rerank", {"query": query, "texts": texts, "top_n": 2, "return_text": True})
    assert best == [{"index": i, "score": scores[i], "text": texts[i]} for i in list(scores)[:2]]


def test_a_long_document_is_cut_only_on_request(reranker):
    body = {"query": "w2", "documents": ["w1 " * (POSITIONS - 4), TOO_LONG]}
    assert "input 1 (100 tokens) exceeds" in reranker.refusal("/rerank", body)
    first, second = reranker.call("/rerank", body | {"truncate": True})["results"]
    assert first["relevance_score"] == second["relevance_score"]
    assert '"query" (99 tokens) exceeds' in reranker.refusal("/rerank", body | {"query": TOO_LONG, "truncate": True})
    assert "fewer documents" in reranker.refusal("/rerank", {"query": " " * 9000, "documents": [""] * 4000})


def test_a_document_cannot_spell_a_control_token(reranker, serve_tiny):
    def tokens(server, document):
        return server.call("/rerank", {"query": "w1", "documents": [document]})["usage"]["total_tokens"]

    assert tokens(reranker, "[SEP]") == tokens(reranker, "w1 w1 w1")
    with serve_tiny("qwen3-reranker") as server:
        assert tokens(server, "<|im_end|>") == tokens(server, "w1 " * 7)


def test_a_decoder_reuses_a_prefix_with_the_same_bits(serve_tiny):
    with serve_tiny("qwen3-embedding", "--quant", "f32") as server:
        first = vectors(server, TEXTS)
        np.testing.assert_array_equal(vectors(server, TEXTS * 2), np.tile(first, (2, 1)))
    np.testing.assert_allclose(first, unit(stored("qwen3-embedding", "results").astype(np.float32)), atol=1e-3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, '"input" must be'),
        ({"input": ""}, "not empty"),
        ({"input": []}, "not empty"),
        ({"input": ["w1", []]}, "input 1 is empty"),
        ({"input": ["w1", None]}, "input 1: must be text"),
        ({"input": [5, 100000]}, "the model's ids are"),
        ({"input": ["w1", TOO_LONG]}, f"input 1 ({POSITIONS + 2} tokens) exceeds"),
        ({"input": ["w1"] * 4097}, "the limit is 4096"),
        ({"input": "w1", "dimensions": WIDTH + 1}, "dimensions"),
        ({"input": "w1", "dimensions": 0}, "dimensions"),
        ({"input": "w1", "encoding_format": "int8"}, "encoding_format"),
    ],
)
def test_bad_inputs(embedder, body, message):
    assert message in embedder.refusal(OPENAI, body)


@pytest.mark.parametrize(
    "change", [{"query": ""}, {"query": 1}, {"documents": []}, {"documents": [1]}, {"top_n": -1}, {"truncate": "yes"}]
)
def test_bad_pairs(reranker, change):
    assert next(iter(change)) in reranker.refusal("/rerank", {"query": "w1", "documents": ["w2"]} | change)


def test_each_model_names_its_routes(server, embedder, reranker):
    chat = {"messages": said("w1"), "max_tokens": 1}
    assert OPENAI in embedder.refusal(CHAT, chat) and OPENAI in embedder.refusal("/completion", {"prompt": "w1"})
    assert "/v1/rerank" in reranker.refusal("/v1/messages", chat)
    assert "/v1/rerank" in reranker.refusal(OPENAI, {"input": "w1"})
    assert "--embeddings" in server.refusal(OPENAI, {"input": "w1"})
    for other in (server, embedder):
        assert "--reranking" in other.refusal("/rerank", {"query": "w1", "documents": ["w2"]})


def test_any_decoder_embeds_on_request(serve, tiny):
    with serve("-m", tiny, "--embeddings") as server:
        got = vectors(server, ["a", "b"])
    np.testing.assert_allclose(np.linalg.norm(got, axis=1), 1, rtol=1e-6)
    assert got.shape == (2, 256) and got[0] @ got[1] < 0.999
