"""Images and audio through each dialect, on tiny models whose every logit depends on them."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import ollama
import openai
import pytest
from media.models import TEMPLATE, write_listener, write_seer
from media.samples import audio_part, encoded, image_part, picture, saved, sound, sound_file, text_part
from server.kit import CHAT, said, wait_until

PICTURE, OTHER = (saved(picture(84, 56, seed=seed)) for seed in (0, 1))
URI = image_part(PICTURE)["image_url"]["url"]
SOUND = sound_file(sound(1, 44100, 2), 44100, "FLAC", "PCM_16")
FLAGS = ["--temp", "0", "-n", "12", "-c", "600", "--ignore-eos", "--chat-template", TEMPLATE]
SHOWN = "<|im_start|>user\n<__media__>What?<|im_end|><|im_start|>"
TRANSCRIPTIONS = "/v1/audio/transcriptions"


@pytest.fixture(scope="module")
def seer(tmp_path_factory):
    return write_seer(tmp_path_factory.mktemp("seer"))


@pytest.fixture(scope="module")
def seeing(serve, seer):
    with serve("-m", seer, *FLAGS) as running:
        yield running


@pytest.fixture(scope="module")
def hearing(serve, tmp_path_factory):
    with serve("-m", write_listener(tmp_path_factory.mktemp("listener")), *FLAGS) as running:
        yield running


def complete(server, text, *files):
    """The reply, and the tokens of the prompt."""
    reply = server.call("/completion", {"prompt": {"prompt_string": text, "multimodal_data": [*map(encoded, files)]}})
    return reply["content"], reply["tokens_evaluated"]


def chat(server, *parts):
    reply = server.call(CHAT, {"messages": said([*parts, text_part("What?")])})
    return reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]


def linked(url):
    return {"type": "image_url", "image_url": {"url": url}}


def test_every_dialect_gives_the_same_reply(seeing):
    expected = complete(seeing, SHOWN, PICTURE)
    assert expected[1] == 1 + 1 + len("user\n") + 1 + 6 + 1 + len("What?") + 2
    assert complete(seeing, SHOWN, OTHER)[0] != expected[0]
    assert chat(seeing, image_part(PICTURE)) == expected

    client = openai.OpenAI(base_url=seeing.url + "/v1", api_key="-")
    question = said([{"type": "input_image", "image_url": URI}, {"type": "input_text", "text": "What?"}])
    reply = client.responses.create(model="m", input=question)
    assert (reply.output_text, client.responses.input_tokens.count(model="m", input=question).input_tokens) == expected

    client = anthropic.Anthropic(base_url=seeing.url, api_key="-")
    source = {"type": "base64", "media_type": "image/png", "data": encoded(PICTURE)}
    request = {"model": "m", "messages": said([{"type": "image", "source": source}, text_part("What?")])}
    reply = client.messages.create(max_tokens=12, **request)
    assert (reply.content[0].text, client.messages.count_tokens(**request).input_tokens) == expected

    client = ollama.Client(seeing.url)
    reply = client.chat("m", [{"role": "user", "content": "What?", "images": [PICTURE]}])
    assert (reply.message.content, reply.prompt_eval_count) == expected
    for reply in (
        client.generate("m", "What?", images=[PICTURE]),
        client.generate("m", SHOWN, images=[PICTURE], raw=True),
    ):
        assert (reply.response, reply.prompt_eval_count) == expected


def test_a_tool_may_return_an_image(seeing):
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "c", "content": [text_part("Seen:"), image_part(PICTURE)]}
    messages = [*said("Look"), {"role": "assistant", "tool_calls": [call]}, result]
    prompt = seeing.call("/apply-template", {"messages": messages})["prompt"]
    assert "Seen:<|vision_start|><|image_pad|><|vision_end|>" in prompt
    expected = seeing.call(CHAT, {"messages": messages})["choices"][0]["message"]["content"]

    blocks = [text_part("Seen:"), {"type": "image", "source": {"type": "url", "url": URI}}]
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {}}]}
    messages = [*said("Look"), use, *said([{"type": "tool_result", "tool_use_id": "c", "content": blocks}])]
    assert seeing.call("/v1/messages", {"messages": messages, "max_tokens": 12})["content"][0]["text"] == expected

    output = [{"type": "input_text", "text": "Seen:"}, {"type": "input_image", "image_url": URI}]
    items = [*said("Look"), {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}]
    items += [{"type": "function_call_output", "call_id": "c", "output": output}]
    assert seeing.call("/v1/responses", {"input": items})["output"][0]["content"][0]["text"] == expected


def test_several_choices_and_prompts(seeing):
    first, second = (complete(seeing, SHOWN, file)[0] for file in (PICTURE, OTHER))
    reply = seeing.call(CHAT, {"messages": said([image_part(PICTURE), text_part("What?")]), "n": 2})
    assert [choice["message"]["content"] for choice in reply["choices"]] == [first, first]
    prompts = [{"prompt_string": SHOWN, "multimodal_data": [encoded(file)]} for file in (PICTURE, OTHER)]
    assert [reply["content"] for reply in seeing.call("/completion", {"prompt": prompts})] == [first, second]


def test_a_prompt_with_an_image_is_not_shifted(serve, seer):
    with serve("-m", seer, *FLAGS, "-c", "64", "-n", "99", "--context-shift") as running:
        assert running.call(CHAT, {"messages": said("Hm")})["usage"]["completion_tokens"] == 99
        assert running.call(CHAT, {"messages": said([image_part(PICTURE)])})["usage"]["completion_tokens"] < 64


def test_capabilities(server, seeing, hearing):
    for running, kinds in [(server, set()), (seeing, {"vision"}), (hearing, {"audio"})]:
        assert {kind for kind, has in running.call("/props")["modalities"].items() if has} == kinds
        assert set(running.call("/api/show", {})["capabilities"]) & {"vision", "audio"} == kinds


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (image_part(PICTURE[:-99]), "messages[0].content[0]: the PNG file is truncated"),
        (image_part(b""), "the file is empty"),
        (image_part(b"\0\0\0\x18ftypheic"), "a HEIC image"),
        (image_part(saved(picture(400, 400))), "exceeds the available context size"),
        (audio_part(SOUND), "takes images, but not audio"),
        ({"type": "input_video", "input_video": {}}, '"input_video"'),
        (linked("file://a.png"), "--media-path"),
        (linked("gopher:a"), "a URL must start with"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_the_clients_mistake(seeing, part, words):
    assert words in seeing.refusal(CHAT, {"messages": said([part] * 5)})


class Site(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response({"/gone": 404, "/moved": 302}.get(self.path, 200))
        self.send_header("Location", "/a.png")
        if self.path == "/announced":
            self.send_header("Content-Length", str(1 << 30))
        self.end_headers()
        with suppress(ConnectionError):
            while self.path == "/endless":
                self.wfile.write(bytes(1 << 20))
            while self.path == "/slow" and not self.server.release.wait(0.05):
                self.wfile.write(b" ")
            self.wfile.write(PICTURE)
        self.server.ended.append(self.path)


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as mock:
        mock.url, mock.asked, mock.ended, mock.release = (
            f"http://127.0.0.1:{mock.server_port}",
            [],
            [],
            threading.Event(),
        )
        threading.Thread(target=mock.serve_forever, args=[0.02], daemon=True).start()
        yield mock
        mock.release.set()
        mock.shutdown()


@pytest.fixture(scope="module")
def fetching(serve, seer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outer")
    (folder / "inner/sub").mkdir(parents=True)
    for name in ("outside.png", "inner/sub/a.png"):
        (folder / name).write_bytes(PICTURE)
    with serve("-m", seer, *FLAGS, "--media-urls", "--media-path", folder / "inner") as running:
        running.folder = folder
        yield running


def test_urls_need_the_flag(seeing, fetching, site):
    assert "--media-urls" in seeing.refusal(CHAT, {"messages": said([linked(site.url + "/a.png")])})
    assert site.asked == []
    for path in ("/a.png", "/moved"):
        assert chat(fetching, linked(site.url + path)) == chat(seeing, image_part(PICTURE))
    for path, words in [("/gone", "status 404"), ("/announced", "more than 32 MiB"), ("/endless", "more than 32 MiB")]:
        assert words in fetching.refusal(CHAT, {"messages": said([linked(site.url + path)])})


def test_a_slow_url_holds_up_nobody_and_ends_with_its_client(fetching, site):
    links = [fetching.send(CHAT, {"messages": said([linked(site.url + "/slow")])}) for _ in range(6)]
    wait_until(lambda: len(site.asked) == 6)
    assert fetching.call("/health") and chat(fetching, image_part(PICTURE))
    for link in links:
        link.close()
    wait_until(lambda: len(site.ended) == 6, seconds=15)


@pytest.mark.full
def test_a_slow_url_is_given_up(fetching, site):
    assert "more than 20 seconds" in fetching.refusal(CHAT, {"messages": said([linked(site.url + "/slow")])})


def test_files_come_only_from_the_folder(fetching):
    assert chat(fetching, linked("file://sub/a.png")) == chat(fetching, image_part(PICTURE))
    for name in ("../outside.png", "sub/../../outside.png", fetching.folder / "outside.png", "sub/a.png\0", "sub", "b"):
        message = fetching.refusal(CHAT, {"messages": said([linked(f"file://{name}")])})
        assert "--media-path" in message or "a URL must start" in message
        assert str(fetching.folder) not in message


def test_transcriptions(hearing):
    text, tokens = complete(hearing, SHOWN, SOUND)
    assert chat(hearing, audio_part(SOUND)) == (text, tokens)
    create = openai.OpenAI(base_url=hearing.url + "/v1", api_key="-").audio.transcriptions.create
    request = {"model": "m", "file": ("a.flac", SOUND), "prompt": "What?", "temperature": 0.0}
    reply = create(**request)
    assert (reply.text, reply.usage.input_tokens) == (text, tokens)
    assert create(**request, response_format="text") == text
    *deltas, done = create(**request, stream=True)
    assert "".join(event.delta for event in deltas) == done.text == text
    asked = SHOWN.replace("What?", "Transcribe audio to text (language: de)")
    assert create(model="m", file=SOUND, language="de").text == complete(hearing, asked, SOUND)[0]

    for changes, words in [
        ({"file": SOUND[:999]}, "the FLAC file is truncated"),
        ({"file": PICTURE}, "a PNG image, not audio"),
        ({"response_format": "srt"}, "no timestamps"),
        ({"language": "[INST]"}, "language"),
        ({"temperature": "warm"}, "temperature"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words):
            create(**request | changes)


def test_voxtral_gets_its_own_prompt(serve, tmp_path):
    with serve("-m", write_listener(tmp_path, "voxtral"), *FLAGS) as running:
        client = openai.OpenAI(base_url=running.url + "/v1", api_key="-")
        reply = client.audio.transcriptions.create(model="m", file=SOUND, language="en")
        expected = complete(running, "[INST]<__media__>[/INST]lang:en[TRANSCRIBE]", SOUND)
        assert (reply.text, reply.usage.input_tokens) == expected


def test_bad_forms(server, hearing):
    form = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nm\r\n--b--\r\n'
    assert "takes only text, not audio" in server.refusal(TRANSCRIPTIONS, form)
    assert 'no "file"' in hearing.refusal(TRANSCRIPTIONS, form)
    assert "multipart/form-data" in hearing.refusal(TRANSCRIPTIONS, {"file": "a"})
    assert "has no name" in hearing.refusal(TRANSCRIPTIONS, form.replace(b" name", b" filename"))
    for length in range(5, len(form) - 3):
        assert "truncated" in hearing.refusal(TRANSCRIPTIONS, form[:length])
