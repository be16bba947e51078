/* The types of the fields that flags fill. */
#pragma once

#include <stdint.h>

#include "base/alloc.h"

typedef struct {
    bool given;
    int32_t value;
} puna_int_arg;

typedef struct {
    bool given;
    float value;
} puna_real_arg;

/* Something that one flag gives directly and another by reference: a text or its file, a path or a repository. */
typedef struct {
    const char *text;
    bool is_reference;
} puna_source_arg;

enum { PUNA_MAX_LIST = 256 };

typedef struct {
    size_t count;
    int32_t items[PUNA_MAX_LIST];
} puna_int_list;

typedef struct {
    size_t count;
    const char *items[PUNA_MAX_LIST];
} puna_text_list;

static inline puna_int_list puna_list_or(const puna_int_list *list, int32_t fallback) {
    return list->count ? *list : (puna_int_list){1, {fallback}};
}
