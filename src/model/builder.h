/* Turns a source's keys and tensors into ops. The builder keeps its first error and ignores later calls, whose
 * results are then zero or harmless, so that a family needs no checks of its own. */
#pragma once

#include "format/source.h"
#include "graph/graph.h"

typedef struct puna_hparams puna_hparams;

typedef struct {
    puna_source *source;
    puna_graph *graph;
    const char *arch;
    const puna_type_info *quant; /* of matrices; NULL keeps the stored types */
    const puna_hparams *hp;
    bool tied;          /* a config says that the output matrix is the embedding table */
    bool embeds, ranks; /* the graph ends in hidden states; the caller wants a classifier's scores of them */
    bool takes_media;
    bool keeps_rows;  /* the hidden state has a row for every token */
    int extra_layers; /* after the last, which only predict further tokens */
    const puna_reporter *reporter;
    const puna_tensor *token_table;
    int layer; /* of the ops being added */
    uint64_t parameters, weight_bytes;
    puna_status status;
    puna_error *err;
} puna_builder;

static inline bool puna_builder_ok(const puna_builder *b) { return b->status == PUNA_OK; }

/* Makes `call`, which reports to b->err, unless the builder has failed. */
#define PUNA_BUILD(b, call) ((b)->status = puna_builder_ok(b) ? (call) : (b)->status)
#define puna_builder_fail(b, status, ...) PUNA_BUILD(b, puna_fail((b)->err, status, __VA_ARGS__))

/* Ends the message about a feature that would be needed for right answers. */
#define PUNA_NOT_IMPLEMENTED " is not implemented; choose a model without it"

/* ---- Keys, named without the architecture's prefix ---- */

typedef struct {
    char text[96];
} puna_key;

puna_key puna_arch_key(const puna_builder *b, const char *name);

/* Takes the result of a metadata getter that was given `why`. */
void puna_key_check(puna_builder *b, puna_status status, const puna_error *why);

/* As a fallback: the key must be there. */
enum { PUNA_REQUIRED = -1 };

/* NULL if absent. */
const puna_metadata_entry *puna_key_find(const puna_builder *b, const char *name);

int puna_key_int(puna_builder *b, const char *name, int fallback, int min, int max);
/* A number for each of hp->n_layer layers, from a list of numbers or flags, or one for all. NULL after a failure. */
int *puna_key_ints(puna_builder *b, const char *name, int fallback, int min, int max);
double puna_key_float(puna_builder *b, const char *name, double fallback, double min, double max);
bool puna_key_bool(puna_builder *b, const char *name, bool fallback);
puna_str puna_key_string(puna_builder *b, const char *name, const char *fallback);

/* ---- Tensors, named without "blk.N." and ".weight". Each is checked against the sizes given. ---- */

typedef struct {
    puna_builder *b;
    int layer; /* or PUNA_NO_LAYER */
} puna_scope;

static inline puna_scope puna_layer_scope(puna_builder *b, int layer) { return (puna_scope){b, layer}; }

bool puna_has(puna_scope s, const char *stem);
float *puna_vector(puna_scope s, const char *stem, int count);
/* The same two for any suffix, such as "bias" or none (""), and for a small table of floats. */
bool puna_has_part(puna_scope s, const char *stem, const char *suffix);
float *puna_table(puna_scope s, const char *stem, const char *suffix, int rows, int cols);
/* Of the model's kind, with a bias if it is a layer norm. */
puna_norm puna_norm_weights(puna_scope s, const char *stem, int count);
/* Of the model's kind, without a bias. */
puna_norm puna_norm_gains(puna_scope s, const char *stem, int count);
/* Of the model's kind, with a bias if there is one. */
puna_norm puna_norm_of_any_bias(puna_scope s, const char *stem, int count);
/* Of the model's kind, with the same gain throughout. */
puna_norm puna_uniform_norm(puna_builder *b, float gain, int count);

/* With its bias and its scale, if it has them. */
puna_linear puna_matrix(puna_scope s, const char *stem, int rows, int cols);
puna_linear puna_biased_matrix(puna_scope s, const char *stem, int rows, int cols);
const puna_tensor *puna_matrices(puna_scope s, const char *stem, int count, int rows, int cols);
/* For the matrix that gives the logits, where no later layer averages rounding out: never quantised below Q6_K. */
puna_linear puna_output_matrix(puna_scope s, const char *stem, int rows, int cols);
/* For small tables that rounding would hurt: never quantised while loading. */
const puna_tensor *puna_float_matrix(puna_scope s, const char *stem, int rows, int cols);

/* Passes over the stored tensors whose names contain `text`, or PREFIX then a layer's number and a dot. */
void puna_ignore(puna_builder *b, const char *text);
void puna_ignore_layers(puna_builder *b, const char *prefix, int first, int end);

/* ---- Ops ---- */

/* Zeroed, and owned by the graph. */
void *puna_new(puna_builder *b, size_t bytes);
float *puna_new_vector(puna_builder *b, int count);

/* Adds the op, and returns its `out`: a new value of `width` columns, or none if that is zero. If one of its
 * operands has only the output rows, those of the others are selected first. */
puna_value puna_emit(puna_builder *b, puna_op op, size_t width);
size_t puna_width(const puna_builder *b, puna_value value);
/* The batch's output rows of a value that may have no others already. */
puna_value puna_output_rows(puna_builder *b, puna_value value);
