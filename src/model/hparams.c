#include "model/hparams.h"

#include <math.h>

#include "model/family.h"
#include "model/rope.h"

/* A GGUF file's vocabulary decides; a folder's may be shorter than its embedding table. */
static int read_vocab_size(puna_builder *b) {
    const char *key = "tokenizer.ggml.tokens";
    const puna_str *tokens = NULL;
    size_t count = 0;
    puna_error why;
    puna_key_check(b, puna_metadata_strings(&b->source->metadata, key, &tokens, &count, &why), &why);
    if (!tokens) count = (size_t)puna_key_int(b, "vocab_size", 0, 1, PUNA_MAX_VOCAB);
    if (count == 0 || count > PUNA_MAX_VOCAB)
        puna_builder_fail(b, PUNA_ERR_FORMAT, "the vocabulary ('%s') has %zu tokens" PUNA_DAMAGED, key, count);
    return (int)count;
}

static void read_heads(puna_builder *b, puna_hparams *hp) {
    hp->n_head = puna_key_int(b, "attention.head_count", PUNA_REQUIRED, 1, PUNA_MAX_HEADS);
    hp->n_head_kv = puna_key_int(b, "attention.head_count_kv", hp->n_head, 1, PUNA_MAX_HEADS);
    if (hp->n_head % hp->n_head_kv)
        puna_builder_fail(b, PUNA_ERR_FORMAT,
                          "%d attention heads cannot share %d key and value heads evenly" PUNA_DAMAGED, hp->n_head,
                          hp->n_head_kv);
    hp->head_dim = puna_key_int(b, "attention.key_length", hp->n_embd / hp->n_head, 1, PUNA_MAX_WIDTH);
    if (hp->head_dim < 2 || hp->head_dim % 2 || hp->head_dim > PUNA_MAX_HEAD_SIZE)
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "a head size of %d (odd, or above %d)" PUNA_NOT_IMPLEMENTED,
                          hp->head_dim, PUNA_MAX_HEAD_SIZE);
    if (puna_key_int(b, "attention.value_length", hp->head_dim, 1, PUNA_MAX_WIDTH) != hp->head_dim)
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "a value_length other than the key_length" PUNA_NOT_IMPLEMENTED);
    const double scale = puna_key_float(b, "attention.scale", 0, 0, 1e6);
    hp->attention_scale = (float)(scale > 0 ? scale : 1 / sqrt(hp->head_dim));
    if (!puna_key_bool(b, "attention.causal", true))
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "attention that is not causal" PUNA_NOT_IMPLEMENTED);
}

static void read_window(puna_builder *b, puna_hparams *hp) {
    hp->window = puna_key_int(b, "attention.sliding_window", 0, 0, INT32_MAX);
    const puna_key key = puna_arch_key(b, "attention.sliding_window_pattern");
    size_t count = (size_t)hp->n_layer;
    puna_error why;
    puna_key_check(b, puna_metadata_bools(&b->source->metadata, key.text, &hp->is_windowed, &count, &why), &why);
    if (count != (size_t)hp->n_layer)
        puna_builder_fail(b, PUNA_ERR_FORMAT, "the key '%s' has %zu items for %d layers" PUNA_DAMAGED, key.text, count,
                          hp->n_layer);
}

static void read_ffn(puna_builder *b, const puna_family *family, puna_hparams *hp) {
    if (!family->has_experts) {
        if (puna_key_int(b, "expert_count", 0, 0, INT32_MAX))
            puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "'expert_count' in the architecture '%s'" PUNA_NOT_IMPLEMENTED,
                              b->arch);
        hp->n_ff = puna_key_int(b, "feed_forward_length", PUNA_REQUIRED, 1, PUNA_MAX_WIDTH);
        return;
    }
    hp->n_ff = puna_key_int(b, "feed_forward_length", 0, 0, PUNA_MAX_WIDTH);
    hp->n_expert = puna_key_int(b, "expert_count", PUNA_REQUIRED, 1, PUNA_MAX_EXPERTS);
    hp->n_expert_used =
        puna_key_int(b, "expert_used_count", PUNA_REQUIRED, 1, PUNA_MIN(hp->n_expert, PUNA_MAX_EXPERTS_USED));
    const int share = hp->n_ff / hp->n_expert_used;
    hp->n_expert_ff = puna_key_int(b, "expert_feed_forward_length", share ? share : PUNA_REQUIRED, 1, PUNA_MAX_WIDTH);
}

void puna_hparams_read(puna_builder *b, const puna_family *family, puna_hparams *hp) {
    hp->n_layer = puna_key_int(b, "block_count", PUNA_REQUIRED, 1, PUNA_MAX_LAYERS);
    hp->n_embd = puna_key_int(b, "embedding_length", PUNA_REQUIRED, 1, PUNA_MAX_WIDTH);
    hp->n_context = puna_key_int(b, "context_length", PUNA_REQUIRED, 1, INT32_MAX);
    hp->n_vocab = read_vocab_size(b);
    hp->norm = family->norm;
    const char *eps = hp->norm == PUNA_NORM_RMS ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon";
    hp->norm_eps = (float)puna_key_float(b, eps, PUNA_REQUIRED, 0, 1);
    read_heads(b, hp);
    read_window(b, hp);
    read_ffn(b, family, hp);
    if (!family->learned_positions) hp->rope = puna_rope_read(b, hp);
}
