"""A model whose replies are scripted, so that tests know every byte that the program must print.

Its layers add nothing and its embeddings are one-hot, so the output matrix is a table from each token to the next.
Its template ends with the user's last character, which therefore picks the reply.
"""

import os

import gguf
import numpy as np
import pytest

WIDTH = 320
END = "</s>"
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
ATTACK = ["\x1b]0;owned\x07", "\x9b2J", "\rover"]
TOKENS = ["<unk>", "<s>", END, *BYTES, "▁", "Hello", "▁world", "tick", "tock", *ATTACK]
DIGITS = BYTES[ord("0") : ord("9") + 1]
SCRIPTS = [
    [BYTES[ord("!")], "Hello", "▁world"],  # then ends
    [BYTES[ord("~")], "tick", "tock", "tick"],  # for ever
    [BYTES[ord("$")], *(BYTES[byte] for byte in "€".encode())],
    [BYTES[ord("^")], *ATTACK],
]
TEMPLATE = (
    "{{ note }}{{ enable_thinking if enable_thinking is false }}{{ reasoning_effort }}"
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
)


def successors(tokens, scripts):
    """After ? come random digits, of which 7 is slightly the likeliest. Unscripted tokens end the reply."""
    table = np.zeros((len(tokens), WIDTH), np.float32)
    table[tokens.index(END)] = 2
    for script in scripts:
        for token, following in zip(script, script[1:], strict=False):
            table[tokens.index(following), tokens.index(token)] = 4
    for token in [BYTES[ord("?")], *DIGITS]:
        for digit in DIGITS:
            table[tokens.index(digit), tokens.index(token)] = 4.01 if digit == DIGITS[7] else 4
    return table


def add_weights(writer, tokens, scripts):
    writer.add_context_length(1 << 16)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(1)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(5)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tensor("token_embd.weight", np.eye(len(tokens), WIDTH, dtype=np.float32))
    writer.add_tensor("output.weight", successors(tokens, scripts))
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((WIDTH, WIDTH), np.float16))


def write_model(path, template=TEMPLATE, weights=True, temperature=None, suppressed=(), tokens=TOKENS, scripts=SCRIPTS):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_array("tokenizer.ggml.suppress_tokens", [tokens.index(token) for token in suppressed])
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    kinds = gguf.TokenType
    special = [kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL] + [kinds.BYTE] * len(BYTES)
    writer.add_token_types(special + [kinds.CONTROL if "<|" in t else kinds.NORMAL for t in tokens[len(special) :]])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(True)
    writer.add_add_space_prefix(False)
    if template:
        writer.add_chat_template(template)
    if temperature is not None:
        writer.add_float32("general.sampling.temp", temperature)
    if weights:
        add_weights(writer, tokens, scripts)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("scripted") / "scripted.gguf")


@pytest.fixture
def scripted_with(tmp_path):
    return lambda **changes: write_model(tmp_path / "changed.gguf", **changes)


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No test sees the user's settings, history or downloads, or reaches a hub."""
    for name in [name for name in os.environ if name.startswith("LLAMA_ARG_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")


@pytest.fixture
def run(puna, scripted):
    return lambda *args, **options: puna("run", "-m", scripted, "-dev", "none", *args, **options)
