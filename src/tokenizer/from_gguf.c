/* Builds a tokenizer from the keys of a GGUF file. */
#include <stdlib.h>
#include <string.h>

#include "tokenizer/pipeline.h"
#include "tokenizer/presets.h"

#define KEY "tokenizer.ggml."

typedef struct {
    puna_draft *d;
    const puna_metadata *m;
} source;

/* ---- Keys. Each reader gives its fallback if the key is absent or the draft has failed. ---- */

static bool read_flag(source s, const char *key, bool fallback) {
    if (s.d->status == PUNA_OK) s.d->status = puna_metadata_bool(s.m, key, &fallback, s.d->err);
    return fallback;
}

static puna_str read_text(source s, const char *key, const char *fallback) {
    puna_str text = {0};
    if (s.d->status == PUNA_OK) s.d->status = puna_metadata_string(s.m, key, &text, s.d->err);
    return text.length > 0 ? text : puna_str_of(fallback);
}

static puna_token read_token(source s, const char *key, puna_token fallback) {
    const int64_t size = (int64_t)s.d->t->size;
    int64_t id = fallback < size ? fallback : -1;
    if (s.d->status == PUNA_OK) s.d->status = puna_metadata_int(s.m, key, -1, UINT32_MAX, &id, s.d->err);
    if (id == UINT32_MAX) return -1; /* how some converters write "none" */
    if (id >= size)
        puna_give_up(s.d, PUNA_ERR_FORMAT, "%s is %lld, but there are only %lld tokens", key, (long long)id,
                     (long long)size);
    return s.d->status == PUNA_OK ? (puna_token)id : -1;
}

/* Whether there is an array, with an item for each token. */
static bool fits_tokens(source s, const char *key, size_t count) {
    if (!puna_metadata_has(s.m, key)) return false;
    if (count != s.d->t->size)
        puna_give_up(s.d, PUNA_ERR_FORMAT, "%s has %zu items, but there are %zu tokens", key, count, s.d->t->size);
    return s.d->status == PUNA_OK;
}

/* ---- The vocabulary ---- */

/* RWKV's tokens are written as Python writes bytes. */
static puna_str unescape(puna_draft *d, puna_str text) {
    if (text.length == 0 || !memchr(text.data, '\\', text.length)) return text;
    char *bytes = puna_draft_alloc(d, text.length, 1);
    size_t length = 0;
    for (size_t at = 0; bytes && at < text.length; at++) {
        const bool escaped = text.data[at] == '\\' && at + 1 < text.length;
        char byte = text.data[at += escaped];
        if (escaped && byte == 'x' && at + 2 < text.length) {
            byte = (char)strtol((char[]){text.data[at + 1], text.data[at + 2], '\0'}, NULL, 16);
            at += 2;
        } else if (escaped) {
            byte = (char)(byte == 't' ? '\t' : byte == 'n' ? '\n' : byte == 'r' ? '\r' : byte);
        }
        bytes[length++] = byte;
    }
    return (puna_str){bytes, length};
}

static void read_spellings(source s, bool escaped) {
    const puna_str *tokens = NULL;
    size_t count = 0;
    s.d->status = puna_metadata_strings(s.m, KEY "tokens", &tokens, &count, s.d->err);
    if (count == 0) puna_give_up(s.d, PUNA_ERR_FORMAT, KEY "tokens is missing or empty");
    if (escaped) {
        puna_str *plain = puna_draft_alloc(s.d, count, sizeof *plain);
        for (size_t i = 0; plain && i < count; i++) plain[i] = unescape(s.d, tokens[i]);
        tokens = plain;
    }
    puna_draft_vocabulary(s.d, tokens, count);
}

static void read_types(source s) {
    enum { UNKNOWN = 2, CONTROL, USER_DEFINED, UNUSED };
    const int32_t *types = NULL;
    size_t count = 0;
    if (s.d->status == PUNA_OK) s.d->status = puna_metadata_ints(s.m, KEY "token_type", &types, &count, s.d->err);
    if (!fits_tokens(s, KEY "token_type", count)) return;
    uint8_t *traits = s.d->t->traits;
    for (size_t i = 0; i < count; i++) {
        if (types[i] == UNKNOWN || types[i] == CONTROL) traits[i] = PUNA_TOKEN_ADDED | PUNA_TOKEN_CONTROL;
        if (types[i] == USER_DEFINED) traits[i] = PUNA_TOKEN_ADDED;
        if (types[i] == UNUSED) traits[i] = PUNA_TOKEN_UNUSED;
    }
}

