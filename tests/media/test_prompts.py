"""Where files go among a prompt's tokens."""

import pytest
from media.kit import MARKERS, marked
from media.samples import audio_part, encoded, image_part, picture, saved, sound, sound_file, text_part

FOUR, SIX = saved(picture(56, 56)), saved(picture(84, 56))
SHOWN = "<|vision_start|>{%d}<|vision_end|>"
TURN = "{% for m in messages %}<|im_start|>{{ m.role }}\nCONTENT<|im_end|>{% endfor %}"
TEXT_ONLY = TURN.replace("CONTENT", "{{ m.content | trim }}")
PARTS = "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}PART{% endfor %}{% endif %}"
DROPPING = TURN.replace("CONTENT", PARTS.replace("PART", "{{ p.text }}"))
SHOWING = DROPPING.replace(
    "{{ p.text }}", "{{ 'Picture: <|vision_start|><|image_pad|><|vision_end|>' if p.type == 'image' else p.text }}"
)


def user(*parts):
    return {"role": "user", "content": list(parts)}


def chat(*messages):
    return {"messages": list(messages)}


@pytest.mark.parametrize(("template", "label"), [(SHOWING, "Picture: "), (TEXT_ONLY, ""), (DROPPING, "")])
def test_templates_get_what_they_can_show(prepare, template, label):
    first = user(image_part(FOUR), text_part("and"), image_part(SIX))
    prompt = prepare("qwen2", template=template, request=chat(first, {"role": "assistant", "content": "So"}, first))
    turn = f"<|im_start|>user\n{label}{SHOWN % 4}and{label}{SHOWN % 6}<|im_end|>"
    assert prompt.outline == marked(f"<s>{turn}<|im_start|>assistant\nSo<|im_end|>{turn}")
    opening = 256 + MARKERS.index("<|im_start|>")
    assert prompt.boundaries == [i for i, token in enumerate(prompt.tokens) if token == opening]


@pytest.mark.parametrize("template", [SHOWING, TEXT_ONLY])
@pytest.mark.parametrize("words", ["<__media__>", "<|image_pad|>", "<|vision_start|><|image_pad|><|vision_end|>"])
def test_a_users_marker_stays_text(prepare, template, words):
    prompt = prepare(
        "qwen2", template=template, request=chat(user(text_part(words), image_part(FOUR), text_part(words)))
    )
    assert (
        prompt.outline.replace("Picture: ", "")
        == f"«<s>»«<|im_start|>»user\n{words}{marked(SHOWN % 4)}{words}«<|im_end|>»"
    )


@pytest.mark.parametrize(
    ("name", "family", "expected"),
    [
        ("Qwen3.5-4B", "qwen2", "user\n" + marked(SHOWN % 4) + "Look"),
        ("google-gemma-4-31B-it", "gemma4", "«<|image>»{64}«<image|>»Look"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "pixtral", marked("[INST]{2}[IMG_BREAK]{2}[IMG_END]Look")),
    ],
)
def test_published_templates(prepare, published, name, family, expected):
    call = {"id": "abcdefghi", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    parts = [image_part(FOUR), text_part("Look")]
    result = {"role": "tool", "tool_call_id": call["id"], "content": parts}
    request = chat(user(*parts), {"role": "assistant", "tool_calls": [call]}, result)
    prompt = prepare(family, template=published[name + ".jinja"], request=request)
    assert expected in prompt.outline and len(prompt.items) == 2


def test_a_vocabulary_without_the_filler(prepare):
    """Gemma 3's GGUF files lack it. A stand-in that is also the text's own must not be taken for a span."""
    for absent in (["<image_soft_token>"], ["<image_soft_token>", "<start_of_image>"]):
        markers = [marker for marker in MARKERS if marker not in absent]
        prompt = prepare("gemma3", FOUR, SIX, markers=markers, text="a<s><__media__>b<__media__>")
        shown = marked("\n\n<start_of_image>{4}<end_of_image>\n\n")
        shown = shown.replace("«<start_of_image>»", "<start_of_image>") if len(absent) == 2 else shown
        assert prompt.outline == f"«<s>»a«<s>»{shown}b{shown}"


def test_every_spelling_of_a_source(prepare):
    text = encoded(FOUR)
    wrapped = "\r\n".join(text[i : i + 76] for i in range(0, len(text), 76))
    for_urls = text.replace("+", "-").replace("/", "_").rstrip("=")
    parts = [{"type": "image_url", "image_url": source} for source in (text, wrapped, for_urls, f"DATA:;BASE64,{text}")]
    parts += [{"type": "image", key: text} for key in ("url", "image", "base64")]
    spans = prepare("qwen2", template=SHOWING, request=chat(user(image_part(FOUR), *parts))).spans
    assert [span["print"] for span in spans] == [spans[0]["print"]] * 8


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (user(text_part("a"), {"type": "image"}), 'messages[0].content[1]: "url" must be a string'),
        (user({"type": "image_url", "image_url": {"url": "photo.jpg"}}), "not valid base64"),
        (user({"type": "image_url", "image_url": {"url": "data:image/png,abc"}}), "must start like"),
        (user({"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}}), "not fetched"),
        (user(image_part(b"")), "the file is empty"),
        (user(audio_part(sound_file(sound(0.1)))), "takes images, but not audio"),
        (user(*[image_part(SIX)] * 9), "content[3]: the files up to this one take 24 tokens"),
        ({"role": "assistant", "content": [image_part(FOUR)]}, "an assistant's message cannot hold"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_named(prepare, message, words):
    assert words in prepare("qwen2", template=SHOWING, request=chat(message), context=20)


def test_places_must_match_files(prepare):
    assert "has 2 for 1" in prepare("qwen2", FOUR, text="<__media__><__media__>")
    assert "has 0 for 1" in prepare("qwen2", FOUR, text="What?")
    assert "the chat template shows 0" in prepare("qwen2", template="{{ 1 }}", request=chat(user(image_part(FOUR))))
