/* Values that the user puts in place of a model's own. */
#pragma once

#include "format/metadata.h"

typedef struct {
    puna_str key;
    bool is_of_arch;    /* the key leaves out the architecture's prefix */
    puna_key_type type; /* I64, F64, BOOL or STRING */
    union {
        int64_t integer;
        double real;
        uint8_t flag;
        puna_str text;
    } value;
} puna_key_override;

typedef struct {
    const puna_key_override *items;
    size_t count;
} puna_key_overrides;

/* Copies what it keeps; the last of equal keys counts. A whole key that the model lacks is added with a warning, since
 * it may be misspelled. A folder refuses the keys that only a GGUF file is asked for. */
puna_status puna_metadata_override(puna_metadata *m, puna_key_overrides overrides, bool is_folder,
                                   const puna_reporter *reporter, puna_error *err);
