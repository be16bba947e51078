/* A file is the length of a JSON header, the header, and the tensors' bytes. */
#include "format/safetensors.h"

#include <stdio.h>
#include <string.h>

#include "format/scaled.h"

enum { LENGTH_BYTES = 8, LARGEST_HEADER = 100 * 1000 * 1000 };

static bool read_size(const json_t *value, uint64_t *out) {
    *out = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && *out <= PUNA_MAX_FILE_BYTES;
}

static bool read_layout(const json_t *entry, puna_stored *tensor) {
    const json_t *shape = json_object_get(entry, "shape"), *offsets = json_object_get(entry, "data_offsets");
    const size_t rank = json_array_size(shape);
    if (!json_is_array(shape)) return false;
    for (size_t i = 0; i < PUNA_MAX_RANK; i++) tensor->dims[i] = 1;
    for (size_t i = 0; i < rank; i++) {
        uint64_t size, *dim = &tensor->dims[PUNA_MIN(i, PUNA_MAX_RANK - 1)]; /* the last takes those beyond it */
        if (!read_size(json_array_get(shape, rank - 1 - i), &size) || size > PUNA_MAX_FILE_BYTES / PUNA_MAX(*dim, 1))
            return false;
        *dim *= size;
    }
    tensor->rank = (int)PUNA_MIN(rank, PUNA_MAX_RANK);
    uint64_t end;
    if (json_array_size(offsets) != 2 || !read_size(json_array_get(offsets, 0), &tensor->offset) ||
        !read_size(json_array_get(offsets, 1), &end) || end < tensor->offset)
        return false;
    tensor->bytes = end - tensor->offset;
    return true;
}

/* Sets the type and the encoding, and returns the bytes of an element; zero if those are unknown. */
static size_t read_dtype(puna_str dtype, puna_stored *tensor) {
    static const struct {
        const char *name;
        puna_type type;
        puna_encoding encoding;
        size_t bytes;
    } known[] = {
        {"F32", PUNA_F32, PUNA_ENCODING_PLAIN, 4},    {"F16", PUNA_F16, PUNA_ENCODING_PLAIN, 2},
        {"BF16", PUNA_BF16, PUNA_ENCODING_PLAIN, 2},  {"F8_E4M3", PUNA_F32, PUNA_ENCODING_E4M3, 1},
        {"F8_E5M2", PUNA_F32, PUNA_ENCODING_E5M2, 1}, {"F8_E8M0", PUNA_F32, PUNA_ENCODING_E8M0, 1},
        {"I32", PUNA_I32, PUNA_ENCODING_PLAIN, 4},    {"I64", PUNA_I32, PUNA_ENCODING_I64, 8},
    };
    for (size_t i = 0; i < PUNA_COUNT(known); i++) {
        if (!puna_str_is(dtype, known[i].name)) continue;
        tensor->type = puna_type_of(known[i].type);
        tensor->encoding = known[i].encoding;
        return known[i].bytes;
    }
    return puna_stored_is_bytes(tensor);
}

static puna_status read_tensor(const puna_file *file, puna_str name, const json_t *entry, puna_catalog *catalog,
                               puna_error *err) {
    const puna_str dtype = puna_json_str(json_object_get(entry, "dtype"));
    puna_stored tensor = {.file = file, .type_name = dtype.data};
    if (!dtype.length || !read_layout(entry, &tensor))
        return puna_fail(err, PUNA_ERR_FORMAT, "tensor '%.*s' has no valid dtype, shape or data_offsets" PUNA_DAMAGED,
                         PUNA_STR_ARG(name));
    const size_t element_bytes = read_dtype(dtype, &tensor);
    if (element_bytes) {
        puna_stored as_floats = tensor;
        as_floats.type = puna_type_of(PUNA_F32);
        PUNA_TRY(puna_stored_measure(&as_floats, name, err));
        if (tensor.bytes != as_floats.bytes / sizeof(float) * element_bytes)
            return puna_fail(err, PUNA_ERR_FORMAT, "the shape and data_offsets of tensor '%.*s' disagree" PUNA_DAMAGED,
                             PUNA_STR_ARG(name));
    }
    return puna_catalog_add(catalog, name, tensor, err);
}

static puna_status read_tensors(const puna_file *file, json_t *header, const char *stem, puna_catalog *catalog,
                                puna_error *err) {
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at), *suffix = strrchr(name, '.');
        char renamed[96];
        if (stem && suffix) {
            snprintf(renamed, sizeof renamed, "%s%s", stem, suffix);
            name = renamed;
        }
        if (strcmp(name, "__metadata__") != 0)
            PUNA_TRY(read_tensor(file, puna_str_of(name), json_object_iter_value(at), catalog, err));
    }
    return PUNA_OK;
}

