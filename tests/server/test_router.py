"""Several models behind one port: what is offered, what is loaded when, and what a failure touches."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import gguf
import ollama
import openai
import pytest
from hub.mock import REPO, Hub
from model.files import write_folder
from model.variants import VARIANTS, decoder_weights
from server.kit import CHAT, Server, raw_request, said, wait_until

USUAL = ["-dev", "none", "-t", "1", "--temp", "0"]
ENDLESS = {"prompt": "~", "stream": True}
on_linux = pytest.mark.skipif(not Path("/proc/self").exists() or "PUNA_WINE" in os.environ, reason="needs /proc")


class Router(Server):
    def models(self, query=""):
        return {model["id"]: model for model in self.call("/models" + query)["data"]}

    def status(self, name):
        return self.models()[name]["status"]

    def loaded(self):
        return {name for name, model in self.models().items() if model["status"]["value"] == "loaded"}

    def hello(self, name, query=""):
        reply = self.call("/completion" + query, {"model": name, "prompt": "!"})
        assert reply["content"] == "Hello world"
        return reply["model"]

    def children(self, name=""):
        return [int(found) for found in re.findall(rf"{re.escape(name)}(?:: )?started process (\d+)", self.log())]

    def busy(self, name):
        return sum(slot["is_processing"] for slot in self.call(f"/slots?model={name}"))

    @contextlib.contextmanager
    def stream(self, path, body=None):
        with contextlib.closing(self.send(path, body)) as link:
            reply = link.getresponse()
            assert reply.status == 200
            yield (json.loads(line.removeprefix(b"data: ")) for line in reply if b"{" in line)

    def endless(self, name):
        return self.stream("/completion", ENDLESS | {"model": name})


def is_gone(process):
    """A zombie counts, since a container may have nobody to collect it."""
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.fixture
def folder(model, tmp_path):
    (tmp_path / "models").mkdir()
    for name in "abc":
        shutil.copy(model, tmp_path / f"models/{name}.gguf")
    return tmp_path / "models"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def route(build, folder):
    """With --context-shift, a reply to ~ never ends."""
    command = [build / "puna", "serve", "--models-dir", folder, "--context-shift", *USUAL]
    return lambda *flags, **options: Router([*command, *flags], **options)


@pytest.fixture
def preset(tmp_path):
    def write(text):
        (tmp_path / "preset.ini").write_bytes(text.encode())
        return "--models-preset", tmp_path / "preset.ini"

    return write


# ---- What is offered ----


def test_a_folder_offers_files_shards_and_subfolders(route, folder, model, puna):
    for name in ["Upper.GGUF", ".hidden.gguf", "mmproj-stray.gguf", "notes.txt", "seeing/m.gguf", "é 1.gguf"]:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(model, folder / name)
    for name in "seeing/mmproj-F16.gguf", "mtp-a.gguf", "seeing/imatrix.gguf", "seeing/dflash-m.gguf":
        (folder / name).touch()
    for name in "hub/config.json", "hub/model.safetensors", "unfinished/config.json":
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}")
    (folder / "parts").mkdir()
    for stem in "cut", "parts/whole":
        puna("split", "--split-max-tensors", 4, model, folder / stem)
    with route() as router:
        models = router.models()
        assert list(models) == ["Upper", "a", "b", "c", "cut", "hub", "parts", "seeing", "é 1"]
        assert not router.loaded() and router.call("/props")["role"] == "router"
        assert models["seeing"]["status"]["args"][-2:] == ["--mmproj", f"{folder}/seeing/mmproj-F16.gguf"]
        assert models["seeing"]["architecture"]["input_modalities"] == ["text", "image"]
        assert "mmproj-F16.gguf" in router.refusal("/props?model=seeing", status=500)
        assert [router.hello(name) for name in ("cut", "parts", "é 1")] == ["cut", "parts", "é 1"]
        sizes = {tag["name"]: tag["size"] for tag in router.call("/api/tags")["models"]}
        assert sizes["cut"] == sum(path.stat().st_size for path in folder.glob("cut-*"))
    with route("--no-mmproj") as router:
        router.hello("seeing")


def test_only_offered_models_can_be_named(route, folder, model):
    with route() as router:
        for name in [str(model), str(folder / "a.gguf"), "a.gguf", "../models/a", REPO, "a\0"]:
            assert "not found" in router.refusal("/completion", {"model": name, "prompt": "!"})
        assert "not found" in router.refusal("/api/chat", {"model": "d"}, status=404)
        for body in [{"prompt": "!"}, {"x": {"model": "a"}}, b'{"model', b"", b'{"prompt": "\\"model\\": \\"a\\""}']:
            assert "missing" in router.refusal("/completion", body)
        assert "must be a string" in router.refusal("/completion", {"model": 1})
        assert "no route" in router.refusal("/nothing?model=a", status=404)
        for path, method in [
            ("/models", "POST"),
            ("/models", "DELETE"),
            ("/api/pull", "POST"),
            ("/api/delete", "DELETE"),
        ]:
            assert "--models-manage" in router.refusal(path, {"model": "a"}, method=method, status=403)
        assert not router.children()


def test_presets_yield_to_sections_and_those_to_the_command_line(route, preset, model):
    text = f"""\ufeffversion = 1
        [a]
        c = 384 ; short
        LLAMA_ARG_ALIAS = first, one
        top-k = 2
        no-slots = true
        [*]
        ctx-size = 256
        top_k = 3
        [own]
        model = {model}
        hf-token = secret
        load-on-startup = true
        stop-timeout = 3
        [absent]
        c = 128
        """
    with route(*preset(text.replace("\n", "\r\n")), "--top-k", 7) as router:
        wait_until(lambda: router.loaded() == {"own"})
        assert "absent is not offered" in router.log() and "secret" not in router.fetch("/models").text
        settings = {name: router.call(f"/props?model={name}")["default_generation_settings"] for name in ("one", "b")}
        assert [(s["n_ctx"], s["params"]["top_k"]) for s in settings.values()] == [(384, 7), (256, 7)]
        assert router.hello("first") == "a" and router.models()["a"]["aliases"] == ["first", "one"]
        assert "--no-slots" in router.refusal("/slots?model=a", status=501)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[a]\nctx-sise = 1", "preset.ini:2: unknown flag --ctx-sise; did you mean --ctx-size?"),
        ("[a]\n\nc = many", "preset.ini:3: c: 'many' is not a whole number"),
        ("[a]\nalias = b", "names another model too"),
        ("[a]\nstop-timeout = -1", "whole number of seconds"),
        ("[*]\nload-on-startup = on", "3 models have load-on-startup, but --models-max is 2"),
    ],
)
def test_a_bad_preset_stops_the_start(puna, folder, preset, text, words):
    done = puna("serve", "--models-dir", folder, *preset(text), "--models-max", 2, "--port", 0, check=False, timeout=20)
    assert done.returncode == 1 and words in done.err


def test_a_reload_follows_the_folder_and_survives_a_bad_preset(route, folder, preset):
    with route(*preset("")) as router:
        for name in "abc":
            router.hello(name)
        (folder / "a.gguf").rename(folder / "d.gguf")
        preset("[b]\nc = 128")
        assert list(router.models("?reload=1")) == ["b", "c", "d"]
        wait_until(lambda: router.loaded() == {"c"})
        assert router.call("/props?model=b")["default_generation_settings"]["n_ctx"] == 128
        preset("nonsense")
        assert "preset.ini:1" in router.refusal("/models?reload=1", status=500)
        assert router.hello("d") == "d"


@on_linux
def test_llama_server_without_a_model_is_a_router(build):
    with Router([build / "llama/llama-server"]) as router:
        assert router.models() == {} and router.call("/health") == {"status": "ok"}


# ---- Passing requests on ----


def test_replies_are_those_of_a_server_with_one_model(route, serve):
    long = {"prompt": 'a "model": \\', "stop": ["}", "{"], "x": [{"model": "b"}], "content": "é" * 300_000}
    requests = [
        ("/tokenize", long),
        ("/apply-template", {"messages": said("!"), "id_slot": 1}),
        ("/v1/messages/count_tokens", {"messages": said("!")}),
        ("/completion", {"prompt": "!", "top_k": "x"}),
        ("/completion", {"prompt": "!", "id_slot": 1, "response_fields": ["content"]}),
        ("/api/embed", {"input": "a"}),
    ]
    with route("--api-prefix", "/llm") as router, serve("-a", "a") as single:
        for path, body in requests:
            got, want = (
                s.fetch(prefix + path, body | {"model": "a"}) for s, prefix in [(router, "/llm"), (single, "")]
            )
            assert (got.status, got.text) == (want.status, want.text)
            assert all(got.getheader(name) == want.getheader(name) for name in ("Content-Type", "Puna-Ignored"))
        assert router.call("/llm/tokenize?model=b", {"content": "!"})["tokens"]
        form = b'--x\r\nContent-Disposition: form-data; name="model"\r\n\r\nc\r\n--x--\r\n'
        assert router.fetch("/llm/tokenize", form).text == single.fetch("/tokenize", form).text and router.children("c")
        assert "takes POST" in router.refusal("/llm/models/load", status=405)


def test_routes_whose_bodies_name_no_model_take_it_from_the_address(route, tmp_path):
    with route("--slot-save-path", tmp_path) as router:
        router.hello("a")
        assert router.call("/lora-adapters?model=a") == [] and router.call("/lora-adapters?model=a", b"[]")["success"]
        router.call("/slots/0?action=save&model=a", {"filename": "kept"})
        assert (tmp_path / "kept").exists()


@on_linux
def test_a_broken_link_is_reported(route, folder):
    (folder / "d.gguf").symlink_to("nowhere")
    with route() as router:
        assert "d.gguf is not offered: it is a link to nothing" in router.log()


def test_the_openai_client_waits_for_a_load_and_streams(route):
    with route() as router, ThreadPoolExecutor(9) as pool:
        client = openai.OpenAI(base_url=router.url + "/v1", api_key="none", max_retries=0)
        assert [model.id for model in client.models.list()] == ["a", "b", "c"]

        def chat(name):
            chunks = list(client.chat.completions.create(model=name, messages=said("!"), stream=True))
            return chunks[0].model, "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

        assert list(pool.map(chat, "abc" * 3)) == [(name, "Hello world") for name in "abc" * 3]
        assert len(router.children()) == 3


def test_leaving_cancels_the_work_even_after_another_child_has_started(route):
    with route() as router:
        with router.connect() as link:
            link.sendall(raw_request("/completion", {"model": "a", "prompt": "~"}))
            wait_until(lambda: router.busy("a"))
            router.hello("b")
        wait_until(lambda: not router.busy("a"))


# ---- Loading and unloading ----


def test_the_least_recently_used_idle_model_makes_way(route):
    with route("--models-max", 2) as router:
        for name in "abac":
            router.hello(name)
        assert router.loaded() == {"a", "c"}
        with router.endless("a") as events:
            next(events)
            router.hello("c")
            router.hello("b")
            assert router.loaded() == {"a", "b"} and router.busy("a")


def test_a_model_in_use_stays_and_the_next_has_its_turn(route):
    with route("--models-max", 1) as router, ThreadPoolExecutor() as pool:
        with router.endless("a") as events:
            with router.connect() as link:
                link.sendall(raw_request("/completion", {"model": "c", "prompt": "!"}))
                wait_until(lambda: router.status("c")["value"] == "loading")
            wait_until(lambda: router.status("c")["value"] == "unloaded")  # nobody waits for it any more
            router.hello("a")
            waiting = pool.submit(router.hello, "b")
            wait_until(lambda: "meta" in router.models()["b"])
            later = pool.submit(router.hello, "a")
            assert not any(next(events)["stop"] for _ in range(500)) and not waiting.done() and not later.done()
        assert (waiting.result(), later.result()) == ("b", "a")
        assert re.findall(r"(\w) makes way for (\w)", router.log()) == [("a", "b"), ("b", "a")]


def test_many_clients_share_one_place(route):
    with route("--models-max", 1) as router, ThreadPoolExecutor(6) as pool:
        assert list(pool.map(router.hello, "abcabacb" * 3)) == list("abcabacb" * 3)


def test_loading_and_unloading_by_hand(route):
    with route("--no-models-autoload") as router, router.stream("/models/sse") as news:
        assert "not loaded" in router.refusal("/completion", {"model": "a", "prompt": "!"})
        assert "not running" in router.refusal("/models/unload", {"model": "a"})
        assert router.call("/models/load", {"model": "a"}) == {"success": True}
        router.hello("a")
        assert "already running" in router.refusal("/models/load", {"model": "a"})
        with router.endless("a") as events:
            assert router.call("/models/unload", {"model": "a"}) == {"success": True}
            assert not any(next(events)["stop"] for _ in range(500)) and router.loaded() == {"a"}
        seen = []
        while "unloaded" not in seen:
            seen.append(next(news)["data"]["status"])
        assert list(dict.fromkeys(seen)) == ["loading", "loaded", "unloaded"]
        router.hello("b", "?autoload=true")


@pytest.fixture
def most(puna, tiny):
    """The context that would fill the RAM. Caches that are never touched still count as free with the system."""
    refusal = puna("fit", "-m", tiny, *USUAL[:2], "-c", 1 << 28, check=False).err
    if not (found := re.search(r"try -c (\d+)", refusal)):
        pytest.skip("the longest context fits in this machine's memory")
    return int(found[1])


@on_linux
def test_memory_is_planned_before_loading(route, preset, tiny, most):
    contexts = {"big": most * 6 // 10, "big2": most * 6 // 10, "huge": 1 << 28}
    text = "".join(f"[{name}]\nm = {tiny}\nc = {context}\ncache-ram = 0\n" for name, context in contexts.items())
    with route(*preset(text), "--models-max", 0) as router:
        for name in "big", "a", "big2":
            router.call("/tokenize", {"model": name, "content": ""})
        assert router.loaded() == {"a", "big2"} and "big makes way for big2, which needs its memory" in router.log()
        assert re.search(
            r"needs .* of RAM, .* try -c", router.refusal("/tokenize", {"model": "huge", "content": ""}, status=500)
        )
        assert router.loaded() == {"a", "big2"}


@on_linux
def test_the_plan_counts_a_draft_model(route, preset, tiny, most):
    """Either model would fit beside the first, but not both."""
    text = f"[*]\nc = {most * 4 // 10}\ncache-ram = 0\n[one]\nm = {tiny}\n[pair]\nm = {tiny}\nmd = {tiny}\n"
    with route(*preset(f"{text}[odd]\nm = {tiny}\nmd = missing.gguf"), "--models-max", 0) as router:
        router.call("/tokenize", {"model": "one", "content": ""})
        assert "the draft model: " in router.refusal("/tokenize", {"model": "odd", "content": ""}, status=500)
        [one] = router.call("/api/ps")["models"]
        router.call("/tokenize", {"model": "pair", "content": ""})
        [pair] = router.call("/api/ps")["models"]
        assert (one["name"], pair["name"], pair["size"]) == ("one", "pair", pytest.approx(2 * one["size"], rel=0.01))


@on_linux
def test_the_plan_counts_the_ram_tier(route, preset, tmp_path, puna):
    """This model's pages are so large that its tier takes half of the RAM, if it may."""
    config = VARIANTS["llama"].config | {"num_hidden_layers": 16, "num_key_value_heads": 4, "head_dim": 256}
    config |= {"num_attention_heads": 4}
    wide = write_folder(tmp_path / "wide", config, decoder_weights(config))
    most = int(re.search(r"try -c (\d+)", puna("fit", "-m", wide, *USUAL[:2], "-c", 1 << 28, check=False).err)[1])
    if most > 1 << 21:
        pytest.skip("the tier's million tokens are less than half of this machine's memory")
    text = f"[idle]\nm = {wide}\nc = 256\ncache-ram = -1\n[big]\nm = {wide}\nc = {most * 7 // 10}\ncache-ram = 0\n"
    with route(*preset(text), "--models-max", 0) as router:
        router.call("/tokenize", {"model": "idle", "content": ""})
        assert router.call("/api/ps")["models"][0]["size"] < 1 << 28
        router.call("/tokenize", {"model": "big", "content": ""})
        assert router.loaded() == {"big"}


