"""Downloads that go wrong, and whom they talk to."""

import fcntl
import resource
import signal
import socket
import ssl
import subprocess
import threading

import pytest
from hub.kit import MODEL, SIZE, contents, files_in, folder_files, path_of
from hub.mock import REPO, altered, blob_id, cut_after, status

FOLDER = "models--maker--Tiny-GGUF"
BLOB = blob_id(MODEL, contents(MODEL)[MODEL])


def partial_in(cache):
    return cache / FOLDER / "blobs" / f"{BLOB}.downloadInProgress"


def assert_nothing_looks_whole(cache, get):
    assert all(name.endswith(".downloadInProgress") for name in files_in(cache / FOLDER))
    get("--offline", fails="not in the cache")


def assert_arrives(get, hub, **options):
    done = get(**options)
    assert path_of(done).read_bytes() == hub.files[MODEL]
    return done


def ranges(hub):
    return [request.headers.get("range") for request in hub.downloads()]


def stall_until(event):
    def stall(handler, content):
        cut_after(1000)(handler, content)
        event.wait(60)

    return stall


def test_progress_rises_to_the_size(get):
    steps = [line.split()[1:] for line in get().err.splitlines() if line.startswith("progress")]
    done = [int(step[1]) for step in steps]
    assert {(step[0], int(step[2])) for step in steps} == {(MODEL, SIZE)}
    assert done == sorted(done) and done[0] == 0 and done[-1] == SIZE


def test_resumes_for_as_long_as_it_gets_further(get, hub):
    hub.faults = [cut_after(1000)] * 5 + [status(503)]
    assert_arrives(get, hub)
    assert ranges(hub) == [None, *(f"bytes={n}000-" for n in (1, 2, 3, 4, 5, 5))]


def test_gives_up_and_resumes_in_the_next_run(get, hub, cache):
    hub.faults = [cut_after(SIZE - 2048)] + [cut_after(0)] * 3
    get(fails="stopped 2.0 KiB short (run the command again to resume)")
    assert_nothing_looks_whole(cache, get)
    assert_arrives(get, hub)
    assert ranges(hub)[-1] == f"bytes={SIZE - 2048}-" and not partial_in(cache).exists()


def test_a_server_without_ranges_starts_over(get, hub):
    hub.faults, hub.has_ranges = [cut_after(1000)], False
    assert_arrives(get, hub)


def test_a_reply_without_a_length_that_ends_early_is_resumed(get, hub):
    hub.routes, hub.is_plain = set(), True
    hub.faults = [lambda handler, content: handler.reply(200, content, {"Content-Length": None}, stop_after=1000)]
    assert_arrives(get, hub)
    assert ranges(hub) == [None, "bytes=1000-"]


def test_a_stalled_download_is_resumed(get, hub):
    hub.faults = [stall_until(finished := threading.Event())]
    assert_arrives(get, hub, env={"HF_HUB_DOWNLOAD_TIMEOUT": "1"})
    finished.set()
    assert "bytes=1000-" in ranges(hub)  # a busy machine may time out once more


def test_a_killed_download_is_resumed(get, hub, cache, build):
    hub.faults = [stall_until(finished := threading.Event())]
    with subprocess.Popen([build / "tests/hub_driver", REPO], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith(f"progress {MODEL} 1000 "))
        process.kill()
    finished.set()
    assert_nothing_looks_whole(cache, get)
    assert_arrives(get, hub)
    assert ranges(hub) == [None, "bytes=1000-"]


def test_cancelling_keeps_what_has_arrived(get, hub, cache):
    hub.faults = [stall_until(finished := threading.Event())]
    get("--cancel-at", 1000, fails="cancelled")
    finished.set()
    assert partial_in(cache).read_bytes() == hub.files[MODEL][:1000]


