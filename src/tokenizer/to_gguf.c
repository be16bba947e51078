#include "tokenizer/to_gguf.h"

#include <stdio.h>
#include <string.h>

#include "base/base64.h"
#include "tokenizer/json_parts.h"
#include "tokenizer/likeness.h"
#include "tokenizer/presets.h"
#include "tokenizer/tiktoken.h"

#define KEY "tokenizer.ggml."

typedef enum { BYTE_LEVEL, SENTENCEPIECE, WHITESPACE, WORDPIECE, UNIGRAM } kind;

/* Keeps its first failure, as a draft does. */
typedef struct {
    const puna_tokenizer_export *request;
    puna_metadata *keys;
    puna_tokenizer *t; /* the folder's */
    json_t *json, *config, *dna_config;
    size_t n_merges;
    kind kind;
    puna_status status;
    puna_error *err;
} exporter;

/* ---- Keys ---- */

static void check(exporter *x, bool has_memory) {
    if (!has_memory) puna_give_up_memory(x);
}

static void set_text(exporter *x, const char *key, const char *text) {
    check(x, puna_metadata_set_text(x->keys, key, puna_str_of(text)));
}
static void set_flag(exporter *x, const char *key, bool flag) {
    check(x, puna_metadata_set(x->keys, key, PUNA_KEY_BOOL, &(uint8_t){flag}));
}

static void set_token(exporter *x, const char *key, puna_token token) {
    if (token >= 0 && (size_t)token < x->request->rows) check(x, puna_metadata_set(x->keys, key, PUNA_KEY_U32, &token));
}

static void *add_array(exporter *x, const char *key, puna_key_type type, size_t count) {
    void *items = puna_metadata_add_array(x->keys, puna_str_of(key), type, count);
    check(x, items);
    return items;
}

static puna_str join(exporter *x, puna_str a, const char *between, puna_str b) {
    const size_t middle = strlen(between), length = a.length + middle + b.length;
    char *text = puna_arena_alloc(&x->keys->arena, length + 1, 1);
    check(x, text);
    if (!text) return puna_str_of("");
    memcpy(text, a.data, a.length);
    memcpy(text + a.length, between, middle + 1);
    memcpy(text + a.length + middle, b.data, b.length);
    return (puna_str){text, length};
}

/* ---- The folder ---- */

static void load_json(exporter *x, const char *name, json_t **out) {
    char *path = puna_format("%s/%s", x->request->folder, name);
    check(x, path);
    if (x->status == PUNA_OK && puna_path_kind_of(path) != PUNA_PATH_MISSING)
        x->status = puna_json_load(path, out, x->err);
    puna_free(path);
}

static const json_t *model_member(const exporter *x, const char *name) {
    return json_object_get(json_object_get(x->json, "model"), name);
}

/* The tokenizer has loaded, so sequences nest only so deep. */
static const json_t *find_normalizer(const json_t *part, const char *type) {
    if (puna_str_is(puna_json_str(json_object_get(part, "type")), type)) return part;
    const json_t *parts = json_object_get(part, "normalizers"), *found = NULL;
    for (size_t i = 0; !found && i < json_array_size(parts); i++)
        found = find_normalizer(json_array_get(parts, i), type);
    return found;
}

static const json_t *normalizer(const exporter *x, const char *type) {
    return find_normalizer(json_object_get(x->json, "normalizer"), type);
}

static void read_folder(exporter *x) {
    puna_json_tables tables = {0};
    x->status = puna_tokenizer_from_folder(x->request->folder, &x->t, x->err);
    if (x->status == PUNA_OK) x->status = puna_folder_tables_load(x->request->folder, &tables, &x->json, x->err);
    x->n_merges = tables.n_merges + json_array_size(model_member(x, "merges"));
    puna_json_tables_free(&tables);
    load_json(x, "tokenizer_config.json", &x->config);
    if (x->status != PUNA_OK) return;
    if (x->t->notation.dna) load_json(x, "dna_config.json", &x->dna_config);
    if (!model_member(x, "merges"))
        x->kind = x->t->scores ? UNIGRAM : WORDPIECE;
    else if (x->t->notation.byte_level)
        x->kind = BYTE_LEVEL;
    else
        x->kind = puna_vocabulary_find(x->t, PUNA_SPACE_MARK) >= 0 ? SENTENCEPIECE : WHITESPACE;
}

