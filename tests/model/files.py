"""Writes a config and weights as a Hugging Face folder, or as GGUF by llama.cpp's conventions."""

import functools
import json
import math
import re
import struct

import gguf
import numpy as np
from model.variants import EOS, VOCAB
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

ARCHITECTURES = {"mistral": "llama", "qwen3_moe": "qwen3moe"}
# The model types that write_gguf knows.
WRITTEN_BY_HAND = {"llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "gpt2"}


@functools.cache
def tokenizer_text():
    # Rows past the tokenizer's end would count as padding, and never be generated.
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + [f"w{i}" for i in range(VOCAB - 256)]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("w", "0")]))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return tokenizer.to_str(pretty=True)


def write_folder(folder, config, weights):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    save_file(dict(weights), folder / "model.safetensors")
    (folder / "tokenizer.json").write_text(tokenizer_text(), encoding="utf-8")
    return folder


def write_safetensors(path, weights, dtype="F32", padding=0):
    """Unlike the safetensors package, writes BF16 from numpy, and a header of any length."""
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, array in weights.items():
        raw = gguf.quantize(array, gguf.GGMLQuantizationType[dtype]).tobytes()
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    text = json.dumps(header).encode() + b" " * padding
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def shard_folder(folder, weights, dtype="F32"):
    """Puts three shards and their index in place of model.safetensors, and returns each tensor's shard."""
    (folder / "model.safetensors").unlink()
    places = {name: f"model-0000{i % 3 + 1}-of-00003.safetensors" for i, name in enumerate(weights)}
    for shard in set(places.values()):
        write_safetensors(folder / shard, {name: weights[name] for name in weights if places[name] == shard}, dtype)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}, indent=2))
    return places


def architecture(config):
    return ARCHITECTURES.get(config["model_type"], config["model_type"])


def gguf_name(config, name):
    """The name that the gguf package gives a tensor."""
    return name_map(architecture(config), config.get("num_hidden_layers") or config["n_layer"]).get_name(
        name, (".weight", ".bias")
    )


@functools.cache
def name_map(arch, layers):
    return gguf.get_tensor_name_map(next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == arch), layers)


def rearrange(config, name, array, undo=False):
    """From transformers' layout to GGUF's."""
    if architecture(config) == "gpt2" and re.search(r"\.c_\w+\.weight", name):
        array = array.T
    if architecture(config) == "llama" and re.search(r"\.[qk]_proj\.", name):
        head = (head_size(config) // 2, 2) if undo else (2, head_size(config) // 2)
        array = array.reshape(-1, *head, *array.shape[1:]).swapaxes(1, 2).reshape(array.shape)
    return np.ascontiguousarray(array)


def gguf_tensors(config, weights):
    tensors = {}
    for name, array in weights.items():
        if ".experts." in name:
            if ".experts.0." not in name:
                continue
            experts = range(config["num_experts"])
            array = np.stack([weights[name.replace(".experts.0.", f".experts.{e}.")] for e in experts])
            name = name.replace(".experts.0.", ".experts.")
        tensors[gguf_name(config, name)] = rearrange(config, name, array)
    return tensors


def head_size(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def llama3_divisors(rope, base, size):
    turns = rope["original_max_position_embeddings"] * base ** (-np.arange(0, size, 2) / size) / (2 * math.pi)
    share = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [1 / rope["factor"], 1])
    return (1 / share).astype(np.float32)


def add_yarn(writer, rope):
    def magnitude(strength):
        return 1 + 0.1 * strength * math.log(rope["factor"])

    writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if "beta_fast" in rope:
        writer.add_rope_scaling_yarn_beta_fast(rope["beta_fast"])
        writer.add_rope_scaling_yarn_beta_slow(rope["beta_slow"])
    if "attention_factor" in rope:
        writer.add_rope_scaling_attn_factors(rope["attention_factor"] / magnitude(1))
    if "mscale" in rope:
        writer.add_rope_scaling_attn_factors(
            magnitude(rope["mscale"]) / magnitude(rope["mscale_all_dim"]) / magnitude(1)
        )


def add_rope(writer, config):
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    base, kind = rope.get("rope_theta", config.get("rope_theta", 10000)), rope.get("rope_type", rope.get("type"))
    writer.add_rope_freq_base(base)
    if kind == "llama3":
        writer.add_tensor("rope_freqs.weight", llama3_divisors(rope, base, head_size(config)))
    elif kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
    if kind == "yarn":
        add_yarn(writer, rope)


def add_decoder_keys(writer, config):
    layers = config["num_hidden_layers"]
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_size(config))
    writer.add_value_length(head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_rope(writer, config)
    if config["model_type"] == "mistral" or config.get("use_sliding_window"):
        writer.add_sliding_window(config["sliding_window"])
    if "layer_types" in config:
        writer.add_sliding_window_pattern([kind == "sliding_attention" for kind in config["layer_types"]])
    elif "max_window_layers" in config:
        writer.add_sliding_window_pattern([i >= config["max_window_layers"] for i in range(layers)])
    if "num_experts" in config:
        writer.add_expert_count(config["num_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])
        if not config.get("norm_topk_prob"):
            writer.add_expert_weights_norm(False)


def add_gpt2_keys(writer, config):
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])


def add_vocabulary(writer, size):
    """A stand-in of the right size: the tests of logits pass token ids."""
    pieces = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    words = size - len(pieces)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(pieces + [f"\u2581w{i}" for i in range(words)])
    writer.add_token_scores([0.0] * size)
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * words)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(EOS)
    writer.add_chat_template("{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}[assistant]")


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf(path, config, weights, quant=None, edit=None, **writer_options):
    """`quant` names a type that the gguf package encodes. `edit(writer, tensors)` may change both."""
    writer = gguf.GGUFWriter(path, architecture(config), **writer_options)
    writer.add_name("test")
    (add_gpt2_keys if config["model_type"] == "gpt2" else add_decoder_keys)(writer, config)
    add_vocabulary(writer, config["vocab_size"])
    tensors = gguf_tensors(config, weights)
    if edit:
        edit(writer, tensors)
    for name, array in tensors.items():
        if quant and array.ndim > 1 and not re.search("position_embd|ffn_gate_inp", name):
            kind = gguf.GGMLQuantizationType[quant]
            writer.add_tensor(name, gguf.quantize(array, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, array)
    finish(writer)
    return path


def rewrite_gguf(source, target, edit):
    """`edit(keys, tensors)` may change the architecture's keys, which it sees without their prefix, and F32 tensors."""
    reader = gguf.GGUFReader(source)
    arch = reader.fields["general.architecture"].contents()
    keys = {
        key.removeprefix(f"{arch}."): f.contents() for key, f in reader.fields.items() if key.startswith(f"{arch}.")
    }
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    edit(keys, tensors)
    writer = gguf.GGUFWriter(target, arch)
    for key, value in keys.items():
        writer.add_key_value(f"{arch}.{key}", value, gguf.GGUFValueType.get_type(value))
    add_vocabulary(writer, VOCAB)
    for name, array in tensors.items():
        writer.add_tensor(name, array)
    finish(writer)
    return target