# ---- Sleep ----


def test_an_idle_model_sleeps_until_it_is_needed(route):
    with route("--sleep-idle-seconds", 1, "--no-models-autoload") as router:
        router.hello("a", "?autoload=1")
        wait_until(lambda: router.call("/props?model=a")["is_sleeping"])  # which must not keep it awake
        assert router.status("a")["value"] == "sleeping" and len(router.children()) == 1
        router.hello("a")
        assert not router.call("/props?model=a")["is_sleeping"]


def test_a_single_model_sleeps_too(build, model, server, puna):
    with Router([build / "puna", "serve", "-m", model, *USUAL, "--sleep-idle-seconds", 1]) as single:
        assert single.hello("anything") == "scripted.gguf"
        wait_until(lambda: single.call("/props")["is_sleeping"] and "asleep" in single.log())
        assert single.call("/props").keys() == server.call("/props").keys()
        assert single.models()["scripted.gguf"]["meta"] == server.call("/models")["data"][0]["meta"]
        assert single.call("/health") == {"status": "ok"} and single.call("/api/ps") == {"models": []}
        assert single.call("/api/tags")["models"][0]["name"] == "scripted.gguf" and len(single.children()) == 1
        assert single.call(CHAT, {"messages": said("!")})["choices"][0]["message"]["content"] == "Hello world"
    done = puna("serve", "-m", "missing.gguf", "--sleep-idle-seconds", 1, "--port", 0, check=False, timeout=20)
    assert done.returncode == 1 and done.err.count("missing.gguf") == 1


