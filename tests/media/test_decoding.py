"""Files to pixels and samples, against Pillow, soundfile and soxr."""

import io
import json
import struct

import numpy as np
import pytest
import soundfile
import soxr
from media.samples import IMAGES, SOUNDS, deep_png, picture, png, saved, sound, sound_file, turned
from PIL import Image, ImageOps


@pytest.fixture
def decode(tool, tmp_path):
    """An image, or with a rate a sound; or the error's text. Nothing may be printed."""

    def run(data, rate=None):
        (tmp_path / "file").write_bytes(data)
        done = tool("media_driver")(*(["audio", tmp_path / "file", rate] if rate else ["image", tmp_path / "file"]))
        assert done.err == ""
        head, values = done.stdout.split(b"\n", 1)
        shape = json.loads(head)
        return shape["error"] if "error" in shape else np.frombuffer(values, "f4" if rate else "u1").reshape(shape)

    return run


def as_pillow_sees(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA")
    return np.array(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"), int)


@pytest.mark.parametrize("form", IMAGES)
def test_images_equal_pillows(decode, form):
    data = IMAGES[form](53, 37)
    assert np.abs(decode(data) - as_pillow_sees(data)).max() <= (1 if "cmyk" in form else 0)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("order", "<>")
def test_every_orientation(decode, orientation, order):
    exif = turned(orientation)
    exif.endian = order
    data = saved(picture(20, 11), "JPEG", exif=exif)
    np.testing.assert_array_equal(decode(data), as_pillow_sees(data))


def test_deep_grey_keeps_its_high_bytes(decode):
    data = deep_png(9, 5, 1)  # Pillow's conversion would clip it to white
    np.testing.assert_array_equal(decode(data), np.dstack([np.array(Image.open(io.BytesIO(data))) >> 8] * 3))


def test_what_follows_a_picture_does_not_matter(decode):
    for form in ("jpeg", "png", "webp"):
        data = IMAGES[form](20, 11)
        np.testing.assert_array_equal(decode(data + b"a video" * 9), decode(data))
    data = IMAGES["jpeg"](20, 11)
    np.testing.assert_array_equal(decode(data[:-2]), decode(data))


def as_soundfile_hears(data):
    frames, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    return soxr.resample(frames.mean(1), rate, 16000) if rate != 16000 else frames.mean(1)


@pytest.mark.parametrize("form", SOUNDS)
@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (48000, 2), (8000, 2)])
def test_sounds_equal_soundfiles(decode, form, rate, channels):
    data = sound_file(sound(1.3, rate, channels), rate, *SOUNDS[form])
    np.testing.assert_allclose(decode(data, 16000), as_soundfile_hears(data), atol=2e-3 if form == "opus" else 1e-4)


@pytest.mark.parametrize(("rate", "channels"), [(1000, 1), (11025, 3), (44100, 6), (12345, 1), (384000, 2)])
def test_a_tone_keeps_its_pitch_and_length(decode, rate, channels):
    tone = lambda rate: np.sin(2 * np.pi * 220 * np.arange(rate * 2) / rate) / 2  # noqa: E731
    heard = decode(sound_file(np.tile(tone(rate)[:, None], channels), rate), 16000)
    assert len(heard) == 32000
    np.testing.assert_allclose(heard[4000:-4000], tone(16000)[4000:-4000], atol=1e-3)


def test_sounds_as_programs_save_them(decode):
    tag = b"ID3\4\0\0\0\0\1\0" + bytes(128)
    wav, flac, mp3 = (sound_file(sound(0.5), 16000, *SOUNDS[form]) for form in ("wav", "flac", "mp3"))
    piped = wav[:4] + b"\xff" * 4 + wav[8:40] + b"\xff" * 4 + wav[44:]
    mp3_in_wav = wav[:20] + b"\x55\0" + wav[22:40] + struct.pack("<I", len(mp3)) + mp3
    pairs = [(piped, wav), (tag + flac, flac), (tag + mp3 + b"TAG" + bytes(125), mp3), (mp3_in_wav, mp3)]
    for odd, plain in [*pairs, (mp3 + b"junk" * 900, mp3)]:
        np.testing.assert_array_equal(decode(odd, 16000), decode(plain, 16000))