/* ---- The vocabulary ---- */

enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };

static bool is_space_marks(puna_str text) {
    while (puna_str_starts(text, PUNA_SPACE_MARK)) text = puna_str_part(text, strlen(PUNA_SPACE_MARK), text.length);
    return text.length == 0;
}

/* Of a WordPiece token that continues a word, what follows its prefix. Else empty. */
static puna_str continuation_of(const exporter *x, puna_str text) {
    const puna_str prefix = puna_json_str(model_member(x, "continuing_subword_prefix"));
    const bool continues = x->kind == WORDPIECE && puna_str_starts(text, prefix.data);
    return puna_str_part(text, continues ? prefix.length : text.length, text.length);
}

/* llama.cpp stops at two tokens of one spelling: a repeated one, or a continuation that looks like a word's start. */
static bool is_ambiguous(const exporter *x, size_t token) {
    const puna_str text = x->t->spellings[token];
    return puna_index_find(&x->t->ids, text) != (puna_token)token ||
           puna_str_starts(continuation_of(x, text), PUNA_SPACE_MARK);
}

/* llama.cpp prints a user-defined token as it is spelled, so runs of space marks must not be such. */
static int32_t type_of(const exporter *x, size_t token) {
    const puna_tokenizer *t = x->t;
    if (token >= t->size || t->traits[token] & PUNA_TOKEN_UNUSED || is_ambiguous(x, token)) return UNUSED;
    if ((puna_token)token == t->unknown && x->kind != BYTE_LEVEL && x->kind != WORDPIECE) return UNKNOWN;
    if (t->traits[token] & PUNA_TOKEN_CONTROL) return CONTROL;
    return t->traits[token] & PUNA_TOKEN_ADDED && !is_space_marks(t->spellings[token]) ? USER_DEFINED : NORMAL;
}

/* GGUF marks the pieces that start a word, where WordPiece marks the others. */
static puna_str spelling_of(exporter *x, size_t token, int32_t type) {
    const puna_str none = puna_str_of("");
    if (type == UNUSED) {
        char name[32];
        snprintf(name, sizeof name, "[PAD%zu]", token);
        return join(x, none, name, none);
    }
    const puna_str text = x->t->spellings[token];
    if (x->kind != WORDPIECE || type != NORMAL) return join(x, text, "", none);
    const puna_str rest = continuation_of(x, text);
    return rest.length ? join(x, rest, "", none) : join(x, none, PUNA_SPACE_MARK, text);
}

static void add_tokens(exporter *x) {
    const puna_tokenizer *t = x->t;
    const size_t rows = x->request->rows;
    for (size_t i = rows; i < t->size; i++)
        if (!t->traits[i])
            puna_give_up(x, PUNA_ERR_FORMAT,
                         "%s: the tokenizer has %zu tokens, but the model only %zu; download both again",
                         x->request->folder, t->size, rows);
    puna_str *spellings = add_array(x, KEY "tokens", PUNA_KEY_STRING, rows);
    int32_t *types = add_array(x, KEY "token_type", PUNA_KEY_I32, rows);
    if (!spellings || !types) return;
    for (size_t i = 0; i < rows; i++) {
        types[i] = type_of(x, i);
        spellings[i] = spelling_of(x, i, types[i]);
    }
    for (size_t byte = 0; byte < PUNA_COUNT(t->byte_ids); byte++)
        if (t->byte_ids[byte] >= 0 && (size_t)t->byte_ids[byte] < rows) types[t->byte_ids[byte]] = BYTE;
}

