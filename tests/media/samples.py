"""Seeded pictures and sounds, in every form that is read."""

import base64
import io
import struct
import zlib

import numpy as np
import soundfile
from PIL import Image


def picture(width, height, channels=3, seed=0):
    """Slopes, hard edges and noise, which between them show any fault of a filter."""
    rng = np.random.default_rng([seed, width, height])
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x * rng.uniform(0.02, 0.3) + y * rng.uniform(0.02, 0.3) + c) for c in range(channels)]
    levels = 128 + 90 * np.stack(waves, -1) + 70 * ((x // 7 + y // 5) % 2 - 0.5)[..., None]
    levels += rng.normal(0, 12, levels.shape)
    return Image.fromarray(
        levels.clip(0, 255).astype(np.uint8).squeeze(-1) if channels == 1 else np.uint8(levels.clip(0, 255))
    )


def saved(image, form="PNG", **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def png(width, height, depth, colour, rows):
    """For what Pillow does not write."""

    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    data = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + data + chunk(b"IEND", b"")


def deep_png(width, height, channels):
    levels = np.random.default_rng(0).integers(0, 65536, (height, width * channels)).astype(">u2")
    return png(width, height, 16, {1: 0, 3: 2, 4: 6}[channels], [row.tobytes() for row in levels])


def turned(orientation):
    exif = Image.Exif()
    exif[0x10F], exif[0x112] = "maker", orientation
    return exif


IMAGES = {
    "jpeg": lambda w, h: saved(picture(w, h), "JPEG"),
    "jpeg 4:4:4": lambda w, h: saved(picture(w, h), "JPEG", subsampling=0, quality=95),
    "jpeg progressive": lambda w, h: saved(picture(w, h), "JPEG", progressive=True),
    "jpeg grey": lambda w, h: saved(picture(w, h, 1), "JPEG"),
    "jpeg cmyk": lambda w, h: saved(Image.frombytes("CMYK", (w, h), picture(w, h, 4).tobytes()), "JPEG"),
    "jpeg turned": lambda w, h: saved(picture(w, h), "JPEG", exif=turned(6)),
    "png": lambda w, h: saved(picture(w, h)),
    "png alpha": lambda w, h: saved(picture(w, h, 4)),
    "png transparent colour": lambda w, h: saved(picture(w, h).point(lambda v: v & 128), transparency=(128, 0, 0)),
    "png grey": lambda w, h: saved(picture(w, h, 1)),
    "png grey alpha": lambda w, h: saved(picture(w, h, 2)),
    "png one bit": lambda w, h: saved(picture(w, h).convert("1")),
    "png palette": lambda w, h: saved(picture(w, h).quantize(13)),
    "png palette alpha": lambda w, h: saved(picture(w, h).quantize(4), transparency=bytes([0, 99, 255, 200])),
    "png 16 bits": lambda w, h: deep_png(w, h, 3),
    "png 16 bits alpha": lambda w, h: deep_png(w, h, 4),
    "png turned": lambda w, h: saved(picture(w, h), exif=turned(8)),
    "webp": lambda w, h: saved(picture(w, h), "WEBP"),
    "webp lossless alpha": lambda w, h: saved(picture(w, h, 4), "WEBP", lossless=True),
    "webp animated": lambda w, h: saved(picture(w, h), "WEBP", save_all=True, append_images=[picture(w, h, seed=1)]),
    "webp turned": lambda w, h: saved(picture(w, h), "WEBP", exif=turned(5)),
}

SOUNDS = {
    "wav": ("WAV", "PCM_16"),
    "wav 8 bits": ("WAV", "PCM_U8"),
    "wav 24 bits": ("WAVEX", "PCM_24"),
    "wav float": ("WAV", "FLOAT"),
    "wav mu-law": ("WAV", "ULAW"),
    "rf64": ("RF64", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
    "vorbis": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
}


def sound(seconds, rate=16000, channels=1, seed=0):
    """A rising tone in each channel, and noise, that swell and fade."""
    rng = np.random.default_rng(seed)
    t = np.arange(round(seconds * rate))[:, None] / rate
    tones = np.sin(2 * np.pi * rng.uniform(150, 900, channels) * (t + 0.2 * np.sin(t * 3)))
    return ((0.4 * tones + rng.normal(0, 0.02, tones.shape)) * (0.55 + 0.45 * np.sin(t * 7))).astype(np.float32)


def sound_file(frames, rate=16000, container="WAV", encoding="FLOAT"):
    file = io.BytesIO()
    soundfile.write(file, frames, rate, encoding, format=container)
    return file.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()


def image_part(data):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(data)}"}}


def audio_part(data):
    return {"type": "input_audio", "input_audio": {"data": encoded(data), "format": "wav"}}


def text_part(text):
    return {"type": "text", "text": text}
