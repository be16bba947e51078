import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
from media.kit import MARKERS, SPECS, byte_tokenizer, outline
from media.samples import encoded


@pytest.fixture
def prepare(tool, tmp_path):
    """The prompt of a text with files, or of a request under a template; or the error's text."""

    def run(family, *files, markers=MARKERS, changes=None, **job):
        tokenizer = byte_tokenizer(markers)
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        (tmp_path / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
        if files:
            job = {"text": "<__media__>" * len(files), "files": [encoded(file) for file in files]} | job
        (tmp_path / "job").write_text(json.dumps(job | {"spec": SPECS[family] | (changes or {})}))
        head, values = tool("media_driver")("prompt", tmp_path, tmp_path / "job").stdout.split(b"\n", 1)
        prompt = SimpleNamespace(**json.loads(head))
        if hasattr(prompt, "error"):
            return prompt.error
        shapes = [span["shape"] for span in prompt.spans if span["embedding"] == 0]
        parts = np.split(np.frombuffer(values, "f4"), np.cumsum([math.prod(shape) for shape in shapes], dtype=int))
        prompt.items = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]
        prompt.outline = outline(prompt.tokens, prompt.spans, tokenizer)
        return prompt

    return run
