#include "format/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MAX_KEYS = 1 << 16, MAX_ITEMS = 1 << 26, MAX_SHARDS = 99999, MAX_ALIGNMENT = 1 << 30 };

/* Once it has run past the end, it gives zeros and empty strings. */
typedef struct {
    const puna_file *file;
    uint64_t at;
    bool overran;
} reader;

static bool has_room(reader *r, uint64_t count, size_t size) {
    if (count > (r->file->size - r->at) / size) r->overran = true;
    return !r->overran;
}

static puna_str read_bytes(reader *r, uint64_t length) {
    if (!has_room(r, length, 1)) return (puna_str){"", 0};
    r->at += length;
    return (puna_str){(const char *)r->file->data + r->at - length, (size_t)length};
}

static void read_into(reader *r, void *into, size_t length) {
    const puna_str bytes = read_bytes(r, length);
    if (bytes.length) memcpy(into, bytes.data, length);
}

static uint32_t read_u32(reader *r) {
    uint32_t value = 0;
    read_into(r, &value, sizeof value);
    return value;
}

static uint64_t read_u64(reader *r) {
    uint64_t value = 0;
    read_into(r, &value, sizeof value);
    return value;
}

static puna_str read_string(reader *r) { return read_bytes(r, read_u64(r)); }

static puna_status check_overrun(const reader *r, puna_error *err) {
    if (!r->overran) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_FORMAT,
                     "the header runs past the end of the file's %s; it is cut short or damaged, so download it again",
                     puna_size(r->file->size).text);
}

static const char *explain_other_format(const puna_file *file) {
    const puna_str start = {(const char *)file->data, PUNA_MIN(file->size, 16)};
    if (puna_str_starts(start, "lmgg") || puna_str_starts(start, "fmgg") || puna_str_starts(start, "tjgg"))
        return "it is in the old GGML format; download the model as GGUF";
    if (puna_str_starts(start, "{") || (start.length > 8 && start.data[8] == '{'))
        return "for a Hugging Face model, name the folder that holds config.json";
    if (puna_str_starts(start, "PK"))
        return "it is a ZIP or PyTorch archive; download the model as GGUF or safetensors";
    if (start.length == 16 && !memcmp(start.data, (char[16]){0}, 16))
        return "it begins with zeros, as an unfinished download does; download it again";
    return "name a .gguf file or a Hugging Face folder";
}

static puna_status read_signature(reader *r, puna_error *err) {
    const puna_str magic = read_bytes(r, 4);
    if (!puna_str_is(magic, "GGUF"))
        return puna_fail(err, PUNA_ERR_FORMAT, "this is not a GGUF file; %s", explain_other_format(r->file));
    const uint32_t version = read_u32(r);
    PUNA_TRY(check_overrun(r, err));
    if (version == 2 << 24 || version == 3 << 24)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "the file has the other byte order; get a little-endian one");
    if (version != 2 && version != 3)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                         "GGUF version %" PRIu32 " is not supported, only 2 and 3; convert the model again", version);
    return PUNA_OK;
}

static puna_status read_key(reader *r, puna_metadata *m, puna_error *err) {
    const puna_str key = read_string(r);
    uint32_t type = read_u32(r);
    const bool is_array = type == PUNA_KEY_ARRAY;
    if (is_array) type = read_u32(r);
    const uint64_t count = is_array ? read_u64(r) : 1;
    PUNA_TRY(check_overrun(r, err));
    if (type >= PUNA_KEY_TYPES || type == PUNA_KEY_ARRAY)
        return puna_fail(err, PUNA_ERR_FORMAT, "the key '%.*s' has the invalid type %" PRIu32 PUNA_DAMAGED,
                         PUNA_STR_ARG(key), type);
    if (puna_map_get(&m->by_key, key) >= 0)
        return puna_fail(err, PUNA_ERR_FORMAT, "the key '%.*s' appears twice" PUNA_DAMAGED, PUNA_STR_ARG(key));
    if (count > MAX_ITEMS)
        return puna_fail(err, PUNA_ERR_FORMAT, "the key '%.*s' claims %" PRIu64 " items" PUNA_DAMAGED,
                         PUNA_STR_ARG(key), count);

    const size_t size = type == PUNA_KEY_STRING ? sizeof(uint64_t) : puna_key_type_size(type);
    if (!has_room(r, count, size)) return check_overrun(r, err);
    void *items = is_array ? puna_metadata_add_array(m, key, type, count) : puna_metadata_add(m, key, type);
    if (!items) return puna_fail_memory(err);
    if (type == PUNA_KEY_STRING)
        for (size_t i = 0; i < count; i++) ((puna_str *)items)[i] = read_string(r);
    else
        read_into(r, items, count * size);
    return check_overrun(r, err);
}

