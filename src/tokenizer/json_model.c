/* Reads the vocabulary, the added tokens and the model of tokenizer.json. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tokenizer/json_parts.h"

/* Ids may leave gaps, but not so wide that a small file could claim much memory. */
enum { WIDEST_GAP = 1 << 16 };

/* Valid UTF-8 never holds this byte, while a token may hold a space. */
static const char MERGE_SEPARATOR = '\xff';

/* ---- The vocabulary ---- */

void puna_token_table_set(puna_token_table *table, json_int_t id, puna_str spelling, uint8_t traits) {
    if (id < 0 || id >= (json_int_t)table->room)
        puna_give_up(table->d, PUNA_ERR_FORMAT, "the token '%.*s' has no valid id", PUNA_STR_ARG(spelling));
    if (table->d->status != PUNA_OK || !table->spellings || !table->traits) return;
    table->spellings[id] = puna_draft_copy(table->d, spelling);
    table->traits[id] = traits;
    table->size = PUNA_MAX(table->size, (size_t)id + 1);
}

static json_int_t id_in(const json_t *value) { return json_is_integer(value) ? json_integer_value(value) : -1; }

static void read_added_token(puna_token_table *table, json_int_t id, const json_t *token) {
    puna_draft *d = table->d;
    const bool special = puna_draft_flag(d, token, "special", false);
    uint8_t traits = PUNA_TOKEN_ADDED | (special ? PUNA_TOKEN_CONTROL : 0);
    if (puna_draft_flag(d, token, "lstrip", false)) traits |= PUNA_TOKEN_STRIPS_BEFORE;
    if (puna_draft_flag(d, token, "rstrip", false)) traits |= PUNA_TOKEN_STRIPS_AFTER;
    if (puna_draft_flag(d, token, "single_word", false)) traits |= PUNA_TOKEN_WHOLE_WORD;
    if (puna_draft_flag(d, token, "normalized", !special)) traits |= PUNA_TOKEN_NORMALIZED;
    puna_token_table_set(table, id, puna_json_str(puna_draft_required(d, token, "content", JSON_STRING)), traits);
}

/* The vocabulary maps spellings to ids, or lists spellings with their scores. */
static void read_tokens(puna_token_table *table, json_t *vocab, const json_t *added) {
    const char *key;
    size_t length;
    json_t *value;
    json_object_keylen_foreach(vocab, key, length, value)
        puna_token_table_set(table, id_in(value), (puna_str){key, length}, 0);
    for (size_t i = 0; i < json_array_size(vocab); i++) {
        const json_t *entry = json_array_get(vocab, i), *spelling = json_array_get(entry, 0);
        if (!json_is_string(spelling) || !json_is_number(json_array_get(entry, 1)))
            puna_give_up(table->d, PUNA_ERR_FORMAT, "item %zu of \"vocab\" should be a token and its score", i);
        puna_token_table_set(table, (json_int_t)i, puna_json_str(spelling), 0);
    }
    for (size_t i = 0; i < json_array_size(added); i++)
        read_added_token(table, id_in(json_object_get(json_array_get(added, i), "id")), json_array_get(added, i));
}

puna_token_table puna_draft_json_tokens(puna_draft *d, const json_t *root, const puna_json_tables *tables,
                                        size_t n_more) {
    json_t *vocab = json_object_get(puna_draft_required(d, root, "model", JSON_OBJECT), "vocab");
    const json_t *added = puna_draft_member(d, root, "added_tokens", JSON_ARRAY);
    const size_t count = tables->n_vocab + json_object_size(vocab) + json_array_size(vocab);
    if (count == 0) puna_give_up(d, PUNA_ERR_FORMAT, "\"vocab\" is missing or empty");

    puna_token_table table = {.d = d, .room = count + json_array_size(added) + n_more + WIDEST_GAP};
    table.spellings = puna_draft_alloc(d, table.room, sizeof *table.spellings);
    table.traits = puna_draft_alloc(d, table.room, 1);
    for (size_t i = 0; i < tables->n_vocab; i++)
        puna_token_table_set(&table, tables->vocab[i].id, tables->vocab[i].spelling, 0);
    read_tokens(&table, vocab, added);
    return table;
}

