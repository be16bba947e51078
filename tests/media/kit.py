"""Encoders' descriptions, and a tokenizer that has every family's markers."""

import re

import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

MEAN, DEVIATION = [0.48, 0.46, 0.41], [0.27, 0.26, 0.28]
MARKERS = [
    *("<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"),
    *("<start_of_image>", "<image_soft_token>", "<end_of_image>", "<|image>", "<|image|>", "<image|>"),
    *("<image>", "<fake_token_around_image>", "<global-img>", "[IMG]", "[IMG_BREAK]", "[IMG_END]"),
    *("<|audio_bos|>", "<|AUDIO|>", "<|audio_eos|>", "[BEGIN_AUDIO]", "[AUDIO]"),
    *(f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)),
]


def image_spec(projector, patch_size, merge, max_tokens, **more):
    sizes = dict(patch_size=patch_size, merge=merge, max_tokens=max_tokens, **more)
    return dict(projector=projector, mean=MEAN, deviation=DEVIATION, **sizes)


SPECS = {
    "qwen2": image_spec("qwen2vl_merger", 14, 2, 256, min_tokens=4),
    "qwen3": image_spec("qwen3vl_merger", 16, 2, 300, min_tokens=16),
    "gemma3": image_spec("gemma3", 14, 4, 4, image_size=112),
    "gemma4": image_spec("gemma4v", 4, 3, 70),
    "smolvlm": image_spec("idefics3", 16, 2, 4, image_size=64, longest_edge=200),
    "pixtral": image_spec("pixtral", 14, 2, 100, longest_edge=280),
    "llava": image_spec("mlp", 14, 1, 36, image_size=84),
    "qwen2a": dict(projector="qwen2a", merge=2, mel_bins=128),
    "voxtral": dict(projector="voxtral", merge=4, mel_bins=80),
}


def byte_tokenizer(markers=MARKERS):
    vocabulary = {letter: i for i, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(marker, special=True) for marker in markers])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 256)])
    return tokenizer


def outline(tokens, spans, tokenizer):
    """The prompt's text, with {N} for a span of N embeddings and control tokens in «»."""
    pieces = [tokenizer.decode([token], skip_special_tokens=False) for token in tokens]
    pieces = [f"«{piece}»" if token >= 256 else piece for token, piece in zip(tokens, pieces, strict=True)]
    for span in reversed(spans):
        pieces[span["token"] : span["token"] + span["count"]] = [f"{{{span['count']}}}"]
    return "".join(pieces)


def marked(text):
    return re.sub("|".join(map(re.escape, MARKERS)), lambda match: f"«{match[0]}»", text)


def normalised(image):
    return ((np.array(image) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)