# ---- Failures ----


def test_a_damaged_model_fails_alone_and_evicts_nothing(route, folder, model):
    (folder / "b.gguf").write_bytes(model.read_bytes()[:200])
    with route("--models-max", 1) as router:
        router.hello("a")
        assert "b could not load: " in router.refusal("/completion", {"model": "b", "prompt": "!"}, status=500)
        assert router.status("b").items() >= {"value": "unloaded", "failed": True, "exit_code": 1}.items()
        assert router.loaded() == {"a"}
        shutil.copy(model, folder / "b.gguf")
        assert router.hello("b") == "b" and "failed" not in router.status("b")


@on_linux
def test_a_crash_leaves_the_others_serving(route):
    with route() as router, router.endless("a") as doomed, router.endless("b") as other:
        os.kill(router.children("a")[0], signal.SIGKILL)
        assert "a stopped before its reply was complete" in list(doomed)[-1]["error"]["message"]
        wait_until(lambda: router.status("a").get("exit_code") == -signal.SIGKILL)
        assert not next(other)["stop"] and router.busy("b") and router.hello("a") == "a"


def test_a_model_whose_device_fails_gets_a_new_process(route, folder, model):
    """The CPU reads embeddings from the open file, so once that has shrunk every step fails, as after a GPU's fault."""
    with route() as router:
        router.call("/tokenize", {"model": "a", "content": ""})
        os.truncate(folder / "a.gguf", gguf.GGUFReader(model).data_offset)
        (folder / "a.gguf").unlink()
        shutil.copy(model, folder / "a.gguf")
        assert "shorter" in router.refusal("/completion", {"model": "a", "prompt": "!"}, status=500)
        assert router.hello("a") == "a" and len(router.children()) == 2