@pytest.mark.parametrize(
    "form", ["jpeg", "jpeg progressive", "png", "webp", "wav", "rf64", "flac", "mp3", "vorbis", "opus"]
)
def test_truncated_files_are_named_so(decode, form):
    data = IMAGES[form](90, 70) if form in IMAGES else sound_file(sound(3), 16000, *SOUNDS[form])
    for length in (2, 13, 30, len(data) // 3, len(data) * 8 // 9):
        assert "truncated" in str(decode(data[:length], None if form in IMAGES else 16000)), length


def test_a_progressive_jpeg_cut_between_scans(decode):
    data = IMAGES["jpeg progressive"](90, 70)
    assert decode(data[: data.rindex(b"\xff\xda")]) == "the JPEG file is truncated"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "the file is empty"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "a HEIC image, which is not supported; use JPEG, PNG or WebP"),
        (b"\0\0\0\x1cftypavif\0\0\0\0avifmif1", "an AVIF image"),
        (b"\0\0\0\x1cftypM4A \0\0\0\0", "M4A audio"),
        (b"\x1a\x45\xdf\xa3\x9f\x42\x86\x81", "WebM"),
        (saved(picture(4, 4), "GIF"), "a GIF image"),
        (saved(picture(4, 4), "BMP"), "a BMP image"),
        (saved(picture(4, 4), "TIFF"), "a TIFF image"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"Dear reader", "no supported format"),
        (sound_file(sound(0.1)), "WAV audio, not an image"),
        (IMAGES["png"](30, 30).replace(b"IDATx", b"IDATy"), "the PNG file is damaged"),
        (b"\xff\xd8\xff\xd9", "the JPEG file is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named(decode, data, words):
    assert words in decode(data)


def test_bad_sounds(decode):
    assert "a PNG image, not audio" in decode(IMAGES["png"](4, 4), 16000)
    assert "has no samples" in decode(sound_file(sound(0)), 16000)
    assert "out of range" in decode(sound_file(np.array([0, np.nan], "f4")), 16000)
    assert "7 samples a second" in decode(sound_file(sound(0.1), 7), 16000)


def test_a_damaged_ogg_page_is_not_skipped(decode):
    data = sound_file(sound(3), 16000, *SOUNDS["vorbis"])
    for at in (100, len(data) - 100):
        assert "a checksum is wrong" in decode(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], 16000)
    assert "truncated" in decode(data[: data.index(b"OggS", 1)], 16000)


def test_a_chain_of_ogg_streams_is_not_cut_to_the_first(decode):
    first, second = (sound_file(sound(1, seed=seed), 16000, *SOUNDS["vorbis"]) for seed in (0, 1))
    assert "a chain of recordings" in str(decode(first + second, 16000))


def test_limits_come_before_decoding(decode):
    """None of these files has the data that it announces."""
    jpeg, webp = IMAGES["jpeg"](8, 8), IMAGES["webp"](8, 8)
    size = jpeg.index(b"\xff\xc0") + 5
    assert "60000 by 60000 pixels" in decode(jpeg[:size] + struct.pack(">HH", 60000, 60000) + jpeg[size + 4 :])
    assert "16000 by 16000 pixels" in decode(webp[:26] + struct.pack("<HH", 16000, 16000) + webp[30:])
    assert "70000 by 70000 pixels, and the limit is 100 million" in decode(png(70000, 70000, 8, 2, []))
    flac = sound_file(sound(0.1), 16000, *SOUNDS["flac"])
    assert "limit of 40 minutes" in decode(flac[:22] + struct.pack(">I", 16000 * 60 * 41) + flac[26:], 16000)
    flac = sound_file(sound(0.01, 384000, 8), 384000, *SOUNDS["flac"])
    assert "more than 921 million samples" in decode(flac[:22] + struct.pack(">I", 384000 * 301) + flac[26:], 16000)


def test_a_jpeg_may_have_any_number_of_markers(decode):
    """A list that is walked for each would take hours over these."""
    data = IMAGES["jpeg turned"](20, 11)
    np.testing.assert_array_equal(decode(data[:2] + b"\xff\xe1\0\2" * 4_000_000 + data[2:]), as_pillow_sees(data))
    for length in range(data.index(b"\xff\xe1") + 2, data.index(b"Exif") + 2):
        assert decode(data[:length]) == "the JPEG file is truncated"


def test_a_jpeg_of_endless_scans_is_refused(decode):
    data = IMAGES["jpeg progressive"](16, 16)
    start = data.index(b"\xff\xda")
    scan = data[start : data.index(b"\xff\xc4", start)]
    assert "more than 100 scans" in decode(data[:start] + scan * 200 + data[start:])
