"""Seconds to encode one image, by servers that take turns on the same files.

    bench/vision.py qwen3-vl "build/puna serve -t 2" "llama-server -t 2"

The encoder has a published shape and random weights. Its language model is next to nothing, so the engine's time is
the encoder's; the rest of a request's goes on sending and decoding a PNG of noise. No picture is sent twice, and
each has a size that neither server changes.
"""

import argparse
import base64
import contextlib
import http.client
import io
import json
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from embed import post, serve
from PIL import Image
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

ROOT = Path(__file__).resolve().parent.parent
MARKERS = ["<s>", "</s>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<image>"]
MARKERS += ["<start_of_image>", "<image_soft_token>", "<end_of_image>"]
WIDTH, VOCAB = 64, 257 + len(MARKERS)
CHAT = "/v1/chat/completions"
Shapes = dict[str, tuple[int, ...]]


class Encoder(NamedTuple):
    side: int  # of the picture
    config: dict[str, Any]
    tensors: Shapes


def modules(shapes: Shapes, root: str = "", layers: int = 1, biased: bool = True) -> Shapes:
    weights = {f"{root.format(i)}{name}.weight": shape for i in range(layers) for name, shape in shapes.items()}
    return weights | {name.replace(".weight", ".bias"): shape[:1] for name, shape in weights.items() if biased}


def language_model(kind: str, *norms: str) -> tuple[dict[str, Any], Shapes]:
    config = {"model_type": kind, "hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": WIDTH, "vocab_size": VOCAB}
    config |= {"max_position_embeddings": 4096, "bos_token_id": 257, "eos_token_id": 258, "tie_word_embeddings": True}
    names = [*(f"self_attn.{x}_proj" for x in "qkvo"), *(f"mlp.{x}_proj" for x in ("gate", "up", "down"))]
    layer: Shapes = dict.fromkeys(names, (WIDTH, WIDTH))
    layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm", *norms], (WIDTH,))
    ends = modules({"embed_tokens": (VOCAB, WIDTH), "norm": (WIDTH,)}, "model.", biased=False)
    return config, ends | modules(layer, "model.layers.{}.", 2, biased=False)


def clip(width: int, inner: int, layers: int, side: int, positions: int) -> tuple[dict[str, Any], Shapes]:
    config = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers, "num_attention_heads": 16}
    layer: Shapes = {f"self_attn.{x}_proj": (width, width) for x in ("q", "k", "v", "out")}
    layer |= {"layer_norm1": (width,), "layer_norm2": (width,), "mlp.fc1": (inner, width), "mlp.fc2": (width, inner)}
    embeddings: Shapes = {"patch_embedding": (width, 3, 14, 14), "position_embedding": (positions, width)}
    tensors = modules(embeddings, "vision_tower.embeddings.", biased=False)
    return config | {"image_size": side, "patch_size": 14}, tensors | modules(
        layer, "vision_tower.encoder.layers.{}.", layers
    )


def llava() -> Encoder:
    """CLIP ViT-L/14 at 336 pixels."""
    (text, tensors), (vision, tower) = language_model("llama"), clip(1024, 4096, 24, 336, 577)
    tensors |= (
        tower | {"vision_tower.embeddings.class_embedding": (1024,)} | modules({"vision_tower.pre_layrnorm": (1024,)})
    )
    tensors |= modules({"linear_1": (WIDTH, 1024), "linear_2": (WIDTH, WIDTH)}, "multi_modal_projector.")
    return Encoder(336, {"model_type": "llava", "text_config": text, "vision_config": vision}, tensors)


def gemma3() -> Encoder:
    """SigLIP So400m/14 at 896 pixels."""
    norms = ("self_attn.q_norm", "self_attn.k_norm", "pre_feedforward_layernorm", "post_feedforward_layernorm")
    (text, tensors), (vision, tower) = language_model("gemma3_text", *norms), clip(1152, 4304, 27, 896, 4096)
    tensors |= tower | modules({"vision_tower.post_layernorm": (1152,)})
    tensors |= {"multi_modal_projector.mm_soft_emb_norm.weight": (1152,)}
    tensors |= {"multi_modal_projector.mm_input_projection_weight": (1152, WIDTH)}
    return Encoder(896, {"model_type": "gemma3", "text_config": text, "vision_config": vision}, tensors)


