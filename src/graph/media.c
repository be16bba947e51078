#include "graph/media.h"

#include <stdatomic.h>

#include "base/alloc.h"

typedef struct {
    puna_media_item item;
    atomic_int holders;
} counted_item;

static size_t values_in(const puna_media_item *item) {
    return (size_t)item->channels * (size_t)item->height * (size_t)item->width;
}

puna_media_item *puna_media_item_create(puna_media_kind kind, int32_t width, int32_t height) {
    counted_item *counted = puna_malloc(1, sizeof *counted);
    if (!counted) return NULL;
    atomic_init(&counted->holders, 1);
    puna_media_item *item = &counted->item;
    *item = (puna_media_item){.kind = kind,
                              .width = width,
                              .height = height,
                              .channels = kind == PUNA_MEDIA_IMAGE ? 3 : 1,
                              .used_width = width};
    if ((item->values = puna_calloc(values_in(item), sizeof *item->values))) return item;
    puna_free(counted);
    return NULL;
}

void puna_media_item_seal(puna_media_item *item, int32_t columns, int32_t rows) {
    item->columns = columns;
    item->rows = rows;
    const int32_t shape[] = {(int32_t)item->kind, item->width, item->height, item->used_width, columns, rows};
    item->print = puna_fingerprint_of(shape, sizeof shape);
    puna_fingerprint_add(&item->print, item->values, values_in(item) * sizeof *item->values);
}

puna_media_item *puna_media_item_hold(puna_media_item *item) {
    atomic_fetch_add(&((counted_item *)item)->holders, 1);
    return item;
}

void puna_media_item_release(puna_media_item *item) {
    if (!item || atomic_fetch_sub(&((counted_item *)item)->holders, 1) > 1) return;
    puna_free(item->values);
    puna_free(item);
}

bool puna_media_spans_add(puna_media_spans *list, puna_media_span span) {
    if (!PUNA_RESERVE(list->spans, list->capacity, list->count + 1)) return false;
    puna_media_item_hold(span.item);
    list->spans[list->count++] = span;
    return true;
}

void puna_media_spans_clear(puna_media_spans *list) {
    for (size_t i = 0; i < list->count; i++) puna_media_item_release(list->spans[i].item);
    puna_free(list->spans);
    *list = (puna_media_spans){0};
}
