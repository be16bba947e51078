import pytest
from tokenizer.kit import Driver


@pytest.fixture(scope="session")
def driver(tool):
    return Driver(tool("tokenizer_driver"))
