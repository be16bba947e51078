/* An encoder of images or sound, with the projection into a language model's embeddings: what an mmproj file holds.
 *
 * An item becomes rows of floats, which pass through stages. Each stage is a range of one graph's ops. What ops cannot
 * do, such as cutting patches or pooling neighbours, the host does between stages. */
#pragma once

#include "graph/graph.h"
#include "graph/media.h"
#include "model/network.h"

typedef struct puna_projector puna_projector;

/* An item on its way. All pointers but the first are owned, and may be NULL. */
typedef struct {
    const puna_media_item *item;
    float *rows;
    size_t n_floats;          /* a stage reads them as rows of its own width, which is how neighbours are joined */
    puna_position *positions; /* by row of the layers that rotate */
    int32_t *window_ends;     /* the row after each window */
    int32_t *order;           /* which embedding each of the last stage's rows is; NULL: they are in order */
    /* `rows` and `spare` change places, and outlast the item: fresh memory takes longer to touch than a GPU takes over
     * the layers. */
    float *spare;
    size_t capacity, spare_capacity;
} puna_item_rows;

/* Changes the rows on the host. False when out of memory. */
typedef bool puna_arrange_rows(const puna_projector *projector, puna_item_rows *state);

/* The rows that a row attends to. */
typedef enum { PUNA_REACH_NONE, PUNA_REACH_WINDOW, PUNA_REACH_ALL } puna_reach;

/* Attention to all rows starts a stage, and storing their keys ends the one before. So any stage can take its rows a
 * few at a time. */
typedef struct {
    puna_arrange_rows *arrange; /* comes first; may be NULL */
    size_t first_op, n_ops;
    puna_value in, out;
    puna_value queries_in, queries_out; /* which wait for the keys; may be zero */
    puna_reach reach;
    bool is_result; /* `out` is a part of the embeddings, and the rows stay as they were */
    int part;
} puna_tower_stage;

struct puna_projector {
    struct puna_source *source;
    const struct puna_tower_family *family;
    puna_media_spec spec;
    puna_graph graph;
    puna_tower_stage *stages;
    size_t n_stages, stage_capacity;

    int width, parts;    /* of the embeddings. The parts after the first are added after the model's first layers */
    int32_t max_rows;    /* that attend to each other */
    int32_t window_side; /* in embeddings; zero: no windows */
    int hidden;          /* the width of the layers */
    const void *own;     /* the family's */
};

typedef struct {
    int32_t min_tokens, max_tokens; /* of an image, where its size is free; zero: the model's own */
    bool is_for_export;             /* claims all that a GGUF file should hold */
} puna_projector_options;

/* Opens an mmproj file or a Hugging Face folder. `*out` is NULL, with no error, if it has no encoder of that kind. */
puna_status puna_projector_open(const char *path, puna_media_kind kind, const puna_projector_options *options,
                                puna_projector **out, puna_error *err);
void puna_projector_close(puna_projector *projector);

/* Fails unless the two were made for each other. */
puna_status puna_projector_check_network(const puna_projector *projector, const puna_network *network, puna_error *err);
/* Fails unless the item has a size that the encoder takes. */
puna_status puna_projector_check_item(const puna_projector *projector, const puna_media_item *item, puna_error *err);

/* Starts on another item, which may be NULL. */
void puna_item_rows_begin(puna_item_rows *state, const puna_media_item *item);
/* Room for the next rows, with undefined values. NULL when out of memory. */
float *puna_item_rows_spare(puna_item_rows *state, size_t n_floats);
/* Makes that room the rows. */
void puna_item_rows_advance(puna_item_rows *state, size_t n_floats);
void puna_item_rows_free(puna_item_rows *state);
