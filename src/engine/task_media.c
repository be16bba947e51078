#include "engine/task_media.h"

#include <string.h>

#include "base/alloc.h"
#include "cache/cache.h"

/* Each holds 31 bits of a fingerprint's 128. */
enum { TELLING_TOKENS = 5 };

static int32_t end_of(const puna_media_span *span) { return span->first_token + span->count; }
static bool is_image(const puna_media_span *span) { return span->item->kind == PUNA_MEDIA_IMAGE; }
static bool is_whole(const puna_task_media *m, const puna_media_span *span) {
    return m->images_are_whole && is_image(span);
}

bool puna_task_media_init(puna_task_media *m, const puna_media_spans *spans, const puna_fingerprint *encoders,
                          puna_token *tokens) {
    if (!(m->lags = puna_malloc(spans->count, sizeof *m->lags))) return false;
    int32_t lag = 0;
    for (size_t i = 0; i < spans->count; i++) {
        const puna_media_span *span = &spans->spans[i];
        if (!puna_media_spans_add(&m->list, *span)) return false;
        if (m->has_axes && is_image(span)) lag += span->count - PUNA_MAX(span->item->columns, span->item->rows);
        m->lags[i] = lag;
        puna_fingerprint print = encoders[span->item->kind];
        PUNA_FINGERPRINT_ADD(&print, span->item->print);
        PUNA_FINGERPRINT_ADD(&print, span->count);
        for (int32_t k = 0; k < span->count; k++)
            tokens[span->first_token + k] = puna_media_token(print, span->first_embedding + k);
    }
    return true;
}

void puna_task_media_free(puna_task_media *m) {
    puna_task_media_hold(m, NULL);
    puna_media_spans_clear(&m->list);
    puna_free(m->lags);
}

void puna_task_media_hold(puna_task_media *m, puna_encoded *encoded) {
    if (m->held) m->held->holders--;
    if ((m->held = encoded)) encoded->holders++;
}

static size_t spans_before(const puna_task_media *m, int32_t index) {
    size_t low = 0, high = m->list.count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (end_of(&m->list.spans[middle]) <= index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const puna_media_span *puna_task_media_next(const puna_task_media *m, int32_t index) {
    const size_t before = spans_before(m, index);
    return before < m->list.count ? &m->list.spans[before] : NULL;
}

bool puna_task_media_is_ready(const puna_task_media *m, const puna_media_span *span) {
    return m->held && puna_fingerprint_equal(m->held->item, span->item->print);
}

bool puna_task_media_awaits(const puna_task_media *m, int32_t index) {
    const puna_media_span *span = puna_task_media_next(m, index);
    return span && span->first_token <= index && !puna_task_media_is_ready(m, span);
}

int32_t puna_task_media_whole_end(const puna_task_media *m) {
    for (size_t i = m->list.count; i-- > 0;)
        if (is_whole(m, &m->list.spans[i])) return end_of(&m->list.spans[i]);
    return 0;
}

/* Further in, even an image that must be whole can go on: its cached tokens have seen the rest already. */
int32_t puna_task_media_trusted(const puna_task_media *m, int32_t length) {
    const puna_media_span *span = puna_task_media_next(m, length);
    return span && length - span->first_token < TELLING_TOKENS ? PUNA_MIN(span->first_token, length) : length;
}

int32_t puna_task_media_run(const puna_task_media *m, int32_t start, int32_t count, int32_t room) {
    for (size_t i = spans_before(m, start); count > 0 && i < m->list.count; i++) {
        const puna_media_span *span = &m->list.spans[i];
        const int32_t before = PUNA_MAX(span->first_token - start, 0), through = end_of(span) - start;
        if (before >= count) break;
        if (!puna_task_media_is_ready(m, span)) return before;
        if (is_whole(m, span) && through > count) return before == 0 && through <= room ? through : before;
    }
    return count;
}

puna_media_token_place puna_task_media_place(const puna_task_media *m, int32_t index) {
    const size_t before = spans_before(m, index);
    const int32_t at = index - (before ? m->lags[before - 1] : 0);
    puna_media_token_place place = {.position = {{at, at, at, at}}, .last_visible = index};
    if (before == m->list.count || m->list.spans[before].first_token > index) return place;

    const puna_media_span *span = &m->list.spans[before];
    const int32_t row = span->first_embedding + index - span->first_token, columns = span->item->columns;
    place.source = (puna_embedding_source){m->held, row};
    if (is_whole(m, span)) place.last_visible = end_of(span) - 1;
    const int32_t corner = at - row;
    if (m->has_axes && is_image(span))
        place.position = (puna_position){{corner, corner + row / columns, corner + row % columns, corner}};
    return place;
}

/* ---- A batch's embeddings ---- */

bool puna_batch_embeddings_init(puna_batch_embeddings *e, int32_t tokens, size_t width, size_t parts) {
    *e = (puna_batch_embeddings){.width = width,
                                 .parts = parts,
                                 .sources = puna_malloc((size_t)tokens, sizeof *e->sources),
                                 .floats = puna_malloc((size_t)tokens * parts, width * sizeof *e->floats)};
    return e->sources && e->floats;
}

void puna_batch_embeddings_free(puna_batch_embeddings *e) {
    puna_free(e->sources);
    puna_free(e->floats);
}

void puna_batch_embeddings_gather(const puna_batch_embeddings *e, puna_batch *batch) {
    float *to = e->floats;
    for (size_t part = 0; part < e->parts; part++) {
        for (const puna_embedding_source *from = e->sources; from < e->sources + batch->n_embeddings;
             from++, to += e->width) {
            const float *first = from->encoded->floats + part * (from->encoded->n_floats / e->parts);
            memcpy(to, first + (size_t)from->row * e->width, e->width * sizeof *to);
        }
    }
    batch->embeddings = e->floats;
}
