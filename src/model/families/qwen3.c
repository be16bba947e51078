/* Qwen3, dense or with experts: Llama's layer, plus an RMS norm on each query and key head before rotation. */
#include <ctype.h>
#include <string.h>

#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"
#include "model/heads.h"

static puna_value qwen3_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    (void)hp;
    const puna_attention_args attention = puna_head_normed_attention_weights(s);
    return puna_experts_or_ffn(s, puna_attention(s.b, x, &attention), "ffn_norm");
}

/* ---- A reranker is asked a question, and its score is the share of "yes" against "no" in the answer. ---- */

static const puna_str answers[] = {{"yes", 3}, {"no", 2}};

/* Nothing in its files tells it from a model that generates. */
static bool is_named_reranker(const char *path) {
    char name[1024] = {0};
    for (size_t i = 0; path[i] && i < sizeof name - 1; i++) name[i] = (char)tolower((unsigned char)path[i]);
    return strstr(name, "qwen3-reranker");
}

static void find_answers(puna_builder *b) {
    const puna_config tokenizer = puna_config_open(b, "tokenizer.json", true);
    const puna_config vocabulary = {b, json_object_get(puna_config_get(tokenizer, "model"), "vocab")};
    const int last = puna_key_int(b, "vocab_size", PUNA_REQUIRED, 1, PUNA_MAX_VOCAB) - 1;
    if (!puna_config_get(vocabulary, "yes") || !puna_config_get(vocabulary, "no"))
        puna_builder_fail(b, PUNA_ERR_ARGUMENT, "the tokenizer lacks 'yes' or 'no' to rank with; name a reranker");
    puna_set_int(b, "classifier.yes_token", puna_config_int(vocabulary, "yes", PUNA_REQUIRED, 0, last));
    puna_set_int(b, "classifier.no_token", puna_config_int(vocabulary, "no", PUNA_REQUIRED, 0, last));
    puna_set_labels(b, answers, PUNA_COUNT(answers));
    json_decref(tokenizer.json);
}

static void configure_reranker(puna_config c) {
    static const char question[] =
        "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
        "provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n"
        "<Instruct>: Given a web search query, retrieve relevant passages that answer the query\n"
        "<Query>: {query}\n<Document>: {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
    if (!puna_config_classifier(c)) {
        if (!c.b->ranks && !is_named_reranker(c.b->source->path)) return;
        find_answers(c.b);
    }
    if (!puna_metadata_set_text(&c.b->source->metadata, "tokenizer.chat_template.rerank", puna_str_of(question)))
        PUNA_BUILD(c.b, puna_fail_memory(c.b->err));
}

static void take_answers(puna_arrangement *a) {
    if (a->rows != PUNA_COUNT(answers)) return;
    a->stored_rows = (size_t)puna_arrangement_key(a, "vocab_size");
    const double rows[] = {puna_arrangement_key(a, "classifier.yes_token"),
                           puna_arrangement_key(a, "classifier.no_token")};
    for (size_t i = 0; i < PUNA_COUNT(rows); i++) a->row_from[i] = PUNA_MIN((size_t)rows[i], a->stored_rows - 1);
}

static const puna_recipe reranker_recipes[] = {
    {"cls.output", "score", 0},
    {"cls.output", "lm_head", 0, take_answers},
    {"cls.output", "model.embed_tokens", 0, take_answers},
    {0},
};

/* ---- The families ---- */

static void qwen3_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {
        .context = 32768, .head_dim = 128, .window = 4096, .has_window_switch = true, .first_windowed_layer = 28};
    c.b->embeds |= puna_has_part(puna_layer_scope(c.b, PUNA_NO_LAYER), "score", "weight");
    puna_config_decoder(c, &defaults);
    puna_config_attention_bias(c);
    configure_reranker(c);
}

const puna_family puna_family_qwen3 = {
    .arch = "qwen3",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .layer = qwen3_layer,
    .model_types = {"qwen3"},
    .configure = qwen3_configure,
    .recipes = {puna_decoder_recipes, reranker_recipes},
};

static void qwen3moe_read(puna_builder *b, puna_hparams *hp) {
    if (!puna_key_find(b, "expert_feed_forward_length")) hp->n_expert_ff = hp->n_ff / hp->route.used;
}

static void qwen3moe_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 32768, .window = 4096, .has_window_switch = true};
    puna_config_assume(c, (const puna_setting[]){{"num_experts_per_tok", 8}, {0}});
    puna_config_decoder(c, &defaults);
    puna_config_attention_bias(c);
    puna_config_experts(c);
    puna_set_bool(c.b, "expert_weights_norm", puna_config_bool(c, "norm_topk_prob", false));
}

const puna_family puna_family_qwen3moe = {
    .arch = "qwen3moe",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .experts = PUNA_EXPERTS_ALWAYS,
    .normalizes_experts = true,
    .read = qwen3moe_read,
    .layer = qwen3_layer,
    .model_types = {"qwen3_moe"},
    .configure = qwen3moe_configure,
    .recipes = {puna_expert_recipes, puna_decoder_recipes},
};
