#include "split/pages.h"

#include <string.h>

/* A page is rows of keys and then as many of values, or rows of state alone. */
typedef struct {
    size_t rows, unit_bytes[2];
} form;

static form form_of(const puna_cache_group *group, const puna_limits *limits, const puna_cache_part *part) {
    if (group->state_floats) return (form){part->width ? group->state_floats / part->width : 0, {sizeof(float)}};
    const size_t size = (size_t)group->head_size;
    return (form){
        (size_t)puna_page_slots(group),
        {puna_row_bytes(limits->key_type, size), group->latent ? 0 : puna_row_bytes(limits->value_type, size)}};
}

size_t puna_page_part_bytes(const puna_cache_group *group, const puna_limits *limits, const puna_cache_part *part) {
    const form f = form_of(group, limits, part);
    return f.rows * puna_columns_count(&part->held) * (f.unit_bytes[0] + f.unit_bytes[1]);
}

void puna_page_part_copy(const puna_cache_group *group, const puna_limits *limits, const puna_cache_part *part,
                         uint8_t *whole, uint8_t *own, bool into_whole) {
    const form f = form_of(group, limits, part);
    for (size_t row = 0; row < 2 * f.rows; row++) {
        const size_t unit = f.unit_bytes[row / f.rows];
        for (const puna_extent *span = part->held.spans; span < part->held.spans + part->held.n_spans; span++) {
            uint8_t *place = whole + span->first * unit;
            const size_t bytes = (span->end - span->first) * unit;
            memcpy(into_whole ? place : own, into_whole ? own : place, bytes);
            own += bytes;
        }
        whole += part->width * unit;
    }
}
