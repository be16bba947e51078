"""Faults that other engines have had with damaged files, long input and large sizes, and a device that fails."""

import shutil
import struct

import gguf
import numpy as np
import pytest
from server.kit import CHAT, said, wait_until

HELLO = {"prompt": "!", "temperature": 0}


def patched(model, path, after, skip, value):
    data = bytearray(model.read_bytes())
    struct.pack_into("<I", data, data.index(after) + len(after) + skip, value)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("after", "skip", "value", "words"),
    [
        (b"llama.block_count", 4, 0, "block_count"),
        (b"llama.attention.head_count", 4, 0, "head"),
        (b"token_embd.weight", 4 + 2 * 8, 4, "token_embd.weight"),  # a type that was withdrawn, with no block size
    ],
)
def test_a_zero_in_the_header_ends_the_start_with_its_name(puna, model, tmp_path, after, skip, value, words):
    damaged = patched(model, tmp_path / "damaged.gguf", after, skip, value)
    done = puna("serve", "-m", damaged, "--port", "0", check=False, timeout=20)
    assert done.returncode == 1 and words in done.err


def test_health_fails_with_the_device_and_recovers_with_it(serve, model, tmp_path):
    """The CPU reads embeddings from the file as it needs them, so a file that shrinks makes its steps fail."""
    copy = shutil.copy(model, tmp_path / "copy.gguf")
    with serve("-m", copy) as server, copy.open("r+b") as file:
        file.truncate(gguf.GGUFReader(model).data_offset)
        assert "shorter" in server.refusal("/completion", HELLO, status=500)
        assert "shorter" in server.refusal("/health", status=503)
        file.write(model.read_bytes())
        file.flush()
        wait_until(lambda: server.fetch("/health").status == 200)
        assert server.call("/completion", HELLO)["content"] == "Hello world"


@pytest.mark.parametrize("unit", ["a", "\n", " \n"])
def test_long_runs_of_one_character_are_tokenized(serve, tmp_path, unit):
    text = unit * 131072
    with serve("-m", write_wide(tmp_path / "bytes.gguf", 300)[0], "-c", "512") as server:
        tokens = server.call("/tokenize", {"content": text})["tokens"]
        assert len(tokens) == len(text) // (2 if unit == "a" else 1)
        assert server.call("/detokenize", {"tokens": tokens})["content"] == text
        assert "exceeds the available context" in server.refusal(CHAT, {"messages": said(text)})


def write_wide(path, vocabulary):
    """Byte pairs behind Llama 3's regular expression. Its layer adds nothing. Returns the path and the embeddings."""
    width = 32
    tokens = [*gguf.vocab.bytes_to_unicode().values(), "aa"]
    tokens += [f"<{i}>" for i in range(len(tokens), vocabulary)]
    embeddings = np.random.default_rng(1).normal(0, 0.3, (vocabulary, width)).astype(np.float32)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(tokens)
    writer.add_token_merges(["a a"])
    writer.add_add_bos_token(False)
    writer.add_chat_template("{{ messages[0].content }}")
    writer.add_context_length(1 << 15)
    writer.add_embedding_length(width)
    writer.add_block_count(1)
    writer.add_feed_forward_length(width)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-9)
    writer.add_tensor("token_embd.weight", embeddings)
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((width, width), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path, embeddings


@pytest.mark.parametrize("positions", [64, pytest.param(16384, marks=pytest.mark.full)])
def test_scores_where_positions_times_vocabulary_passes_32_bits(serve, tmp_path, positions):
    path, embeddings = write_wide(tmp_path / "wide.gguf", 150000)
    prompt = np.random.default_rng(2).integers(0, len(embeddings), positions).tolist()
    with serve("-m", path, "-c", "32768", "-ub", "16384") as server:
        body = {"prompt": prompt, "max_tokens": 0, "echo": True, "logprobs": 0}
        scores = server.call("/v1/completions", body)["choices"][0]["logprobs"]["token_logprobs"]
    assert len(scores) == positions
    for at in 1, positions // 2, positions - 1:
        state = embeddings[prompt[at - 1]].astype(np.float64)
        logits = embeddings @ (state / np.sqrt(np.mean(state**2)))
        assert scores[at] == pytest.approx(logits[prompt[at]] - np.logaddexp.reduce(logits), abs=1e-3)
