/* Antialiased resizing, across and then down, with the bits of torchvision, which transformers uses: weights have 16
 * bits, and values are rounded to bytes between the passes. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "media/image.h"

enum { MOST_FRACTION_BITS = 22, LONGEST_SIDE = 1 << 20 };

static double sinc(double x) {
    const double pi = 3.14159265358979323846;
    return x == 0 ? 1 : sin(pi * x) / (pi * x);
}

static double radius_of(puna_filter filter) {
    return filter == PUNA_FILTER_LANCZOS ? 3 : filter == PUNA_FILTER_BICUBIC ? 2 : 1;
}

static double weight_at(puna_filter filter, double distance) {
    const double x = fabs(distance);
    if (x >= radius_of(filter)) return 0;
    if (filter == PUNA_FILTER_LANCZOS) return sinc(x) * sinc(x / 3);
    if (filter == PUNA_FILTER_BILINEAR) return 1 - x;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2; /* Catmull-Rom */
}

/* One axis of the change of size. */
typedef struct {
    int32_t from, to;
    puna_filter filter;
} axis;

/* The source pixels along an axis that make one of the result. */
typedef struct {
    size_t first, count;
    double centre, stretch, total;
    const int16_t *weights;
    int fraction_bits;
} taps;

static double share_of(const axis *a, const taps *t, size_t k) {
    return weight_at(a->filter, ((double)(t->first + k) - t->centre + 0.5) / t->stretch) / t->total;
}

static taps taps_of(const axis *a, int32_t pixel) {
    if (a->from == a->to) return (taps){(size_t)pixel, 1, .centre = pixel + 0.5, .stretch = 1, .total = 1};
    const double step = (double)a->from / a->to;
    taps t = {.centre = (pixel + 0.5) * step, .stretch = fmax(step, 1), .total = 1};
    const double reach = radius_of(a->filter) * t.stretch;
    t.first = (size_t)fmax(t.centre - reach + 0.5, 0);
    t.count = (size_t)fmin(t.centre + reach + 0.5, a->from) - t.first;
    double total = 0;
    for (size_t k = 0; k < t.count; k++) total += share_of(a, &t, k);
    t.total = total;
    return t;
}

/* As many as the axis's largest weight leaves of 16 bits. */
static int fraction_bits_for(const axis *a) {
    double largest = 0;
    for (int32_t pixel = 0; pixel < a->to; pixel++) {
        const taps t = taps_of(a, pixel);
        for (size_t k = 0; k < t.count; k++) largest = fmax(largest, share_of(a, &t, k));
    }
    int bits = MOST_FRACTION_BITS;
    while (lround(ldexp(largest, bits)) > INT16_MAX) bits--;
    return bits;
}

/* For `count` pixels from `start`. NULL when out of memory. */
static const taps *plan_axis(puna_arena *arena, const axis *a, int32_t start, int32_t count) {
    const int bits = fraction_bits_for(a);
    taps *plan = puna_arena_alloc(arena, (size_t)count, sizeof *plan);
    for (int32_t i = 0; plan && i < count; i++) {
        taps *t = &plan[i];
        *t = taps_of(a, start + i);
        int16_t *weights = puna_arena_alloc(arena, t->count, sizeof *weights);
        if (!weights) return NULL;
        for (size_t k = 0; k < t->count; k++) weights[k] = (int16_t)lround(ldexp(share_of(a, t, k), bits));
        t->weights = weights;
        t->fraction_bits = bits;
    }
    return plan;
}

static uint8_t to_byte(int32_t sum, int fraction_bits) {
    const int32_t level = (PUNA_MAX(sum, 0) + (1 << fraction_bits) / 2) >> fraction_bits;
    return (uint8_t)PUNA_MIN(level, 255);
}

static void filter_across(const uint8_t *row, const taps *plan, int32_t count, uint8_t *out) {
    for (const taps *t = plan; t < plan + count; t++) {
        const uint8_t *pixel = row + t->first * 3;
        int32_t red = 0, green = 0, blue = 0;
        for (size_t k = 0; k < t->count; k++, pixel += 3) {
            red += pixel[0] * t->weights[k];
            green += pixel[1] * t->weights[k];
            blue += pixel[2] * t->weights[k];
        }
        *out++ = to_byte(red, t->fraction_bits);
        *out++ = to_byte(green, t->fraction_bits);
        *out++ = to_byte(blue, t->fraction_bits);
    }
}

static void filter_down(const uint8_t *rows, size_t length, const taps *t, int32_t *restrict sums, uint8_t *out) {
    memset(sums, 0, length * sizeof *sums);
    for (size_t k = 0; k < t->count; k++, rows += length)
        for (size_t i = 0; i < length; i++) sums[i] += rows[i] * t->weights[k];
    for (size_t i = 0; i < length; i++) out[i] = to_byte(sums[i], t->fraction_bits);
}

static puna_status resize_with(puna_arena *arena, const puna_image *image, const taps *across, const taps *down,
                               puna_image *out, puna_error *err) {
    const size_t length = (size_t)out->width * 3, top = down->first;
    const size_t n_rows = down[out->height - 1].first + down[out->height - 1].count - top;
    uint8_t *rows = puna_arena_alloc(arena, n_rows, length);
    int32_t *sums = puna_arena_alloc(arena, length, sizeof *sums);
    if (!rows || !sums) return puna_fail_memory(err);
    for (size_t y = 0; y < n_rows; y++)
        filter_across(image->rgb + (top + y) * (size_t)image->width * 3, across, out->width, rows + y * length);
    for (size_t y = 0; y < (size_t)out->height; y++)
        filter_down(rows + (down[y].first - top) * length, length, &down[y], sums, out->rgb + y * length);
    return PUNA_OK;
}

puna_status puna_image_resize(const puna_image *image, int32_t width, int32_t height, puna_filter filter,
                              puna_window window, puna_image *out, puna_error *err) {
    *out = (puna_image){0};
    if (PUNA_MAX(PUNA_MAX(image->width, image->height), PUNA_MAX(width, height)) > LONGEST_SIDE ||
        (int64_t)image->height * window.width > 2 * (int64_t)PUNA_MAX_IMAGE_PIXELS)
        return puna_fail(err, PUNA_ERR_LIMIT, "the image, of %d by %d pixels, is too narrow to resize; crop it",
                         image->width, image->height);
    PUNA_TRY(puna_image_create(window.width, window.height, out, err));
    puna_arena arena = {0};
    const taps *across = plan_axis(&arena, &(axis){image->width, width, filter}, window.left, window.width);
    const taps *down = plan_axis(&arena, &(axis){image->height, height, filter}, window.top, window.height);
    const puna_status status =
        across && down ? resize_with(&arena, image, across, down, out, err) : puna_fail_memory(err);
    puna_arena_free(&arena);
    if (status != PUNA_OK) puna_image_clear(out);
    return status;
}
