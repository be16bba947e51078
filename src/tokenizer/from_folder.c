/* Builds a tokenizer from the files of a Hugging Face folder. */
#include "base/file.h"
#include "tokenizer/json_parts.h"
#include "tokenizer/tiktoken.h"

/* Where files disagree, the earlier one counts. */
typedef enum {
    TOKENIZER,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS,
    GENERATION_CONFIG,
    MODEL_CONFIG,
    DNA_CONFIG,
    N_FILES
} file_id;

static const char *const file_names[N_FILES] = {
    "tokenizer.json",         "tokenizer_config.json", "special_tokens_map.json",
    "generation_config.json", "config.json",           "dna_config.json"};

typedef struct {
    puna_draft *d;
    const char *path;
    json_t *files[N_FILES]; /* NULL if absent */
    puna_json_tables tables;
    file_id reading; /* which one a failure is blamed on */
} model_folder;

static const json_t *start_reading(model_folder *f, file_id file) {
    if (f->d->status == PUNA_OK) f->reading = file;
    return f->files[file];
}

/* The file's path if it exists, for puna_free. */
static char *find_file(model_folder *f, const char *name) {
    char *path = puna_format("%s/%s", f->path, name);
    if (!path) puna_give_up_memory(f->d);
    if (path && puna_path_kind_of(path) != PUNA_PATH_MISSING) return path;
    puna_free(path);
    return NULL;
}

static void explain_missing_tokenizer(model_folder *f) {
    static const char *const older_names[] = {"tokenizer.model", "spiece.model", "vocab.json", "vocab.txt",
                                              "tekken.json"};
    for (size_t i = 0; i < PUNA_COUNT(older_names); i++) {
        char *path = find_file(f, older_names[i]);
        if (path)
            puna_give_up(
                f->d, PUNA_ERR_UNSUPPORTED,
                "%s has %s, but Puna needs tokenizer.json; download that from the model's repository, write it "
                "with transformers (AutoTokenizer.from_pretrained, then save_pretrained), or use a GGUF file",
                f->path, older_names[i]);
        puna_free(path);
    }
    puna_give_up(f->d, PUNA_ERR_IO, "%s has no tokenizer.json; download it from the model's repository", f->path);
}

static bool is_hybrid_dna(const model_folder *f) {
    const json_t *name = json_object_get(f->files[TOKENIZER_CONFIG], "tokenizer_class");
    return puna_str_is(puna_json_str(name), "HybridDNATokenizer");
}

static void load_files(model_folder *f) {
    if (f->d->status == PUNA_OK)
        f->d->status = puna_folder_tables_load(f->path, &f->tables, &f->files[TOKENIZER], f->d->err);
    for (size_t i = TOKENIZER_CONFIG; i < N_FILES && f->d->status == PUNA_OK; i++) {
        if (i == DNA_CONFIG && !is_hybrid_dna(f)) continue;
        char *path = find_file(f, file_names[i]);
        if (path) f->d->status = puna_json_load(path, &f->files[i], f->d->err);
        puna_free(path);
    }
    if (is_hybrid_dna(f) && !f->files[DNA_CONFIG])
        puna_give_up(f->d, PUNA_ERR_IO, "%s has no dna_config.json; download it from the model's repository", f->path);
    if (!f->files[TOKENIZER]) explain_missing_tokenizer(f);
}

/* The token that the tokenizer's configuration gives a role such as "bos_token", or -1. */
static puna_token read_named_token(model_folder *f, const char *role) {
    for (file_id file = TOKENIZER_CONFIG; file <= SPECIAL_TOKENS && f->d->status == PUNA_OK; file++) {
        const json_t *value = json_object_get(start_reading(f, file), role);
        const json_t *text = json_is_object(value) ? puna_draft_required(f->d, value, "content", JSON_STRING)
                                                   : puna_draft_member(f->d, f->files[file], role, JSON_STRING);
        const puna_str spelling = puna_json_str(text);
        if (spelling.length == 0) continue;
        const puna_token token = puna_index_find(&f->d->t->ids, spelling);
        if (token >= 0)
            f->d->t->traits[token] |= PUNA_TOKEN_ADDED | PUNA_TOKEN_CONTROL;
        else
            puna_give_up(f->d, PUNA_ERR_FORMAT, "the %s '%.*s' is not in tokenizer.json", role, PUNA_STR_ARG(spelling));
        return token;
    }
    return -1;
}

/* Gives `traits` to the tokens that the model's configurations list under `key`, and returns the first, or -1. These
 * files often keep a default id that their vocabulary lacks, so such an id is passed over. */