/* A folder's merges have a byte that is not UTF-8 between their halves. */
static puna_str spell_merge(exporter *x, size_t rank, const char *between) {
    const puna_str merge = x->t->merges.keys[rank];
    const size_t cut = puna_str_find(merge, puna_str_of("\xff"), 0);
    return join(x, puna_str_part(merge, 0, cut), between, puna_str_part(merge, cut + 1, merge.length));
}

/* Readers demand a merge, so a tokenizer without any gets one that no text can meet. */
static void add_merges(exporter *x) {
    puna_str *merges = add_array(x, KEY "merges", PUNA_KEY_STRING, PUNA_MAX(x->n_merges, 1));
    if (merges) merges[0] = puna_str_of("\t \t");
    for (size_t i = 0; merges && i < x->n_merges; i++) merges[i] = spell_merge(x, i, " ");
}

/* SentencePiece merges by score, so a token's is the rank of the first merge that makes it, negated. */
static void add_scores(exporter *x) {
    const size_t rows = x->request->rows;
    float *scores = add_array(x, KEY "scores", PUNA_KEY_F32, rows);
    for (size_t i = 0; scores && i < rows; i++)
        scores[i] = x->t->scores && i < x->t->size ? (float)x->t->scores[i] : -(float)x->n_merges;
    for (size_t rank = x->n_merges; scores && rank-- > 0;) {
        const puna_token token = puna_index_find(&x->t->ids, spell_merge(x, rank, ""));
        if (token >= 0 && (size_t)token < rows) scores[token] = -(float)rank;
    }
}

static void add_charsmap(exporter *x) {
    puna_buf table = {0};
    (void)puna_base64_decode(puna_json_str(json_object_get(normalizer(x, "Precompiled"), "precompiled_charsmap")),
                             &table);
    check(x, !table.failed);
    void *bytes = table.length ? add_array(x, KEY "precompiled_charsmap", PUNA_KEY_U8, table.length) : NULL;
    if (bytes) memcpy(bytes, table.data, table.length);
    puna_buf_free(&table);
}

/* ---- Special tokens ---- */

static puna_token configured_token(const exporter *x, const char *role) {
    const json_t *value = json_object_get(x->config, role);
    const puna_str text = puna_json_str(json_is_object(value) ? json_object_get(value, "content") : value);
    return text.length ? puna_index_find(&x->t->ids, text) : -1;
}

static void add_roles(exporter *x) {
    const puna_tokenizer *t = x->t;
    if (t->before.count > 1 || t->after.count > 1)
        puna_log(x->request->reporter, PUNA_LOG_WARNING,
                 "the tokenizer adds several tokens at one end of a text, and GGUF only the first");
    const puna_token bos = t->before.count ? t->before.ids[0] : t->bos, eos = t->after.count ? t->after.ids[0] : t->eos;
    set_token(x, KEY "bos_token_id", bos);
    set_token(x, KEY "eos_token_id", eos);
    set_token(x, KEY "unknown_token_id", t->unknown >= 0 ? t->unknown : configured_token(x, "unk_token"));
    set_token(x, KEY "seperator_token_id", x->kind == WORDPIECE ? eos : configured_token(x, "sep_token"));
    set_token(x, KEY "padding_token_id", configured_token(x, "pad_token"));
    set_token(x, KEY "mask_token_id", configured_token(x, "mask_token"));
    set_flag(x, KEY "add_bos_token", t->before.count);
    set_flag(x, KEY "add_eos_token", t->after.count && x->kind != WORDPIECE);
    if (x->kind == WORDPIECE) set_flag(x, KEY "add_sep_token", t->after.count);
    const puna_metadata_entry suppressed = {puna_str_of(KEY "suppress_tokens"), PUNA_KEY_I32, true, t->n_suppressed,
                                            t->suppressed};
    if (t->n_suppressed) check(x, puna_metadata_copy(x->keys, &suppressed));
}

