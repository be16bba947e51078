/* Images and sound as an encoder takes them, and where their embeddings go in a prompt. */
#pragma once

#include "base/fingerprint.h"
#include "puna.h"

typedef enum { PUNA_MEDIA_IMAGE, PUNA_MEDIA_AUDIO, PUNA_MEDIA_KINDS } puna_media_kind;

/* What preprocessing must know of an encoder. A size that the family has no use for is zero. */
typedef struct {
    puna_media_kind kind;
    const char *projector; /* GGUF's name for the family: "qwen2vl_merger", "gemma3", "idefics3"... */
    int32_t max_tokens;    /* the most embeddings that one item may give */

    int32_t patch_size;
    int32_t merge;               /* a square of merge * merge patches gives one embedding */
    int32_t image_size;          /* the side of every item; zero if any multiples of patch_size * merge will do */
    int32_t longest_edge;        /* in pixels, of a picture before it is tiled, or else of an item */
    int32_t min_tokens;          /* where an item's size is free. A token is (patch_size * merge)^2 pixels */
    float mean[3], deviation[3]; /* a value is (level / 255 - mean) / deviation */

    int32_t mel_bins;
} puna_media_spec;

/* The input of one pass through an encoder: a picture, one of its tiles, or a stretch of sound. Once it is sealed it
 * never changes, and threads may share it. */
typedef struct {
    puna_media_kind kind;
    int32_t width, height;  /* pixels; or frames, and mel bins */
    int32_t channels;       /* red, green and blue; or one */
    float *values;          /* [channel][height][width] */
    int32_t used_width;     /* the frames before the padding; starts as `width` */
    int32_t columns, rows;  /* of the embeddings that it gives, which are numbered row by row. Sound has one row */
    puna_fingerprint print; /* of all the above */
} puna_media_item;

/* The values are zeros, and the caller is the only holder. NULL when out of memory. */
puna_media_item *puna_media_item_create(puna_media_kind kind, int32_t width, int32_t height);
/* Call it when the values are final. */
void puna_media_item_seal(puna_media_item *item, int32_t columns, int32_t rows);
puna_media_item *puna_media_item_hold(puna_media_item *item);
/* Takes NULL. */
void puna_media_item_release(puna_media_item *item);

static inline int32_t puna_media_item_tokens(const puna_media_item *item) { return item->columns * item->rows; }

/* Consecutive tokens of a prompt that give way to consecutive embeddings of an item. Most items have one span. */
typedef struct {
    puna_media_item *item;
    int32_t first_token, first_embedding, count;
} puna_media_span;

/* In the order of their tokens. Zeroed is empty. */
typedef struct {
    puna_media_span *spans;
    size_t count, capacity;
} puna_media_spans;

/* Takes a hold of its own on the item. False when out of memory. */
bool puna_media_spans_add(puna_media_spans *list, puna_media_span span);
void puna_media_spans_clear(puna_media_spans *list);
