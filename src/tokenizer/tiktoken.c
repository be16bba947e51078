#include "tokenizer/tiktoken.h"

#include <stdio.h>
#include <string.h>

#include "base/base64.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/presets.h"

enum { LONGEST_TOKEN = 1024 /* bytes */ };

/* Adds the next token, spelled in the byte-level alphabet. */
static bool add_token(puna_json_tables *t, puna_str bytes) {
    uint8_t spelled[2 * LONGEST_TOKEN];
    const size_t length = puna_byte_level_spell(bytes, spelled);
    const char *text = puna_arena_text(&t->arena, (const char *)spelled, length);
    if (!text || !PUNA_RESERVE(t->vocab, t->vocab_capacity, t->n_vocab + 1)) return false;
    t->vocab[t->n_vocab] = (puna_json_token){{text, length}, (json_int_t)t->n_vocab};
    t->n_vocab++;
    return true;
}

static puna_status read_line(puna_json_tables *t, puna_str line, puna_buf *bytes, puna_error *err) {
    char rank[32];
    snprintf(rank, sizeof rank, " %zu", t->n_vocab);
    bytes->length = 0;
    const bool is_valid =
        puna_str_ends(line, rank) && puna_base64_decode(puna_str_part(line, 0, line.length - strlen(rank)), bytes);
    if (bytes->failed) return puna_fail_memory(err);
    if (!is_valid || bytes->length == 0 || bytes->length > LONGEST_TOKEN || t->n_vocab == PUNA_INDEX_LIMIT)
        return puna_fail(err, PUNA_ERR_FORMAT, "%s: expected a token of up to %d bytes in base64, and the rank%s",
                         t->file->path, LONGEST_TOKEN, rank);
    return add_token(t, puna_buf_str(bytes)) ? PUNA_OK : puna_fail_memory(err);
}

static puna_status read_lines(puna_json_tables *t, puna_error *err) {
    if (t->file->size == 0) return puna_fail(err, PUNA_ERR_FORMAT, "%s is empty", t->file->path);
    const puna_str text = puna_str_without_bom((puna_str){(const char *)t->file->data, t->file->size});
    puna_buf bytes = {0};
    puna_status status = PUNA_OK;
    for (size_t start = 0, end; start < text.length && status == PUNA_OK; start = end + 1) {
        end = PUNA_MIN(puna_str_find(text, puna_str_of("\n"), start), text.length);
        puna_str line = puna_str_part(text, start, end);
        line.length -= puna_str_ends(line, "\r");
        if (line.length > 0) status = read_line(t, line, &bytes, err);
    }
    puna_buf_free(&bytes);
    return status;
}

/* Of the token that parts `i` and `i + 1` make. If there is none, the worst. */
static uint32_t rank_of_pair(const puna_index *ranks, puna_str token, const size_t *starts, size_t i) {
    return (uint32_t)puna_index_find(ranks, puna_str_part(token, starts[i], starts[i + 2]));
}

/* tiktoken joins the neighbours that make the token of lowest rank, so in any text a token arises from the same two
 * halves as when it stands alone. Returns where the second starts; zero if merging never makes the token. */
static size_t find_halves(const puna_index *ranks, puna_str token) {
    size_t starts[LONGEST_TOKEN + 1], parts = 0;
    uint32_t pairs[LONGEST_TOKEN];
    for (size_t at = 0; at < token.length; at += (uint8_t)token.data[at] < 0x80 ? 1 : 2) starts[parts++] = at;
    starts[parts] = token.length;
    for (size_t i = 0; i + 1 < parts; i++) pairs[i] = rank_of_pair(ranks, token, starts, i);
    while (parts > 2) {
        size_t best = 0;
        for (size_t i = 1; i + 1 < parts; i++)
            if (pairs[i] < pairs[best]) best = i;
        if (pairs[best] == UINT32_MAX) return 0;
        parts--;
        memmove(starts + best + 1, starts + best + 2, (parts - best) * sizeof *starts);
        memmove(pairs + best, pairs + best + 1, (parts - best - 1) * sizeof *pairs);
        for (size_t i = best - (best > 0); i <= best && i + 1 < parts; i++)
            pairs[i] = rank_of_pair(ranks, token, starts, i);
    }
    return parts == 2 ? starts[1] : 0;
}

/* GGUF files list merges, so the ranks are turned into those. False when out of memory. */
static bool derive_merges(puna_json_tables *t) {
    puna_str *spellings = puna_malloc(t->n_vocab, sizeof *spellings);
    puna_index ranks = {0};
    for (size_t i = 0; spellings && i < t->n_vocab; i++) spellings[i] = t->vocab[i].spelling;
    const bool ok = spellings && puna_index_build(&ranks, spellings, t->n_vocab) &&
                    PUNA_RESERVE(t->merges, t->merges_capacity, t->n_vocab + 1);
    for (size_t i = 0; ok && i < t->n_vocab; i++) {
        const puna_str token = spellings[i];
        const size_t cut = find_halves(&ranks, token);
        if (cut)
            t->merges[t->n_merges++] =
                (puna_json_merge){puna_str_part(token, 0, cut), puna_str_part(token, cut, token.length)};
    }
    puna_index_free(&ranks);
    puna_free(spellings);
    return ok;
}

/* The folder's Python code holds the pattern that splits words. It is the same in every Kimi model. */
static json_t *describe_steps(void) {
    const char *pattern = puna_preset_find(puna_str_of("kimi-k2"))->patterns[0];
    return json_pack("{s{sss[{sss{ss}}{sssbsb}]}s{ss}s{sssbs{}s[]}}", "pre_tokenizer", "type", "Sequence",
                     "pretokenizers", "type", "Split", "pattern", "Regex", pattern, "type", "ByteLevel",
                     "add_prefix_space", false, "use_regex", false, "decoder", "type", "ByteLevel", "model", "type",
                     "BPE", "ignore_merges", true, "vocab", "merges");
}

static puna_status load_ranks(const char *path, puna_json_tables *tables, json_t **out, puna_error *err) {
    PUNA_TRY(puna_file_open(path, &tables->file, err));
    PUNA_TRY(read_lines(tables, err));
    *out = derive_merges(tables) ? describe_steps() : NULL;
    return *out ? PUNA_OK : puna_fail_memory(err);
}

puna_status puna_folder_tables_load(const char *folder, puna_json_tables *tables, json_t **out, puna_error *err) {
    *out = NULL;
    char *usual = puna_format("%s/tokenizer.json", folder), *ranks = puna_format("%s/tiktoken.model", folder);
    puna_status status = PUNA_OK;
    if (!usual || !ranks)
        status = puna_fail_memory(err);
    else if (puna_path_kind_of(usual) != PUNA_PATH_MISSING)
        status = puna_json_tables_load(usual, tables, out, err);
    else if (puna_path_kind_of(ranks) != PUNA_PATH_MISSING)
        status = load_ranks(ranks, tables, out, err);
    puna_free(usual);
    puna_free(ranks);
    return status;
}
