"""Tiny configurations of the families that hear, with seeded weights and sounds.

make_reference.py stores their tensors' shapes and transformers' logits in listeners.npz.
"""

import functools
from pathlib import Path

from media.samples import sound, sound_file
from model.variants import seeded
from model.vision import towers
from model.vision.towers import ID, MARKER, Tower, text

REFERENCES = Path(__file__).with_suffix(".npz")
FEATURES = {"feature_extractor_type": "WhisperFeatureExtractor", "feature_size": 20}
SIZES = {"d_model": 32, "encoder_ffn_dim": 128, "encoder_layers": 2, "encoder_attention_heads": 2, "num_mel_bins": 20}
VOXTRAL_SIZES = {"hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
SWITCHES = {"positions": "embed_positions", "first-bias": "conv1.bias", "last-norm": "tower.layer_norm.bias"}

# In place of pictures, these have the seconds of their sounds, and `spell` takes a sound's number of tokens.
LISTENERS = {
    "qwen2-audio": Tower(
        {
            "model_type": "qwen2_audio",
            "text_config": text("qwen2", max_position_embeddings=2048),
            "audio_config": SIZES,
            "audio_token_index": ID("<|AUDIO|>"),
        },
        FEATURES,
        lambda count: f"<|audio_bos|>{'<|AUDIO|>' * count}<|audio_eos|>\n",
        (9.013, 0.451),
        SWITCHES | {"projector-bias": "projector.linear.bias"},
    ),
    "voxtral": Tower(
        {
            "model_type": "voxtral",
            "text_config": text("llama", max_position_embeddings=2048, rms_norm_eps=1e-5, rope_theta=1e4),
            "audio_config": VOXTRAL_SIZES | {"num_mel_bins": 20},
            "audio_token_id": ID("[AUDIO]"),
        },
        FEATURES,
        lambda count: f"[BEGIN_AUDIO]{'[AUDIO]' * count}",
        (2.5,),
        {"last-norm": "tower.layer_norm.bias"},
    ),
}


def text_for(lengths):
    return f"<s>Hear: {' and '.join([MARKER] * len(lengths))} What is it?"


def samples_of(lengths):
    return [sound(seconds, seed=seed)[:, 0] for seed, seconds in enumerate(lengths)]


@functools.cache
def sounds_of(lengths):
    return [sound_file(samples) for samples in samples_of(lengths)]


def seeded_for(tensors):
    return seeded(tensors, {r"conv\d\.weight": lambda values: 2 * values * values[0].size ** -0.5})


def reference_of(name):
    return towers.reference_of(name, REFERENCES)


@functools.cache
def weights_of(name):
    return seeded_for(reference_of(name)[0])
