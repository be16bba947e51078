"""The tokenizer.json files of real models, from the Hugging Face hub, against the tokenizers package."""

import pytest
from tokenizers import Tokenizer

from tokenizer import kit


@pytest.mark.full
@pytest.mark.parametrize(
    "repository",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "google-t5/t5-small",
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-multilingual-cased",
    ],
)
def test_published_tokenizer(driver, tmp_path, repository):
    from huggingface_hub import hf_hub_download

    reference = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json", local_dir=tmp_path))
    added = [token.content for token in reference.get_added_tokens_decoder().values()]
    ids = driver.assert_agrees(tmp_path, reference, kit.texts("published", 1500, added[:6]))
    assert driver.decode(tmp_path, ids, at_start=True) == reference.decode_batch(ids)
