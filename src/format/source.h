/* A GGUF model or a Hugging Face folder, as keys and tensors under GGUF's names. */
#pragma once

#include "format/metadata.h"
#include "format/view.h"

/* Where a Hugging Face model keeps a tensor. Both names leave out ".weight" and ".bias". */
typedef struct {
    /* GGUF's, without "blk.N.". NULL: tensors whose names end in `stored` are not weights, and are passed over; so are
     * those that merely contain it, if it ends with a dot. */
    const char *name;
    /* '#' stands for the layer. '*' stands for an expert, and stacks them all. The first word ("model.") may be absent
     * from the file, or have "language_model." on either side or "text_model." after it. A weight may have no suffix,
     * and a bias "_bias". NULL ends a list. */
    const char *stored;
    unsigned steps;                       /* of arrangement.h */
    void (*arrange)(puna_arrangement *a); /* whatever the steps cannot say; may be left out */
} puna_recipe;

enum { PUNA_RECIPE_LISTS = 4, PUNA_NO_LAYER = -1 };

/* "blk.LAYER.STEM.SUFFIX", or "STEM.SUFFIX". An empty suffix leaves out its dot too. */
typedef struct {
    int layer;
    const char *stem, *suffix;
} puna_tensor_name;

typedef struct puna_source {
    const char *path;
    bool is_folder;
    /* A folder's keys start empty, and its recipes unset: both come from its family. The first recipe that finds
     * its tensor is used. */
    puna_metadata metadata;
    const puna_recipe *recipes[PUNA_RECIPE_LISTS];
    const char *layer_prefix; /* before "blk." in GGUF's names; may be NULL */
    size_t head_size;         /* for PUNA_INTERLEAVE_HEADS */

    /* All that has been claimed, in order. */
    const puna_view **claims;
    size_t n_claims, claim_capacity;

    puna_catalog catalog;
    puna_bands *bands;
    puna_arena arena;
} puna_source;

puna_status puna_source_open(const char *path, puna_source **out, puna_error *err);
void puna_source_close(puna_source *source);

/* Errors from here on leave naming the model to the caller. */

/* Adds a tensor that GGUF stores and a folder only implies. Copies the values. Call it before claiming any tensor. */
puna_status puna_source_add_vector(puna_source *source, const char *name, const float *values, size_t count,
                                   puna_error *err);

/* Whether the tensor is there and not yet claimed. */
bool puna_source_has(const puna_source *source, puna_tensor_name name);
/* Claims `copy` if it is there and holds the same bytes as `original`. */
puna_status puna_source_skip_copy(puna_source *source, puna_tensor_name copy, puna_tensor_name original,
                                  puna_error *err);

/* Claims a tensor, which must have the sizes of `shape`, and presents it in `type` or that type's fallback. NULL keeps
 * the stored type. The result belongs to the source. */
puna_status puna_source_matrix(puna_source *source, puna_tensor_name name, const puna_tensor *shape,
                               const puna_type_info *type, const puna_tensor **out, puna_error *err);
/* The same for a convolution's kernel, which GGUF keeps with these dimensions, as a matrix of so many rows. */
puna_status puna_source_kernel(puna_source *source, puna_tensor_name name, const uint64_t dims[PUNA_MAX_RANK],
                               size_t rows, const puna_type_info *type, const puna_tensor **out, puna_error *err);
/* Claims and reads a vector. */
puna_status puna_source_vector(puna_source *source, puna_tensor_name name, size_t count, float *into, puna_error *err);
/* The same for a small table that GGUF keeps in F32 as {cols, rows}. A folder's may be flat, or have more dimensions of
 * one. In a table of biases, each row is laid out as a vector is. A table of integers is read as floats. */
puna_status puna_source_table(puna_source *source, puna_tensor_name name, size_t rows, size_t cols, float *into,
                              puna_error *err);

/* Where the source would keep a matrix: sets the view's layout, and its pieces, which are NULL where they are missing.
 * Checks and claims nothing. */
puna_status puna_source_locate(puna_source *source, puna_tensor_name name, const puna_tensor *shape, puna_view *view,
                               puna_error *err);

/* Fails if a tensor is left over: the model would give wrong answers without it. */
puna_status puna_source_check_all_claimed(const puna_source *source, puna_error *err);
