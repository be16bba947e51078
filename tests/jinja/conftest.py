import json

import pytest


@pytest.fixture(scope="session")
def render_all(tool):
    """Renders (template, variables) pairs in one process. Each result has "text" and "origins", or "error"."""

    def run(jobs, defaults=None):
        request = [{"template": source, "variables": variables, "defaults": defaults} for source, variables in jobs]
        done = tool("jinja_render")(input=json.dumps(request).encode())
        return [json.loads(line) for line in done.out.splitlines()]

    return run


@pytest.fixture(scope="session")
def render(render_all):
    return lambda source, **variables: render_all([(source, variables)])[0]


@pytest.fixture(scope="session")
def published(shared):
    """Published chat templates, by name."""
    return {path.name: path.read_bytes().decode() for path in sorted((shared / "data/templates").glob("*.jinja"))}


@pytest.fixture(scope="session")
def conversations(shared):
    return json.loads((shared / "data/conversations.json").read_bytes())


@pytest.fixture(scope="session")
def chat_defaults():
    return {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None}
