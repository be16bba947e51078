"""Tiny models that embed or rank, as sentence-transformers saves them.

make_reference.py stores their tensors' shapes and transformers' results in encoders.npz.
"""

import functools
import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from model.files import write_folder
from model.variants import FULL, SLIDING, VOCAB, decoder, noise, seeded
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

REFERENCES = Path(__file__).with_suffix(".npz")
WIDTH, POSITIONS = 128, 96
# The first is longer than a page and any window.
TEXTS = [" ".join(f"w{int(abs(x) * 1000) % 200}" for x in noise(f"text {n}", (n,))) for n in (73, 1, 9)]
PAIRS = [(TEXTS[2], TEXTS[1]), (TEXTS[1], TEXTS[2]), ("w3 w4", TEXTS[0])]
KEPT_ROWS = [0, 1, 19, 40, 63, 64, 72]
FILLS = {"query.bias": (0, 1.5)}
# As on the model card of Qwen3's rerankers.
QUESTION = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: Given a web '
    "search query, retrieve relevant passages that answer the query\n<Query>: {}\n<Document>: {}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)


@dataclass(frozen=True)
class Encoder:
    config: dict
    switches: dict = field(default_factory=dict)
    pooling: str = "mean"  # or "cls", "lasttoken", "rank" for a classifier, or "yes" for Qwen3's question
    dense: tuple = ()  # each module's outputs, and whether it has a bias and tanh
    in_llama_cpp: bool = True

    @property
    def ranks(self):
        return self.pooling in ("rank", "yes")