/* Without scores in the file, earlier tokens are better. */
static void read_scores(source s) {
    puna_tokenizer *t = s.d->t;
    const float *scores = NULL;
    size_t count = 0;
    if (s.d->status == PUNA_OK) s.d->status = puna_metadata_floats(s.m, KEY "scores", &scores, &count, s.d->err);
    const bool given = fits_tokens(s, KEY "scores", count);
    t->scores = puna_draft_alloc(s.d, t->size, sizeof *t->scores);
    for (size_t i = 0; t->scores && i < t->size; i++) t->scores[i] = given ? scores[i] : -(double)i;
}

static bool mentions(puna_str text, const char *word) {
    const size_t length = strlen(word);
    for (size_t at = 0; at + length <= text.length; at++)
        if (puna_str_is_nocase(puna_str_part(text, at, at + length), word)) return true;
    return false;
}

static void add_traits(puna_tokenizer *t, puna_token token, uint8_t traits) {
    if (token >= 0) t->traits[token] |= traits;
}

/* GGUF has no key for the tokens that swallow white space, so the models that have them are known by name. */
static void mark_stripping_tokens(source s) {
    puna_tokenizer *t = s.d->t;
    const puna_str name = read_text(s, "general.name", ""), pre = read_text(s, KEY "pre", "");
    const puna_str architecture = read_text(s, "general.architecture", "");
    if (s.d->status != PUNA_OK) return;
    if (mentions(pre, "jina-v2") || mentions(architecture, "nomic-bert-moe") || mentions(architecture, "jina-bert-v3"))
        add_traits(t, puna_vocabulary_find(t, "<mask>"), PUNA_TOKEN_STRIPS_BEFORE);
    if (mentions(pre, "modern-bert")) add_traits(t, puna_vocabulary_find(t, "[MASK]"), PUNA_TOKEN_STRIPS_BEFORE);
    if (!mentions(name, "phi-3") && !mentions(name, "phi3")) return;
    for (size_t i = 0; i < t->size; i++) {
        const puna_str text = t->spellings[i];
        if (!puna_str_is(text, "<unk>") && !puna_str_is(text, "<s>") && !puna_str_is(text, "<|endoftext|>"))
            t->traits[i] |= PUNA_TOKEN_STRIPS_AFTER;
    }
}

/* Many older files type the marks around a turn as ordinary tokens, so that no reply would ever end. */
static void mark_turn_tokens(puna_draft *d) {
    static const char *const marks[] = {"<start_of_turn>", "<end_of_turn>", "<|im_start|>",        "<|im_end|>",
                                        "<|eot_id|>",      "<|eom_id|>",    "<|start_header_id|>", "<|end_header_id|>",
                                        "<|end|>",         "<|endoftext|>", "<|end_of_text|>"};
    for (size_t i = 0; i < PUNA_COUNT(marks) && d->status == PUNA_OK; i++) {
        const puna_token token = puna_vocabulary_find(d->t, marks[i]);
        if (token >= 0 && !d->t->traits[token]) d->t->traits[token] = PUNA_TOKEN_ADDED | PUNA_TOKEN_CONTROL;
    }
}

static void read_stops(source s) {
    static const char *const keys[] = {KEY "eot_token_id", KEY "eom_token_id", KEY "fim_pad_token_id",
                                       KEY "fim_rep_token_id", KEY "fim_sep_token_id"};
    for (size_t i = 0; i < PUNA_COUNT(keys); i++) add_traits(s.d->t, read_token(s, keys[i], -1), PUNA_TOKEN_STOP);
    puna_draft_stops(s.d);
}

static void read_suppressed(source s) {
    puna_tokenizer *t = s.d->t;
    const int32_t *ids = NULL;
    size_t count = 0;
    if (s.d->status == PUNA_OK) s.d->status = puna_metadata_ints(s.m, KEY "suppress_tokens", &ids, &count, s.d->err);
    t->suppressed = puna_draft_alloc(s.d, count, sizeof *t->suppressed);
    for (size_t i = 0; t->suppressed && i < count; i++)
        if (ids[i] >= 0 && (size_t)ids[i] < t->size) t->suppressed[t->n_suppressed++] = ids[i];
}

/* ---- The steps of each kind ---- */

static void add_affixes(source s, bool add_bos, bool add_eos) {
    puna_tokenizer *t = s.d->t;
    if (read_flag(s, KEY "add_bos_token", add_bos)) t->before = (puna_affix){{t->bos}, 1};
    if (read_flag(s, KEY "add_eos_token", add_eos)) t->after = (puna_affix){{t->eos}, 1};
}