void puna_token_table_add(puna_token_table *table, const json_t *by_id) {
    const char *key;
    json_t *token;
    json_object_foreach((json_t *)by_id, key, token) {
        char *end;
        const long long id = strtoll(key, &end, 10);
        read_added_token(table, end > key && *end == '\0' ? id : -1, token);
    }
}

void puna_token_table_finish(puna_token_table *table) {
    puna_draft *d = table->d;
    puna_draft_vocabulary(d, table->spellings, table->size);
    for (size_t i = 0; i < table->size && d->status == PUNA_OK; i++) {
        d->t->traits[i] = table->spellings[i].data ? table->traits[i] : PUNA_TOKEN_UNUSED;
        if (!table->spellings[i].data) table->spellings[i] = puna_str_of("");
    }
}

/* ---- The models ---- */

/* A model that can spell any byte never needs the token, and some published files name one that they lack. */
static void read_unknown_token(puna_draft *d, const json_t *model) {
    puna_tokenizer *t = d->t;
    const puna_str spelling = puna_json_str(puna_draft_member(d, model, "unk_token", JSON_STRING));
    t->unknown = puna_index_find(&t->ids, spelling);
    if (t->unknown < 0 && spelling.length > 0 && !t->notation.byte_level && !puna_vocabulary_has_bytes(t))
        puna_give_up(d, PUNA_ERR_FORMAT, "the unk_token '%.*s' is not in \"vocab\"", PUNA_STR_ARG(spelling));
}

/* A merge is a list of two tokens, or in older files one string with a space between them. */
static puna_json_merge merge_in(const json_t *merge) {
    if (json_is_string(merge)) return (puna_json_merge){.left = puna_json_str(merge)};
    return (puna_json_merge){puna_json_str(json_array_get(merge, 0)), puna_json_str(json_array_get(merge, 1))};
}

static puna_str read_merge(puna_draft *d, puna_json_merge merge, size_t number) {
    puna_str left = merge.left, right = merge.right;
    const size_t space = !right.data && left.length > 0 ? puna_str_find(left, puna_str_of(" "), 1) : SIZE_MAX;
    if (space != SIZE_MAX) {
        right = puna_str_part(left, space + 1, left.length);
        left = puna_str_part(left, 0, space);
    }
    if (left.length == 0 || right.length == 0)
        puna_give_up(d, PUNA_ERR_FORMAT, "item %zu of \"merges\" should be two tokens", number);
    char *key = puna_draft_alloc(d, left.length + 1 + right.length, 1);
    if (!key || !right.data) return left;

    memcpy(key, left.data, left.length);
    memcpy(key + left.length, right.data, right.length);
    const puna_str joined = {key, left.length + right.length};
    if (puna_index_find(&d->t->ids, joined) < 0)
        puna_give_up(d, PUNA_ERR_FORMAT, "item %zu of \"merges\" makes '%.*s', which is not in \"vocab\"", number,
                     PUNA_STR_ARG(joined));
    key[left.length] = MERGE_SEPARATOR;
    memcpy(key + left.length + 1, right.data, right.length);
    return (puna_str){key, joined.length + 1};
}

static void read_bpe(puna_draft *d, const json_t *model, const puna_json_tables *tables) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < PUNA_COUNT(affixes); i++)
        if (json_string_length(puna_draft_member(d, model, affixes[i], JSON_STRING)) > 0)
            puna_give_up(d, PUNA_ERR_UNSUPPORTED, "BPE with %s is not implemented", affixes[i]);
    if (json_number_value(json_object_get(model, "dropout")) != 0)
        puna_give_up(d, PUNA_ERR_UNSUPPORTED, "BPE with dropout is not implemented");

    const json_t *listed = puna_draft_required(d, model, "merges", JSON_ARRAY);
    puna_bpe bpe = {.n_merges = tables->n_merges ? tables->n_merges : json_array_size(listed),
                    .separator = MERGE_SEPARATOR};
    puna_str *merges = puna_draft_alloc(d, bpe.n_merges, sizeof *merges);
    if (!merges) return;
    for (size_t i = 0; i < bpe.n_merges && d->status == PUNA_OK; i++)
        merges[i] = read_merge(d, tables->n_merges ? tables->merges[i] : merge_in(json_array_get(listed, i)), i);
    bpe.merges = merges;
    bpe.whole_words = puna_draft_flag(d, model, "ignore_merges", false);
    bpe.fuse_unknown = puna_draft_flag(d, model, "fuse_unk", false);
    read_unknown_token(d, model);
    puna_chain_bpe(d, &bpe);
}

