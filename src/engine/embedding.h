/* From the hidden states of an input to its embedding or its scores. */
#pragma once

#include "engine/model.h"
#include "engine/scheduler.h"

/* One input's result in the making. */
typedef struct {
    double *sums; /* of the rows so far, unless each has a result of its own */
    float *values;
    size_t count; /* of the values, once all rows are in */
    int32_t rows;
} puna_embedding;

/* False when out of memory. Free it either way. */
bool puna_embedding_init(puna_embedding *embedding, const puna_pooling *pooling, int32_t tokens);
void puna_embedding_free(puna_embedding *embedding);

/* Has the task put out the rows that are pooled. */
void puna_embedding_choose_rows(const puna_pooling *pooling, puna_task *task);

/* Both take `spare`, which has room for so many floats. */
size_t puna_embedding_spare(const puna_pooling *pooling);
void puna_embedding_add(puna_embedding *embedding, const puna_pooling *pooling, const float *row, float *spare);
/* False if a value is not finite. */
bool puna_embedding_finish(puna_embedding *embedding, const puna_pooling *pooling, float *spare);

/* Divides by the p-norm. As in llama.cpp, -1 leaves the values alone, and 0 scales the largest to 32760. */
void puna_normalize(float *values, size_t count, int32_t p);
enum { PUNA_USUAL_NORM = 2, PUNA_LARGEST_NORM = 64 };

/* Makes `prompt`, which is zeroed, the input on which the model scores a document. Clear it even if this fails. Control
 * tokens spelled out in either text stay text. */
puna_status puna_prompt_of_pair(const puna_model *model, puna_str query, puna_str document, puna_prompt *prompt,
                                puna_error *err);
/* Cuts the last text of a prompt that is too long, keeping the tokens that close it. */
void puna_prompt_truncate(puna_prompt *prompt, size_t length);
/* The input for a text. The same holds. */
puna_status puna_prompt_of_input(const puna_model *model, puna_str text, puna_prompt *prompt, puna_error *err);
