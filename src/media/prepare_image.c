/* Sizes are worked out in doubles, in the order of transformers' arithmetic, so that they round alike. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "media/prepare.h"

typedef struct {
    int32_t width, height;
} extent;

typedef struct {
    const puna_media_spec *spec;
    const puna_image *image;
    puna_filter filter;
    int32_t cell; /* the side, in pixels, of what gives one embedding */
    puna_attachment *out;
    puna_error *err;
} work;

static puna_window all_of(extent size) { return (puna_window){0, 0, size.width, size.height}; }

static puna_status resize(const work *w, const puna_image *image, extent size, puna_image *out) {
    return puna_image_resize(image, size.width, size.height, w->filter, all_of(size), out, w->err);
}

/* NULL when out of memory. */
static puna_media_item *make_item(const work *w, const puna_image *image, puna_window part) {
    puna_media_item *item = puna_media_item_create(PUNA_MEDIA_IMAGE, part.width, part.height);
    if (!item) return NULL;
    float *value = item->values;
    for (size_t c = 0; c < 3; c++) {
        float of_level[256];
        for (int i = 0; i < 256; i++) of_level[i] = ((float)(i / 255.0) - w->spec->mean[c]) / w->spec->deviation[c];
        for (int32_t y = part.top; y < part.top + part.height; y++) {
            const uint8_t *row = image->rgb + ((size_t)y * (size_t)image->width + (size_t)part.left) * 3;
            for (size_t x = 0; x < (size_t)part.width; x++) *value++ = of_level[row[x * 3 + c]];
        }
    }
    puna_media_item_seal(item, part.width / w->cell, part.height / w->cell);
    return item;
}

/* `row_break`, unless NULL, goes between the rows of its embeddings. */
static puna_status add_part(const work *w, const puna_image *image, puna_window part, const char *row_break) {
    puna_media_item *item = make_item(w, image, part);
    if (!item) return puna_fail_memory(w->err);
    const int32_t all = puna_media_item_tokens(item), run = row_break ? item->columns : all;
    puna_status status = PUNA_OK;
    for (int32_t first = 0; status == PUNA_OK && first < all; first += run) {
        if (first > 0) puna_buf_add_text(&w->out->text, row_break);
        status = puna_attachment_add(w->out, item, first, run, w->err);
    }
    puna_media_item_release(item);
    return status;
}

static puna_status add_window(const work *w, const puna_image *image, extent size, puna_window window,
                              const char *row_break) {
    if (size.width == image->width && size.height == image->height) return add_part(w, image, window, row_break);
    puna_image resized;
    PUNA_TRY(puna_image_resize(image, size.width, size.height, w->filter, window, &resized, w->err));
    const puna_status status = add_part(w, &resized, all_of((extent){window.width, window.height}), row_break);
    puna_image_clear(&resized);
    return status;
}

/* A short side of less than a cell is rounded up, which must not take the item past the encoder's limit. */
static puna_status add_cells(const work *w, double columns, double rows, const char *row_break) {
    const double most = w->spec->max_tokens;
    columns = fmax(columns, 1);
    rows = fmax(rows, 1);
    while (columns * rows > most) {
        double *longer = columns > rows ? &columns : &rows;
        *longer = fmax(floor(most / fmin(columns, rows)), 1);
    }
    const extent size = {(int32_t)columns * w->cell, (int32_t)rows * w->cell};
    return add_window(w, w->image, size, all_of(size), row_break);
}

static puna_status add_square(const work *w, const puna_image *image) {
    const extent size = {w->spec->image_size, w->spec->image_size};
    return add_window(w, image, size, all_of(size), NULL);
}

/* ---- The families ---- */