def test_a_failed_write_keeps_what_was_written(get, hub, cache, build):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    done = subprocess.run([build / "tests/hub_driver", REPO], preexec_fn=limit_file_size, capture_output=True)
    assert done.returncode > 0 and f"cannot write {partial_in(cache)}" in done.stderr.decode()
    assert_nothing_looks_whole(cache, get)
    assert_arrives(get, hub)
    assert ranges(hub) == [None, "bytes=5000-"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (altered(lambda content: content[:-1] + bytes([content[-1] ^ 1])), "wrong checksum"),
        (altered(lambda content: content + b"more"), f"not the file of {SIZE} bytes"),
        (altered(lambda content: b"<html>Please log in</html>"), f"not the file of {SIZE} bytes"),
        (lambda h, content: h.reply(200, content * 2, {"Content-Length": None}, 2 * SIZE), "not the file"),
        (lambda h, content: h.reply(206, content[5:], {"Content-Range": f"bytes 5-{SIZE - 1}/{SIZE}"}), "not the file"),
        (status(404), "HTTP 404"),
    ],
)
def test_wrong_bytes_are_never_kept(get, hub, cache, fault, words):
    hub.faults = [fault]
    get(fails=words)
    assert not any(files_in(cache / FOLDER).values())
    assert_nothing_looks_whole(cache, get)
    assert_arrives(get, hub)


def test_small_files_are_checked_too(get, hub):
    hub.files = folder_files()
    send = hub.send
    hub.send = lambda handler, content, headers: send(handler, content[::-1], headers)
    get(fails="config.json arrived with the wrong checksum")


def test_the_checksum_is_the_hubs_and_not_the_stores(get, hub, serve):
    hub.routes, hub.store = set(), serve(hub.files)
    hub.store.is_plain, hub.store.faults = True, [altered(lambda content: content[::-1])]
    get(fails="wrong checksum")
    assert path_of(assert_arrives(get, hub)).resolve().name == BLOB


@pytest.mark.parametrize("partial", [b"junk", bytes(SIZE), bytes(SIZE + 1)], ids=len)
def test_a_damaged_partial_file_is_replaced(get, hub, cache, partial):
    partial_in(cache).parent.mkdir(parents=True)
    partial_in(cache).write_bytes(partial)
    assert_arrives(get, hub)


def test_a_file_that_changed_on_a_plain_server_is_not_pieced_together(get, hub):
    hub.routes, hub.is_plain, hub.faults = set(), True, [cut_after(1000), status(404)]
    get(fails="HTTP 404")
    for _ in range(2):
        hub.files[MODEL] = hub.files[MODEL][::-1]
        assert_arrives(get, hub)


def test_a_folder_is_not_offered_until_it_is_whole(get, hub):
    hub.files = folder_files(["a.safetensors", "b.safetensors"])
    hub.faults = [altered(bytes), status(404)]
    get(fails="b.safetensors")
    get("--offline", fails="has no file 'b.safetensors'")


def test_refuses_what_the_disk_cannot_hold(get, hub):
    describe = hub.describe
    hub.describe = lambda *args: describe(*args) | {"lfs": {"oid": BLOB, "size": 2**62}}
    get(fails="make room")
    assert not hub.downloads()


def test_waits_for_another_downloader_and_takes_its_file(hub, cache, build):
    lock = cache / ".locks" / FOLDER / f"{BLOB}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = subprocess.Popen([build / "tests/hub_driver", REPO], stdout=-1, stderr=-1, text=True)
        next(line for line in process.stderr if line.startswith("Waiting for another program"))
        partial_in(cache).parent.mkdir(parents=True)
        partial_in(cache).with_name(BLOB).write_bytes(hub.files[MODEL])
    assert MODEL in process.communicate()[0] and not hub.downloads()


def test_the_token_stays_with_the_hub(get, hub, serve):
    hub.token, hub.store = "secret", serve(hub.files)
    hub.store.faults = [cut_after(1000)]
    assert_arrives(get, hub, env={"HF_TOKEN": "secret"})
    assert all(request.headers["authorization"] == "Bearer secret" for request in hub.requests)
    assert ranges(hub.store) == [None, "bytes=1000-"] and "secret" not in str(hub.store.requests)


