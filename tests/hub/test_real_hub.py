"""The default model, from the public hub."""

import huggingface_hub
import pytest

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.full
def test_downloads_the_default_model_and_answers(puna, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.delenv("LLAMA_CACHE", raising=False)
    question = ("-p", "What is the capital of France?", "--temp", 0, "-n", 16)
    first = puna("run", *question, timeout=1800)
    assert "Paris" in first.out and "Downloading" in first.err and "-hf " in first.err
    for flags in ([], ["--offline"]):
        again = puna("run", "-hf", DEFAULT, *flags, *question)
        assert again.out == first.out and "Downloading" not in again.err
    weights = huggingface_hub.hf_hub_download(DEFAULT, "model.safetensors", cache_dir=tmp_path, local_files_only=True)
    assert weights.startswith(str(tmp_path))
