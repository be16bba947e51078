/* The ways of splitting text that GGUF files name in tokenizer.ggml.pre. */
#pragma once

#include "base/str.h"

enum {
    PUNA_PRESET_WHOLE_WORDS = 1,    /* a word that is a token is not taken apart */
    PUNA_PRESET_WHOLE_NEWLINES = 2, /* the same, for a run of newlines only */
    PUNA_PRESET_BOS = 4,            /* added unless the file says otherwise */
    PUNA_PRESET_ALWAYS_BOS = 8,
    PUNA_PRESET_SPACE_MARK = 16,  /* merges work on UTF-8 with U+2581 for a space, not on bytes */
    PUNA_PRESET_NO_SPACES = 32,   /* merges work on UTF-8, and what does not match is dropped */
    PUNA_PRESET_MERGE_BY_ID = 64, /* if the file has no merges, the token with the lowest id is made first */
    PUNA_MAX_PRESET_PATTERNS = 6
};

typedef struct {
    const char *names; /* each between spaces */
    unsigned flags;
    const char *patterns[PUNA_MAX_PRESET_PATTERNS]; /* each cuts the pieces that the one before left */
} puna_preset;

/* NULL if unknown. */
const puna_preset *puna_preset_find(puna_str name);