def encoder(model_type, **settings):
    sizes = {"hidden_size": WIDTH, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    return {"model_type": model_type, "vocab_size": VOCAB, "max_position_embeddings": POSITIONS} | sizes | settings


def classifier(config, name):
    labels = {str(i): f"kind {i}" for i in range(8)}
    return config | {"architectures": [f"{name}ForSequenceClassification"], "id2label": labels}


BERT = encoder("bert", layer_norm_eps=1e-5)
ROBERTA = encoder("xlm-roberta", max_position_embeddings=POSITIONS + 2, pad_token_id=1, type_vocab_size=1)
DISTILLED = {"model_type": "distilbert", "dim": WIDTH, "hidden_dim": 256, "n_layers": 2, "n_heads": 4}
DISTILLED |= {"vocab_size": VOCAB, "max_position_embeddings": POSITIONS}
MODERN = encoder("modernbert", num_hidden_layers=3, local_attention=10, global_attn_every_n_layers=2)
MODERN |= {"global_rope_theta": 900.0, "local_rope_theta": 30.0}
MODERN |= {"pad_token_id": 1, "bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
GEMMA = decoder("gemma3_text", use_bidirectional_attention=True, sliding_window=10, query_pre_attn_scalar=64)
GEMMA |= {"sliding_window_pattern": 2, "rope_theta": 900.0, "rope_local_base_freq": 30.0}
QWEN = decoder("qwen3", tie_word_embeddings=False)
ENCODERS = {
    "bert": Encoder(BERT, {"epsilon": {"layer_norm_eps": 0.9}, "activation": {"hidden_act": "silu"}}),
    "bert-dense": Encoder(BERT, pooling="cls", dense=((40, True),), in_llama_cpp=False),
    # llama.cpp gives both texts of a pair the same token type.
    "bert-classifier": Encoder(classifier(BERT, "Bert"), pooling="rank", in_llama_cpp=False),
    "xlm-roberta": Encoder(ROBERTA, {"first position": {"pad_token_id": 0}}, pooling="cls"),
    "roberta-classifier": Encoder(classifier(ROBERTA | {"model_type": "roberta"}, "Roberta"), pooling="rank"),
    # llama.cpp has tanh in place of its ReLU.
    "distilbert-classifier": Encoder(classifier(DISTILLED, "DistilBert"), pooling="rank", in_llama_cpp=False),
    "nomic-bert": Encoder(encoder("nomic_bert", rope_theta=50.0), {"base": {"rope_theta": 1000.0}}),
    "modern-bert": Encoder(
        MODERN,
        {
            "window": {"local_attention": 12},
            "period": {"global_attn_every_n_layers": 3},
            "layer types": {"layer_types": [SLIDING, SLIDING, FULL]},
            "base": {"global_rope_theta": 30.0},
            "local base": {"local_rope_theta": 900.0},
            "activation": {"hidden_activation": "silu"},
        },
    ),
    "modern-bert-classifier": Encoder(
        classifier(MODERN, "ModernBert") | {"classifier_pooling": "mean"},
        {"pooling": {"classifier_pooling": "cls"}},
        pooling="rank",
    ),
    "gemma-embedding": Encoder(
        GEMMA,
        {
            "both directions": {"use_bidirectional_attention": False},
            "window": {"sliding_window": 12},
            "local base": {"rope_local_base_freq": 900.0},
        },
        dense=((192, False), (WIDTH, False)),
    ),
    "qwen3-embedding": Encoder(QWEN, {"base": {"rope_theta": 30.0}}, pooling="lasttoken"),
    "qwen3-reranker": Encoder(QWEN, pooling="yes"),
}


def tokenizer_of(config):
    """Whole words, between the special tokens of the family."""
    kind = config["model_type"]
    start, end = ("<s>", "</s>") if "roberta" in kind else ("[CLS]", "[SEP]")
    special = [start, "[PAD]", end, "[UNK]", "<|im_start|>", "<|im_end|>"]
    words = [*special, "no", "yes", "system", "user", "assistant", "query", "document"]
    words += [f"w{i}" for i in range(VOCAB - len(words))]
    tokenizer = Tokenizer(models.WordPiece({word: i for i, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(special)
    processor = processors.RobertaProcessing if "roberta" in kind else processors.BertProcessing
    tokenizer.post_processor = processor((end, 2), (start, 0))
    return tokenizer


def dense_weights(model):
    cols = WIDTH
    for number, (rows, has_more) in enumerate(model.dense, 2):
        weights = {"linear.weight": noise(f"dense {number}", (rows, cols)) / np.float32(cols**0.5)}
        yield weights | ({"linear.bias": noise("dense bias", (rows,))} if has_more else {})
        cols = rows


def write_modules(folder, model):
    modules = [("", "Transformer", None), ("1_Pooling", "Pooling", {"pooling_mode": model.pooling})]
    for number, weights in enumerate(dense_weights(model), 2):
        rows, cols = weights["linear.weight"].shape
        act = "activation.Tanh" if "linear.bias" in weights else "linear.Identity"
        config = {"in_features": cols, "out_features": rows, "activation_function": f"torch.nn.modules.{act}"}
        modules.append((f"{number}_Dense", "Dense", config))
        (folder / modules[-1][0]).mkdir(exist_ok=True)
        save_file(weights, folder / modules[-1][0] / "model.safetensors")
    for path, _, config in modules[1:]:
        (folder / path).mkdir(exist_ok=True)
        (folder / path / "config.json").write_text(json.dumps(config))
    listed = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind, _ in modules]
    (folder / "modules.json").write_text(json.dumps(listed))


@functools.cache
def stored(name, part):
    with np.load(REFERENCES) as arrays:
        return arrays[f"{name}.{part}"]


@functools.cache
def weights_of(name):
    return seeded(json.loads(stored(name, "tensors").item()), FILLS)


def write_encoder(parent, name, changes=None, weights=None):
    """The folder has the model's name, by which Qwen3's reranker is known."""
    model = ENCODERS[name]
    folder = write_folder(parent / name, model.config | (changes or {}), weights or weights_of(name))
    tokenizer_of(model.config).save(str(folder / "tokenizer.json"))
    if not model.ranks:
        write_modules(folder, model)
    return folder


def embed(puna, model, inputs, *flags):
    """A row for each text or pair, not normalised."""
    lines = [text if isinstance(text, str) else "\t".join(text) for text in inputs]
    usual = ["-dev", "none", "-t", 1, "--embd-normalize", -1, "--embd-output-format", "array"]
    done = puna("embed", "-m", model, *usual, *flags, input="\n".join(lines).encode())
    assert "warning" not in done.err, done.err
    return np.array(json.loads(done.out), np.float32)
