"""Every kind of cache comes back from RAM, from the disk tier and from a slot's file, with the same bits."""

import os

import pytest
from server.conversations import REPLY, ask, cached, follow_up, scores, slot, text
from server.kit import Server

PROMPT = text(1, 300)
KINDS = [
    ("llama", "q8_0"),
    ("gemma3", "f16"),  # windows beside full layers
    ("mistral", "f16"),  # windows alone
    ("deepseek3", "f16"),  # latent
    ("deepseek4", "f16"),  # entries, and the states that pool them
    ("qwen35", "f16"),  # recurrent beside full
    ("mamba2", "f16"),  # recurrent alone
]
MORE = ["deepseek32", "deepseek4-pooled", "llama4-short-chunks", "kimi-linear", "gemma4-per-layer-shared-kv", "lfm2"]


@pytest.mark.parametrize(("name", "cache_type"), KINDS + [pytest.param(n, "f16", marks=pytest.mark.full) for n in MORE])
def test_a_conversation_resumes_from_each_tier(name, cache_type, device, is_gpu, folder_of, build, tmp_path):
    if not is_gpu and device != "CPU":
        pytest.skip("instruction sets share the code that moves pages")
    command = [build / "puna", "serve", "-m", folder_of(name), "-dev", device, "-t", 1, "-np", 1, "-c", 448]
    command += ["-ctk", cache_type, "-ctv", cache_type, "--slot-save-path", tmp_path / "slots"]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("LLAMA_")}

    def serve(*flags):
        return Server([*command, *flags], environment | {"XDG_CONFIG_HOME": str(tmp_path), "PUNA_SOFTWARE_GPUS": "1"})

    with serve("--cache-ram", 0) as server:
        longer = follow_up(PROMPT, ask(server, PROMPT))
        assert slot(server, "save", "saved")["n_saved"] == len(PROMPT) + REPLY - 1
        expected = ask(server, longer)
        assert cached(expected) > len(PROMPT) - 32
        # A GPU's bits depend on how the prompt is cut.
        assert is_gpu or scores(ask(server, longer, cache_prompt=False)) == scores(expected)

    def assert_resumes(server):
        reply = ask(server, longer)
        assert cached(reply) == cached(expected) and scores(reply) == scores(expected)

    with serve() as server:
        ask(server, PROMPT)
        for seed in range(2, 8):
            ask(server, text(seed, 400), n_probs=0)
        assert_resumes(server)
    with serve("--cache-disk", tmp_path / "cache") as server:
        ask(server, PROMPT)
    with serve("--cache-disk", tmp_path / "cache") as server:
        assert_resumes(server)
    with serve() as server:
        slot(server, "restore", "saved")
        assert_resumes(server)
