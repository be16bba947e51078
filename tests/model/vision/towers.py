"""Tiny configurations of each family that sees images, with seeded weights and pictures.

make_reference.py stores their tensors' shapes and transformers' logits in towers.npz.
"""

import base64
import functools
import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy as np
from media.kit import DEVIATION, MEAN, byte_tokenizer
from model.files import finish, write_folder
from model.variants import FULL, SLIDING, decoder, noise, seeded
from PIL import Image

REFERENCES = Path(__file__).with_suffix(".npz")
MARKER = "<__media__>"
TEXT = f"<s>Look: {MARKER} and then {MARKER} What differs?"
FORCED, NEW_TOKENS = 70, 4
# The reference keeps some rows of logits from all over the prompt, and each of the last.
SPREAD_ROWS, LAST_ROWS = 10, 3 + NEW_TOKENS
TOKENIZER = byte_tokenizer()
ID = TOKENIZER.token_to_id


@dataclass(frozen=True)
class Tower:
    config: dict
    preprocessor: dict
    # What transformers' processor writes for each image, from its image processor's results for that one.
    spell: Callable
    # Width and height. Both are resized, and in most families the first has more patches than a slice on the CPU.
    pictures: tuple
    # Changes that each switch off one mechanism: to the config by dotted paths, or to weights by a pattern.
    switches: dict = field(default_factory=dict)
    fills: dict = field(default_factory=dict)
    # Sizes that llama.cpp does not resize; none where it writes another prompt or another mask than transformers.
    for_llama_cpp: tuple = ()


def text(model_type, **settings):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 16, "num_hidden_layers": 3}
    tokens = {"vocab_size": TOKENIZER.get_vocab_size(), "bos_token_id": 256, "eos_token_id": 257, "pad_token_id": 0}
    return decoder(model_type, **sizes | tokens | {"max_position_embeddings": 1024} | settings)


def vit(model_type, **settings):
    sizes = {"hidden_size": 48, "intermediate_size": 76, "num_hidden_layers": 2, "num_attention_heads": 2}
    return {"model_type": model_type, "patch_size": 4} | sizes | settings


def processor(kind, **settings):
    return {"image_processor_type": f"{kind}ImageProcessor", "image_mean": MEAN, "image_std": DEVIATION} | settings