static void add_first_steps(source s) {
    puna_chain_added_tokens(s.d);
    if (read_flag(s, KEY "normalizer.nfc", false)) puna_chain_unicode(s.d, PUNA_NFC);
    if (read_flag(s, KEY "normalizer.nfkc", false)) puna_chain_unicode(s.d, PUNA_NFKC);
}

static void add_space_marks(source s, bool prefix_by_default) {
    const puna_str mark = puna_str_of(PUNA_SPACE_MARK);
    const bool prefix = read_flag(s, KEY "add_space_prefix", prefix_by_default);
    const puna_str scheme = read_text(s, KEY "metaspace.prepend_scheme", prefix ? "always" : "never");
    const bool always = puna_str_is(scheme, "always"), first = puna_str_is(scheme, "first");
    if (!always && !first && !puna_str_is(scheme, "never"))
        puna_give_up(s.d, PUNA_ERR_FORMAT, KEY "metaspace.prepend_scheme is '%.*s', not always, first or never",
                     PUNA_STR_ARG(scheme));

    puna_notation *notation = &s.d->t->notation;
    notation->space = mark;
    notation->byte_tokens = true;
    notation->leading_space = always || first;
    puna_chain_replace_spaces(s.d, mark);
    if (always || first) puna_chain_prefix(s.d, mark, always ? PUNA_PREFIX_ALWAYS : PUNA_PREFIX_IF_MISSING_AT_START);
    puna_draft_byte_fallback(s.d);
}

static void build_sentencepiece(source s) {
    read_scores(s);
    add_affixes(s, true, false);
    add_first_steps(s);
    add_space_marks(s, true);
    puna_chain_bpe(s.d, &(puna_bpe){.fuse_unknown = true});
}

static void read_merges(source s, const puna_preset *preset, puna_bpe *bpe) {
    if (s.d->status == PUNA_OK)
        s.d->status = puna_metadata_strings(s.m, KEY "merges", &bpe->merges, &bpe->n_merges, s.d->err);
    if (bpe->n_merges > 0) return;
    if (!(preset->flags & PUNA_PRESET_MERGE_BY_ID))
        puna_give_up(s.d, PUNA_ERR_FORMAT, KEY "merges is missing or empty");
    bpe->merges = NULL;
    bpe->whole_words = true;
    read_scores(s);
}

static void build_with_preset(source s, puna_str name) {
    puna_tokenizer *t = s.d->t;
    const puna_preset *preset = puna_preset_find(name);
    if (!preset) {
        puna_give_up(s.d, PUNA_ERR_UNSUPPORTED,
                     "the pre-tokenizer '%.*s' (" KEY "pre) is not implemented; "
                     "run the model from its Hugging Face folder, which spells out the rules",
                     PUNA_STR_ARG(name));
        return;
    }
    const unsigned flags = preset->flags;
    add_affixes(s, flags & PUNA_PRESET_BOS, false);
    if (flags & PUNA_PRESET_ALWAYS_BOS) t->before = (puna_affix){{t->bos}, 1};

    add_first_steps(s);
    if (flags & PUNA_PRESET_SPACE_MARK) add_space_marks(s, false);
    if (flags & PUNA_PRESET_NO_SPACES && read_flag(s, KEY "normalizer.lowercase", false)) puna_chain_lowercase(s.d);
    const size_t behavior = flags & PUNA_PRESET_NO_SPACES ? PUNA_SPLIT_REMOVE | PUNA_SPLIT_INVERT : PUNA_SPLIT_ISOLATE;
    for (size_t i = 0; i < PUNA_MAX_PRESET_PATTERNS && preset->patterns[i]; i++)
        puna_chain_split(s.d, puna_draft_regex(s.d, preset->patterns[i]), behavior);
    if (!(flags & (PUNA_PRESET_SPACE_MARK | PUNA_PRESET_NO_SPACES))) {
        puna_chain_byte_level(s.d);
        t->unknown = -1; /* files name one, but the publishers' byte-level models never give it */
    }

    puna_bpe bpe = {.separator = ' ',
                    .whole_words = flags & PUNA_PRESET_WHOLE_WORDS,
                    .whole_newlines = flags & PUNA_PRESET_WHOLE_NEWLINES};
    read_merges(s, preset, &bpe);
    puna_chain_bpe(s.d, &bpe);
}

static void build_byte_level(source s) { build_with_preset(s, read_text(s, KEY "pre", "default")); }
static void build_gemma4(source s) { build_with_preset(s, puna_str_of("gemma4")); }
static void build_whitespace(source s) { build_with_preset(s, puna_str_of("whitespace")); }

