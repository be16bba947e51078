/* Turns the normalizers, pre-tokenizers, post-processors and decoders of tokenizer.json into steps and settings. */
#include "tokenizer/json_parts.h"

#include <string.h>

#include "base/base64.h"

/* ---- Members ---- */

const json_t *puna_draft_member(puna_draft *d, const json_t *object, const char *key, json_type type) {
    static const char *const names[] = {[JSON_OBJECT] = "an object",
                                        [JSON_ARRAY] = "a list",
                                        [JSON_STRING] = "a string",
                                        [JSON_INTEGER] = "a whole number",
                                        [JSON_TRUE] = "true or false"};
    const json_t *value = json_object_get(object, key);
    if (!value || json_is_null(value)) return NULL;
    if ((json_is_boolean(value) ? JSON_TRUE : json_typeof(value)) == type) return value;
    puna_give_up(d, PUNA_ERR_FORMAT, "\"%s\" should be %s", key, names[type]);
    return NULL;
}

const json_t *puna_draft_required(puna_draft *d, const json_t *object, const char *key, json_type type) {
    const json_t *value = puna_draft_member(d, object, key, type);
    if (!value) puna_give_up(d, PUNA_ERR_FORMAT, "\"%s\" is missing", key);
    return value;
}

bool puna_draft_flag(puna_draft *d, const json_t *object, const char *key, bool fallback) {
    const json_t *value = puna_draft_member(d, object, key, JSON_TRUE);
    return value ? json_is_true(value) : fallback;
}

puna_token puna_draft_token(puna_draft *d, const json_t *id, const char *what) {
    const json_int_t value = json_is_integer(id) ? json_integer_value(id) : -1;
    if (value >= 0 && value < (json_int_t)d->t->size) return (puna_token)value;
    puna_give_up(d, PUNA_ERR_FORMAT, "%s is not the id of one of the %zu tokens", what, d->t->size);
    return -1;
}

static puna_str read_text(puna_draft *d, const json_t *part, const char *key) {
    return puna_json_str(puna_draft_required(d, part, key, JSON_STRING));
}

/* The place of a member's value among `names`, which end with NULL. */
static size_t read_choice(puna_draft *d, const json_t *part, const char *key, const char *const *names) {
    const puna_str value = read_text(d, part, key);
    for (size_t i = 0; names[i]; i++)
        if (puna_str_is(value, names[i])) return i;
    puna_give_up(d, PUNA_ERR_UNSUPPORTED, "the %s '%.*s' is not implemented", key, PUNA_STR_ARG(value));
    return 0;
}

static puna_regex *read_pattern(puna_draft *d, const json_t *part) {
    const json_t *pattern = puna_draft_required(d, part, "pattern", JSON_OBJECT);
    if (json_object_get(pattern, "String")) return puna_draft_literal(d, read_text(d, pattern, "String"));
    const puna_str source = read_text(d, pattern, "Regex");
    puna_regex *regex = NULL;
    if (d->status == PUNA_OK) d->status = puna_regex_compile(source, false, &regex, d->err);
    return regex;
}

/* ---- Normalizers ---- */

static void read_form(puna_draft *d, const json_t *part) {
    static const char *const forms[] = {
        [PUNA_NFD] = "NFD", [PUNA_NFC] = "NFC", [PUNA_NFKD] = "NFKD", [PUNA_NFKC] = "NFKC", NULL};
    puna_chain_unicode(d, read_choice(d, part, "type", forms));
}

static void read_replace(puna_draft *d, const json_t *part) {
    const puna_str content = read_text(d, part, "content");
    if (puna_str_is(puna_json_str(json_object_get(json_object_get(part, "pattern"), "String")), " "))
        puna_chain_replace_spaces(d, content);
    else
        puna_chain_replace(d, read_pattern(d, part), content);
}

static void read_prepend(puna_draft *d, const json_t *part) {
    puna_chain_prefix(d, read_text(d, part, "prepend"), PUNA_PREFIX_ALWAYS);
}

static void read_strip(puna_draft *d, const json_t *part) {
    if (puna_draft_flag(d, part, "strip_left", true)) puna_chain_delete(d, "\\A\\s+");
    if (puna_draft_flag(d, part, "strip_right", true)) puna_chain_delete(d, "(?<!\\s)\\s++\\z");
}

