/* The images and sound among a task's tokens: how they are named to the cache, where they move the positions, and where
 * a run may end. All of it follows from the prompt, so the cache has nothing more to store. */
#pragma once

#include "graph/batch.h"
#include "graph/media.h"

/* The embeddings of one item. */
typedef struct puna_encoded puna_encoded;
struct puna_encoded {
    puna_fingerprint item;
    float *floats; /* [part][token][width] */
    size_t n_floats;
    int32_t holders;
    puna_encoded *older;
};

/* Zeroed: there are none. */
typedef struct {
    puna_media_spans list;
    int32_t *lags;         /* by span: how far the positions of the tokens after it are behind their indices */
    bool has_axes;         /* an image's tokens have the positions of a grid */
    bool images_are_whole; /* they see each other both ways, and so must be in one run */
    puna_encoded *held;    /* for the next span, once it is encoded */
} puna_task_media;

/* Copies the spans into media whose flags are set, and gives their tokens the names of their contents. `encoders` has a
 * fingerprint for each kind. False when out of memory. */
bool puna_task_media_init(puna_task_media *media, const puna_media_spans *spans, const puna_fingerprint *encoders,
                          puna_token *tokens);
void puna_task_media_free(puna_task_media *media);
/* In place of what it held. Takes NULL. */
void puna_task_media_hold(puna_task_media *media, puna_encoded *encoded);

/* The first span that ends after this index; NULL if there is none. */
const puna_media_span *puna_task_media_next(const puna_task_media *media, int32_t index);
bool puna_task_media_is_ready(const puna_task_media *media, const puna_media_span *span);
/* Whether the token's embedding is still to come. */
bool puna_task_media_awaits(const puna_task_media *media, int32_t index);
/* The index after the last image that must be whole; zero if there is none. */
int32_t puna_task_media_whole_end(const puna_task_media *media);

/* How much of a cached prefix may be used. A few tokens are too little of an item's fingerprint to trust. */
int32_t puna_task_media_trusted(const puna_task_media *media, int32_t length);
/* The length of a run that would otherwise have `count` tokens. To take an image whole it may grow, up to `room`. */
int32_t puna_task_media_run(const puna_task_media *media, int32_t start, int32_t count, int32_t room);

/* A row of the embeddings that a task holds. */
typedef struct {
    const puna_encoded *encoded;
    int32_t row;
} puna_embedding_source;

typedef struct {
    puna_position position;
    int32_t last_visible;
    puna_embedding_source source; /* zeroed for text */
} puna_media_token_place;

puna_media_token_place puna_task_media_place(const puna_task_media *media, int32_t index);

/* The embeddings of a batch. Zeroed: it can have none. */
typedef struct {
    size_t width, parts;
    puna_embedding_source *sources;
    float *floats;
} puna_batch_embeddings;

bool puna_batch_embeddings_init(puna_batch_embeddings *embeddings, int32_t tokens, size_t width, size_t parts);
void puna_batch_embeddings_free(puna_batch_embeddings *embeddings);
/* Copies the first `n_embeddings` sources for the batch. */
void puna_batch_embeddings_gather(const puna_batch_embeddings *embeddings, puna_batch *batch);