static puna_status refuse_type(puna_str name, uint32_t id, puna_error *err) {
    const char *type_name = puna_unimplemented_type_name(id);
    if (!type_name)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                         "tensor '%.*s' has the unknown type %" PRIu32 "; the file is damaged, or newer than Puna",
                         PUNA_STR_ARG(name), id);
    return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                     "tensor '%.*s' has the type %s, which is not implemented; "
                     "use a Q4_0, Q4_K_M, Q5_K_M, Q6_K or Q8_0 file of this model",
                     PUNA_STR_ARG(name), type_name);
}

static puna_status read_tensor(reader *r, uint64_t alignment, puna_catalog *catalog, puna_error *err) {
    const puna_str name = read_string(r);
    const uint32_t rank = read_u32(r);
    if (rank > PUNA_MAX_RANK)
        return puna_fail(err, PUNA_ERR_FORMAT, "tensor '%.*s' claims %" PRIu32 " dimensions" PUNA_DAMAGED,
                         PUNA_STR_ARG(name), rank);
    puna_stored tensor = {.file = r->file, .rank = (int)rank};
    for (uint32_t i = 0; i < PUNA_MAX_RANK; i++) tensor.dims[i] = i < rank ? read_u64(r) : 1;
    const uint32_t type_id = read_u32(r);
    tensor.offset = read_u64(r);
    PUNA_TRY(check_overrun(r, err));

    tensor.type = puna_type_of(type_id);
    if (!tensor.type) return refuse_type(name, type_id, err);
    tensor.type_name = tensor.type->name;
    if (tensor.offset % alignment)
        return puna_fail(err, PUNA_ERR_FORMAT, "tensor '%.*s' is not aligned" PUNA_DAMAGED, PUNA_STR_ARG(name));
    PUNA_TRY(puna_stored_measure(&tensor, name, err));
    return puna_catalog_add(catalog, name, tensor, err);
}

static puna_status read_int(const puna_metadata *m, const char *key, int64_t min, int64_t max, int64_t *out,
                            puna_error *err) {
    const puna_status status = puna_metadata_int(m, key, min, max, out, err);
    if (status != PUNA_OK) puna_error_advise(err, PUNA_DAMAGE_CURE);
    return status;
}

puna_status puna_gguf_alignment(const puna_metadata *m, uint64_t *out, puna_error *err) {
    int64_t alignment = PUNA_GGUF_ALIGNMENT;
    PUNA_TRY(read_int(m, "general.alignment", 1, MAX_ALIGNMENT, &alignment, err));
    if (alignment & (alignment - 1))
        return puna_fail(err, PUNA_ERR_FORMAT, "the key 'general.alignment' is not a power of two" PUNA_DAMAGED);
    *out = (uint64_t)alignment;
    return PUNA_OK;
}

static puna_status read_header(const puna_file *file, puna_metadata *m, puna_catalog *catalog, puna_error *err) {
    reader r = {.file = file};
    PUNA_TRY(read_signature(&r, err));
    const uint64_t n_tensors = read_u64(&r), n_keys = read_u64(&r);
    PUNA_TRY(check_overrun(&r, err));
    if (n_tensors > PUNA_MAX_TENSORS || n_keys > MAX_KEYS)
        return puna_fail(err, PUNA_ERR_FORMAT,
                         "the header claims %" PRIu64 " tensors and %" PRIu64 " keys" PUNA_DAMAGED, n_tensors, n_keys);
    for (uint64_t i = 0; i < n_keys; i++) PUNA_TRY(read_key(&r, m, err));

    uint64_t alignment;
    PUNA_TRY(puna_gguf_alignment(m, &alignment, err));
    const size_t first = catalog->n_tensors;
    for (uint64_t i = 0; i < n_tensors; i++) PUNA_TRY(read_tensor(&r, alignment, catalog, err));
    return puna_catalog_place(catalog, first, PUNA_ROUND_UP(r.at, alignment), err);
}

/* What a file says of its place in a split model. */
typedef struct {
    int64_t index, count, n_tensors;
} shard;

static puna_status read_shard_keys(const puna_metadata *m, shard *s, puna_error *err) {
    *s = (shard){.count = 1, .n_tensors = -1};
    PUNA_TRY(read_int(m, PUNA_SPLIT_COUNT_KEY, 0, MAX_SHARDS, &s->count, err));
    if (s->count <= 1) return PUNA_OK; /* merging shards leaves a zero */
    PUNA_TRY(read_int(m, PUNA_SPLIT_INDEX_KEY, 0, s->count - 1, &s->index, err));
    return read_int(m, PUNA_SPLIT_TENSORS_KEY, 0, PUNA_MAX_TENSORS, &s->n_tensors, err);
}