@on_linux
def test_a_frozen_child_is_killed(route, preset):
    with route(*preset("[a]\nstop-timeout = 0"), "--stall-timeout", 0.5) as router:
        router.hello("a")
        os.kill(router.children()[0], signal.SIGSTOP)
        router.refusal("/completion", {"model": "a", "prompt": "!"}, status=500)
        assert "stopped answering" in router.log() and router.hello("a") == "a"


@on_linux
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_children_end_with_the_router(route, ending):
    router = route()
    with contextlib.suppress(AssertionError) if ending == signal.SIGKILL else contextlib.nullcontext(), router:
        router.hello("a")
        with router.endless("b"):
            children = router.children()
            router.process.send_signal(ending)
            router.process.wait(20)
    assert router.process.returncode in (0, -signal.SIGKILL) and len(children) == 2
    wait_until(lambda: all(map(is_gone, children)))


def listening_addresses(process):
    sockets = {os.readlink(link) for link in Path(f"/proc/{process}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return [row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


@on_linux
def test_keys_guard_the_router_and_its_children(route):
    key = {"Authorization": "Bearer sesame"}
    with route("--api-key", "sesame") as router:
        for path, body in [
            ("/completion", {"model": "a"}),
            ("/models/load", {"model": "a"}),
            ("/models?reload=1", None),
        ]:
            router.refusal(path, body, status=401)
        assert router.status("a") == {"value": "unloaded"}
        router.call("/completion", {"model": "a", "prompt": "!"}, key)
        [(address, port)] = listening_addresses(router.children()[0])
        assert int(address, 16) == socket.htonl(0x7F000001)
        router.port = int(port, 16)
        for path in "/health", "/models", "/props":
            assert router.fetch(path).status == router.fetch(path, headers=key).status == 401


# ---- Ollama ----


def seconds_left(client):
    return {m.name: (m.expires_at - datetime.now(UTC)).total_seconds() for m in client.ps().models}


def test_ollama_lists_shows_and_keeps_alive(route, model):
    with route() as router:
        client = ollama.Client(router.url)
        assert [(m.model, m.size) for m in client.list().models] == [(name, model.stat().st_size) for name in "abc"]
        assert client.show("c").details.family == "llama" and not router.loaded() and "c: ready" not in router.log()

        assert client.chat("a:latest", said("!"), keep_alive="1h30m").message.content == "Hello world"
        assert client.generate("b", keep_alive=-1).done_reason == "load"
        client.chat("a", said("!"))
        left = seconds_left(client)
        assert 5300 < left["a"] <= 5400 and left["b"] > 1e9
        assert client.generate("b", keep_alive=0).done_reason == "unload"
        assert client.chat("c", [], keep_alive="0s").done_reason == "unload" and len(router.children("c")) == 1
        assert client.generate("a", "!", raw=True, keep_alive=0).response == "Hello world"
        assert client.generate("c", "!", raw=True, keep_alive="200ms").response == "Hello world"
        wait_until(lambda: not client.ps().models)
        for bad in "soon", "5 m", "1h30", "", [1]:
            assert "keep_alive" in router.refusal("/api/chat", {"model": "a", "keep_alive": bad})
        assert not router.fetch("/api/generate", {"model": "a", "keep_alive": 5}).getheader("Puna-Ignored")


@pytest.fixture
def hub(model, monkeypatch):
    with Hub({"Tiny-Q4_K_M.gguf": model.read_bytes()}) as running:
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.delenv("MODEL_ENDPOINT", raising=False)
        monkeypatch.setenv("HF_ENDPOINT", running.url)
        monkeypatch.setenv("HF_TOKEN", "none")
        yield running
        running.shutdown()


def test_ollama_pulls_and_deletes(hub, route, model, tmp_path):
    name, size = f"{REPO}:Q4_K_M", model.stat().st_size
    with route("--models-manage") as router:
        client = ollama.Client(router.url)
        steps = list(client.pull(f"hf.co/{REPO}", stream=True))
        assert [steps[0].status, steps[-1].status] == ["pulling manifest", "success"]
        assert (steps[-2].completed, steps[-2].total) == (size, size)
        assert client.pull(name).status == "success" and len(hub.downloads()) == 1

        hub.requests.clear()
        assert client.chat(f"hf.co/{REPO}", said("!")).model == name and not hub.requests
        for bad, words in [("llama3", "hf.co/USER/REPO"), ("../up", "hf.co/USER/REPO"), ("maker/None", "maker/None")]:
            with pytest.raises(ollama.ResponseError, match=words):
                list(client.pull(bad, stream=True))
        with pytest.raises(ollama.ResponseError, match="only downloaded"):
            client.delete("a")

        with ThreadPoolExecutor() as pool:
            with router.endless(name) as events:
                deleting = pool.submit(client.delete, name)
                assert not any(next(events)["stop"] for _ in range(500)) and not deleting.done()
            assert deleting.result().status == "success"
        assert [m.model for m in client.list().models] == ["a", "b", "c"]
        assert not list((tmp_path / "cache").rglob("*.gguf"))


def test_a_pull_brings_the_projector(hub, route, tmp_path):
    hub.files["mmproj-F16.gguf"] = b"eyes"
    with route("--models-manage") as router:
        router.call("/api/pull", {"model": REPO, "stream": False})
    assert [path.read_bytes() for path in (tmp_path / "cache").rglob("mmproj-F16.gguf")] == [b"eyes"]


def hang(handler, content):
    handler.reply(200, content, stop_after=100)
    handler.rfile.read(1)


def test_downloads_run_in_the_background_and_can_be_cancelled(hub, route):
    name = f"{REPO}:Q4_K_M"
    with route("--models-manage") as router, router.stream("/models/sse") as news:
        hub.faults = [hang, hang]
        with router.stream("/api/pull", {"model": name}):
            wait_until(lambda: len(hub.downloads()) == 1)
        wait_until(lambda: name not in router.models())

        router.call("/models", {"model": name})
        wait_until(lambda: len(hub.downloads()) == 2)
        assert router.status(name)["value"] == "downloading" and router.hello("a") == "a"
        router.call("/models/unload", {"model": name})
        wait_until(lambda: name not in router.models())

        router.call("/models", {"model": name})
        assert next(event for event in news if event["event"].startswith("download_f"))["event"] == "download_finished"
        assert router.hello(name) == name
        assert router.call(f"/models?model={name}", method="DELETE") == {"success": True}
        assert next(event for event in news if event["event"] == "model_remove")["model"] == name


def test_the_childs_argument_is_no_command(puna):
    done = puna("--routed", check=False, timeout=20)
    assert done.returncode == 1 and "processes that 'puna serve' starts" in done.err
