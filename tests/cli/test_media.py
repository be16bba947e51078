"""puna run with images and audio, and which projector it takes."""

import shutil

import pytest
from media.models import TEMPLATE, write_listener, write_seer
from media.samples import picture, saved, sound, sound_file
from server.kit import Server

FLAGS = ["-dev", "none", "-t", "1", "-c", "600", "--temp", "0", "-n", "12", "--ignore-eos"]
CHAT = [*FLAGS, "--chat-template", TEMPLATE]


@pytest.fixture(scope="module")
def home(tmp_path_factory, puna):
    folder = tmp_path_factory.mktemp("media")
    puna("convert", write_seer(folder / "seer"), "--outfile", folder / "m.gguf", "--outtype", "q8_0")
    for seed, name in enumerate(["a.png", "b.png", "a, b.png"]):
        (folder / name).write_bytes(saved(picture(84, 56, seed=seed)))
    return folder


@pytest.fixture
def run(puna, home, monkeypatch):
    monkeypatch.chdir(home)
    return lambda *flags, **options: puna("run", "-m", "seer", *CHAT, *flags, **options)


def test_flags_commands_and_markers_agree(run):
    expected = run("--image", "a.png", "--image", "b.png", "-p", "What?").out
    assert expected != run("--image", "b.png,a.png", "-p", "What?").out
    assert run("--image", "a.png,b.png", "-p", "What?").out == expected
    assert (
        run("-cnv", input=b"/image 'a, b.png'\n/clear\n/image a.png\n/image b.png\nWhat?\n").out.strip()
        == expected.strip()
    )
    raw = "<|im_start|>user\n<__media__><__media__>What?<|im_end|><|im_start|>"
    assert run("--raw", "--image", "a.png,b.png", "-p", raw).out.strip() == expected.strip()
    assert run("--image", "a, b.png", "-p", "What?").out != expected


def test_an_image_stays_in_the_chat(run):
    done = run("-cnv", "--display-prompt", "--image", "a.png", input=b"One\n/image b.png\nTwo\n/regen\n/clear\nThree\n")
    shown = "<|vision_start|><|image_pad|><|vision_end|>"
    assert [prompt.count(shown) for prompt in done.out.split("<s>")[1:]] == [1, 2, 2, 0]


def test_a_server_gets_the_files(run, build, home):
    with Server([build / "puna", "serve", "-m", home / "seer", *CHAT]) as server:
        remote = run("--server-base", server.url, "--image", "a.png", "-p", "What?").out
    assert remote.strip() == run("--image", "a.png", "-p", "What?").out.strip()


def test_audio(run, tmp_path):
    model, replies = write_listener(tmp_path / "listener"), set()
    for seed in (0, 1):
        (tmp_path / "a.wav").write_bytes(sound_file(sound(1, seed=seed)))
        replies.add(run("-m", model, "--audio", tmp_path / "a.wav", "-p", "What?").out)
    assert len(replies) == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--image", "missing.png"], "missing.png"),
        (["--image", "m.gguf"], "m.gguf: the file is in no supported format"),
        (["--image", "a.png", "--no-mmproj"], "a.png: the model takes only text"),
        (["--image", "https://example.invalid/a.png"], "download the file first"),
        (["--mmproj", "m.gguf"], "not a projector"),
    ],
)
def test_mistakes(run, flags, words):
    done = run(*flags, "-p", "What?", check=False)
    assert done.returncode == 1 and words in done.err


def test_the_bounds_of_an_image(run):
    for flags, tokens in [([], 6), (["--image-max-tokens", "2"], 1), (["--image-min-tokens", "24"], 24)]:
        assert f" {12 + tokens} tokens" in run("--image", "a.png", "-p", "?", *flags).err


@pytest.mark.parametrize(
    ("model", "others", "taken"),
    [
        ("Tiny-Q8_0.gguf", ["mmproj-Tiny-BF16.gguf", "mmproj-tiny-f16.gguf", "Other.gguf"], "mmproj-tiny-f16.gguf"),
        ("Tiny.Q8_0.gguf", ["Tiny.mmproj-Q8_0.gguf", "mmproj-F16.gguf"], "Tiny.mmproj-Q8_0.gguf"),
        ("Tiny-UD-Q4_K_XL.gguf", ["mmproj-model-f16.gguf", "Tiny-IQ2_M.gguf"], "mmproj-model-f16.gguf"),
        ("Tiny-Q8_0.gguf", ["mmproj-F16.gguf", "Other-Q8_0.gguf"], None),
        ("Tiny-2B-Q8_0.gguf", ["mmproj-Tiny-7B-f16.gguf"], None),
    ],
)
def test_a_projector_beside_the_model(run, tmp_path, model, others, taken):
    shutil.copy("m.gguf", tmp_path / model)
    for name in others:
        shutil.copy("mmproj-m.gguf", tmp_path / name)
    done = run("-m", tmp_path / model, "--image", "a.png", "-p", "What?", check=False)
    assert (f"using {taken}" if taken else "takes only text") in done.err and done.returncode == (not taken)


def test_a_broken_projector_stops_only_those_who_want_it(run, tmp_path):
    model = shutil.copy("m.gguf", tmp_path)
    (tmp_path / "mmproj-m.gguf").write_bytes(b"GGUF")
    assert "going on without images and audio" in run("-m", model, "-p", "Hi").err
    for flags in (["--image", "a.png"], ["--mmproj", tmp_path / "mmproj-m.gguf"]):
        done = run("-m", model, *flags, "-p", "Hi", check=False)
        assert done.returncode == 1 and "mmproj-m.gguf" in done.err