/* The tokenizers package reads a number as its digits, rounded to a double, over a power of ten, and so may miss the
 * last bit. That bit decides between spellings with the same tokens in another order, as in a row of dashes. */
static double as_the_package_reads(double score) {
    enum { MOST_DECIMALS = 16, LARGEST_EXACT_POWER = 22 };
    char text[32];
    int decimals = DBL_DIG - 1; /* files hold the fewest digits that give the number back */
    snprintf(text, sizeof text, "%.*e", decimals, score);
    while (decimals < MOST_DECIMALS && strtod(text, NULL) != score)
        snprintf(text, sizeof text, "%.*e", ++decimals, score);
    uint64_t digits = 0;
    const char *c = text;
    for (; *c && *c != 'e'; c++)
        if (*c >= '0' && *c <= '9') digits = 10 * digits + (uint64_t)(*c - '0');
    long power = *c ? decimals - strtol(c + 1, NULL, 10) : 0;
    for (; power > 0 && digits % 10 == 0; power--) digits /= 10;
    if (power <= 0 || power > LARGEST_EXACT_POWER) return score;
    double divisor = 1;
    while (power-- > 0) divisor *= 10;
    return copysign((double)digits / divisor, score);
}

static void read_unigram(puna_draft *d, const json_t *model) {
    puna_tokenizer *t = d->t;
    const json_t *vocab = puna_draft_required(d, model, "vocab", JSON_ARRAY);
    const json_t *unknown = puna_draft_member(d, model, "unk_id", JSON_INTEGER);
    if (unknown) t->unknown = puna_draft_token(d, unknown, "unk_id");
    t->scores = puna_draft_alloc(d, t->size, sizeof *t->scores);
    for (size_t i = 0; t->scores && i < json_array_size(vocab); i++)
        t->scores[i] = as_the_package_reads(json_number_value(json_array_get(json_array_get(vocab, i), 1)));
    puna_chain_unigram(d);
}

static void read_wordpiece(puna_draft *d, const json_t *model) {
    const json_t *prefix = puna_draft_required(d, model, "continuing_subword_prefix", JSON_STRING);
    const json_t *longest = puna_draft_required(d, model, "max_input_chars_per_word", JSON_INTEGER);
    read_unknown_token(d, model);
    puna_chain_wordpiece(d, &(puna_wordpiece){.continuation = puna_json_str(prefix),
                                              .longest_word = (size_t)json_integer_value(longest)});
}

/* Older files leave the type to be told from the members. */
static puna_str model_type(puna_draft *d, const json_t *model) {
    const json_t *type = puna_draft_member(d, model, "type", JSON_STRING);
    if (type) return puna_json_str(type);
    if (json_object_get(model, "merges")) return puna_str_of("BPE");
    if (json_is_array(json_object_get(model, "vocab"))) return puna_str_of("Unigram");
    return puna_str_of(json_object_get(model, "max_input_chars_per_word") ? "WordPiece" : "WordLevel");
}

void puna_draft_json_model(puna_draft *d, const json_t *root, const puna_json_tables *tables) {
    const json_t *model = json_object_get(root, "model");
    const puna_str type = model_type(d, model);
    if (puna_draft_flag(d, model, "byte_fallback", false)) puna_draft_byte_fallback(d);
    if (d->status != PUNA_OK) return;
    if (puna_str_is(type, "BPE"))
        read_bpe(d, model, tables);
    else if (puna_str_is(type, "Unigram"))
        read_unigram(d, model);
    else if (puna_str_is(type, "WordPiece"))
        read_wordpiece(d, model);
    else
        puna_give_up(d, PUNA_ERR_UNSUPPORTED, "the model '%.*s' is not implemented", PUNA_STR_ARG(type));
}
