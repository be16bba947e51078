"""python -m fuzz.seeds FOLDER TARGET...

Writes FOLDER/TARGET/, the target's first inputs, and FOLDER/TARGET.dict, the words that its parser knows. The inputs
come from the other tests' writers and tables, at the smallest sizes, and are the same each time.
"""

import base64
import json
import random
import re
import shutil
import struct
import sys
import tempfile
from pathlib import Path

from tokenizers import Tokenizer

from chat import notations
from grammar import test_gbnf, test_scalars, test_schemas
from jinja import test_language
from media import samples
from model import files, variants
from tokenizer import kit, test_damaged, test_gguf, test_json

SOURCES = Path(__file__).resolve().parents[2] / "src"


def joined(*parts):
    """As support/files.c splits them."""
    return b"\n--next--\n".join(part if isinstance(part, bytes) else part.encode() for part in parts)


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def cases(test):
    """The parameters of a test."""
    return next(mark.args[1] for mark in test.pytestmark if mark.name == "parametrize")


def shrunk(config, width):
    """Weights are bytes that no parser looks at, so there are as few as possible."""
    ones = ["num_hidden_layers", "n_layer", "num_attention_heads", "num_key_value_heads", "n_head"]
    widths = ["hidden_size", "n_embd", "intermediate_size", "moe_intermediate_size", "head_dim"]
    twos = ["vocab_size", "n_positions", "num_experts"]
    sizes = dict.fromkeys(ones, 1) | dict.fromkeys(widths, width) | dict.fromkeys(twos, 2)
    config = {key: sizes.get(key, value) for key, value in config.items()}
    return config | ({"layer_types": config["layer_types"][:1]} if "layer_types" in config else {})


def corner(name, weights):
    """Every size is two, but for GPT-2's fused Q, K and V and its wider feed-forward block."""
    rows = [slice(8 if "mlp.c_proj" in name else 2)] * (weights.ndim - 1)
    return weights[(*rows, slice(6 if "c_attn" in name else 8 if "c_fc" in name else 2))].copy()


def tiny_models():
    for name, variant in variants.VARIANTS.items():
        if variant.config["model_type"] in files.WRITTEN_BY_HAND:
            kept = {
                k: w
                for k, w in variants.weights_of(name).items()
                if not re.search(r"(layers|h)\.[1-9]|experts\.[2-9]", k)
            }
            yield shrunk(variant.config, 2), {key: corner(key, weights) for key, weights in kept.items()}


def tiny_llama(width):
    config = shrunk(variants.VARIANTS["llama"].config, width)
    return config, variants.decoder_weights(config)


def gguf_seeds(scratch):
    def shrink(writer, tensors):
        for key in ("tokens", "scores", "token_type"):
            del writer.kv_data[0][f"tokenizer.ggml.{key}"].value[2:]
        writer.add_custom_alignment(8)

    def write(model, **options):
        return files.write_gguf(scratch / "m.gguf", *model, edit=shrink, **options)

    for model in tiny_models():
        yield write(model).read_bytes()
    for quant in ("F16", "Q4_0", "Q8_0"):
        yield write(tiny_llama(32), quant=quant).read_bytes()
    write(tiny_llama(2), split_max_tensors=8)
    yield joined(*(path.read_bytes() for path in sorted(scratch.glob("m-*.gguf"))))


def safetensors_seeds(scratch):
    path = scratch / "model.safetensors"
    generation = compact({"do_sample": True, "temperature": 0.5, "top_k": 9, "top_p": 0.9, "repetition_penalty": 1.1})
    for i, (config, weights) in enumerate([*tiny_models(), tiny_llama(32)]):
        files.write_safetensors(path, weights, ("F16", "BF16", "F32")[i % 3], padding=i % 4)
        yield joined(compact(config), "" if i % 3 else generation, path.read_bytes())
    for variant in variants.VARIANTS.values():  # the settings are read before the weights are missed
        yield joined(compact(variant.config), "", path.read_bytes())
    config, weights = tiny_llama(2)
    shards = sorted(set(files.shard_folder(scratch, weights).values()))
    names = ["model.safetensors.index.json", *shards]
    yield joined(compact(config), "", "", *((scratch / name).read_bytes() for name in names))


