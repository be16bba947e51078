"""The disk tier, slots' files and --prompt-cache, in good times and bad. The reference is always a cold cache."""

import contextlib
import ctypes
import ctypes.util
import http.client
import os
import platform
import random
import resource
import shutil
import stat
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from media.samples import encoded, picture
from media.samples import saved as image_file
from model.adapters import seeded_pairs, write_peft
from model.files import shard_folder, write_folder
from model.variants import VARIANTS, weights_of
from model.vision import towers
from server.conversations import REPLY, ask, cached, follow_up, scores, slot, text
from server.kit import wait_until

PAGE, PAGE_BYTES = 64, 65536
PROMPT = text(1, 300)
WHOLE_PAGES = len(PROMPT) // PAGE * PAGE
COMPUTED = len(PROMPT) + REPLY - 1
VERSION_1 = Path(__file__).with_name("version-1.slot")


def write_llama(folder, weights=None):
    return write_folder(folder, VARIANTS["llama"].config, weights or weights_of("llama"))


def fine_tuned():
    """One number differs, of a token that no sample of the file covers."""
    weights = {name: array.copy() for name, array in weights_of("llama").items()}
    weights["model.embed_tokens.weight"][PROMPT[0], 5] += 1
    return weights


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def start(serve, llama, tmp_path):
    """A server with slots in tmp_path/slots."""
    flags = ["-m", llama, "-c", 1024, "-np", 2, "--slot-save-path", tmp_path / "slots"]
    return lambda *more, **options: serve(*flags, *more, **options)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "above" / "cache"


def checked(server, prompt, **options):
    """Asks, compares with a cold cache, and returns how many tokens were cached."""
    reply = ask(server, prompt, **options)
    assert scores(reply) == scores(ask(server, prompt, cache_prompt=False, id_slot=1, **options))
    return cached(reply)


def fill(start, *flags, prompt=PROMPT):
    with start(*flags) as server:
        reply = ask(server, prompt)
        slot(server, "save", "saved")
    return follow_up(prompt, reply)


def pages_in(folder):
    sizes = {}
    for path in folder.glob("*.cache"):
        with contextlib.suppress(FileNotFoundError):
            sizes[path] = path.stat().st_size
    return sorted((path for path in sizes if sizes[path] > PAGE_BYTES), key=sizes.get)


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


def endless(server):
    """A reply in slot 1 that has begun, and goes on until it is closed."""
    body = {"prompt": PROMPT, "ignore_eos": True, "stream": True, "id_slot": 1}
    stream = server.send("/completion", body, {"Connection": "close"}).getresponse()
    while not (line := stream.readline()).startswith(b"data"):
        assert line
    return stream


def kill(server):
    server.process.kill()
    server.process.wait()
    with pytest.raises(AssertionError):  # it did not end cleanly
        server.close()


# ---- The format, read as docs/cache-files.md gives it ----


def xxh3(data):
    class Hash(ctypes.Structure):
        _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))

    function = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_128bits
    function.restype = Hash
    return bytes(function(data, ctypes.c_size_t(len(data))))


def parse(data):
    magic, version, n_blocks, n_tokens, extra = struct.unpack_from("<8s4I", data)
    front = 88 + 40 * n_blocks + 4 * n_tokens + extra
    assert (magic, version) == (b"PUNACACH", 1) and data[front : front + 16] == xxh3(data[:front])
    blocks = []
    for table, end, offset, size, checksum in struct.iter_unpack("<2i2Q16s", data[88 : 88 + 40 * n_blocks]):
        assert xxh3(data[offset : offset + size]) == checksum
        blocks.append((table, end, size))
    return list(struct.unpack_from(f"<{n_tokens}i", data, 88 + 40 * n_blocks)), blocks, front


def weights_print(weights):
    halves = [0, 0]
    for name, array in weights.items():
        value, data = bytes(16), array.tobytes()
        for part in [name.encode(), *(data[i : i + 2**20] for i in range(0, len(data), 2**20))]:
            value = xxh3(value + xxh3(part))
        halves = [(a + b) % 2**64 for a, b in zip(halves, struct.unpack("<2Q", value), strict=True)]
    return struct.pack("<2Q", *halves)