static void build_hybrid_dna(source s) {
    puna_chain_dna(s.d, read_flag(s, KEY "dna_auto_tags", false));
    build_with_preset(s, read_text(s, KEY "pre", "qwen2"));
}

static void build_wordpiece(source s) {
    enum { BERT_SEP = 102, LONGEST_WORD = 100 };
    puna_tokenizer *t = s.d->t;
    t->bos = read_token(s, KEY "cls_token_id", t->bos);
    t->before = (puna_affix){{t->bos}, 1};
    t->after = (puna_affix){{read_token(s, KEY "seperator_token_id", BERT_SEP)}, 1};
    t->notation = (puna_notation){.space = puna_str_of(PUNA_SPACE_MARK), .leading_space = true};

    const bool lowercase = read_flag(s, KEY "normalizer.lowercase", true);
    const bool strip_accents = read_flag(s, KEY "normalizer.strip_accents", lowercase);
    add_first_steps(s);
    puna_chain_bert(s.d, PUNA_BERT_CLEAN | PUNA_BERT_SPACE_CHINESE | (lowercase ? PUNA_BERT_LOWERCASE : 0u) |
                             (strip_accents ? PUNA_BERT_STRIP_ACCENTS : 0u));
    puna_chain_split_bert(s.d);
    puna_chain_wordpiece(s.d, &(puna_wordpiece){.start = t->notation.space, .longest_word = LONGEST_WORD});
}

static void build_unigram(source s) {
    read_scores(s);
    add_affixes(s, false, true);
    add_first_steps(s);
    puna_str table = {0};
    if (s.d->status == PUNA_OK) s.d->status = puna_metadata_bytes(s.m, KEY "precompiled_charsmap", &table, s.d->err);
    puna_chain_charsmap(s.d, table, false);
    if (read_flag(s, KEY "remove_extra_whitespaces", false)) puna_chain_delete(s.d, "\\A +| (?= |\\z)");
    add_space_marks(s, false);
    puna_chain_unigram(s.d);
}

static void build_rwkv(source s) {
    add_affixes(s, false, false);
    add_first_steps(s);
    puna_chain_longest_match(s.d);
}

typedef struct {
    const char *name;
    void (*build)(source s);
    puna_token bos, eos, unknown; /* where the file names none */
} kind;

static const kind kinds[] = {
    {"llama", build_sentencepiece, 1, 2, 0},
    {"gpt2", build_byte_level, -1, -1, -1},
    {"gemma4", build_gemma4, -1, -1, -1},
    {"hybriddna", build_hybrid_dna, -1, -1, -1},
    {"whitespace", build_whitespace, -1, -1, -1},
    {"bert", build_wordpiece, 101, -1, 100},
    {"t5", build_unigram, -1, 1, 2},
    {"rwkv", build_rwkv, -1, -1, -1},
};

static const kind *read_kind(source s) {
    const puna_str name = read_text(s, KEY "model", "none");
    for (size_t i = 0; i < PUNA_COUNT(kinds); i++)
        if (puna_str_is(name, kinds[i].name)) return &kinds[i];
    if (puna_str_is(name, "none") || puna_str_is(name, "no_vocab"))
        puna_give_up(s.d, PUNA_ERR_FORMAT, "there is no tokenizer (" KEY "model); use a file that holds a whole model");
    puna_give_up(s.d, PUNA_ERR_UNSUPPORTED, "the tokenizer '%.*s' (" KEY "model) is not implemented; use another model",
                 PUNA_STR_ARG(name));
    return NULL;
}

static void build(source s) {
    puna_tokenizer *t = s.d->t;
    const kind *k = read_kind(s);
    if (!k) return;
    read_spellings(s, k->build == build_rwkv);
    read_types(s);
    t->bos = read_token(s, KEY "bos_token_id", k->bos);
    t->eos = read_token(s, KEY "eos_token_id", k->eos);
    t->unknown = read_token(s, KEY "unknown_token_id", k->unknown);
    mark_turn_tokens(s.d);
    mark_stripping_tokens(s);
    read_stops(s);
    read_suppressed(s);
    if (s.d->status == PUNA_OK) k->build(s);
}

puna_status puna_tokenizer_from_gguf(const puna_metadata *metadata, puna_tokenizer **out, puna_error *err) {
    puna_draft d = puna_draft_start(err);
    if (d.t) build((source){&d, metadata});
    puna_draft_suggest(&d, "download the model again, or convert it anew");
    return puna_draft_finish(&d, out);
}
