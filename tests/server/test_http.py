"""Who may connect, what the limits are, and how the server starts and ends."""

import contextlib
import http.client
import json
import os
import random
import re
import shutil
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from server.kit import CHAT, SCHEMA, TOOL, Server, raw_request, said, wait_until

HELLO = {"prompt": "!", "temperature": 0}
ENDLESS = {"prompt": "~", "temperature": 0, "n_predict": -1}


def read_to_end(link):
    return b"".join(iter(lambda: link.recv(1 << 16), b""))


def test_the_outside_checks_hold(build, shared, tiny):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [build / "puna", "serve", "-m", tiny, "-dev", "none", "-t", "1", "-c", "65536", "-np", "8"]
    check = [sys.executable, shared / "tools/server_check.py", "--port", port, "--", *command, "--port", "{port}"]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_api_keys(serve, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfthird\r\n\r\n# none\r\n fourth \r\n")
    with serve("--api-key", "first,second", "--api-key-file", tmp_path / "keys") as server:
        for key in "first", "second", "third", "fourth":
            server.call("/completion", HELLO, {"Authorization": f"Bearer {key}"})
            server.call("/props", headers={"X-Api-Key": key, "Origin": "https://app.example", "Host": "llm.example"})
        for key in "", "firs", "firstfirst", "FIRST", "# none":
            error = server.call("/completion", HELLO, {"Authorization": f"Bearer {key}"}, status=401)["error"]
            assert error["type"] == "authentication_error"
        statuses = [server.fetch(path).status for path in ("/health", "/v1/models", "/", "/props", "/slots")]
        assert statuses == [200, 200, 200, 401, 401]
    with serve(env=os.environ | {"LLAMA_API_KEY": "secret"}) as server:
        assert [server.fetch("/props", headers={"X-Api-Key": key}).status for key in ("secret", "x")] == [200, 401]


def test_other_sites_are_refused(server):
    for origin in "https://evil.example", "null", "http://127.0.0.1:1":
        assert "--cors-origins" in server.refusal("/completion", HELLO, {"Origin": origin}, status=403)
        assert server.fetch(CHAT, headers={"Origin": origin}, method="OPTIONS").status == 403
    for host in "evil.example", "127.0.0.1.evil.example:80", "localhost.evil.example":
        assert "Host" in server.refusal("/completion", HELLO, {"Host": host, "Origin": f"http://{host}"}, status=403)
    for host in f"127.0.0.1:{server.port}", "localhost:8080", "[::1]:8080":
        server.call("/completion", HELLO, {"Host": host, "Origin": f"http://{host}"})


def test_origins_can_be_allowed(serve):
    with serve("--cors-origins", "https://app.example,localhost") as server:
        asked = {"Origin": "https://app.example", "Access-Control-Request-Headers": "content-type"}
        reply = server.fetch(CHAT, headers=asked, method="OPTIONS")
        assert reply.getheader("Access-Control-Allow-Origin") == "https://app.example"
        assert reply.getheader("Access-Control-Allow-Headers") == "content-type"
        server.call("/props", headers={"Host": "app.example", "Origin": "http://localhost:5173"})
        server.call("/props", headers={"Origin": "https://app.example.evil.example"}, status=403)


def test_the_page_and_the_switches(server, serve):
    page = server.fetch("/")
    assert page.text == (Path(__file__).parents[2] / "web/index.html").read_text()
    assert "default-src 'none'" in page.getheader("Content-Security-Policy")
    assert server.fetch("/", method="HEAD").status == 200
    assert [server.fetch(path).status for path in ("/../LICENSE", "/completion", "/v1/audio/speech")] == [404, 405, 501]
    with serve("--api-prefix", "/llm", "--no-slots") as other:
        paths = "/llm/health", "/llm/", "/llm", "/health", "/llm/slots", "/llm/metrics"
        assert [other.fetch(path).status for path in paths] == [200, 200, 301, 404, 501, 501]
    with serve("--no-webui") as other:
        assert other.fetch("/").status == 404


def test_a_folder_in_place_of_the_page(serve, tmp_path):
    (tmp_path / "site/a b").mkdir(parents=True)
    for name in "site/index.html", "site/a b/app.JS", "site/.env", "site/health", "outside":
        (tmp_path / name).write_text(name)
    with serve("--path", tmp_path / "site") as server:
        page, script = server.fetch("/"), server.fetch("/a%20b/app.JS?v=2")
        assert (page.text, page.getheader("Content-Type")) == ("site/index.html", "text/html")
        assert (script.text, script.getheader("Content-Type")) == ("site/a b/app.JS", "text/javascript")
        assert server.call("/health") == {"status": "ok"}
        for path in (
            "/../outside",
            "/%2e%2e/outside",
            "/a%20b%2f..%2f..%2foutside",
            "/.env",
            "/index.html%00",
            "/a%20b/",
        ):
            assert server.fetch(path).status == 404, path


def test_the_program_as_a_client(serve, puna):
    with serve("--temp", "0", "-c", "90", "--api-key", "secret") as server:
        flags, key = ["run", "--server-base", server.url + "/"], {"LLAMA_API_KEY": "secret"}
        done = puna(*flags, "-cnv", input=b"%\n$\n", env=key)
        assert done.out == "Hello world\n€\n" and "hmm" in done.err
        assert "exceeds the available context" in puna(*flags, "-p", "x" * 99, env=key, check=False).err
        assert "401: Invalid API Key" in puna(*flags, "-p", "!", check=False).err


def test_pipelined_and_old_requests(server):
    with server.connect() as link:
        first, second = raw_request("/completion", HELLO | {"stream": True}), raw_request("/completion", HELLO)
        link.sendall(first + second + raw_request("/completion", HELLO, headers="Connection: close\r\n"))
        assert read_to_end(link).count(b'"stop_type":"eos"') == 3
    with server.connect() as link:
        link.sendall(raw_request("/completion", HELLO | {"stream": True}, "1.0", "Connection: keep-alive\r\n"))
        text = read_to_end(link)
        assert b'"stop_type":"eos"' in text and b"Content-Length" not in text


def test_a_large_body_is_refused_before_it_is_sent(server):
    with server.connect() as link:
        link.sendall(b"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: 33554433\r\n\r\n")
        head, _, body = read_to_end(link).partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 413") and "32 MiB" in json.loads(body)["error"]["message"]
    assert "headers" in server.refusal("/health", headers={"X-Padding": "x" * (64 << 10)})
    assert "method" in server.refusal("/health", method="BREW", status=501)
    assert len(server.call("/tokenize", {"content": "x", "padding": "x" * (1 << 20)})["tokens"]) == 1


def test_a_client_that_stops_reading_is_dropped(server):
    with contextlib.closing(server.send("/completion", ENDLESS | {"stream": True, "n_probs": 250})):
        wait_until(lambda: "stopped reading" in server.log(), 60)
        wait_until(lambda: server.busy() == 0)


def metric(server, name):
    return float(re.search(rf"^llamacpp:{name} (\S+)$", server.fetch("/metrics").text, re.MULTILINE)[1])


def test_the_queue(serve):
    resource = pytest.importorskip("resource")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with serve("-np", "1", "--metrics", "--sse-ping-interval", "1") as server, contextlib.ExitStack() as links:
        first = links.enter_context(contextlib.closing(server.send("/completion", ENDLESS)))
        wait_until(server.busy)
        assert server.fetch("/slots?fail_on_no_slot=1").status == 503
        waiting = links.enter_context(contextlib.closing(server.send("/completion", HELLO | {"stream": True})))
        stream = waiting.getresponse()
        for _ in range(1022):
            links.enter_context(server.connect()).sendall(raw_request("/completion", HELLO))
        wait_until(lambda: metric(server, "requests_deferred") == 1023)
        assert "queue is full" in server.refusal("/completion", HELLO, status=503)
        assert server.call("/health") == {"status": "ok"}
        assert stream.read(3) == b":\n\n"
        first.close()
        assert b'"stop_type":"eos"' in stream.read()


def test_metrics_count_tokens(server):
    before = [metric(server, name) for name in ("prompt_tokens_total", "tokens_predicted_total")]
    server.call("/completion", {"prompt": "abc!", "cache_prompt": False})
    after = [metric(server, name) for name in ("prompt_tokens_total", "tokens_predicted_total")]
    assert (after[0] - before[0], after[1] - before[1]) == (5, 3)


def test_metrics_count_steps(serve):
    with serve("--metrics") as server:
        server.call("/completion", ENDLESS | {"n_predict": 5, "n": 2})
        assert [metric(server, name) for name in ("n_decode_total", "n_busy_slots_per_decode")] == [5, 2]


def test_load_modes(serve, model):
    def locked_kib(server):
        return int(re.search(r"VmLck:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])

    for flags in ["--mlock"], ["-lm", "mmap+mlock"], ["--mlock", "-lm", "dio"], ["--no-mmap", "-fit", "off"]:
        with serve("-c", "512", *flags) as server:
            assert server.call("/completion", HELLO)["content"] == "Hello world"
            is_locked = locked_kib(server) > model.stat().st_size // 1024 or "ulimit -l" in server.log()
            has_sanitizer = "san.so" in Path(f"/proc/{server.process.pid}/maps").read_text()  # which fakes mlockall
            assert is_locked == flags[-1].endswith("mlock") or has_sanitizer


def test_health_reports_a_stall_and_sigterm_does_not_wait_for_it(serve, tiny):
    with serve("-m", tiny, "-c", "32768", "-ub", "32768", "--stall-timeout", "0.05") as server:
        server.enter_context(server.connect()).sendall(raw_request("/completion", {"prompt": [300] * 32000}))
        wait_until(lambda: server.fetch("/health").status == 503)
        assert "stalled" in server.refusal("/health", status=503)
        server.process.terminate()
        assert server.process.wait(5) == 0


def test_the_port_answers_while_the_model_loads(serve, tmp_path):
    os.mkfifo(tmp_path / "template")
    with serve("--chat-template-file", tmp_path / "template", wait=False) as server:
        assert server.refusal("/health", status=503) == server.refusal(CHAT, {}, status=503) == "Loading model"
        (tmp_path / "template").write_text("{{ messages[0].content }}")
        wait_until(lambda: server.fetch("/health").status == 200)


def test_a_unix_socket_replaces_a_dead_one(serve, puna, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "p.sock"
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    with serve("--host", path), socket.socket(socket.AF_UNIX) as link:
        assert "in use" in puna("serve", "-m", model, "--host", path, check=False).err
        link.connect(str(path))
        link.sendall(raw_request("/completion", HELLO, "1.0"))
        assert b'"content":"Hello world"' in read_to_end(link)
    assert not path.exists()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl program")
def test_tls(serve, puna, model, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = [
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run(["openssl", *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with serve("--ssl-key-file", key, "--ssl-cert-file", certificate) as server:
        trust = ssl.create_default_context(cafile=certificate)
        with contextlib.closing(
            http.client.HTTPSConnection("127.0.0.1", server.port, context=trust, timeout=60)
        ) as link:
            for is_stream in [True] * 60 + [False]:  # the end of a stream races with its earlier writes
                link.request("POST", "/completion", json.dumps(HELLO | {"stream": is_stream, "x": "x" * 200000}))
                assert b'"stop_type":"eos"' in link.getresponse().read()
            link.request("POST", "/completion", headers={"Content-Length": 1 << 30})
            assert json.load(link.getresponse())["error"]["code"] == 413
            link.request("POST", "/completion", json.dumps(ENDLESS | {"stream": True}))
            link.getresponse().close()
        with contextlib.closing(
            http.client.HTTPSConnection("127.0.0.1", server.port, context=trust, timeout=60)
        ) as link:
            wait_until(
                lambda: link.request("GET", "/slots") or b'"is_processing":true' not in link.getresponse().read()
            )
        with pytest.raises((OSError, http.client.HTTPException)):
            server.fetch("/health")
    wrong = ["--ssl-key-file", certificate, "--ssl-cert-file", certificate]
    assert "private key" in puna("serve", "-m", model, "--port", "0", *wrong, check=False).err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-m", "missing.gguf"], "missing.gguf"),
        (["--api-key", " ,"], "the key is empty"),
        (["--api-key-file", os.devnull], "holds no API key"),
        (["--ssl-key-file", "key.pem"], "needs both"),
        (["--api-prefix", "llm"], "must start with a slash"),
        (["--chat-template", "{% if"], "template"),
        (["--path", os.devnull], "not a folder"),
        (["--slot-save-path", os.devnull], "cannot make the folder"),
    ],
)
def test_a_bad_start_says_why(puna, model, flags, words):
    done = puna("serve", "-m", model, "--port", "0", *flags, check=False, timeout=20)
    assert done.returncode == 1 and words in done.err


def test_a_port_that_is_taken(puna, model, server):
    assert "--port" in puna("serve", "-m", model, "--port", server.port, check=False, timeout=20).err


def test_the_names_of_llama_cpps_programs(build, model, tmp_path):
    usual = ["-m", model, "-dev", "none", "-t", "1", "-c", "512", "--temp", "0"]
    typical = ["-ngl", "99", "-fa", "on", "--jinja", "-np", "1", "--no-mmap", "-kvu", "--spec-type", "ngram-mod"]
    with Server([build / "llama/llama-server", *usual, *typical]) as server:
        assert server.call("/completion", HELLO)["content"] == "Hello world"

    def run(program, *flags):
        return subprocess.run([program, *flags], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)

    assert run(build / "llama/llama-cli", *usual, "-p", "!").stdout == "Hello world\n"
    assert run(build / "llama/llama-completion", *usual, "-p", "a\\n!").stdout == "a\n!Hello world\n"
    assert "build 10470" in run(build / "llama/llama-bench", "--version").stderr
    assert run(build / "llama/llama-fit-params", *usual[:-2]).stdout == "-c 512 -ngl 0\n"
    assert run(build / "llama/llama", "completion", *usual, "-p", "!").stdout == "!Hello world\n"
    assert "build 10470" in run(build / "llama/llama", "version").stderr
    assert "llama update is not implemented" in run(build / "llama/llama", "update").stderr
    (tmp_path / "llama-tts").symlink_to(build / "puna")
    assert "llama-tts is not implemented" in run(tmp_path / "llama-tts").stderr


def send_mixed(server, seeds):
    """Requests of every dialect, good and bad, of which a fifth are dropped at some point."""

    def one(seed):
        rng = random.Random(seed)
        text = f"{rng.random()}"[: rng.randrange(20)] + rng.choice("~$@%&#")
        path, body = rng.choice(
            [
                (CHAT, {"messages": said(text), "tools": [TOOL], "n": 2, "reasoning_budget_tokens": 2}),
                (CHAT, {"messages": said(text), "json_schema": SCHEMA}),
                (CHAT, {"messages": 7}),
                ("/v1/completions", {"prompt": text, "echo": True, "logprobs": 2, "stop": "ock"}),
                ("/v1/messages", {"messages": said(text)}),
                ("/v1/responses", {"input": text}),
                ("/api/generate", {"prompt": text, "options": {"num_predict": 8}}),
            ]
        )
        with contextlib.closing(server.send(path, body | {"max_tokens": 8, "stream": rng.random() < 0.5})) as link:
            if rng.random() < 0.1:
                return
            with link.getresponse() as reply:
                assert reply.status == (400 if body.get("messages") == 7 else 200), reply.read()
                assert reply.read(1 if rng.random() < 0.1 else None)
        server.call(rng.choice(["/slots", "/health", "/props"]))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(one, seeds))
    wait_until(lambda: server.busy() == 0)


def test_mixed_load_with_disconnects(server):
    send_mixed(server, range(300))
    assert server.call("/completion", HELLO)["content"] == "Hello world"


@pytest.mark.full
def test_memory_stays_flat(serve):
    def resident_kib():
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])

    # The cache in RAM grows up to its limit, which it must reach while warming up.
    with serve("-c", "2048", "--temp", "0", "--cache-ram", "16") as server:
        if "libasan" in Path(f"/proc/{server.process.pid}/maps").read_text():
            pytest.skip("AddressSanitizer holds on to freed memory")
        send_mixed(server, range(2000))
        warm = resident_kib()
        send_mixed(server, range(2000, 12000))
        print(f"resident: {warm} KiB, then {resident_kib()} KiB")
        assert resident_kib() < warm + 2048