def gguf_vocabularies():
    dna = ["<dna>", "</dna>", "<oov>", "ACGTAA\ue000", "ACGTNN\ue000"]
    tokens = [*test_damaged.TOKENS, "Ġ", "Ġa", "\n", "<|eot_id|>", "<mask>", "<0xC3>", r"\xe2\n", *dna]
    types = [*test_damaged.GGUF_KEYS["token_type"], 1, 1, 1, 3, 4, 6, 5, 1, 1, 1, 1, 1]
    keys = {"tokens": tokens, "token_type": types, "bos_token_id": 0, "eos_token_id": 11, "unknown_token_id": 0}
    scored = keys | {"scores": [-float(i % 5) for i in range(len(tokens))]}
    merged = keys | {"merges": ["a b", "▁ a", "Ġ a"]}
    yield scored | {"model": "llama", "name": "phi-3", "add_space_prefix": True, "add_eos_token": True}
    yield scored | {"model": "llama", "metaspace.prepend_scheme": "first", "normalizer.nfkc": True}
    yield scored | {"model": "t5", "remove_extra_whitespaces": True, "add_space_prefix": True}
    yield scored | {"model": "t5", "precompiled_charsmap": test_gguf.charsmap({"é": "ab"})}
    yield keys | {"model": "bert", "cls_token_id": 0, "seperator_token_id": 11, "normalizer.lowercase": True}
    yield keys | {"model": "rwkv", "eot_token_id": 11, "suppress_tokens": [3]}
    yield keys | {"model": "gpt2", "pre": "kimi-k2"}
    yield merged | {"model": "gemma4"}
    yield merged | {"model": "whitespace", "normalizer.lowercase": True}
    yield merged | {"model": "hybriddna", "dna_auto_tags": True}
    for pre in ("default", "gpt-2", "llama3", "qwen2", "tekken", "gpt-4o", "deepseek-v3", "jina-v2-en", "sarvam-moe"):
        yield merged | {"model": "gpt2", "pre": pre, "normalizer.nfc": pre == "qwen2"}