def test_the_token_does_not_follow_a_listing_elsewhere(get, hub, serve):
    other = serve(contents("README.md", MODEL))
    hub.files, hub.page_size, hub.url = other.files, 1, other.url
    assert_arrives(get, hub, env={"HF_TOKEN": "secret"})
    assert other.requests and "secret" not in str(other.requests)


def test_where_the_token_comes_from(get, hub, cache):
    def sent(*args, **env):
        get(*args, env=env)
        return hub.requests[-1].headers.get("authorization")

    assert sent() is None
    (cache.parent / "token").write_bytes(b"\xef\xbb\xbfsaved\r\n")
    assert sent() == "Bearer saved"
    assert sent(HF_HUB_DISABLE_IMPLICIT_TOKEN="1") is None
    assert sent(HF_TOKEN="variable\n") == "Bearer variable"
    assert sent("--token", "flag", HF_TOKEN="variable") == "Bearer flag"
    assert "hidden" not in get("--token", "hidden\nX-Header: 1", fails="the token in --hf-token").err


@pytest.mark.parametrize("routes", [{"refs", "tree"}, set()])
def test_a_gated_model_says_what_to_do(get, hub, routes):
    hub.token, hub.routes = "secret", routes
    assert "HTTP 401, Access is restricted." in get(fails="set HF_TOKEN").err
    get("--token", "expired", fails="the token is valid")


def test_a_password_in_the_endpoint_is_used_and_never_shown(get, hub):
    endpoint = {"HF_ENDPOINT": hub.url.replace("//", "//me:hidden@")}
    assert "hidden" not in get(repo="maker/other", env=endpoint, fails="HTTP 404").err
    assert hub.requests[-1].headers["authorization"] == "Basic bWU6aGlkZGVu"


def test_redirects_end_and_stay_on_the_web(get, hub, tmp_path):
    (tmp_path / MODEL).write_bytes(hub.files[MODEL])
    for location, words in [("/again", "without end"), ((tmp_path / MODEL).as_uri(), "neither http nor https")]:
        hub.answer = lambda handler, location=location: handler.reply(302, headers={"Location": location})
        get(fails=words)


def test_a_login_page_is_not_taken_for_a_model(get, hub):
    hub.answer = lambda handler: handler.reply(200, b"<html>Log in</html>", {"Content-Type": "text/html"})
    get(fails="that is a web page")


def test_goes_through_a_proxy(get, hub, serve):
    proxy = serve(hub.files)
    assert_arrives(get, hub, env={"http_proxy": proxy.url})
    assert not hub.requests and all(request.path.startswith(hub.url) for request in proxy.requests)
    get(env={"http_proxy": proxy.url, "no_proxy": "127.0.0.1"})
    assert hub.requests


def test_model_endpoint_comes_first(get, hub, serve):
    assert_arrives(get, hub, env={"MODEL_ENDPOINT": serve(hub.files).url + "/"})
    assert not hub.requests
    get(env={"MODEL_ENDPOINT": hub.url.removeprefix("http://")}, fails="MODEL_ENDPOINT must be an address")


def test_without_a_network_the_cache_serves(get, hub):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        get(env=env, fails="check the network")
        get()
        assert f"warning: using the cached {MODEL}" in assert_arrives(get, hub, env=env).err


def test_certificates_are_checked(get, hub, serve, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    env = {"HF_ENDPOINT": serve(hub.files, tls).url}
    get(env=env, fails="name its file in CURL_CA_BUNDLE")
    assert_arrives(get, hub, env=env | {"CURL_CA_BUNDLE": str(certificate)})


@pytest.mark.parametrize("routes", [{"refs", "tree"}, set()])
def test_each_allocation_may_fail(get, hub, routes):
    hub.routes, hub.is_plain = routes, not routes
    done = get("--fail-allocations")
    assert "out of memory" in done.err and path_of(done).read_bytes() == hub.files[MODEL]