def test_files_are_as_documented_and_private(start, cache, tmp_path):
    longer = fill(start, "--cache-disk", cache)
    saved = (tmp_path / "slots/saved").read_bytes()
    ends = [*range(PAGE, COMPUTED, PAGE), COMPUTED]
    assert parse(saved)[:2] == (longer[:COMPUTED], [(0, end, PAGE_BYTES) for end in ends])
    assert saved[24:40] == weights_print(weights_of("llama"))
    assert not any(saved[-(ends[-2] + PAGE - COMPUTED) * 256 :]), "unused slots hold nothing of other texts"
    pages = [parse(path.read_bytes())[:2] for path in pages_in(cache)]
    assert pages == [(longer[:end], [(0, end, PAGE_BYTES)]) for end in ends]
    for folder in (cache, tmp_path / "slots"):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


def test_a_file_of_version_1_restores(start, tmp_path):
    """It was saved from 20 tokens of text(1). If only the scores differ, raise PUNA_NUMERICS_VERSION."""
    assert parse(VERSION_1.read_bytes())[:2] == (text(1, 20), [(0, 20, PAGE_BYTES)])
    level = "scalar" if (platform.system(), platform.machine()) == ("Linux", "x86_64") else ""  # for libm's last bits
    with start(env=os.environ | {"PUNA_CPU_ISA": level}) as server:
        shutil.copy(VERSION_1, tmp_path / "slots/old")
        assert slot(server, "restore", "old")["n_restored"] == 20
        assert checked(server, text(1, 30)) == 20


# ---- RAM ----


@pytest.mark.parametrize(
    ("flags", "kept"),
    [((), WHOLE_PAGES + 43), (("--cache-ram", 1), 0), (("--cache-ram", 0), 0), (("--no-cache-idle-slots",), 0)],
    ids=str,
)
def test_ram_holds_evicted_pages_within_its_limit(start, flags, kept):
    with start(*flags) as server:
        for seed in (1, 2, 3, 4):  # the last three are 48 pages; the device has 18, and a MiB 16
            ask(server, PROMPT if seed == 1 else text(seed, 1000), n_probs=0)
        assert checked(server, PROMPT) == kept


# ---- The disk tier ----


def test_evicted_pages_come_back_from_disk_without_a_restart(start, cache):
    with start("--cache-disk", cache, "--cache-ram", 0) as server:
        ask(server, PROMPT)
        ask(server, text(2, 1000), n_probs=0)
        ask(server, text(3, 1000), n_probs=0)
        wait_until(lambda: len(pages_in(cache)) == 5 + 16 + 16)
        assert checked(server, PROMPT) == WHOLE_PAGES


def test_the_limit_takes_the_end_of_the_text_used_longest_ago(start, cache):
    flags = ["--cache-disk", cache, "--cache-disk-size", 1]  # 15 pages
    cache.mkdir(parents=True)
    (cache / "notes.cache").write_bytes(bytes(2**21))
    for prompt in (PROMPT, text(2, 300), PROMPT, text(3, 500)):
        fill(start, *flags, prompt=prompt)
    assert (cache / "notes.cache").stat().st_size == 2**21
    assert sum(path.stat().st_size for path in cache.iterdir()) - 2**21 <= 2**20
    with start("--cache-disk", cache) as server:
        assert [checked(server, text(seed, 300)) for seed in (1, 2, 3)] == [WHOLE_PAGES, 2 * PAGE, WHOLE_PAGES]


def test_a_stop_saves_a_reply_that_is_still_running(start, cache):
    with start("--cache-disk", cache, "-c", 65536) as server:
        stream = endless(server)
    stream.close()
    with start("--cache-disk", cache) as server:
        assert checked(server, PROMPT) in (WHOLE_PAGES, len(PROMPT) - 1)  # the second if it stopped at once


