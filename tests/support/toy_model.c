#define _POSIX_C_SOURCE 200809L
#include "support/toy_model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "sample/random.h"

/* ---- Writing the file ---- */

enum { GGUF_U32 = 4, GGUF_I32 = 5, GGUF_F32 = 6, GGUF_BOOL = 7, GGUF_STRING = 8, GGUF_ARRAY = 9, GGUF_ALIGNMENT = 32 };

enum { DELTA_HEAD = 32, DELTA_TAPS = 4 };

typedef struct {
    toy_shape shape;
    const char *arch;
    puna_buf keys, tensors, data;
    uint64_t n_keys, n_tensors, n_matrices;
} writer;

static void put_u32(puna_buf *out, uint32_t value) { puna_buf_add(out, &value, sizeof value); }
static void put_u64(puna_buf *out, uint64_t value) { puna_buf_add(out, &value, sizeof value); }

static void put_string(puna_buf *out, const char *text) {
    put_u64(out, strlen(text));
    puna_buf_add_text(out, text);
}

static void align(puna_buf *out) {
    while (out->length % GGUF_ALIGNMENT) puna_buf_add(out, "", 1);
}

/* A name that starts with a dot follows the architecture's. */
static puna_buf *key(writer *w, const char *name, uint32_t type) {
    char full[96];
    snprintf(full, sizeof full, "%s%s", *name == '.' ? w->arch : "", name);
    put_string(&w->keys, full);
    put_u32(&w->keys, type);
    w->n_keys++;
    return &w->keys;
}

static void int_key(writer *w, const char *name, int value) { put_u32(key(w, name, GGUF_U32), (uint32_t)value); }

static void float_key(writer *w, const char *name, float value) {
    puna_buf_add(key(w, name, GGUF_F32), &value, sizeof value);
}

static void array_key(writer *w, const char *name, uint32_t item_type, int count) {
    put_u32(key(w, name, GGUF_ARRAY), item_type);
    put_u64(&w->keys, (uint64_t)count);
}

static void write_tokenizer(writer *w) {
    enum { NORMAL = 1, UNKNOWN = 2, CONTROL = 3, BYTE = 6 };
    static const char *const specials[TOY_FIRST_BYTE] = {"<unk>", "<s>", "</s>"};
    put_string(key(w, "tokenizer.ggml.model", GGUF_STRING), "llama");
    array_key(w, "tokenizer.ggml.tokens", GGUF_STRING, TOY_VOCAB);
    for (int id = 0; id < TOY_VOCAB; id++) {
        char piece[32];
        if (id < TOY_FIRST_WORD)
            snprintf(piece, sizeof piece, "<0x%02X>", (unsigned)(id - TOY_FIRST_BYTE));
        else
            snprintf(piece, sizeof piece, "\xe2\x96\x81w%d", id);
        put_string(&w->keys, id < TOY_FIRST_BYTE ? specials[id] : piece);
    }
    array_key(w, "tokenizer.ggml.scores", GGUF_F32, TOY_VOCAB);
    for (int id = 0; id < TOY_VOCAB; id++) put_u32(&w->keys, 0);
    array_key(w, "tokenizer.ggml.token_type", GGUF_I32, TOY_VOCAB);
    put_u32(&w->keys, UNKNOWN);
    for (int id = 1; id < TOY_VOCAB; id++)
        put_u32(&w->keys, id < TOY_FIRST_BYTE ? CONTROL : id < TOY_FIRST_WORD ? BYTE : NORMAL);
    int_key(w, "tokenizer.ggml.bos_token_id", 1);
    int_key(w, "tokenizer.ggml.eos_token_id", TOY_EOS);
    if (w->shape.chat_template) put_string(key(w, "tokenizer.chat_template", GGUF_STRING), w->shape.chat_template);
}

static bool has_no_suffix(const char *name) { return strchr(name, '.') || strcmp(name, "ssm_a") == 0; }

