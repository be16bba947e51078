import pytest
from grammar.kit import Driver, Vocabulary


@pytest.fixture(scope="session")
def grammars(tool, tmp_path_factory):
    return Driver(tool("grammar_driver"), Vocabulary(tmp_path_factory.mktemp("grammar") / "small.gguf"))


@pytest.fixture(scope="session")
def wordy(tool, tmp_path_factory):
    """With enough words for tries of some depth."""
    return Driver(tool("grammar_driver"), Vocabulary(tmp_path_factory.mktemp("grammar") / "wordy.gguf", 600))
