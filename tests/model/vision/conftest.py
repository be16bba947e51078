import functools
import json
import re

import numpy as np
import pytest
from conftest import PORTABLE_GPU, SOFTWARE_GPUS
from model.vision import towers


@pytest.fixture(scope="session")
def see(tool):
    """The results of rounds of requests with images, as tools/media_logits.c gives them."""

    def run(model, rounds, **settings):
        job = {"model": model, "mmproj": "auto", "device": "none", "quant": "f32", "rounds": rounds} | settings
        env = SOFTWARE_GPUS if re.fullmatch(PORTABLE_GPU, job["device"]) else None
        done = tool("media_logits")(input=json.dumps(job, default=str).encode(), env=env)
        assert "warning" not in done.err.replace("warning: the draft", ""), done.err
        results = json.loads(done.out)
        for got in (got for round in results for got in round):
            assert got["error"] is None
            got["logits"] = {int(position): np.float32(row) for position, row in got["logits"].items()}
        return results

    return run


@pytest.fixture(scope="session")
def tower_folder(tmp_path_factory):
    return functools.cache(
        lambda name: towers.write_tower(tmp_path_factory.mktemp("tower"), towers.TOWERS[name], towers.weights_of(name))
    )


@pytest.fixture(scope="session")
def tower_pair(tower_folder, puna, tmp_path_factory):
    """The model's GGUF file, and its projector's."""

    @functools.cache
    def convert(name):
        path = tmp_path_factory.mktemp("pair") / "m.gguf"
        puna("convert", tower_folder(name), "--outfile", path, "--outtype", "f32")
        return path, path.with_name("mmproj-m.gguf")

    return convert
