"""Published chat templates, against what transformers renders."""

import json
import lzma


def test_renders_match_to_the_byte(shared, published, conversations, chat_defaults, render_all):
    rows = [json.loads(line) for line in lzma.decompress((shared / "data/renders.jsonl.xz").read_bytes()).splitlines()]
    jobs = [(published[row["template"]], conversations[row["conversation"]]) for row in rows]
    for row, result in zip(rows, render_all(jobs, chat_defaults), strict=True):
        where = row["template"], row["conversation"], result.get("error")
        if "text" in row:
            assert result.get("text") == row["text"], where
        elif row["error"].startswith("TemplateError: "):
            assert row["error"].removeprefix("TemplateError: ") in result.get("error", ""), where
    assert sum("text" in row for row in rows) >= 475