def json_vocabularies():
    """Each kind of model with every section, then each part that the tests know in a bare tokenizer."""
    yield from map(test_damaged.spec_with, test_damaged.MODELS)
    sections = {
        "normalizer": cases(test_json.test_normalizer),
        "pre_tokenizer": [*cases(test_json.test_pre_tokenizer), test_json.BYTES],
        "post_processor": cases(test_json.test_post_processor),
    }
    for section, parts in sections.items():
        for i, part in enumerate(parts):
            tokenizer = Tokenizer(test_damaged.MODELS[i % len(test_damaged.MODELS)])
            tokenizer.add_tokens(["<X>", "A b"])
            setattr(tokenizer, section, part)
            yield {key: value for key, value in json.loads(tokenizer.to_str()).items() if value}
    bare = {"model": test_damaged.spec_with(test_damaged.MODELS[0])["model"]}
    table = base64.b64encode(test_gguf.charsmap({"\t": "ab"})).decode()
    yield bare | {"normalizer": {"type": "Precompiled", "precompiled_charsmap": table}}
    for pattern in (r"(?i:'s|'t)|[^\r\n\p{L}]?\p{Han}+|\s+(?!\S)", r"(?<=a)\h*[[:alpha:]\x{41}-\u0100]{,2}+\b|^\W$|"):
        yield bare | {"pre_tokenizer": test_damaged.split(pattern)}
    yield bare | {"decoder": {"type": "ByteLevel"}}
    yield bare | {"decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}}
    yield bare | {"decoder": {"type": "Strip", "content": " ", "start": 1, "stop": 0}}


def tokenizer_seeds(scratch):
    texts = iter(test_damaged.PROBE + text.encode() for text in kit.texts("fuzz", 999, ["<s>", "<X>", "ATG GCC "]))
    for keys in gguf_vocabularies():
        yield joined(next(texts), kit.write_gguf(scratch / "v.gguf", **keys).read_bytes())
    for spec in json_vocabularies():
        yield joined(next(texts), compact(spec))
    added = {"9": {"content": "<e>", "special": True, "rstrip": True}}
    configs = [{"eos_token": "<e>", "add_bos_token": True, "added_tokens_decoder": added}]
    configs += [
        {"bos_token": {"content": "<s>"}},
        {"eos_token_id": [1, 2], "suppress_tokens": [3]},
        {"bos_token_id": 0},
    ]
    yield joined(next(texts), *map(compact, [next(json_vocabularies()), *configs]))
    dna = compact({"k": 6, "dna_start_id": 9, "tail": "pad_n", "auto_dna_tags": True})
    yield joined(
        next(texts), compact(next(json_vocabularies())), '{"tokenizer_class":"HybridDNATokenizer"}', "", "", "", dna
    )


def jinja_seeds(_):
    yield from (*notations.TEMPLATES.values(), notations.PLAIN, notations.HARMONY, *test_language.STATEMENTS)
    for line in test_language.EXPRESSIONS.strip().splitlines():
        for expression in line.split(" ; "):
            used = {
                name: value for name, value in test_language.VARIABLES.items() if re.search(rf"\b{name}\b", expression)
            }
            yield "".join(f"{{% set {name} = {value!r} %}}" for name, value in used.items()) + f"{{{{ {expression} }}}}"


def reply_seeds(_):
    """One call for each notation of reply.c."""
    arguments = r'{"a": [1.5, null], "b": "é\n\ud83d\ude00"}'
    calls = [
        f'<c>{{"name": "f", "arguments": {arguments}}}</c>',
        f'{{"name": "f_g", "arguments": {arguments}}}',
        f"[C]f[I]abc123XYZ[A]{arguments}",
        "<f=f><p=a> [1] </p><p=b> x y </p></f>",
        "<f=f>~<a>~<i>1~</i>~</a>~<b>x~</b></f>",
        "<c>f(a='x\\n',b=[1, True, None],c={'k': (2,)})</c>",
        "<c>f(a:<q>x<q>,b:[1,{k:true}])</c>",
        f"<|channel|>analysis<|message|>Hm<|end|><|start|>assistant to=functions.f<|channel|>c<|message|>{arguments}",
    ]
    for notation, call in enumerate(calls):
        yield chr(notation) + call
        yield f"{chr(notation + len(calls))}<t>Hm.</t> So {call}\n{call}<e>"


def gbnf_seeds(_):
    tables = [*cases(test_gbnf.test_syntax_and_size), *cases(test_gbnf.test_broken_grammars_are_errors)]
    yield from (case[0] for case in tables if len(case[0]) < 500)
    rng = random.Random(1)
    for _ in range(30):
        rules = (f"{name} ::= {test_gbnf.spell(test_gbnf.random_tree(rng, 3))}\n" for name in test_gbnf.NAMES)
        yield "".join(rules) + "\0" + rng.choice(test_gbnf.TEXTS)


def schema_seeds(_):
    rng = random.Random(1)
    tables = [*cases(test_schemas.test_what_is_written), *cases(test_scalars.test_number_spellings)]
    schemas = [case[0] for case in tables] + [tool["function"]["parameters"] for tool in notations.TOOLS]
    schemas += [{"type": "string", "format": name} for name in test_scalars.EXAMPLES]
    schemas += [test_schemas.random_schema(rng, 2) for _ in range(40)]
    yield from (text for text in map(compact, schemas) if len(text) < 1000)
    yield from (case[0] for case in cases(test_scalars.test_pattern_syntax_and_dialects))


def media_seeds(_):
    yield from (make(12, 9) for make in samples.IMAGES.values())
    yield from (samples.sound_file(samples.sound(0.05, 8000, 2), 8000, *form) for form in samples.SOUNDS.values())


def cache_file_seeds(_):
    """As docs/cache-files.md lays them out, for each kind of cache in cache_file.c. That fills in the checksums."""
    for kind in range(3):  # the second group is full, windowed or recurrent
        for length in 0, 10, 64, 150, 400:
            ends = [min(end + 64, length) for end in range(0, length, 64)]
            places = [(0, end) for end in ends]
            places += [(-1, end) for end in ends[-3:]] if kind == 2 else [(1, end) for end in ends[-3 * kind :]]
            extra = length % 7
            front = 88 + 40 * len(places) + 4 * length + extra + 16
            head = struct.pack("<8s4I16xQ40x", b"PUNACACH", 1, len(places), length, extra, kind)
            blocks = enumerate(sorted(places, key=lambda place: place[1]))
            listed = b"".join(struct.pack("<2i2Q16x", *place, front + 8 * i, 8) for i, place in blocks)
            data = random.Random(length).randbytes(8 * len(places))
            yield head + listed + struct.pack(f"<{length}i", *range(length)) + bytes(extra + 16) + data


# Each target's seeds, and the folders whose string literals make its dictionary.
TARGETS = {
    "gguf": (gguf_seeds, ["format", "model"]),
    "safetensors": (safetensors_seeds, ["format", "model"]),
    "tokenizer": (tokenizer_seeds, ["tokenizer"]),
    "jinja": (jinja_seeds, ["jinja"]),
    "reply": (reply_seeds, ["chat"]),
    "gbnf": (gbnf_seeds, ["grammar"]),
    "schema": (schema_seeds, ["grammar"]),
    "media": (media_seeds, ["media"]),
    "cache_file": (cache_file_seeds, ["cache"]),
}


def dictionary(folders):
    code = "".join(path.read_text() for folder in folders for path in (SOURCES / folder).rglob("*.c"))
    words = re.findall(r'"[^\s"\\%]{2,40}"', re.sub("#include.*", "", code))
    return "".join(f"{word}\n" for word in sorted(set(words)) if word.isascii())


def main(output, *targets):
    for target in targets:
        seeds, sources = TARGETS[target]
        folder = Path(output, target)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        folder.with_suffix(".dict").write_text(dictionary(sources))
        with tempfile.TemporaryDirectory() as scratch:
            for i, seed in enumerate(seeds(Path(scratch))):
                (folder / f"{i:03}").write_bytes(joined(seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