static puna_token read_listed_tokens(model_folder *f, const char *key, uint8_t traits) {
    puna_tokenizer *t = f->d->t;
    puna_token first = -1;
    for (file_id file = GENERATION_CONFIG; file <= MODEL_CONFIG && first < 0; file++) {
        const json_t *value = json_object_get(start_reading(f, file), key);
        if (!value || json_is_null(value)) continue;
        for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : 1); i++) {
            const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
            if (!json_is_integer(item))
                puna_give_up(f->d, PUNA_ERR_FORMAT, "\"%s\" should be an id or a list of ids", key);
            const json_int_t id = json_integer_value(item);
            if (f->d->status != PUNA_OK || id < 0 || id >= (json_int_t)t->size) continue;
            t->traits[id] |= traits;
            if (first < 0) first = (puna_token)id;
        }
    }
    return first;
}

static void read_roles(model_folder *f) {
    puna_tokenizer *t = f->d->t;
    t->bos = read_named_token(f, "bos_token");
    t->eos = read_named_token(f, "eos_token");
    if (t->bos < 0) t->bos = read_listed_tokens(f, "bos_token_id", 0);
    const puna_token listed_eos = read_listed_tokens(f, "eos_token_id", PUNA_TOKEN_STOP);
    if (t->eos < 0) t->eos = listed_eos;
    puna_draft_stops(f->d);
}

static void read_suppressed(model_folder *f) {
    puna_tokenizer *t = f->d->t;
    const json_t *ids = puna_draft_member(f->d, start_reading(f, GENERATION_CONFIG), "suppress_tokens", JSON_ARRAY);
    t->suppressed = puna_draft_alloc(f->d, json_array_size(ids), sizeof *t->suppressed);
    for (size_t i = 0; t->suppressed && i < json_array_size(ids); i++) {
        const json_int_t id = json_integer_value(json_array_get(ids, i));
        if (!json_is_integer(json_array_get(ids, i)))
            puna_give_up(f->d, PUNA_ERR_FORMAT, "\"suppress_tokens\" should be a list of ids");
        if (id >= 0 && id < (json_int_t)t->size) t->suppressed[t->n_suppressed++] = (puna_token)id;
    }
}

/* add_bos_token and add_eos_token overrule the post-processor. */
static void adjust_affix(model_folder *f, const char *key, puna_token token, puna_affix *affix) {
    const json_t *wanted = puna_draft_member(f->d, start_reading(f, TOKENIZER_CONFIG), key, JSON_TRUE);
    if (json_is_true(wanted) && affix->count == 0) *affix = (puna_affix){{token}, 1};
    if (json_is_false(wanted) && affix->count == 1 && affix->ids[0] == token) affix->count = 0;
}

static void build(model_folder *f) {
    puna_draft *d = f->d;
    const json_t *config = start_reading(f, TOKENIZER_CONFIG);
    const json_t *more_added = puna_draft_member(d, config, "added_tokens_decoder", JSON_OBJECT);
    const json_t *root = start_reading(f, TOKENIZER);
    puna_token_table table = puna_draft_json_tokens(d, root, &f->tables, json_object_size(more_added));
    start_reading(f, TOKENIZER_CONFIG);
    puna_token_table_add(&table, more_added);
    const bool auto_tags = is_hybrid_dna(f) && puna_token_table_add_dna(&table, start_reading(f, DNA_CONFIG));
    start_reading(f, TOKENIZER);
    puna_token_table_finish(&table);
    if (d->status != PUNA_OK) return;
    read_roles(f);
    read_suppressed(f);
    if (is_hybrid_dna(f)) puna_chain_dna(d, auto_tags);
    puna_draft_json_parts(d, start_reading(f, TOKENIZER));
    puna_draft_json_model(d, root, &f->tables);
    adjust_affix(f, "add_bos_token", d->t->bos, &d->t->before);
    adjust_affix(f, "add_eos_token", d->t->eos, &d->t->after);
}

puna_status puna_tokenizer_from_folder(const char *folder, puna_tokenizer **out, puna_error *err) {
    puna_draft d = puna_draft_start(err);
    model_folder f = {.d = &d, .path = folder};
    load_files(&f);
    if (d.status == PUNA_OK) {
        build(&f);
        if (d.status != PUNA_OK && d.status != PUNA_ERR_MEMORY)
            puna_error_prefix(err, "%s/%s", folder, file_names[f.reading]);
    }
    puna_draft_suggest(&d, d.status == PUNA_ERR_FORMAT ? "download the file again" : "use a GGUF file of this model");
    for (size_t i = 0; i < N_FILES; i++) json_decref(f.files[i]);
    puna_json_tables_free(&f.tables);
    puna_trim_heap(); /* the parsed JSON took several times the memory of the tokenizer */
    return puna_draft_finish(&d, out);
}