@pytest.mark.parametrize("rounds", [4, pytest.param(100, marks=pytest.mark.full)])
def test_a_kill_at_any_moment_leaves_nothing_wrong(start, cache, tmp_path, rounds):
    def converse(server, first):
        with contextlib.suppress(OSError, http.client.HTTPException):
            for seed in range(first, first + 1000):
                ask(server, text(seed // 2, 400), n_probs=0)
                slot(server, "save", "saved")

    flags, draw, reused = ["--cache-disk", cache, "--cache-disk-size", 4], random.Random(0), 0
    for first in range(0, 10 * rounds, 10):
        server = start(*flags)
        client = threading.Thread(target=converse, args=(server, first))
        client.start()
        wait_until(lambda: pages_in(cache))
        time.sleep(draw.uniform(0, 0.1))
        kill(server)
        client.join()
        with start(*flags) as server:
            reused += checked(server, text(first // 2, 400))
            if (tmp_path / "slots/saved").exists():
                slot(server, "restore", "saved")
                checked(server, parse((tmp_path / "slots/saved").read_bytes())[0])
            assert "warning: " not in server.log().split("ready: ")[1]
    assert reused > 0


def swap(first, second):
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)


DAMAGE = {
    "a bit of the tokens": lambda pages: flip(pages[2], 200),
    "a bit of the page": lambda pages: flip(pages[2], -9),
    "cut short": lambda pages: os.truncate(pages[2], 1000),
    "zeros after a power cut": lambda pages: pages[2].write_bytes(bytes(pages[2].stat().st_size)),
    "another file's name": lambda pages: swap(pages[2], pages[3]),
    "removed": lambda pages: pages[2].unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_page_is_computed_and_written_again(start, cache, damage):
    longer = fill(start, "--cache-disk", cache)
    with start("--cache-disk", cache) as server:
        DAMAGE[damage](pages_in(cache))
        assert checked(server, longer) == 2 * PAGE
    with start("--cache-disk", cache) as server:
        assert checked(server, longer) == COMPUTED


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_disk_that_takes_no_more_costs_only_time(start, cache, tmp_path):
    fill(start)
    before = (tmp_path / "slots/saved").read_bytes()
    with start("--cache-disk", cache) as server:
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (PAGE_BYTES // 2, limits[1]))
        checked(server, PROMPT)
        assert "cannot write" in slot(server, "save", "saved", status=500)["error"]["message"]
        wait_until(lambda: "the disk cache is missing pages" in server.log())
        assert [path.read_bytes() for path in (tmp_path / "slots").iterdir()] == [before] and not pages_in(cache)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        shutil.rmtree(cache)
        checked(server, PROMPT)
    assert len(pages_in(cache)) == 5


@pytest.mark.parametrize(
    "flags",
    [("-ctk", "q8_0"), ("-ctv", "bf16"), ("--rope-freq-base", 1000), ("--quant", "q4_0"), ("-dev", "ref")],
    ids=str,
)
def test_other_arithmetic_shares_no_page_and_recomputes_a_slot(start, cache, flags):
    longer = fill(start, "--cache-disk", cache, prompt=PROMPT[:100])
    with start("--cache-disk", cache, *flags) as server:
        assert checked(server, longer) == 0
    with start(*flags) as server:
        assert slot(server, "restore", "saved")["n_restored"] == 100 + REPLY - 1
        assert checked(server, longer) == 100 + REPLY - 1 and "only its tokens are used" in server.log()


def test_weights_go_by_their_content(start, cache, tmp_path):
    model = write_llama(tmp_path / "model")
    flags = ["--cache-disk", cache, "-m", model]
    longer = fill(start, *flags)
    times = (model / "model.safetensors").stat()
    tuned = (write_llama(tmp_path / "tuned", fine_tuned()) / "model.safetensors").read_bytes()
    (model / "model.safetensors").write_bytes(tuned)
    os.utime(model / "model.safetensors", ns=(times.st_atime_ns, times.st_mtime_ns))
    with start(*flags) as server:
        assert "another model" in slot(server, "restore", "saved", status=400)["error"]["message"]
        assert checked(server, longer) == 0
    shard_folder(model, weights_of("llama"))
    with start(*flags) as server:
        assert checked(server, longer) == COMPUTED
        slot(server, "restore", "saved")


def test_adapters_go_by_their_content_and_scale(start, cache, tmp_path):
    def adapter(seed):
        shutil.rmtree(tmp_path / "adapter", ignore_errors=True)
        write_peft(tmp_path / "adapter", seeded_pairs(VARIANTS["llama"].config, weights_of("llama"), seed))
        return ["--lora", tmp_path / "adapter"]

    longer = fill(start, "--cache-disk", cache, *adapter(1))
    with start("--cache-disk", cache, *adapter(2)) as server:
        slot(server, "restore", "saved")
        assert checked(server, longer) == 0
    with start("--cache-disk", cache, *adapter(1)) as server:
        assert [checked(server, longer, lora=[{"id": 0, "scale": s}]) for s in (0, 0.5, 1)] == [0, 0, COMPUTED]
    with start("-ctk", "q8_0", *adapter(1)) as server:
        slot(server, "restore", "saved")
        assert checked(server, longer) == COMPUTED


@pytest.mark.parametrize("name", ["qwen3vl", pytest.param("gemma3", marks=pytest.mark.full)])
def test_images_go_by_their_content(start, cache, tmp_path, name):
    def prompt(seed):
        image = encoded(image_file(picture(112, 84, seed=seed)))
        return {"prompt_string": f"{'See ' * 20}<__media__>{' and so on' * 15}", "multimodal_data": [image]}

    flags = ["-m", towers.write_tower(tmp_path / name, towers.TOWERS[name], towers.weights_of(name))]
    with start(*flags, "--cache-disk", cache) as server:
        length = ask(server, prompt(1))["tokens_evaluated"]
        slot(server, "save", "saved")
    before_image = next(i for i, token in enumerate(parse((tmp_path / "slots/saved").read_bytes())[0]) if token < 0)
    with start(*flags, "--cache-disk", cache) as server:
        assert checked(server, prompt(2)) <= before_image and checked(server, prompt(1)) > length - PAGE
    for other, least, most in [((), length - PAGE, length), (("-ctk", "f32"), before_image, before_image)]:
        with start(*flags, *other) as server:
            slot(server, "restore", "saved")
            assert least <= checked(server, prompt(1)) <= most


def test_a_split_model_has_its_own_pages(start, cache):
    fill(start, "--cache-disk", cache, prompt=text(2, 300))
    flags = ["--cache-disk", cache, "-dev", "CPU,CPU", "-sm", "tensor"]
    longer = fill(start, *flags)
    with start(*flags) as server:
        assert [checked(server, prompt) for prompt in (longer, text(2, 300))] == [COMPUTED, 0]


@pytest.mark.full
def test_two_servers_share_a_folder(start, cache):
    flags = ["--cache-disk", cache, "--cache-disk-size", 2, "--cache-ram", 0]
    with start(*flags) as one, start(*flags) as other, ThreadPoolExecutor() as pool:
        list(pool.map(lambda server: [checked(server, text(seed % 7, 400)) for seed in range(14)], (one, other)))
        wait_until(lambda: len(pages_in(cache)) * PAGE_BYTES <= 2**21)
        seeds = iter(range(100, 1000))

        def learns():
            ask(one, prompt := text(next(seeds), 200))
            time.sleep(1.2)  # a server looks at the folder once a second
            return checked(other, prompt) == 3 * PAGE

        wait_until(learns)


@pytest.mark.full
def test_a_model_that_slept_resumes(start, cache):
    with start("--cache-disk", cache, "--sleep-idle-seconds", 1) as server:
        longer = follow_up(PROMPT, ask(server, PROMPT))
        assert slot(server, "save", "saved")["n_saved"] == COMPUTED
        wait_until(lambda: server.call("/props")["is_sleeping"])
        assert checked(server, longer) == COMPUTED
        assert slot(server, "restore", "saved")["n_restored"] == slot(server, "erase")["n_erased"] == COMPUTED


def test_a_folder_that_cannot_be_made_stops_the_server(puna, llama, tmp_path):
    (tmp_path / "file").touch()
    for flag in ("--cache-disk", "--slot-save-path"):
        done = puna("serve", "-m", llama, "-dev", "none", "--port", 0, flag, tmp_path / "file/below", check=False)
        assert done.returncode == 1 and "cannot make the folder" in done.err and "file/below" in done.err


# ---- Slots ----


def test_slots_save_erase_and_restore(start, cache, tmp_path):
    with start("--cache-disk", cache) as server:
        assert slot(server, "save", "empty", 1)["n_saved"] == 0
        reply = ask(server, PROMPT, id_slot=1)
        ask(server, PROMPT[:PAGE] + text(2, 100))
        saved = slot(server, "save", "Grüße 1.bin", 1)
        size = (tmp_path / "slots/Grüße 1.bin").stat().st_size
        assert reply["id_slot"] == 1 and saved.pop("timings")["save_ms"] > 0
        assert saved == {"id_slot": 1, "filename": "Grüße 1.bin", "n_saved": COMPUTED, "n_written": size}

        assert slot(server, "erase", number=1) == {"id_slot": 1, "n_erased": COMPUTED}
        assert slot(server, "erase", number=1)["n_erased"] == 0
        assert len(pages_in(cache)) == 3, "only the other slot's are left"
        assert checked(server, PROMPT[:200]) == PAGE

        restored = slot(server, "restore", "Grüße 1.bin")
        assert restored.pop("timings")["restore_ms"] > 0
        assert restored == {"id_slot": 0, "filename": "Grüße 1.bin", "n_restored": COMPUTED, "n_read": size}
        assert slot(server, "save", "again")["n_written"] == size
        assert checked(server, follow_up(PROMPT, reply)) == COMPUTED
        assert slot(server, "restore", "empty")["n_restored"] == 0


def test_an_order_waits_for_its_slot_alone(start):
    with start("-c", 65536) as server, ThreadPoolExecutor() as pool:
        stream = endless(server)
        waiting = pool.submit(slot, server, "save", "busy", 1)
        ask(server, text(2, 100))
        assert slot(server, "save", "free")["n_saved"] == 100 + REPLY - 1 and not waiting.done()
        stream.close()
        assert waiting.result()["n_saved"] >= len(PROMPT)


def test_a_damaged_slot_is_recomputed_or_refused(start, tmp_path):
    longer = fill(start)
    good = (tmp_path / "slots/saved").read_bytes()
    front, path = parse(good)[2], tmp_path / "slots/bad"
    with start() as server:
        for offset in [*range(0, 130, 3), *range(130, front + 16, 53), front + 15]:
            path.write_bytes(good)
            flip(path, offset)
            message = slot(server, "restore", "bad", status=400)["error"]["message"]
            assert ("not a cache file" if offset < 8 else "a later Puna" if offset < 12 else "damaged") in message
        assert "cannot open" in slot(server, "restore", "absent", status=400)["error"]["message"]
        for data in (good[: front + 16], good[:-1], good[:-PAGE_BYTES] + bytes(PAGE_BYTES)):
            path.write_bytes(data)
            assert slot(server, "restore", "bad")["n_restored"] == COMPUTED
            assert checked(server, longer) == COMPUTED
            slot(server, "erase")
    with start("-c", 256) as server:
        assert "the context holds 256" in slot(server, "restore", "saved", status=400)["error"]["message"]


def test_a_name_cannot_leave_the_folder(start, server, tmp_path):
    assert "--slot-save-path" in slot(server, "save", "x", status=501)["error"]["message"]
    fill(start)
    outside = shutil.copy(tmp_path / "slots/saved", tmp_path / "outside")
    (tmp_path / "slots/link").symlink_to(outside)
    names = ["../outside", str(outside), "..", ".", "", "a/b", "..\\outside", "C:x", "x\0y", "x\n", "x.", " x", "link"]
    with start() as own:
        for name in [*names, "NUL", "com1.txt", "x" * 256, 7]:
            for action in ("save", "restore"):
                assert "Invalid filename" in slot(own, action, name, status=400)["error"]["message"], name
        for number in ("2", "-1", "x", "0/..", "", "9" * 30):
            assert "Invalid slot ID" in slot(own, "save", "x", number, status=400)["error"]["message"]
        assert "Invalid action" in slot(own, "saved", "x", status=400)["error"]["message"]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["link", "outside", "saved", "slots"]
    assert outside.read_bytes() == (tmp_path / "slots/saved").read_bytes()


# ---- --prompt-cache ----


@pytest.mark.parametrize(("name", "first_cached"), [("llama", 200), ("qwen35", 184)])
def test_prompt_cache(puna, start, tmp_path, name, first_cached):
    model, path = write_folder(tmp_path / name, VARIANTS[name].config, weights_of(name)), tmp_path / "prompt"

    def run(prompt, *flags):
        words = ["run", "-m", model, "-dev", "none", "-t", 1, "--raw", "-n", 10, "--seed", 1, "--ignore-eos", "-p"]
        done = puna(*words, prompt, "--prompt-cache", path, *flags)
        assert done.stdout == puna(*words, prompt).stdout
        return done.err

    prompt = "abcdefghij" * 20
    assert "warning" not in run(prompt)
    assert len(parse(first := path.read_bytes())[0]) == 200 and stat.S_IMODE(path.stat().st_mode) == 0o600
    written = path.stat().st_mtime_ns
    assert f"restored {first_cached} tokens" in run(prompt) and path.stat().st_mtime_ns == written
    assert f"[prompt: {207 - first_cached} tokens" in run(prompt + "and on.", "--prompt-cache-ro", "--show-timings")
    assert path.read_bytes() == first
    run(prompt, "--prompt-cache-all")
    assert len(parse(path.read_bytes())[0]) == 209
    with start("-m", model, "--slot-save-path", tmp_path) as server:
        assert slot(server, "restore", "prompt")["n_restored"] == 209

    flip(path, 100)
    assert "it will be replaced" in run(prompt) and len(parse(path.read_bytes())[0]) == 200
    path.write_text("My diary")
    assert "not a cache file" in run(prompt) and path.read_text() == "My diary"