/* Readers know most ends of a turn by their spelling. Two more can be named. */
static void add_stops(exporter *x, const puna_tokenizer *read_back) {
    static const char *const keys[] = {KEY "eot_token_id", KEY "eom_token_id"};
    size_t named = 0;
    for (size_t i = 0; i < x->t->n_stops; i++) {
        const puna_token stop = x->t->stops[i];
        if ((size_t)stop >= read_back->size || read_back->traits[stop] & PUNA_TOKEN_STOP) continue;
        if (named < PUNA_COUNT(keys))
            set_token(x, keys[named++], stop);
        else
            puna_log(x->request->reporter, PUNA_LOG_WARNING, "GGUF has no key left to say that token %d ends a reply",
                     stop);
    }
}

/* ---- The rules. Each function sets the keys of its candidate `i`, or returns false if it has no more. ---- */

/* A name from each group of presets.c, the commoner first. */
static const char *const split_names[] = {"llama-bpe",
                                          "qwen2",
                                          "gpt-2",
                                          "smollm",
                                          "gpt-4o",
                                          "tekken",
                                          "qwen35",
                                          "deepseek-v3",
                                          "dbrx",
                                          "kimi-k2",
                                          "falcon",
                                          "laguna",
                                          "granite-embed-multi-97m",
                                          "tiny_aya",
                                          "youtu",
                                          "afmoe",
                                          "deepseek-coder",
                                          "deepseek-llm",
                                          "bailingmoe",
                                          "seed-coder",
                                          "minicpm5",
                                          "exaone-moe",
                                          "jais-2",
                                          "bloom",
                                          "viking",
                                          "superbpe",
                                          "chameleon",
                                          "default"};

/* Presets that agree with "ignore_merges" are tried first. */
static bool try_byte_level(exporter *x, size_t i) {
    set_text(x, KEY "model", x->t->notation.dna ? "hybriddna" : "gpt2");
    if (x->request->pre.length) {
        check(x, puna_metadata_set_text(x->keys, KEY "pre", x->request->pre));
        return i == 0;
    }
    for (size_t k = 0; k < 2 * PUNA_COUNT(split_names); k++) {
        const char *name = split_names[k % PUNA_COUNT(split_names)];
        const bool takes_whole = puna_preset_find(puna_str_of(name))->flags & PUNA_PRESET_WHOLE_WORDS;
        const bool agrees = takes_whole == json_is_true(model_member(x, "ignore_merges"));
        if (agrees != (k < PUNA_COUNT(split_names)) || i-- > 0) continue;
        set_text(x, KEY "pre", name);
        return true;
    }
    return false;
}

static void set_prefix(exporter *x, size_t scheme) {
    set_flag(x, KEY "add_space_prefix", scheme > 0);
    puna_metadata_remove(x->keys, KEY "metaspace.prepend_scheme");
    if (scheme == 2) set_text(x, KEY "metaspace.prepend_scheme", "first");
}

enum { PREFIX_SCHEMES = 3 /* never, always, first */ };

static bool try_sentencepiece(exporter *x, size_t i) {
    puna_str arch = {0};
    (void)puna_metadata_string(x->keys, "general.architecture", &arch, NULL);
    const size_t by_merges = puna_str_starts(arch, "gemma4") ? 0 : PREFIX_SCHEMES;
    set_text(x, KEY "model", i == by_merges ? "gemma4" : "llama");
    set_text(x, KEY "pre", i == by_merges ? "gemma4" : "default");
    set_prefix(x, i % PREFIX_SCHEMES);
    return i <= PREFIX_SCHEMES;
}

static bool try_whitespace(exporter *x, size_t i) {
    set_text(x, KEY "model", "whitespace");
    set_text(x, KEY "pre", "whitespace");
    set_flag(x, KEY "normalizer.lowercase", i);
    return i < 2;
}

static bool try_wordpiece(exporter *x, size_t i) {
    set_text(x, KEY "model", "bert");
    set_text(x, KEY "pre", "default");
    set_flag(x, KEY "normalizer.lowercase", !(i & 1));
    set_flag(x, KEY "normalizer.strip_accents", i == 0 || i == 3);
    return i < 4;
}