static puna_status read_file(const char *path, puna_metadata *m, puna_catalog *catalog, shard *s, puna_error *err) {
    const puna_file *file;
    PUNA_TRY(puna_catalog_open(catalog, path, &file, err));
    const size_t first = catalog->n_tensors;
    puna_status status = read_header(file, m, catalog, err);
    if (status == PUNA_OK) status = read_shard_keys(m, s, err);
    for (size_t i = first; status == PUNA_OK && i < catalog->n_tensors; i++)
        catalog->tensors[i].shard = (size_t)s->index;
    if (status != PUNA_OK) puna_error_prefix(err, "%s", path);
    return status;
}

/* "-00002-of-00003", which comes before the extension. */
typedef struct {
    char text[48];
} shard_label;

static shard_label label_of(int64_t index, int64_t count) {
    shard_label label;
    snprintf(label.text, sizeof label.text, "-%05" PRId64 "-of-%05" PRId64, index + 1, count);
    return label;
}

static puna_status read_sibling(const char *path, int64_t index, const shard *given, puna_metadata *m,
                                puna_catalog *catalog, puna_error *err) {
    if (puna_path_kind_of(path) == PUNA_PATH_MISSING)
        return puna_fail(err, PUNA_ERR_IO, "%s is missing; download all %" PRId64 " shards into one folder", path,
                         given->count);
    shard s;
    PUNA_TRY(read_file(path, m, catalog, &s, err));
    if (s.index != index || s.count != given->count || s.n_tensors != given->n_tensors)
        return puna_fail(err, PUNA_ERR_FORMAT, "%s is not shard %" PRId64 " of this model; download it again", path,
                         index + 1);
    return PUNA_OK;
}

/* Rewrites the label in `path` for each shard in turn. The first holds the model's keys. */
static puna_status read_siblings(char *path, const shard *given, puna_metadata *m, puna_catalog *catalog,
                                 puna_error *err) {
    const shard_label own = label_of(given->index, given->count);
    const size_t length = strlen(own.text);
    char *extension = strrchr(path, '.');
    if (!extension || (size_t)(extension - path) < length || memcmp(extension - length, own.text, length) != 0)
        return puna_fail(err, PUNA_ERR_FORMAT,
                         "%s is one shard of a model, and must be named NAME%s.gguf for the others to be found", path,
                         own.text);
    for (int64_t i = 0; i < given->count; i++) {
        if (i == given->index) continue;
        memcpy(extension - length, label_of(i, given->count).text, length);
        puna_metadata others = {0};
        if (i == 0) puna_metadata_free(m);
        const puna_status status = read_sibling(path, i, given, i == 0 ? m : &others, catalog, err);
        puna_metadata_free(&others);
        PUNA_TRY(status);
    }
    if (given->n_tensors >= 0 && (size_t)given->n_tensors != catalog->n_tensors)
        return puna_fail(err, PUNA_ERR_FORMAT,
                         "%s: the shards hold %zu tensors, not %" PRId64 "; download them all again", path,
                         catalog->n_tensors, given->n_tensors);
    return PUNA_OK;
}

puna_status puna_gguf_read(const char *path, puna_metadata *metadata, puna_catalog *catalog, puna_error *err) {
    shard given;
    PUNA_TRY(read_file(path, metadata, catalog, &given, err));
    if (given.count <= 1) return PUNA_OK;
    char *sibling = puna_strdup(path);
    const puna_status status = sibling ? read_siblings(sibling, &given, metadata, catalog, err) : puna_fail_memory(err);
    puna_free(sibling);
    return status;
}

struct puna_gguf {
    puna_metadata metadata;
    puna_catalog catalog;
};

puna_status puna_gguf_open(const char *path, puna_gguf **out, puna_error *err) {
    *out = NULL;
    puna_gguf *gguf = puna_calloc(1, sizeof *gguf);
    if (!gguf) return puna_fail_memory(err);
    const puna_status status = puna_gguf_read(path, &gguf->metadata, &gguf->catalog, err);
    if (status == PUNA_OK)
        *out = gguf;
    else
        puna_gguf_close(gguf);
    return status;
}

puna_metadata *puna_gguf_metadata(puna_gguf *gguf) { return &gguf->metadata; }

void puna_gguf_close(puna_gguf *gguf) {
    if (!gguf) return;
    puna_metadata_free(&gguf->metadata);
    puna_catalog_free(&gguf->catalog);
    puna_free(gguf);
}