static puna_status read_header(const puna_file *file, const char *stem, puna_catalog *catalog, puna_error *err) {
    uint64_t length = 0;
    if (file->size > LENGTH_BYTES) memcpy(&length, file->data, LENGTH_BYTES);
    if (length == 0 || length > LARGEST_HEADER || file->data[LENGTH_BYTES] != '{')
        return puna_fail(err, PUNA_ERR_FORMAT, "this is not a safetensors file; download it again");
    if (length > file->size - LENGTH_BYTES)
        return puna_fail(err, PUNA_ERR_FORMAT, "the file is cut short inside its header; download it again");

    json_t *header;
    puna_status status =
        puna_json_parse((puna_str){(const char *)file->data + LENGTH_BYTES, length}, "the header", &header, err);
    if (status == PUNA_ERR_FORMAT) puna_error_advise(err, PUNA_DAMAGE_CURE);
    const size_t first = catalog->n_tensors;
    if (status == PUNA_OK) status = read_tensors(file, header, stem, catalog, err);
    json_decref(header);
    return status == PUNA_OK ? puna_catalog_place(catalog, first, LENGTH_BYTES + length, err) : status;
}

puna_status puna_safetensors_add(const char *path, const char *stem, puna_catalog *catalog, puna_error *err) {
    const puna_file *file;
    PUNA_TRY(puna_catalog_open(catalog, path, &file, err));
    const puna_status status = read_header(file, stem, catalog, err);
    if (status != PUNA_OK) puna_error_prefix(err, "%s", path);
    return status;
}

static bool is_plain_file_name(puna_str name) {
    return name.length > 0 && strcspn(name.data, "/\\:") == name.length && !puna_str_is(name, "..");
}

/* Reads the shard unless the catalog has it already. */
static puna_status read_shard(const char *path, puna_catalog *catalog, puna_error *err) {
    for (size_t i = 0; i < catalog->n_files; i++)
        if (!strcmp(catalog->files[i]->path, path)) return PUNA_OK;
    if (puna_path_kind_of(path) == PUNA_PATH_MISSING)
        return puna_fail(err, PUNA_ERR_IO, "%s is missing; download every shard that the index names", path);
    return puna_safetensors_add(path, NULL, catalog, err);
}

static puna_status follow_entry(const char *folder, const char *index_path, const char *tensor, puna_str shard,
                                puna_catalog *catalog, puna_error *err) {
    if (!is_plain_file_name(shard))
        return puna_fail(err, PUNA_ERR_FORMAT,
                         "%s: tensor '%.200s' is in '%.*s', which is not a file in this folder" PUNA_DAMAGED,
                         index_path, tensor, PUNA_STR_ARG(shard));
    if (puna_catalog_find(catalog, tensor)) return PUNA_OK;
    char *path = puna_format("%s/%s", folder, shard.data);
    puna_status status = path ? read_shard(path, catalog, err) : puna_fail_memory(err);
    if (status == PUNA_OK && !puna_catalog_find(catalog, tensor))
        status = puna_fail(err, PUNA_ERR_FORMAT,
                           "%s lacks tensor '%.200s', which the index puts there; download both again", path, tensor);
    puna_free(path);
    return status;
}

static puna_status read_index(const char *folder, const char *path, puna_catalog *catalog, puna_error *err) {
    json_t *index;
    PUNA_TRY(puna_json_load(path, &index, err));
    json_t *map = json_object_get(index, "weight_map");
    puna_status status = PUNA_OK;
    if (json_object_size(map) == 0)
        status = puna_fail(err, PUNA_ERR_FORMAT, "%s: 'weight_map' names no tensors; download it again", path);
    for (void *at = json_object_iter(map); at && status == PUNA_OK; at = json_object_iter_next(map, at))
        status = follow_entry(folder, path, json_object_iter_key(at), puna_json_str(json_object_iter_value(at)),
                              catalog, err);
    json_decref(index);
    return status;
}

static puna_status advise_on_file(void *user, const char *name) {
    const char **advice = user;
    const puna_str s = puna_str_of(name);
    if (puna_str_starts(s, "pytorch_model")) *advice = "PyTorch's .bin files are not read, so get the safetensors";
    if (puna_str_starts(s, "adapter_model"))
        *advice = "it holds an adapter, so name its base model, and give this to --lora";
    if (puna_str_starts(s, "model-") && puna_str_ends(s, ".safetensors")) *advice = "download the index of its shards";
    if (puna_str_is(s, "snapshots")) *advice = "name one of the folders in its snapshots/";
    if (puna_str_ends(s, ".gguf")) *advice = "to run a GGUF model, name its file";
    return PUNA_OK;
}

static puna_status refuse_folder(const char *folder, puna_error *err) {
    const char *advice = "download the weights too";
    PUNA_TRY(puna_folder_list(folder, advise_on_file, &advice, err));
    return puna_fail(err, PUNA_ERR_IO, "%s has neither model.safetensors nor model.safetensors.index.json; %s", folder,
                     advice);
}

puna_status puna_safetensors_read(const char *folder, puna_catalog *catalog, puna_error *err) {
    char *whole = puna_format("%s/model.safetensors", folder);
    char *index = puna_format("%s/model.safetensors.index.json", folder);
    puna_status status;
    if (!whole || !index)
        status = puna_fail_memory(err);
    else if (puna_path_kind_of(whole) != PUNA_PATH_MISSING)
        status = puna_safetensors_add(whole, NULL, catalog, err);
    else if (puna_path_kind_of(index) != PUNA_PATH_MISSING)
        status = read_index(folder, index, catalog, err);
    else
        status = refuse_folder(folder, err);
    puna_free(whole);
    puna_free(index);
    PUNA_TRY(status);
    status = puna_scaled_join(catalog, err);
    if (status != PUNA_OK) puna_error_prefix(err, "%s", folder);
    return status;
}