static bool try_unigram(exporter *x, size_t i) {
    set_text(x, KEY "model", "t5");
    set_text(x, KEY "pre", "default");
    set_flag(x, KEY "remove_extra_whitespaces", i % 2 == 0);
    set_prefix(x, (i / 2 + 1) % PREFIX_SCHEMES);
    return i / 2 < PREFIX_SCHEMES;
}

static puna_tokenizer *read_back(exporter *x) {
    puna_tokenizer *t = NULL;
    if (x->status == PUNA_OK) x->status = puna_tokenizer_from_gguf(x->keys, &t, x->err);
    return t;
}

static void report_difference(exporter *x, const char *example) {
    if (x->kind == BYTE_LEVEL && !x->request->pre.length)
        puna_give_up(x, PUNA_ERR_UNSUPPORTED,
                     "%s: the tokenizer splits text in a way that GGUF has no name for; "
                     "run the folder as it is, or name a way with --override-kv " KEY "pre=str:NAME",
                     x->request->folder);
    else
        puna_log(x->request->reporter, PUNA_LOG_WARNING,
                 "GGUF cannot say all of this tokenizer's rules, so some texts get other tokens, such as: %.*s",
                 (int)strcspn(example, "\n"), example);
}

static void choose_rules(exporter *x) {
    static bool (*const candidates[])(exporter * x, size_t i) = {[BYTE_LEVEL] = try_byte_level,
                                                                 [SENTENCEPIECE] = try_sentencepiece,
                                                                 [WHITESPACE] = try_whitespace,
                                                                 [WORDPIECE] = try_wordpiece,
                                                                 [UNIGRAM] = try_unigram};
    puna_likeness best = {SIZE_MAX, ""};
    size_t chosen = 0;
    for (size_t i = 0; x->status == PUNA_OK && best.differences && candidates[x->kind](x, i); i++) {
        puna_tokenizer *t = read_back(x);
        puna_likeness likeness = best;
        if (t) x->status = puna_tokenizer_compare(x->t, t, x->kind == BYTE_LEVEL, &likeness, x->err);
        if (likeness.differences < best.differences) best = likeness, chosen = i;
        puna_tokenizer_free(t);
    }
    candidates[x->kind](x, chosen);
    if (x->status == PUNA_OK && best.differences) report_difference(x, best.example);
}

/* SentencePiece's two forms were both written, so that either could be tried. */
static void drop_unused_table(exporter *x) {
    puna_str model = {0};
    (void)puna_metadata_string(x->keys, KEY "model", &model, NULL);
    if (puna_str_is(model, "llama")) puna_metadata_remove(x->keys, KEY "merges");
}

static void write_keys(exporter *x) {
    set_text(x, KEY "model", "none"); /* so that it comes first */
    add_tokens(x);
    if (x->kind != WORDPIECE && x->kind != UNIGRAM) add_merges(x);
    if (x->kind == SENTENCEPIECE || x->kind == UNIGRAM) add_scores(x);
    if (x->kind == UNIGRAM) add_charsmap(x);
    if (normalizer(x, "NFC")) set_flag(x, KEY "normalizer.nfc", true);
    if (normalizer(x, "NFKC")) set_flag(x, KEY "normalizer.nfkc", true);
    if (json_is_true(json_object_get(x->dna_config, "auto_dna_tags"))) set_flag(x, KEY "dna_auto_tags", true);
    add_roles(x);
    choose_rules(x);
    drop_unused_table(x);
    puna_tokenizer *t = read_back(x);
    if (t) add_stops(x, t);
    puna_tokenizer_free(t);
}

puna_status puna_tokenizer_to_gguf(const puna_tokenizer_export *request, puna_metadata *keys, puna_error *err) {
    exporter x = {.request = request, .keys = keys, .err = err};
    read_folder(&x);
    if (x.status == PUNA_OK) write_keys(&x);
    puna_tokenizer_free(x.t);
    json_decref(x.json);
    json_decref(x.config);
    json_decref(x.dna_config);
    return x.status;
}
