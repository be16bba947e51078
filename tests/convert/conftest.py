import functools
import shutil

import pytest
from convert.kit import TEXT, model_of
from model.files import write_folder


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    return functools.cache(lambda name: write_folder(tmp_path_factory.mktemp(name), *model_of(name)))


@pytest.fixture(scope="session")
def file_of(puna, folder_of, tmp_path_factory):
    @functools.cache
    def convert(name, kind="f32"):
        path = tmp_path_factory.mktemp(name) / "model.gguf"
        puna("convert", folder_of(name), path, "--outtype", kind, "-t", 1)
        return path

    return convert


@pytest.fixture
def model(file_of, tmp_path):
    """A small GGUF file, alone in the test's folder."""
    return shutil.copy(file_of("llama"), tmp_path / "model.gguf")


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text(TEXT + "\n")
    return path