static puna_status prepare_qwen(const work *w) {
    enum { MOST_RATIO = 200 };
    const double width = w->image->width, height = w->image->height, cell = w->cell;
    const double least = w->spec->min_tokens, most = w->spec->max_tokens;
    if (fmax(width, height) / fmin(width, height) > MOST_RATIO)
        return puna_fail(w->err, PUNA_ERR_LIMIT,
                         "the image has %d by %d pixels, and the model takes none that is over %d times as long as it "
                         "is wide; crop it",
                         w->image->width, w->image->height, MOST_RATIO);
    const double columns = nearbyint(width / cell), rows = nearbyint(height / cell); /* halves go to even */
    if (columns * rows > most) {
        const double shrink = sqrt(height * width / (most * cell * cell));
        return add_cells(w, floor(width / shrink / cell), floor(height / shrink / cell), NULL);
    }
    if (columns * rows >= least) return add_cells(w, columns, rows, NULL);
    const double grow = sqrt(least * cell * cell / (height * width));
    return add_cells(w, ceil(width * grow / cell), ceil(height * grow / cell), NULL);
}

static puna_status prepare_gemma3(const work *w) {
    puna_buf_add_text(&w->out->text, "\n\n<start_of_image>");
    PUNA_TRY(add_square(w, w->image));
    puna_buf_add_text(&w->out->text, "<end_of_image>\n\n");
    return PUNA_OK;
}

/* Every image is scaled to fill the budget of tokens. */
static puna_status prepare_gemma4(const work *w) {
    const double width = w->image->width, height = w->image->height, cell = w->cell;
    const double scale = sqrt(w->spec->max_tokens * cell * cell / (height * width));
    double columns = floor(scale * width / cell), rows = floor(scale * height / cell);
    if (rows == 0)
        columns = floor(width / height);
    else if (columns == 0)
        rows = floor(height / width);
    puna_buf_add_text(&w->out->text, "<|image>");
    PUNA_TRY(add_cells(w, columns, rows, NULL));
    puna_buf_add_text(&w->out->text, "<image|>");
    return PUNA_OK;
}

static puna_status prepare_pixtral(const work *w) {
    const double width = w->image->width, height = w->image->height, longer = fmax(width, height);
    double edge = w->spec->longest_edge > 0 ? fmin(w->spec->longest_edge, longer) : longer, columns, rows;
    for (;;) {
        const double shrink = longer / edge;
        columns = ceil(fmax(floor(width / shrink), 1) / w->cell);
        rows = ceil(fmax(floor(height / shrink), 1) / w->cell);
        if (columns * rows <= w->spec->max_tokens) break;
        edge = fmin(fmax(columns, rows) - 1, w->spec->max_tokens) * w->cell;
    }
    PUNA_TRY(add_cells(w, columns, rows, "[IMG_BREAK]"));
    puna_buf_add_text(&w->out->text, "[IMG_END]");
    return PUNA_OK;
}

/* The short side is fitted, and the middle of the long one kept. */
static puna_status prepare_llava(const work *w) {
    const int32_t side = w->spec->image_size, width = w->image->width, height = w->image->height;
    const int32_t longer = (int32_t)fmin(side * fmax(width, height) / fmin(width, height), INT32_MAX);
    const extent size = width > height ? (extent){longer, side} : (extent){side, longer};
    return add_window(w, w->image, size, (puna_window){(size.width - side) / 2, (size.height - side) / 2, side, side},
                      NULL);
}

/* The same shape with another longer side; the shorter is rounded down, and then up to a multiple. */
static extent with_longer_side(extent size, int32_t side, int32_t multiple) {
    const double ratio = (double)size.width / size.height;
    const int32_t cut = (int32_t)(size.width >= size.height ? side / ratio : side * ratio);
    const int32_t shorter = PUNA_MAX(PUNA_ROUND_UP(cut, multiple), 1);
    return size.width >= size.height ? (extent){side, shorter} : (extent){shorter, side};
}