/* Values are uniform within `spread` of `centre`. A size of zero ends `dims`. */
static void tensor(writer *w, int layer, const char *name, const int dims[3], puna_type type, float centre,
                   float spread) {
    char full[64];
    if (layer < 0)
        snprintf(full, sizeof full, "%s.weight", name);
    else
        snprintf(full, sizeof full, "blk.%d.%s%s", layer, name, has_no_suffix(name) ? "" : ".weight");
    put_string(&w->tensors, full);
    const uint32_t n_dims = dims[2] ? 3 : dims[1] ? 2 : 1;
    size_t count = 1;
    put_u32(&w->tensors, n_dims);
    for (uint32_t d = 0; d < n_dims; d++) {
        put_u64(&w->tensors, (uint64_t)dims[d]);
        count *= (size_t)dims[d];
    }
    put_u32(&w->tensors, type);
    put_u64(&w->tensors, w->data.length);

    float *values = puna_malloc(count, 2 * sizeof *values), *blocks = values + count;
    const uint64_t seed = puna_random_bits(0, w->n_tensors++);
    for (size_t i = 0; i < count; i++) values[i] = centre + spread * (float)(2 * puna_random_unit(seed, i) - 1);
    if (w->shape.outliers && strcmp(name, "ffn_norm") == 0) values[5] *= 40;
    puna_type_of(type)->encode(blocks, values, count);
    puna_buf_add(&w->data, blocks, puna_row_bytes(type, count));
    align(&w->data);
    puna_free(values);
}

static void gain(writer *w, int layer, const char *name, int size, float centre) {
    tensor(w, layer, name, (int[3]){size}, PUNA_F32, centre, 0.2f);
}

static void matrices(writer *w, int layer, const char *name, int cols, int rows, int count) {
    static const puna_type mix[] = {PUNA_Q4_K, PUNA_Q6_K, PUNA_Q4_0, PUNA_Q5_K, PUNA_F16, PUNA_Q8_0,
                                    PUNA_Q5_0, PUNA_BF16, PUNA_Q4_1, PUNA_F32,  PUNA_Q5_1};
    const puna_type type = w->shape.wide ? mix[w->n_matrices++ % PUNA_COUNT(mix)] : PUNA_Q8_0;
    tensor(w, layer, name, (int[3]){cols, rows, count}, type, 0, sqrtf(3.0f / (float)cols));
}

static void write_attention(writer *w, int layer, int width) {
    const int head = width / 2;
    matrices(w, layer, "attn_q", width, w->shape.recurrent ? 2 * width : width, 0);
    matrices(w, layer, "attn_k", width, head, 0);
    matrices(w, layer, "attn_v", width, head, 0);
    matrices(w, layer, "attn_output", width, width, 0);
    gain(w, layer, "attn_q_norm", head, 1);
    gain(w, layer, "attn_k_norm", head, 1);
}

/* It forgets slowly, so that a wrong state shows. */
static void write_delta_net(writer *w, int layer, int width) {
    const int heads = width / DELTA_HEAD, filtered = 2 * DELTA_HEAD + width;
    matrices(w, layer, "attn_qkv", width, filtered, 0);
    matrices(w, layer, "attn_gate", width, width, 0);
    matrices(w, layer, "ssm_beta", width, heads, 0);
    matrices(w, layer, "ssm_alpha", width, heads, 0);
    matrices(w, layer, "ssm_out", width, width, 0);
    tensor(w, layer, "ssm_conv1d", (int[3]){DELTA_TAPS, filtered}, PUNA_F32, 0, 1);
    tensor(w, layer, "ssm_a", (int[3]){heads}, PUNA_F32, -0.02f, 0.01f);
    gain(w, layer, "ssm_dt.bias", heads, 0);
    gain(w, layer, "ssm_norm", DELTA_HEAD, 1);
}

static void write_layer(writer *w, int layer, int width, bool is_last) {
    const int experts = w->shape.experts;
    gain(w, layer, "attn_norm", width, 1);
    (w->shape.recurrent && !is_last ? write_delta_net : write_attention)(w, layer, width);
    gain(w, layer, w->shape.recurrent ? "post_attention_norm" : "ffn_norm", width, 1);
    if (experts) tensor(w, layer, "ffn_gate_inp", (int[3]){width, experts}, PUNA_F32, 0, 0.2f);
    if (w->shape.fused) {
        matrices(w, layer, "ffn_gate_up_exps", width, 2 * width, experts);
    } else {
        matrices(w, layer, experts ? "ffn_gate_exps" : "ffn_gate", width, width, experts);
        matrices(w, layer, experts ? "ffn_up_exps" : "ffn_up", width, width, experts);
    }
    matrices(w, layer, experts ? "ffn_down_exps" : "ffn_down", width, width, experts);
}

