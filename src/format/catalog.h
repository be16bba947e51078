/* A model's open files and the tensors in them, under the names and in the layouts that the files use. */
#pragma once

#include "base/alloc.h"
#include "base/file.h"
#include "base/map.h"
#include "quant/type.h"

enum { PUNA_MAX_RANK = 4, PUNA_MAX_TENSORS = 1 << 20 };

/* No size or offset is larger, so sums of a few cannot overflow. */
#define PUNA_MAX_FILE_BYTES ((uint64_t)1 << 50)

/* Ends the message about a file that contradicts itself. */
#define PUNA_DAMAGE_CURE "the file is damaged, so download or convert it again"
#define PUNA_DAMAGED "; " PUNA_DAMAGE_CURE

/* How the bytes of a safetensors file differ from blocks of the tensor's type. */
typedef enum {
    PUNA_ENCODING_PLAIN,
    PUNA_ENCODING_E4M3, /* 8-bit floats, presented as F32 */
    PUNA_ENCODING_E5M2,
    PUNA_ENCODING_E8M0,
    PUNA_ENCODING_I64,  /* presented as I32 */
    PUNA_ENCODING_MXFP4 /* 4-bit codes in order, with the exponents in `scales` */
} puna_encoding;

enum { PUNA_MXFP4_WEIGHTS = 32 };

typedef struct puna_stored {
    const char *name;
    const puna_type_info *type; /* NULL: one that is not implemented, which matters only if the tensor is needed */
    const char *type_name;
    uint64_t dims[PUNA_MAX_RANK]; /* fastest first, padded with ones */
    const puna_file *file;        /* NULL: `computed` holds the bytes */
    const void *computed;
    uint64_t offset, bytes;
    size_t shard; /* of a GGUF model, from 0 */
    int rank;
    puna_encoding encoding;
    const struct puna_stored *scales; /* or NULL */
    uint64_t tile[PUNA_MAX_RANK];     /* the 8-bit floats that share a scale */
    bool claimed;                     /* by the model, which must account for every tensor */
} puna_stored;

/* A zeroed catalog is empty. */
typedef struct {
    puna_file **files;
    size_t n_files, file_capacity;
    puna_stored *tensors;
    size_t n_tensors, tensor_capacity;
    puna_map by_name;
    puna_arena text;
} puna_catalog;

/* Refuses what a failed download leaves. The file belongs to the catalog. */
puna_status puna_catalog_open(puna_catalog *catalog, const char *path, const puna_file **out, puna_error *err);

/* Sets `bytes` from the type and the dimensions. Here and in puna_catalog_add, the caller names the file. */
puna_status puna_stored_measure(puna_stored *tensor, puna_str name, puna_error *err);
/* Copies the tensor, its name and its type's name. */
puna_status puna_catalog_add(puna_catalog *catalog, puna_str name, puna_stored tensor, puna_error *err);

/* Gives a tensor a second name, unless that is taken. False when out of memory. */
bool puna_catalog_alias(puna_catalog *catalog, const char *name, size_t index);

/* Moves the tensors from `first` on, which share a file, by `data_start`. They must then lie apart and inside it. */
puna_status puna_catalog_place(puna_catalog *catalog, size_t first, uint64_t data_start, puna_error *err);

/* NULL if absent. Valid until the next tensor is added. */
puna_stored *puna_catalog_find(const puna_catalog *catalog, const char *name);
void puna_catalog_free(puna_catalog *catalog);
