/* How a language model takes the embeddings of images. */
#pragma once

#include <stdbool.h>

/* How the rotating pairs are shared among the axes of a position: in sections, or in turn. */
typedef enum { PUNA_AXES_NONE, PUNA_AXES_IN_SECTIONS, PUNA_AXES_INTERLEAVED } puna_axes;

typedef struct {
    puna_axes axes;        /* with any, an image's tokens have the positions of a grid */
    bool images_are_whole; /* an image's tokens see each other both ways */
    int deep_layers;       /* after each of the first so many, a further part of the embeddings is added */
} puna_media_traits;