static void read_bert_normalizer(puna_draft *d, const json_t *part) {
    const bool lowercase = puna_draft_flag(d, part, "lowercase", true);
    unsigned options = lowercase ? PUNA_BERT_LOWERCASE : 0;
    if (puna_draft_flag(d, part, "clean_text", true)) options |= PUNA_BERT_CLEAN;
    if (puna_draft_flag(d, part, "handle_chinese_chars", true)) options |= PUNA_BERT_SPACE_CHINESE;
    if (puna_draft_flag(d, part, "strip_accents", lowercase)) options |= PUNA_BERT_STRIP_ACCENTS;
    puna_chain_bert(d, options);
}

static void read_precompiled(puna_draft *d, const json_t *part) {
    const puna_str text = puna_json_str(puna_draft_member(d, part, "precompiled_charsmap", JSON_STRING));
    puna_buf table = {0};
    if (!puna_base64_decode(text, &table)) puna_give_up(d, PUNA_ERR_FORMAT, "precompiled_charsmap is not Base64");
    if (table.failed) puna_give_up_memory(d);
    puna_chain_charsmap(d, puna_buf_str(&table), true);
    puna_buf_free(&table);
}

static void add_strip_accents(puna_draft *d) { puna_chain_delete(d, "\\p{M}"); }

static void add_nmt(puna_draft *d) {
    static const char blanks[] = "[\\t\\n\\f\\r\\u1680\\u200B-\\u200F\\u2028\\u2029\\u2581\\uFEFF\\uFFFD]";
    puna_chain_delete(d, "[\\x01-\\x08\\v\\x0e-\\x1f\\x7f\\x8f\\x9f]");
    puna_chain_replace(d, puna_draft_regex(d, blanks), puna_str_of(" "));
}

/* ---- Pre-tokenizers ---- */

static size_t read_behavior(puna_draft *d, const json_t *part) {
    static const char *const behaviors[] = {[PUNA_SPLIT_ISOLATE] = "Isolated",
                                            [PUNA_SPLIT_REMOVE] = "Removed",
                                            [PUNA_SPLIT_JOIN_PREVIOUS] = "MergedWithPrevious",
                                            [PUNA_SPLIT_JOIN_NEXT] = "MergedWithNext",
                                            [PUNA_SPLIT_JOIN_MATCHES] = "Contiguous",
                                            NULL};
    return json_object_get(part, "behavior") ? read_choice(d, part, "behavior", behaviors) : PUNA_SPLIT_ISOLATE;
}

static void read_split(puna_draft *d, const json_t *part) {
    const size_t behavior =
        read_behavior(d, part) | (puna_draft_flag(d, part, "invert", false) ? PUNA_SPLIT_INVERT : 0);
    puna_chain_split(d, read_pattern(d, part), behavior);
}

static void read_byte_level(puna_draft *d, const json_t *part) {
    if (puna_draft_flag(d, part, "add_prefix_space", true))
        puna_chain_prefix(d, puna_str_of(" "), PUNA_PREFIX_IF_MISSING);
    if (puna_draft_flag(d, part, "use_regex", true))
        puna_chain_split(d, puna_draft_regex(d, PUNA_GPT2_WORDS), PUNA_SPLIT_ISOLATE);
    puna_chain_byte_level(d);
}

enum { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER };

/* Older files have a flag in place of the scheme. */
static size_t read_prepend_scheme(puna_draft *d, const json_t *part) {
    static const char *const schemes[] = {"always", "first", "never", NULL};
    if (!puna_draft_flag(d, part, "add_prefix_space", true)) return PREPEND_NEVER;
    return json_object_get(part, "prepend_scheme") ? read_choice(d, part, "prepend_scheme", schemes) : PREPEND_ALWAYS;
}

static void read_metaspace(puna_draft *d, const json_t *part) {
    const puna_str mark = read_text(d, part, "replacement");
    const size_t scheme = read_prepend_scheme(d, part);
    puna_chain_replace_spaces(d, mark);
    if (scheme != PREPEND_NEVER)
        puna_chain_prefix(d, mark, scheme == PREPEND_FIRST ? PUNA_PREFIX_IF_MISSING_AT_START : PUNA_PREFIX_IF_MISSING);
    if (puna_draft_flag(d, part, "split", true)) puna_chain_split(d, puna_draft_literal(d, mark), PUNA_SPLIT_JOIN_NEXT);
}

static void read_digits(puna_draft *d, const json_t *part) {
    const char *pattern = puna_draft_flag(d, part, "individual_digits", false) ? "\\p{N}" : "\\p{N}+";
    puna_chain_split(d, puna_draft_regex(d, pattern), PUNA_SPLIT_ISOLATE);
}