def qwen(model_type, vision, switches, sections=(2, 3, 3), side=28, fills=None, **settings):
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": sections} | settings.pop("rope", {})
    vision = {"depth": 4, "num_heads": 2, "hidden_size": 48, "intermediate_size": 76} | vision
    config = {"model_type": model_type, "text_config": text(f"{model_type}_text", rope_parameters=rope, **settings)}
    config |= {"vision_config": vision | {"patch_size": side // 2}, "tie_word_embeddings": False}
    config |= {"image_token_id": ID("<|image_pad|>"), "vision_start_token_id": ID("<|vision_start|>")}
    pixels = {"shortest_edge": 4 * side**2, "longest_edge": 140 * side**2}
    return Tower(
        config,
        processor("Qwen2VL", patch_size=side // 2, merge_size=2, size=pixels),
        lambda got: f"<|vision_start|>{'<|image_pad|>' * (len(got['pixel_values']) // 4)}<|vision_end|>",
        ((side * 13 + 3, side * 9 - 2), (side * 3 - 1, side * 5 + 1)),
        switches | {"axes": {"text_config.rope_parameters.mrope_section": [8, 0, 0]}},
        fills or {},
        ((side * 7, side * 5), (side * 3, side * 5)),
    )


def qwen3(model_type, deep, switches=None, **settings):
    vision = {"out_hidden_size": 64, "num_position_embeddings": 25, "deepstack_visual_indexes": deep}
    switches = (switches or {}) | {"learned-positions": "visual.pos_embed"}
    return qwen(model_type, vision, switches, (3, 3, 2), 8, **settings)


def spell_tiles(got):
    rows, columns, tile = got["rows"][0][0], got["cols"][0][0], "<image>" * 16
    around = "<fake_token_around_image>"
    lines = ("".join(f"{around}<row_{r + 1}_col_{c + 1}>{tile}" for c in range(columns)) for r in range(rows))
    return "".join(line + "\n" for line in lines) + "\n" * (rows > 0) + f"{around}<global-img>{tile}{around}"


def pixtral(model_type, merge, **settings):
    def spell(got):
        rows, columns = (int(size) // (4 * merge) for size in got["image_sizes"][0])
        return "[IMG_BREAK]".join(["[IMG]" * columns] * rows) + "[IMG_END]"

    vision = vit("pixtral", hidden_size=64, head_dim=32, image_size=96, hidden_act="silu")
    config = {"model_type": model_type, "text_config": text("mistral", sliding_window=None), "vision_config": vision}
    return Tower(
        config
        | {"image_token_index": ID("[IMG]"), "vision_feature_layer": -1, "tie_word_embeddings": False}
        | settings,
        processor("Pixtral", size={"longest_edge": 48 * merge}, patch_size=4 * merge),
        spell,
        ((150, 111), (21, 37)),
        {"rotation": {"vision_config.rope_theta": 100.0}, "activation": {"vision_config.hidden_act": "gelu"}},
        for_llama_cpp=((48, 40), (24, 32)),
    )


def gemma4(vision, switches, for_llama_cpp=(), **settings):
    layers = {"layer_types": [SLIDING, FULL, SLIDING, FULL], "num_hidden_layers": 4, "sliding_window": 40}
    vision = vit("gemma4_vision", num_key_value_heads=2, head_dim=24, position_embedding_size=1200, **vision)
    config = {"model_type": "gemma4", "text_config": text("gemma4_text", global_head_dim=32, **layers | settings)}
    bounds = {"input_min": (-1, 0.2), "input_max": (1.3, 0.2), "output_min": (-0.9, 0.2), "output_max": (1.2, 0.2)}
    return Tower(
        config | {"vision_config": vision, "audio_config": None, "image_token_id": ID("<|image|>")},
        {"image_processor_type": "Gemma4ImageProcessor", "patch_size": 4, "max_soft_tokens": 70},
        lambda got: f"<|image>{'<|image|>' * int(got['num_soft_tokens_per_image'][0])}<image|>",
        ((150, 111), (21, 57)),
        switches | {"rotation": {"vision_config.rope_theta": 1e4}, "learned-positions": "position_embedding_table"},
        bounds | {"[qk]_norm": (0.5, 0.2), "layer_scalar": (1, 0.1), "embedding_table|std_bias": (0, 1)},
        for_llama_cpp,
    )


LINEAR_LAYERS = {"layer_types": ["linear_attention", FULL, FULL], "linear_num_key_heads": 2, "linear_key_head_dim": 16}
LINEAR_LAYERS |= {"linear_num_value_heads": 4, "linear_value_head_dim": 16, "head_dim": 32}
# Every expert is used, so that no near tie can fall either way.
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 48}

TOWERS = {
    "qwen2vl": qwen(
        "qwen2_vl",
        {"embed_dim": 48, "hidden_size": 64, "mlp_ratio": 2, "depth": 2},
        {"activation": {"vision_config.hidden_act": "silu"}},
    ),
    "qwen2.5vl": qwen(
        "qwen2_5_vl",
        {"out_hidden_size": 64, "depth": 6, "fullatt_block_indexes": [2, 5]},
        {"windows": {"vision_config.window_size": 168}, "full-layers": {"vision_config.fullatt_block_indexes": [5]}},
    ),
    "qwen3vl": qwen3("qwen3_vl", [0, 2], {"deepstack": "deepstack_merger_list.1.linear_fc2"}),
    "qwen3vl-moe": qwen3("qwen3_vl_moe", [3], **EXPERTS),
    "qwen3.5": qwen3("qwen3_5", [], rope={"partial_rotary_factor": 0.5}, fills={"A_log": (-2, 1)}, **LINEAR_LAYERS),
    "gemma3": Tower(
        {
            "model_type": "gemma3",
            "text_config": text(
                "gemma3_text", layer_types=[SLIDING, FULL, SLIDING], sliding_window=20, query_pre_attn_scalar=16
            ),
            "vision_config": vit("siglip_vision_model", image_size=96, vision_use_head=False),
            "mm_tokens_per_image": 36,
            "image_token_index": ID("<image_soft_token>"),
        },
        processor("Gemma3", size={"height": 96, "width": 96}),
        lambda _: f"\n\n<start_of_image>{'<image_soft_token>' * 36}<end_of_image>\n\n",
        ((150, 111), (21, 57)),
        {"learned-positions": "position_embedding", "window": {"text_config.sliding_window": 100}},
        {"input_projection": (0, 0.15)},
        ((96, 96), (96, 96)),
    ),
    "gemma4": gemma4(
        {},
        {"whole-images": {"text_config.use_bidirectional_attention": None}},
        use_bidirectional_attention="vision",
        hidden_size_per_layer_input=0,
    ),
    "gemma4-small": gemma4(
        {"use_clipped_linears": True, "standardize": True},
        {"input-bounds": "k_proj.input_max", "output-bounds": "v_proj.output_min", "standardising": "std_bias"},
        ((120, 84), (120, 84)),  # llama.cpp mistakes two shapes of one area for each other
        layer_types=[SLIDING] * 3 + [FULL],
        hidden_size_per_layer_input=16,
        vocab_size_per_layer_input=TOKENIZER.get_vocab_size(),
    ),
    "smolvlm": Tower(
        {
            "model_type": "idefics3",
            "text_config": text("llama"),
            # Unless a side has a power of two of patches, transformers' rounding moves some of their positions.
            "vision_config": vit("idefics3_vision", image_size=64),
            "scale_factor": 4,
            "image_token_id": ID("<image>"),
            "pad_token_id": 0,
        },
        processor("Idefics3", size={"longest_edge": 128}, max_image_size={"longest_edge": 64}, resample=1),
        spell_tiles,
        ((150, 111), (21, 57)),
        {"learned-positions": "position_embedding"},
        for_llama_cpp=((128, 128), (128, 128)),
    ),
    "mistral3": pixtral("mistral3", 2),
    "pixtral": pixtral("llava", 1, vision_feature_select_strategy="full"),
    "llava": Tower(
        {
            "model_type": "llava",
            "text_config": text("llama"),
            "vision_config": vit("clip_vision_model", image_size=80, num_hidden_layers=3),
            "image_token_index": ID("<image>"),
        },
        processor("CLIP", size={"shortest_edge": 80}, crop_size={"height": 80, "width": 80}),
        lambda _: "<image>" * 400 + "\n",
        ((150, 111), (81, 97)),
        {"feature-layer": {"vision_feature_layer": -1}, "activation": {"vision_config.hidden_act": "silu"}},
        for_llama_cpp=((80, 80), (80, 80)),
    ),
}


@functools.cache
def picture(width, height, seed=0):
    """A PNG file of coloured blocks under noise."""
    blocks = noise(f"blocks {seed}", (6, 6, 3))[np.arange(height) * 6 // height][:, np.arange(width) * 6 // width]
    levels = 128 + 45 * blocks + 28 * noise(f"pixels {seed}", (height, width, 3))
    file = io.BytesIO()
    Image.fromarray(levels.astype(np.uint8)).save(file, "PNG", compress_level=1)
    return file.getvalue()


def pictures_of(sizes, first_seed=0):
    return [picture(*size, seed) for seed, size in enumerate(sizes, first_seed)]


def request(files, text=TEXT, **settings):
    """For tools/media_logits.c."""
    files = [base64.b64encode(file).decode() for file in files]
    return {"text": text, "files": files, "new_tokens": NEW_TOKENS, "forced": FORCED} | settings


def write_tower(folder, tower, weights, config=None):
    write_folder(folder, config or tower.config, weights)
    TOKENIZER.save(str(folder / "tokenizer.json"))
    (folder / "preprocessor_config.json").write_text(json.dumps(tower.preprocessor))
    return folder


def seeded_for(tower, tensors):
    def kernel(values):
        return values * values[0].size ** -0.5

    return seeded(tensors, tower.fills | {r"patch_(embed\w*|embed.proj|conv|embedder.input_proj)\.weight": kernel})


@functools.cache
def reference_of(name, references=REFERENCES):
    """The tensors' shapes, the positions of the rows of logits that are kept, and those rows."""
    with np.load(references) as stored:
        return json.loads(stored[f"{name}.tensors"].item()), stored[f"{name}.positions"], stored[f"{name}.logits"]


@functools.cache
def weights_of(name):
    return seeded_for(TOWERS[name], reference_of(name)[0])


def rewritten(source, target, edit):
    """A projector's file after `edit(keys, tensors)`, which may change both."""
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(target, "clip")
    keys = {key: field.contents() for key, field in reader.fields.items() if key.startswith("clip.")}
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    edit(keys, tensors)
    for key, value in keys.items():
        writer.add_key_value(
            key, value, *(reader.fields[key].types if key in reader.fields else [gguf.GGUFValueType.get_type(value)])
        )
    for name, array in tensors.items():
        writer.add_tensor(name, array)
    finish(writer)
    return target
