import pytest


@pytest.fixture(scope="session")
def render(render_all):
    return lambda source, **variables: render_all([(source, variables)])[0]
