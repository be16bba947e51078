/* How the files of cases meet the driver. */
#pragma once

#include "backend/check/scene.h"

typedef struct puna_suite puna_suite;

/* Starts a line of the report, "OP" or "OP/KIND", to which the following cases belong. `kind` may be NULL. */
void puna_suite_variant(puna_suite *suite, const char *op, const char *kind);

/* Returns an empty scene, seeded by the case's name, or NULL if the filter leaves the case out. The scene is played
 * when the next case or variant starts. */
puna_scene *puna_suite_case(puna_suite *suite, const char *format, ...) PUNA_PRINTF(2);

void puna_check_embed(puna_suite *suite);
void puna_check_select_rows(puna_suite *suite);
void puna_check_norm(puna_suite *suite);
void puna_check_norm_columns(puna_suite *suite);
void puna_check_elementwise(puna_suite *suite);
void puna_check_matmul(puna_suite *suite);
void puna_check_activations(puna_suite *suite);
void puna_check_head_matmul(puna_suite *suite);
void puna_check_rope_store(puna_suite *suite);
void puna_check_attention(puna_suite *suite);
void puna_check_pages(puna_suite *suite);
void puna_check_sparse(puna_suite *suite);
void puna_check_streams(puna_suite *suite);
void puna_check_recurrent(puna_suite *suite);
void puna_check_route(puna_suite *suite);
void puna_check_experts(puna_suite *suite);
void puna_check_candidates(puna_suite *suite);
void puna_check_layers(puna_suite *suite);

/* What rounding the activations may cost a product of normal numbers with weights of this type: about ten deviations
 * of that noise. F32 may go through TF32, 16-bit floats through BF16, and quantised types through 8-bit blocks. */
static inline double puna_matmul_tolerance(puna_type type) {
    const size_t block = puna_type_of(type)->block_weights;
    return type == PUNA_F32 ? 0.003 : block == 1 ? 0.02 : block == 32 ? 0.055 : 0.08;
}