static puna_status add_tiles(const work *w, const puna_image *image) {
    const int32_t tile = w->spec->image_size, columns = image->width / tile, rows = image->height / tile;
    puna_buf *text = &w->out->text;
    for (int32_t row = 0; columns * rows > 1 && row < rows; row++) {
        for (int32_t column = 0; column < columns; column++) {
            puna_buf_printf(text, "<fake_token_around_image><row_%d_col_%d>", row + 1, column + 1);
            PUNA_TRY(add_part(w, image, (puna_window){column * tile, row * tile, tile, tile}, NULL));
        }
        puna_buf_add_text(text, row + 1 < rows ? "\n" : "\n\n");
    }
    return PUNA_OK;
}

static puna_status add_overview(const work *w, const puna_image *image) {
    puna_buf_add_text(&w->out->text, "<fake_token_around_image><global-img>");
    PUNA_TRY(add_square(w, image));
    puna_buf_add_text(&w->out->text, "<fake_token_around_image>");
    return PUNA_OK;
}

/* The image is scaled, stretched to whole tiles, and shown tile by tile and then whole. */
static puna_status prepare_smolvlm(const work *w) {
    enum { LONGEST = 4096 };
    const int32_t tile = w->spec->image_size, edge = w->spec->longest_edge;
    if (edge == 0) return add_overview(w, w->image);
    extent size = with_longer_side((extent){w->image->width, w->image->height}, edge, 2);
    if (PUNA_MAX(size.width, size.height) > LONGEST) size = with_longer_side(size, LONGEST, 1);
    extent tiled_size = with_longer_side(size, PUNA_ROUND_UP(PUNA_MAX(size.width, size.height), tile), tile);
    tiled_size = (extent){PUNA_MAX(tiled_size.width, tile), PUNA_MAX(tiled_size.height, tile)};
    puna_image scaled, tiled;
    PUNA_TRY(resize(w, w->image, size, &scaled));
    puna_status status = resize(w, &scaled, tiled_size, &tiled);
    puna_image_clear(&scaled);
    if (status == PUNA_OK) status = add_tiles(w, &tiled);
    if (status == PUNA_OK) status = add_overview(w, &tiled);
    puna_image_clear(&tiled);
    return status;
}

#define QWEN \
    prepare_qwen, PUNA_FILTER_BICUBIC, { "<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>" }

static const struct {
    const char *projector;
    puna_status (*prepare)(const work *w);
    puna_filter filter;
    puna_media_notation notation;
} families[] = {
    {"qwen2vl_merger", QWEN},
    {"qwen2.5vl_merger", QWEN},
    {"qwen3vl_merger", QWEN},
    {"gemma3", prepare_gemma3, PUNA_FILTER_BILINEAR, {"<start_of_image>", "", "", "<image_soft_token>"}},
    {"gemma4v", prepare_gemma4, PUNA_FILTER_BICUBIC, {"<|image|>", "", "", "<|image|>"}},
    {"idefics3", prepare_smolvlm, PUNA_FILTER_LANCZOS, {"<image>", "", "", "<image>"}},
    {"pixtral", prepare_pixtral, PUNA_FILTER_BICUBIC, {"[IMG]", "", "", "[IMG]"}},
    {"mlp", prepare_llava, PUNA_FILTER_BICUBIC, {"<image>", "", "\n", "<image>"}},
};

puna_status puna_prepare_image(const puna_media_spec *spec, const puna_image *image, puna_attachment *out,
                               puna_error *err) {
    for (size_t i = 0; i < PUNA_COUNT(families); i++) {
        if (strcmp(spec->projector, families[i].projector) != 0) continue;
        out->kind = PUNA_MEDIA_IMAGE;
        out->notation = &families[i].notation;
        const work w = {spec, image, families[i].filter, spec->patch_size * PUNA_MAX(spec->merge, 1), out, err};
        PUNA_TRY(families[i].prepare(&w));
        return out->text.failed ? puna_fail_memory(err) : PUNA_OK;
    }
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "images cannot be prepared for the projector '%s'", spec->projector);
}