static void read_punctuation(puna_draft *d, const json_t *part) {
    const size_t behavior = read_behavior(d, part);
    puna_chain_split(d, puna_draft_regex(d, "[" PUNA_PUNCTUATION "]"), behavior);
}

static void read_delimiter(puna_draft *d, const json_t *part) {
    puna_chain_split(d, puna_draft_literal(d, read_text(d, part, "delimiter")), PUNA_SPLIT_REMOVE);
}

static void add_whitespace(puna_draft *d) {
    puna_chain_split(d, puna_draft_regex(d, "[\\w\\u200C\\u200D]+|[^\\w\\u200C\\u200D\\s]+"),
                     PUNA_SPLIT_REMOVE | PUNA_SPLIT_INVERT);
}

static void add_whitespace_split(puna_draft *d) { puna_chain_split(d, puna_draft_regex(d, "\\s+"), PUNA_SPLIT_REMOVE); }

/* ---- Post-processors. Each wraps what the earlier ones made. ---- */

static void insert_token(puna_draft *d, puna_affix *affix, size_t at, const json_t *id) {
    const puna_token token = puna_draft_token(d, id, "a token of the post_processor");
    if (affix->count == PUNA_MAX_AFFIX)
        puna_give_up(d, PUNA_ERR_LIMIT, "the post_processor adds more than %d tokens at one end", PUNA_MAX_AFFIX);
    if (d->status != PUNA_OK) return;
    memmove(affix->ids + at + 1, affix->ids + at, (affix->count++ - at) * sizeof *affix->ids);
    affix->ids[at] = token;
}

static void read_template(puna_draft *d, const json_t *part) {
    const json_t *items = puna_draft_required(d, part, "single", JSON_ARRAY);
    puna_tokenizer *t = d->t;
    size_t n_before = 0, n_texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *special = json_object_get(json_array_get(items, i), "SpecialToken");
        n_texts += !special;
        if (!special) continue;
        const json_t *entry =
            json_object_get(json_object_get(part, "special_tokens"), read_text(d, special, "id").data);
        const json_t *ids = puna_draft_required(d, entry, "ids", JSON_ARRAY);
        for (size_t k = 0; k < json_array_size(ids); k++) {
            if (n_texts == 0)
                insert_token(d, &t->before, n_before++, json_array_get(ids, k));
            else
                insert_token(d, &t->after, t->after.count, json_array_get(ids, k));
        }
    }
    if (n_texts != 1)
        puna_give_up(d, PUNA_ERR_UNSUPPORTED, "a TemplateProcessing with the text %zu times is not implemented",
                     n_texts);
}

static void read_cls_and_sep(puna_draft *d, const json_t *part) {
    insert_token(d, &d->t->before, 0, json_array_get(json_object_get(part, "cls"), 1));
    insert_token(d, &d->t->after, d->t->after.count, json_array_get(json_object_get(part, "sep"), 1));
}

/* ---- Decoders. They are taken as a description of how tokens are spelled. ---- */

static void note_byte_level(puna_draft *d) { d->t->notation.byte_level = true; }
static void note_byte_tokens(puna_draft *d) { d->t->notation.byte_tokens = true; }

static void read_metaspace_decoder(puna_draft *d, const json_t *part) {
    d->t->notation.space = puna_draft_copy(d, read_text(d, part, "replacement"));
    d->t->notation.leading_space = read_prepend_scheme(d, part) != PREPEND_NEVER;
}

static void read_replace_decoder(puna_draft *d, const json_t *part) {
    const puna_str mark = puna_json_str(json_object_get(json_object_get(part, "pattern"), "String"));
    if (mark.length == 0 || d->t->notation.space.length > 0 || !puna_str_is(read_text(d, part, "content"), " "))
        puna_give_up(d, PUNA_ERR_UNSUPPORTED,
                     "a Replace decoder that does more than restore spaces is not implemented");
    d->t->notation.space = puna_draft_copy(d, mark);
}

static void read_strip_decoder(puna_draft *d, const json_t *part) {
    const json_int_t start = json_integer_value(puna_draft_required(d, part, "start", JSON_INTEGER));
    const json_int_t stop = json_integer_value(puna_draft_required(d, part, "stop", JSON_INTEGER));
    if (start > 1 || stop != 0 || !puna_str_is(read_text(d, part, "content"), " "))
        puna_give_up(d, PUNA_ERR_UNSUPPORTED,
                     "a Strip decoder that drops more than the first space is not implemented");
    d->t->notation.leading_space = start == 1;
}

