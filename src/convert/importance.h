/* What calibration text showed of the inputs of each matrix: llama.cpp's "imatrix". */
#pragma once

#include "format/tensor.h"

typedef struct puna_importance puna_importance;

/* Where the figures came from. */
typedef struct {
    const char *dataset; /* the first, or "" */
    uint32_t chunks, chunk_size;
    size_t entries;
} puna_importance_origin;

puna_importance *puna_importance_create(void); /* empty; NULL when out of memory */
void puna_importance_free(puna_importance *importance);

/* Adds the sums of a file, in llama.cpp's GGUF form or its older binary one, to those already there. */
puna_status puna_importance_read(puna_importance *importance, const char *path, puna_error *err);
/* Writes llama.cpp's GGUF form. */
puna_status puna_importance_write(const puna_importance *importance, const char *path, puna_error *err);

/* Counts `n_rows` input rows, of tensor->cols floats each and `stride` floats apart, that were multiplied by matrix
 * (expert) `matrix` of the tensor. Fails, naming the tensor, on a value that is not finite. One thread at a time. */
puna_status puna_importance_add(puna_importance *importance, const puna_tensor *tensor, size_t matrix,
                                const float *rows, size_t n_rows, size_t stride, puna_error *err);
/* Records that `chunks` more chunks of `chunk_size` tokens came from the file `dataset`. */
puna_status puna_importance_note(puna_importance *importance, const char *dataset, uint32_t chunks, uint32_t chunk_size,
                                 puna_error *err);
puna_importance_origin puna_importance_origin_of(const puna_importance *importance);

/* Drops the entries whose names contain one of `parts` (--exclude-weights), or with `keep` all others. */
void puna_importance_filter(puna_importance *importance, const char *const *parts, size_t n_parts, bool keep);

/* Guesses, from the gains of the norms before them, at the output and attention matrices that have no entry.
 * `tensors` are all of the model's. Worth calling on an empty `importance` too. */
puna_status puna_importance_guess(puna_importance *importance, const puna_tensor *const *tensors, size_t n_tensors,
                                  puna_error *err);

/* Encodes tensors as one type, with what is known of their inputs. */
typedef struct puna_tensor_encoder puna_tensor_encoder;

/* `importance` may be NULL. Fails if its entry for the tensor has another shape. */
puna_status puna_tensor_encoder_create(const puna_importance *importance, const puna_tensor *tensor, puna_type type,
                                       puna_tensor_encoder **out, puna_error *err);
/* Encodes whole rows, numbered through all the matrices, and may overwrite `weights`. Safe from any thread; the bytes
 * do not depend on how the rows are divided among calls. Calls of 16 rows or more are the fastest. */
void puna_tensor_encoder_run(const puna_tensor_encoder *encoder, size_t first_row, size_t rows, float *weights,
                             void *blocks);
void puna_tensor_encoder_free(puna_tensor_encoder *encoder);