static void write_network(writer *w) {
    const int layers = w->shape.layers ? w->shape.layers : 2, width = w->shape.wide ? 256 : 64;
    put_string(key(w, "general.architecture", GGUF_STRING), w->arch);
    if (w->shape.temperature != 0) float_key(w, "general.sampling.temp", w->shape.temperature);
    int_key(w, ".context_length", TOY_CONTEXT);
    int_key(w, ".block_count", layers);
    int_key(w, ".embedding_length", width);
    int_key(w, w->shape.experts ? ".expert_feed_forward_length" : ".feed_forward_length", width);
    int_key(w, ".attention.head_count", 2);
    int_key(w, ".attention.head_count_kv", 1);
    float_key(w, ".attention.layer_norm_rms_epsilon", 1e-6f);
    if (w->shape.experts) {
        int_key(w, ".expert_count", w->shape.experts);
        int_key(w, ".expert_used_count", 2);
    }
    if (w->shape.recurrent) {
        int_key(w, ".full_attention_interval", layers);
        int_key(w, ".ssm.conv_kernel", DELTA_TAPS);
        int_key(w, ".ssm.inner_size", width);
        int_key(w, ".ssm.time_step_rank", width / DELTA_HEAD);
        int_key(w, ".ssm.group_count", 1);
        int_key(w, ".ssm.state_size", DELTA_HEAD);
    }
    if (w->shape.window) {
        int_key(w, ".attention.sliding_window", w->shape.window);
        array_key(w, ".attention.sliding_window_pattern", GGUF_BOOL, layers);
        for (int layer = 0; layer < layers; layer++) puna_buf_add(&w->keys, layer < layers - 1 ? "\1" : "", 1);
    }
    matrices(w, -1, "token_embd", width, TOY_VOCAB, 0);
    for (int layer = 0; layer < layers; layer++) write_layer(w, layer, width, layer == layers - 1);
    gain(w, -1, "output_norm", width, 2);
    if (w->shape.broken)
        tensor(w, -1, "output", (int[3]){width, TOY_VOCAB}, PUNA_F32, NAN, 0);
    else
        matrices(w, -1, "output", width, TOY_VOCAB, 0);
}

char *toy_model_write(toy_shape shape) {
    writer w = {.shape = shape, .arch = shape.recurrent ? "qwen35" : shape.experts ? "qwen3moe" : "qwen3"};
    write_network(&w);
    write_tokenizer(&w);
    puna_buf file = {0};
    puna_buf_add_text(&file, "GGUF");
    put_u32(&file, 3);
    put_u64(&file, w.n_tensors);
    put_u64(&file, w.n_keys);
    puna_buf_add(&file, w.keys.data, w.keys.length);
    puna_buf_add(&file, w.tensors.data, w.tensors.length);
    align(&file);
    puna_buf_add(&file, w.data.data, w.data.length);

    const char *folder = getenv("TMPDIR");
    char *path = puna_format("%s/puna-toy-XXXXXX", folder ? folder : "/tmp");
    const int handle = mkstemp(path);
    assert_true(handle >= 0 && write(handle, file.data, file.length) == (ssize_t)file.length);
    close(handle);
    puna_buf_free(&w.keys);
    puna_buf_free(&w.tensors);
    puna_buf_free(&w.data);
    puna_buf_free(&file);
    return path;
}

puna_model *toy_model_load_with(toy_shape shape, const puna_model_options *options) {
    char *path = toy_model_write(shape);
    puna_model *model;
    puna_error err;
    assert_ok(puna_model_load(path, options, &model, &err));
    remove(path);
    puna_free(path);
    return model;
}

char toy_log[4096];