static void read_wordpiece_decoder(puna_draft *d, const json_t *part) {
    d->t->notation.continuation = puna_draft_copy(d, read_text(d, part, "prefix"));
    d->t->notation.tight_punctuation = puna_draft_flag(d, part, "cleanup", true);
    d->t->notation.leading_space = true;
}

/* ---- Choosing by type ---- */

/* A type has `read` if it takes settings, `add` if it takes none, and neither if it changes no token and no text. */
typedef struct {
    const char *name;
    void (*read)(puna_draft *d, const json_t *part);
    void (*add)(puna_draft *d);
} part_type;

static const part_type normalizers[] = {
    {"NFC", .read = read_form},
    {"NFD", .read = read_form},
    {"NFKC", .read = read_form},
    {"NFKD", .read = read_form},
    {"Replace", .read = read_replace},
    {"Prepend", .read = read_prepend},
    {"Strip", .read = read_strip},
    {"BertNormalizer", .read = read_bert_normalizer},
    {"Precompiled", .read = read_precompiled},
    {"Lowercase", .add = puna_chain_lowercase},
    {"StripAccents", .add = add_strip_accents},
    {"Nmt", .add = add_nmt},
    {"ByteLevel", .add = puna_chain_byte_level},
    {0},
};

static const part_type pre_tokenizers[] = {
    {"Split", .read = read_split},
    {"ByteLevel", .read = read_byte_level},
    {"Metaspace", .read = read_metaspace},
    {"Digits", .read = read_digits},
    {"Punctuation", .read = read_punctuation},
    {"CharDelimiterSplit", .read = read_delimiter},
    {"Whitespace", .add = add_whitespace},
    {"WhitespaceSplit", .add = add_whitespace_split},
    {"BertPreTokenizer", .add = puna_chain_split_bert},
    {0},
};

static const part_type post_processors[] = {
    {"TemplateProcessing", .read = read_template},
    {"BertProcessing", .read = read_cls_and_sep},
    {"RobertaProcessing", .read = read_cls_and_sep},
    {.name = "ByteLevel"},
    {0},
};

static const part_type decoders[] = {
    {"Metaspace", .read = read_metaspace_decoder},
    {"Replace", .read = read_replace_decoder},
    {"Strip", .read = read_strip_decoder},
    {"WordPiece", .read = read_wordpiece_decoder},
    {"ByteLevel", .add = note_byte_level},
    {"ByteFallback", .add = note_byte_tokens},
    {.name = "Fuse"},
    {0},
};

typedef struct {
    const char *key, *sequence_key;
    const part_type *types;
} section;

static void read_part(puna_draft *d, const section *s, const json_t *part, int depth) {
    enum { DEEPEST_SEQUENCE = 16 };
    const puna_str name = puna_json_str(json_object_get(part, "type"));
    if (name.length == 0) puna_give_up(d, PUNA_ERR_FORMAT, "a %s has no \"type\"", s->key);
    if (depth > DEEPEST_SEQUENCE)
        puna_give_up(d, PUNA_ERR_LIMIT, "the %s nests more than %d deep", s->key, DEEPEST_SEQUENCE);
    if (d->status != PUNA_OK) return;

    if (puna_str_is(name, "Sequence")) {
        const json_t *parts = puna_draft_required(d, part, s->sequence_key, JSON_ARRAY);
        for (size_t i = 0; i < json_array_size(parts); i++) read_part(d, s, json_array_get(parts, i), depth + 1);
        return;
    }
    const part_type *type = s->types;
    while (type->name && !puna_str_is(name, type->name)) type++;
    if (!type->name)
        puna_give_up(d, PUNA_ERR_UNSUPPORTED, "the %s '%.*s' is not implemented", s->key, PUNA_STR_ARG(name));
    if (type->read) type->read(d, part);
    if (type->add) type->add(d);
}

static void read_section(puna_draft *d, const json_t *root, section s) {
    const json_t *part = puna_draft_member(d, root, s.key, JSON_OBJECT);
    if (part) read_part(d, &s, part, 0);
}

void puna_draft_json_parts(puna_draft *d, const json_t *root) {
    puna_chain_added_tokens(d);
    read_section(d, root, (section){"normalizer", "normalizers", normalizers});
    puna_chain_normalized_tokens(d);
    read_section(d, root, (section){"pre_tokenizer", "pretokenizers", pre_tokenizers});
    read_section(d, root, (section){"post_processor", "processors", post_processors});
    read_section(d, root, (section){"decoder", "decoders", decoders});
}