def qwen3_vl() -> Encoder:
    """That of the 2B and 4B models, at 512 pixels. One layer feeds the language model, in place of three."""
    text, tensors = language_model("qwen3_vl_text", "self_attn.q_norm", "self_attn.k_norm")
    text["rope_parameters"] = {"rope_type": "default", "mrope_section": [12, 10, 10]}
    vision = {"hidden_size": 1024, "intermediate_size": 4096, "depth": 24, "deepstack_visual_indexes": [5]}
    layer: Shapes = {"norm1": (1024,), "attn.qkv": (3072, 1024), "attn.proj": (1024, 1024), "norm2": (1024,)}
    layer |= {"mlp.linear_fc1": (4096, 1024), "mlp.linear_fc2": (1024, 4096)}
    merger: Shapes = {"linear_fc1": (4096, 4096), "linear_fc2": (WIDTH, 4096)}
    tensors |= modules(layer, "visual.blocks.{}.", 24) | modules(merger | {"norm": (1024,)}, "visual.merger.")
    tensors |= modules(merger | {"norm": (4096,)}, "visual.deepstack_merger_list.0.")
    tensors |= modules({"visual.patch_embed.proj": (1024, 3, 2, 16, 16)}) | {"visual.pos_embed.weight": (2304, 1024)}
    return Encoder(512, {"model_type": "qwen3_vl", "text_config": text, "vision_config": vision}, tensors)


ENCODERS = {"llava": llava, "gemma3": gemma3, "qwen3-vl": qwen3_vl}


def write_folder(folder: Path, encoder: Encoder) -> None:
    noise = np.random.default_rng(0).normal(0, 0.02, 1 << 20 | 1).astype(np.float16)
    weights = {name: np.resize(noise, shape) + ("norm" in name) for name, shape in encoder.tensors.items()}
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(encoder.config))
    preprocessor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "max_pixels": 1 << 22}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("a", "b")]))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text("{% for message in messages %}{{ message.content }}{% endfor %}")


def make_pair(puna: Path, model: Path, encoder: Encoder, kind: str) -> Path:
    """Gives the projector's path."""
    projector = model.with_name(f"mmproj-{model.name}")
    if not projector.exists():
        model.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=model.parent) as folder:
            write_folder(Path(folder), encoder)
            subprocess.run([puna, "convert", folder, model, "--outtype", kind], check=True, capture_output=True)
    return projector


def request_with_picture(side: int, seed: int) -> dict[str, Any]:
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)).save(file, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "?"}]
    # llama.cpp refuses a reply that is no whole character.
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 1, "logit_bias": {"64": 100}}


def show(port: int, side: int, seed: int) -> tuple[float, float, int]:
    """The seconds that it takes, those of them that the server gives for reading the prompt, and its tokens."""
    request = request_with_picture(side, seed)
    start = time.perf_counter()
    reply = json.loads(post(port, CHAT, request))
    return time.perf_counter() - start, reply["timings"]["prompt_ms"] / 1000, reply["usage"]["prompt_tokens"]


def longest_pause(port: int, side: int, seed: int) -> float:
    """Between two tokens of a stream, while another request shows a picture."""
    request = {"prompt": "a", "stream": True, "n_predict": 3000, "logit_bias": [[64, 100]]}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as link, ThreadPoolExecutor(1) as pool:
        picture = request_with_picture(side, seed)
        link.request("POST", "/completion", json.dumps(request))
        stream = link.getresponse()
        shown, times = pool.submit(post, port, CHAT, picture), [time.perf_counter()]
        while not shown.done():
            if not stream.readline():
                raise SystemExit("the stream ended before the picture did")
            times.append(time.perf_counter())
        shown.result()
    return float(np.diff(times).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("encoder", choices=ENCODERS)
    parser.add_argument("servers", nargs="*", help="commands, without the files and the port")
    parser.add_argument("--puna", type=Path, default=ROOT / "build/puna", help="to convert with")
    parser.add_argument("--models", type=Path, default=ROOT / "build-models", help="for the files (up to 2 GB)")
    parser.add_argument("--type", choices=["f16", "bf16", "q8_0"], default="f16", help="of the weights")
    parser.add_argument("--side", type=int, help="of the picture, where the encoder takes any")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pause", action="store_true", help="also find how long an image holds up another stream")
    args = parser.parse_intermixed_args()
    encoder, model = ENCODERS[args.encoder](), args.models / f"{args.encoder}-{args.type}.gguf"
    flags = ["-m", str(model), "--mmproj", str(make_pair(args.puna, model, encoder, args.type))]

    def is_ready(port: int) -> bytes:
        return post(port, "/completion", {"prompt": "a", "n_predict": 0})

    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(serve(command, flags, is_ready)) for command in args.servers]
        side = args.side or encoder.side
        rounds = [[show(port, side, seed) for port in ports] for seed in range(args.rounds)]
        for command, port in zip(args.servers, ports, strict=True) if args.pause else ():
            print(f"longest pause: {longest_pause(port, side, args.rounds):.3f} s  {command}")
    print("seconds: median (least to most), and of that in the engine; tokens of the prompt")
    for command, results in zip(args.servers, zip(*rounds, strict=True), strict=True):
        times, in_engine, tokens = zip(*results, strict=True)
        spread = f"{statistics.median(times):7.3f} ({min(times):.3f} to {max(times):.3f})"
        print(f"{spread} {statistics.median(in_engine):7.3f} {tokens[0]:5}  {command}")


if __name__ == "__main__":
    main()
