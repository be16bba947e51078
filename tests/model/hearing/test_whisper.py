"""The encoder on whisper-tiny's weights, behind a projector that changes nothing."""

import numpy as np
import pytest
from media.samples import sound, sound_file
from model.files import write_folder
from model.measure import row_errors

pytestmark = pytest.mark.full


def test_real_weights_match_transformers(tool, tmp_path):
    import torch
    from transformers import WhisperFeatureExtractor, WhisperModel

    torch.set_num_threads(1)
    encoder = WhisperModel.from_pretrained("openai/whisper-tiny", dtype=torch.float32).encoder
    extractor, samples = WhisperFeatureExtractor(), sound(30)[:, 0]
    # Qwen2-Audio averages pairs of rows before the last norm.
    encoder.layer_norm.register_forward_pre_hook(lambda _, inputs: inputs[0].reshape(750, 2, -1).mean(1))
    with torch.no_grad():
        want = encoder(extractor(samples, sampling_rate=16000, return_tensors="pt")["input_features"])[0].numpy()

    weights = {f"audio_tower.{name}": tensor.numpy() for name, tensor in encoder.state_dict().items()}
    weights["multi_modal_projector.linear.weight"] = np.eye(384, dtype="f4")
    weights["multi_modal_projector.linear.bias"] = np.zeros(384, "f4")
    config = {
        "model_type": "qwen2_audio",
        "audio_config": encoder.config.to_dict(),
        "text_config": {"hidden_size": 384},
    }
    extractor.save_pretrained(write_folder(tmp_path, config, weights))
    (tmp_path / "sound.wav").write_bytes(sound_file(samples))
    # A few rows are on the verge of holding huge values, and magnify the rounding of keys and values.
    for keys, median, worst in [("f32", 1e-4, 0.002), ("f16", 0.001, 0.05)]:
        got = np.frombuffer(tool("embeddings_of")(tmp_path, tmp_path / "sound.wav", keys).stdout, "f4")
        errors = row_errors(got.reshape(want.shape), want)
        print(keys, np.median(errors), errors.max())
        assert np.median(errors) < median and errors.max() < worst
