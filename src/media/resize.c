/* Antialiased resizing, across and then down. Models were trained on Pillow's results, which are rounded to bytes
 * between the passes and weighted in 22-bit fixed point; so are these. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "media/image.h"

enum { FRACTION_BITS = 22, ONE = 1 << FRACTION_BITS };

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

/* The source pixels along one axis that make one of the result. */
typedef struct {
    size_t first, count;
    const int32_t *weights;
} taps;

/* For pixels `start` to `start + count` of `to`. NULL when out of memory. */
static const taps *plan_axis(puna_arena *arena, int32_t from, int32_t to, int32_t start, int32_t count,
                             puna_filter filter) {
    const double step = (double)from / to, stretch = fmax(step, 1), reach = radius_of(filter) * stretch;
    taps *plan = puna_arena_alloc(arena, (size_t)count, sizeof *plan);
    for (int32_t i = 0; plan && i < count; i++) {
        const double centre = (start + i + 0.5) * step;
        const size_t first = (size_t)fmax(centre - reach + 0.5, 0), end = (size_t)fmin(centre + reach + 0.5, from);
        int32_t *weights = puna_arena_alloc(arena, end - first, sizeof *weights);
        if (!weights) return NULL;
        double sum = 0;
        for (size_t at = first; at < end; at++) sum += weight_at(filter, ((double)at + 0.5 - centre) / stretch);
        for (size_t at = first; at < end; at++)
            weights[at - first] = (int32_t)lround(weight_at(filter, ((double)at + 0.5 - centre) / stretch) / sum * ONE);
        plan[i] = (taps){first, end - first, weights};
    }
    return plan;
}

static uint8_t to_byte(int32_t sum) {
    const int32_t level = (sum + ONE / 2) / ONE;
    return (uint8_t)(level < 0 ? 0 : level > 255 ? 255 : level);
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
        *out++ = to_byte(red);
        *out++ = to_byte(green);
        *out++ = to_byte(blue);
    }
}

static void filter_down(const uint8_t *rows, size_t length, const taps *t, int32_t *restrict sums, uint8_t *out) {
    memset(sums, 0, length * sizeof *sums);
    for (size_t k = 0; k < t->count; k++, rows += length)
        for (size_t i = 0; i < length; i++) sums[i] += rows[i] * t->weights[k];
    for (size_t i = 0; i < length; i++) out[i] = to_byte(sums[i]);
}

static puna_status resize_with(puna_arena *arena, const puna_image *image, const taps *across, const taps *down,
                               puna_image *out, puna_error *err) {
    const size_t length = (size_t)out->width * 3, top = down->first;
    const size_t n_rows = down[out->height - 1].first + down[out->height - 1].count - top;
    if (n_rows > PUNA_MAX_IMAGE_PIXELS / (size_t)out->width)
        return puna_fail(err, PUNA_ERR_LIMIT, "the image, of %d by %d pixels, is too narrow to resize", image->width,
                         image->height);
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
    PUNA_TRY(puna_image_create(window.width, window.height, out, err));
    puna_arena arena = {0};
    const taps *across = plan_axis(&arena, image->width, width, window.left, window.width, filter);
    const taps *down = plan_axis(&arena, image->height, height, window.top, window.height, filter);
    const puna_status status = across && down ? resize_with(&arena, image, across, down, out, err) : puna_fail_memory(err);
    puna_arena_free(&arena);
    if (status != PUNA_OK) puna_image_clear(out);
    return status;
}
