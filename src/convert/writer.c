#include "convert/writer.h"

#include <string.h>

#include "convert/tensor_writer.h"
#include "format/gguf.h"

enum { MOST_SHARDS = UINT16_MAX };

/* ---- Sparing the input ---- */

puna_status puna_check_not_file(const char *input, const char *path, puna_error *err) {
    if (!input || !puna_is_same_file(input, path)) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "writing %s would overwrite the input %s; choose another name", path,
                     input);
}

typedef struct {
    const char *folder, *path;
    puna_error *err;
} folder_check;

/* An earlier conversion may lie in the folder too. */
static puna_status check_folder_entry(void *user, const char *name) {
    const folder_check *check = user;
    if (puna_str_ends(puna_str_of(name), ".gguf")) return PUNA_OK;
    char *input = puna_format("%s/%s", check->folder, name);
    const puna_status status =
        input ? puna_check_not_file(input, check->path, check->err) : puna_fail_memory(check->err);
    puna_free(input);
    return status;
}

puna_status puna_check_not_input(const puna_source *source, const char *path, puna_error *err) {
    for (size_t i = 0; i < source->catalog.n_files; i++)
        PUNA_TRY(puna_check_not_file(source->catalog.files[i]->path, path, err));
    return source->is_folder
               ? puna_folder_list(source->path, check_folder_entry, &(folder_check){source->path, path, err}, err)
               : PUNA_OK;
}

puna_status puna_check_not_model(const char *path, const char *cure, puna_error *err) {
    puna_gguf *old;
    if (puna_path_kind_of(path) != PUNA_PATH_FILE || puna_gguf_open(path, &old, NULL) != PUNA_OK) return PUNA_OK;
    const bool is_model = puna_metadata_has(puna_gguf_metadata(old), "general.architecture");
    puna_gguf_close(old);
    return is_model ? puna_fail(err, PUNA_ERR_ARGUMENT, "%s is a model, which would be written over; %s", path, cure)
                    : PUNA_OK;
}

/* ---- Files ---- */

typedef struct {
    char *path;
    size_t first, count; /* tensors */
    uint64_t size;
    puna_draft_file *draft;
} output_file;

/* Places the tensors too. */
static puna_status make_header(const puna_metadata *keys, puna_rewrite_tensor *tensors, size_t count, puna_buf *out,
                               uint64_t *size, puna_error *err) {
    puna_gguf_entry *entries = puna_malloc(count, sizeof *entries);
    if (!entries) return puna_fail_memory(err);
    for (size_t i = 0; i < count; i++) entries[i] = tensors[i].entry;
    const puna_status status = puna_gguf_header(keys, entries, count, out, size, err);
    for (size_t i = 0; i < count; i++) tensors[i].entry = entries[i];
    puna_free(entries);
    return status;
}

puna_status puna_rewrite_header_size(const puna_rewrite *model, uint64_t *size, puna_error *err) {
    puna_buf header = {0};
    const puna_status status = make_header(model->keys, model->tensors, model->n_tensors, &header, size, err);
    if (status == PUNA_OK && model->n_tensors) *size = model->tensors[0].entry.offset;
    puna_buf_free(&header);
    return status;
}

static bool add_split_keys(puna_metadata *keys, const puna_rewrite *model, size_t shard) {
    return puna_metadata_set(keys, PUNA_SPLIT_INDEX_KEY, PUNA_KEY_U16, &(uint16_t){(uint16_t)shard}) &&
           puna_metadata_set(keys, PUNA_SPLIT_COUNT_KEY, PUNA_KEY_U16, &(uint16_t){(uint16_t)model->n_shards}) &&
           puna_metadata_set(keys, PUNA_SPLIT_TENSORS_KEY, PUNA_KEY_I32, &(int32_t){(int32_t)model->n_tensors});
}

static char *name_file(const char *path, size_t shard, size_t n_shards) {
    if (n_shards == 0) return puna_strdup(path);
    const size_t stem = strlen(path) - (puna_str_ends(puna_str_of(path), ".gguf") ? strlen(".gguf") : 0);
    return puna_format("%.*s-%05zu-of-%05zu.gguf", (int)stem, path, shard + 1, n_shards);
}

static puna_status start_file(puna_rewrite *model, const puna_write_options *options, size_t shard, output_file *file,
                              puna_error *err) {
    file->path = name_file(options->path, shard, model->n_shards);
    if (!file->path) return puna_fail_memory(err);
    PUNA_TRY(puna_check_not_input(model->source, file->path, err));
    PUNA_TRY(puna_check_not_file(options->other_input, file->path, err));
    while (file->first + file->count < model->n_tensors && model->tensors[file->first + file->count].shard == shard)
        file->count++;

    puna_metadata own = {0}, *keys = shard ? &own : model->keys;
    puna_buf header = {0};
    puna_status status = !model->n_shards || add_split_keys(keys, model, shard) ? PUNA_OK : puna_fail_memory(err);
    if (status == PUNA_OK)
        status = make_header(keys, model->tensors + file->first, file->count, &header, &file->size, err);
    if (status == PUNA_OK && !options->is_dry_run)
        status = puna_draft_file_create(file->path, file->size, &file->draft, err);
    if (file->draft) status = puna_draft_file_write(file->draft, 0, header.data, header.length, err);
    puna_buf_free(&header);
    puna_metadata_free(&own);
    return status;
}

static puna_status write_files(puna_rewrite *model, const puna_write_options *options, output_file *files, size_t count,
                               puna_error *err) {
    puna_write_progress progress = {0};
    for (size_t i = 0; i < model->n_tensors; i++) progress.total += puna_gguf_entry_bytes(&model->tensors[i].entry);
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        files[i].first = i ? files[i - 1].first + files[i - 1].count : 0;
        PUNA_TRY(start_file(model, options, i, &files[i], err));
        size += files[i].size;
    }
    /* A draft takes no room until it is written, so shards that each fit may not fit together. */
    if (count > 1 && !options->is_dry_run) PUNA_TRY(puna_check_disk_room(options->path, size, err));
    for (size_t i = 0; i < count && !options->is_dry_run; i++) {
        for (size_t t = files[i].first; t < files[i].first + files[i].count; t++)
            PUNA_TRY(puna_write_tensor(&model->tensors[t], files[i].draft, options, &progress, err));
        PUNA_TRY(puna_draft_file_flush(files[i].draft, err));
    }
    (void)puna_progress(options->reporter, "writing", progress.total, progress.total);
    for (size_t i = 0; i < count; i++) {
        if (!options->is_dry_run) PUNA_TRY(puna_draft_file_publish(files[i].draft, err));
        puna_log(options->reporter, PUNA_LOG_INFO, "%s %s: %zu tensors, %s",
                 options->is_dry_run ? "would write" : "wrote", files[i].path, files[i].count,
                 puna_size(files[i].size).text);
    }
    return PUNA_OK;
}

puna_status puna_rewrite_write(puna_rewrite *model, const puna_write_options *options, puna_error *err) {
    const size_t count = PUNA_MAX(model->n_shards, 1);
    if (count > MOST_SHARDS)
        return puna_fail(err, PUNA_ERR_LIMIT, "%zu shards are too many; the limit is %d", count, MOST_SHARDS);
    output_file *files = puna_calloc(count, sizeof *files);
    if (!files) return puna_fail_memory(err);
    const puna_status status = write_files(model, options, files, count, err);
    for (size_t i = 0; i < count; i++) {
        puna_draft_file_close(files[i].draft);
        puna_free(files[i].path);
    }
    puna_free(files);
    return status;
}