static void keep_line(void *user, puna_log_level level, const char *line) {
    (void)user, (void)level;
    const size_t used = strlen(toy_log);
    snprintf(toy_log + used, sizeof toy_log - used, "%s\n", line);
}

puna_model *toy_model_load(toy_shape shape) {
    puna_model_options options = PUNA_MODEL_OPTIONS_INIT;
    options.reporter.log = keep_line;
    toy_log[0] = '\0';
    return toy_model_load_with(shape, &options);
}

/* ---- Requests ---- */

void toy_tokens(uint64_t seed, puna_token *tokens, int32_t count) {
    const uint64_t stream = puna_random_bits(seed, 0);
    for (int32_t i = 0; i < count; i++) tokens[i] = (puna_token)(puna_random_bits(stream, (uint64_t)i) % TOY_VOCAB);
}

puna_request_options toy_options(int32_t max_tokens) {
    puna_request_options options = PUNA_REQUEST_OPTIONS_INIT;
    options.seed = 7;
    options.max_tokens = max_tokens;
    options.ignore_eos = true;
    options.logits = PUNA_LOGITS_GENERATED;
    return options;
}

void toy_submit(puna_engine *engine, const puna_model *model, const puna_token *tokens, int32_t count,
                puna_request_options options, toy_reply *reply) {
    memset(reply, 0, sizeof *reply);
    options.user = reply;
    puna_prompt *prompt;
    puna_error err;
    assert_ok(puna_prompt_from_tokens(model, tokens, (size_t)count, &prompt, &err));
    assert_ok(puna_submit(engine, prompt, &options, &reply->id, &err));
    puna_prompt_free(prompt);
}

const puna_event *toy_next(puna_engine *engine) {
    const puna_event *event = puna_next_event(engine);
    if (!event) return NULL;
    toy_reply *reply = event->user;
    assert_int_equal(event->request, reply->id);
    assert_int_equal(reply->end.kind, 0);
    assert_int_equal(event->text[event->text_length], '\0');
    strncat(reply->text, event->text, sizeof reply->text - strlen(reply->text) - 1);
    switch (event->kind) {
    case PUNA_EVENT_PROGRESS:
        assert_true(event->position > reply->progress);
        reply->progress = event->position;
        break;
    case PUNA_EVENT_LOGITS:
        assert_int_equal(reply->row_hashes[event->position], 0);
        reply->row_hashes[event->position] = XXH3_64bits(event->logits, TOY_VOCAB * sizeof *event->logits) | 1;
        reply->n_rows++;
        break;
    case PUNA_EVENT_TOKEN:
        assert_int_equal(event->position, reply->progress + reply->n_tokens);
        reply->tokens[reply->n_tokens++] = event->token;
        break;
    case PUNA_EVENT_END:
        assert_int_equal(event->generated_tokens, reply->n_tokens);
        assert_int_equal(event->error != NULL, event->reason == PUNA_END_ERROR);
        if (event->error) reply->error = *event->error;
        reply->end = *event;
        break;
    }
    return event;
}

void toy_drain(puna_engine *engine) {
    while (toy_next(engine)) continue;
}

void toy_ask(puna_engine *engine, const puna_model *model, uint64_t seed, int32_t count, puna_request_options options,
             toy_reply *reply) {
    puna_token tokens[TOY_CONTEXT];
    toy_tokens(seed, tokens, count);
    toy_submit(engine, model, tokens, count, options, reply);
    toy_drain(engine);
}

void toy_assert_same(const toy_reply *got, const toy_reply *expected, const char *what) {
    if (got->end.reason != expected->end.reason)
        fail_msg("%s: ended with %d %s", what, got->end.reason, got->error.message);
    assert_true(got->n_rows >= got->n_tokens && got->n_rows > 0);
    for (int i = 0; i < TOY_CONTEXT; i++)
        if (got->row_hashes[i] && got->row_hashes[i] != expected->row_hashes[i])
            fail_msg("%s: the logits differ at position %d", what, i);
    assert_int_equal(got->n_tokens, expected->n_tokens);
    assert_memory_equal(got->tokens, expected->tokens, sizeof got->tokens);
}
