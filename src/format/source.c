#include "format/source.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "format/gguf.h"
#include "format/safetensors.h"

static puna_status read_files(puna_source *source, const char *path, puna_error *err) {
    size_t length = strlen(path);
    source->is_folder = puna_path_kind_of(path) == PUNA_PATH_FOLDER;
    while (source->is_folder && length > 1 && puna_is_path_separator(path[length - 1])) length--;
    source->path = puna_arena_text(&source->arena, path, length);
    source->bands = puna_bands_create();
    if (!source->path || !source->bands) return puna_fail_memory(err);
    return source->is_folder ? puna_safetensors_read(source->path, &source->catalog, err)
                             : puna_gguf_read(source->path, &source->metadata, &source->catalog, err);
}

puna_status puna_source_open(const char *path, puna_source **out, puna_error *err) {
    *out = NULL;
    puna_source *source = puna_calloc(1, sizeof *source);
    const puna_status status = source ? read_files(source, path, err) : puna_fail_memory(err);
    if (status == PUNA_OK)
        *out = source;
    else
        puna_source_close(source);
    return status;
}

void puna_source_close(puna_source *source) {
    if (!source) return;
    puna_metadata_free(&source->metadata);
    puna_catalog_free(&source->catalog);
    puna_free(source->claims);
    puna_bands_free(source->bands);
    puna_arena_free(&source->arena);
    puna_free(source);
}

puna_status puna_source_add_vector(puna_source *source, const char *name, const float *values, size_t count,
                                   puna_error *err) {
    float *copy = puna_arena_alloc(&source->arena, count, sizeof *copy);
    if (!copy) return puna_fail_memory(err);
    const puna_stored vector = {.type = puna_type_of(PUNA_F32),
                                .type_name = "F32",
                                .dims = {count, 1, 1, 1},
                                .computed = memcpy(copy, values, count * sizeof *copy),
                                .bytes = count * sizeof *copy};
    return puna_catalog_add(&source->catalog, puna_str_of(name), vector, err);
}

/* ---- Names ---- */

typedef struct {
    char text[160];
} short_text;

/* The stored name that a recipe gives, or GGUF's if there is no recipe. */
static short_text spell(const puna_source *source, const puna_recipe *recipe, puna_tensor_name name, size_t expert) {
    short_text out;
    size_t at = 0;
    const char *pattern = recipe ? recipe->stored : name.layer == PUNA_NO_LAYER ? "" : "blk.#.";
    if (!recipe && *pattern && source->layer_prefix)
        at = (size_t)snprintf(out.text, sizeof out.text, "%s", source->layer_prefix);
    for (const char *c = pattern; *c; c++) {
        if (*c == '#' || *c == '*')
            at += (size_t)snprintf(out.text + at, sizeof out.text - at, "%d", *c == '#' ? name.layer : (int)expert);
        else
            out.text[at++] = *c;
    }
    snprintf(out.text + at, sizeof out.text - at, "%s%s%s", recipe ? "" : name.stem, *name.suffix ? "." : "",
             name.suffix);
    return out;
}

static puna_stored *find_spelling(const puna_source *source, const puna_recipe *recipe, const char *spelling) {
    puna_stored *stored = puna_catalog_find(&source->catalog, spelling);
    if (stored || !recipe) return stored;
    char nested[sizeof(short_text) + 32];
    snprintf(nested, sizeof nested, "language_model.%s", spelling);
    stored = puna_catalog_find(&source->catalog, nested);
    if (stored || !strchr(recipe->stored, '.')) return stored;
    const char *rest = strchr(spelling, '.') + 1;
    static const char *const modules[] = {"language_model", "text_model"};
    for (size_t i = 0; !stored && i < PUNA_COUNT(modules); i++) {
        snprintf(nested, sizeof nested, "%.*s%s.%s", (int)(rest - spelling), spelling, modules[i], rest);
        stored = puna_catalog_find(&source->catalog, nested);
    }
    return stored ? stored : puna_catalog_find(&source->catalog, rest);
}

static bool is_bias(puna_tensor_name name) { return strcmp(name.suffix, "bias") == 0; }

static puna_stored *find_piece(const puna_source *source, const puna_recipe *recipe, puna_tensor_name name,
                               size_t expert) {
    short_text spelling = spell(source, recipe, name, expert);
    puna_stored *stored = find_spelling(source, recipe, spelling.text);
    if (stored || !recipe || !*name.suffix || !strchr(recipe->stored, '.')) return stored;
    if (!is_bias(name) && strcmp(name.suffix, "weight") != 0) return NULL;
    if (puna_str_ends(puna_str_of(recipe->stored), ".LayerNorm")) { /* the first BERTs use TensorFlow's names */
        name.suffix = is_bias(name) ? "beta" : "gamma";
        return find_spelling(source, recipe, spell(source, recipe, name, expert).text);
    }
    *strrchr(spelling.text, '.') = is_bias(name) ? '_' : '\0'; /* a bare parameter */
    return find_spelling(source, recipe, spelling.text);
}

/* The first recipe that finds the tensor, else the first that would. NULL means GGUF's own name. */
static const puna_recipe *recipe_for(const puna_source *source, puna_tensor_name name) {
    const puna_recipe *first = NULL;
    for (int list = 0; list < PUNA_RECIPE_LISTS; list++) {
        for (const puna_recipe *recipe = source->recipes[list]; recipe && recipe->stored; recipe++) {
            if (!recipe->name || strcmp(recipe->name, name.stem) != 0) continue;
            if (find_piece(source, recipe, name, 0)) return recipe;
            if (!first) first = recipe;
        }
    }
    return first;
}

static puna_stored *find(const puna_source *source, puna_tensor_name name) {
    return find_piece(source, recipe_for(source, name), name, 0);
}

bool puna_source_has(const puna_source *source, puna_tensor_name name) {
    const puna_stored *stored = find(source, name);
    return stored && !stored->claimed;
}

puna_status puna_source_skip_copy(puna_source *source, puna_tensor_name copy, puna_tensor_name original,
                                  puna_error *err) {
    puna_stored *a = find(source, copy);
    const puna_stored *b = find(source, original);
    if (!a || !b || a->type != b->type || a->bytes != b->bytes || a->scales || b->scales) return PUNA_OK;
    char ours[16384], theirs[sizeof ours];
    for (uint64_t at = 0; at < a->bytes; at += sizeof ours) {
        const size_t length = PUNA_MIN(sizeof ours, a->bytes - at);
        PUNA_TRY(puna_file_read(a->file, a->offset + at, ours, length, err));
        PUNA_TRY(puna_file_read(b->file, b->offset + at, theirs, length, err));
        if (memcmp(ours, theirs, length) != 0) return PUNA_OK;
    }
    a->claimed = true;
    return PUNA_OK;
}

/* ---- Claiming ---- */

/* Slowest first, as PyTorch prints them. */
static short_text describe_dims(const uint64_t dims[PUNA_MAX_RANK]) {
    short_text out;
    int rank = PUNA_MAX_RANK;
    while (rank > 1 && dims[rank - 1] == 1) rank--;
    for (size_t at = 0; rank-- > 0;)
        at += (size_t)snprintf(out.text + at, sizeof out.text - at, "%" PRIu64 "%s", dims[rank], rank ? " x " : "");
    return out;
}

static const char *settings_of(const puna_source *source) {
    return source->is_folder ? "config.json" : "the file's header";
}

/* Dimensions of one count for nothing, and neighbouring dimensions may be stored as one. */
static bool has_shape(const puna_stored *piece, const uint64_t dims[PUNA_MAX_RANK]) {
    uint64_t stored = 1, wanted = 1;
    int next = 0;
    for (int i = 0; i < PUNA_MAX_RANK; i++) {
        stored *= piece->dims[i];
        while (wanted < stored && next < PUNA_MAX_RANK && dims[next] <= PUNA_MAX_FILE_BYTES / PUNA_MAX(wanted, 1))
            wanted *= dims[next++];
        if (wanted != stored) return false;
    }
    while (next < PUNA_MAX_RANK && dims[next] == 1) next++;
    return next == PUNA_MAX_RANK;
}

static puna_status check_piece(const puna_source *source, const puna_view *view, const puna_stored *piece,
                               puna_error *err) {
    if (!piece->type || (piece->type->type == PUNA_I32 && !view->may_hold_integers))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                         "tensor '%s' has the type %.40s, which is not implemented; use F32, F16, BF16 or FP8 weights",
                         piece->name, piece->type_name);
    if (piece->type != view->pieces[0]->type)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "tensors '%s' and '%s' differ in type; save the model in one type",
                         view->pieces[0]->name, piece->name);
    uint64_t dims[PUNA_MAX_RANK];
    puna_view_stored_dims(view, dims);
    if (!has_shape(piece, dims) || view->layout.stored_cols % piece->type->block_weights)
        return puna_fail(err, PUNA_ERR_FORMAT, "tensor '%s' is %s, but %s calls for %s; download the model again",
                         piece->name, describe_dims(piece->dims).text, settings_of(source), describe_dims(dims).text);
    return PUNA_OK;
}

static puna_status find_pieces(puna_source *source, const puna_recipe *recipe, puna_tensor_name name, puna_view *view,
                               puna_error *err) {
    view->n_pieces = recipe && strchr(recipe->stored, '*') ? view->tensor.count : 1;
    view->pieces = puna_arena_alloc(&source->arena, view->n_pieces, sizeof *view->pieces);
    if (!view->pieces) return puna_fail_memory(err);
    for (size_t i = 0; i < view->n_pieces; i++) view->pieces[i] = find_piece(source, recipe, name, i);
    return PUNA_OK;
}

/* Finds and checks the pieces of a view whose sizes and layout are set. */
static puna_status claim_pieces(puna_source *source, const puna_recipe *recipe, puna_tensor_name name, puna_view *view,
                                puna_error *err) {
    PUNA_TRY(find_pieces(source, recipe, name, view, err));
    for (size_t i = 0; i < view->n_pieces; i++) {
        puna_stored *piece = (puna_stored *)view->pieces[i];
        if (!piece)
            return puna_fail(err, PUNA_ERR_FORMAT,
                             "tensor '%s' is missing, though %s calls for it; download the model again",
                             spell(source, recipe, name, i).text, settings_of(source));
        piece->claimed = true;
        /* Blocks run along a row, so a model that has them is stored the right way round. */
        if (piece->encoding == PUNA_ENCODING_MXFP4) view->bands = NULL;
        PUNA_TRY(check_piece(source, view, piece, err));
    }
    return PUNA_OK;
}

/* The elements of a vector are laid out as rows, and then read as the columns of one row. */
static puna_status lay_out(puna_source *source, const puna_recipe *recipe, puna_tensor_name name, bool is_vector,
                           puna_view *view, puna_error *err) {
    const unsigned steps = recipe ? recipe->steps : 0;
    puna_arrangement *layout = &view->layout;
    *layout = (puna_arrangement){.rows = is_vector ? view->tensor.cols : view->tensor.rows,
                                 .cols = is_vector ? 1 : view->tensor.cols,
                                 .layer = name.layer,
                                 .is_bias = is_bias(name),
                                 .metadata = &source->metadata};
    PUNA_TRY(
        puna_arrangement_make(layout, steps, source->head_size, recipe ? recipe->arrange : NULL, &source->arena, err));
    view->bands = steps & PUNA_TRANSPOSE && !is_vector ? source->bands : NULL;
    if (!is_vector) return PUNA_OK;
    layout->stored_cols = layout->stored_rows;
    layout->col_from = layout->row_from;
    layout->stored_rows = 1;
    layout->row_from = NULL;
    return PUNA_OK;
}

puna_status puna_source_locate(puna_source *source, puna_tensor_name name, const puna_tensor *shape, puna_view *view,
                               puna_error *err) {
    const puna_recipe *recipe = recipe_for(source, name);
    *view = (puna_view){.tensor = *shape};
    PUNA_TRY(lay_out(source, recipe, name, false, view, err));
    return find_pieces(source, recipe, name, view, err);
}

typedef enum { MATRICES, VECTORS, TABLE } claim_kind;

/* Leaves the view's type to be set. Several vectors are the rows of a table to GGUF. */
static puna_status claim(puna_source *source, puna_tensor_name name, const puna_tensor *shape, claim_kind kind,
                         puna_view **out, puna_error *err) {
    const puna_recipe *recipe = recipe_for(source, name);
    const bool is_vector = kind == VECTORS;
    const short_text canonical = spell(source, NULL, name, 0);
    puna_view *view = *out = puna_arena_alloc(&source->arena, 1, sizeof *view);
    const char *own_name = puna_arena_text(&source->arena, canonical.text, strlen(canonical.text));
    if (!view || !own_name || !PUNA_RESERVE(source->claims, source->claim_capacity, source->n_claims + 1))
        return puna_fail_memory(err);
    *view = (puna_view){.tensor = {.name = own_name, .cols = shape->cols, .rows = shape->rows, .count = shape->count},
                        .dims = {shape->cols, is_vector ? shape->count : shape->rows, is_vector ? 1 : shape->count, 1}};
    view->may_hold_integers = kind == TABLE && !(recipe && (recipe->steps || recipe->arrange));
    PUNA_TRY(lay_out(source, recipe, name, is_vector, view, err));
    PUNA_TRY(claim_pieces(source, recipe, name, view, err));
    source->claims[source->n_claims++] = view;
    return PUNA_OK;
}

puna_status puna_source_matrix(puna_source *source, puna_tensor_name name, const puna_tensor *shape,
                               const puna_type_info *type, const puna_tensor **out, puna_error *err) {
    puna_view *view;
    PUNA_TRY(claim(source, name, shape, MATRICES, &view, err));
    /* Other blocks could only lose what MXFP4 holds. */
    const bool keeps_type = !type || (view->pieces[0]->encoding == PUNA_ENCODING_MXFP4 && type->block_weights > 1);
    view->tensor.type = (keeps_type ? puna_view_exact_type(view) : puna_type_for_width(type, shape->cols))->type;
    puna_view_finish(view);
    *out = &view->tensor;
    return PUNA_OK;
}

puna_status puna_source_kernel(puna_source *source, puna_tensor_name name, const uint64_t dims[PUNA_MAX_RANK],
                               size_t rows, const puna_type_info *type, const puna_tensor **out, puna_error *err) {
    puna_stored *stored = find(source, name);
    if (stored) { /* the dimensions within a row become one */
        uint64_t *own = stored->dims;
        const uint64_t weights = own[0] * own[1] * own[2] * own[3];
        if (rows > 1 && weights % rows == 0) own[0] = weights / rows, own[1] = rows, own[2] = own[3] = 1;
    }
    const puna_tensor shape = {.cols = dims[0] * dims[1] * dims[2] * dims[3] / rows, .rows = rows, .count = 1};
    PUNA_TRY(puna_source_matrix(source, name, &shape, type, out, err));
    puna_view *view = (puna_view *)(*out)->origin;
    memcpy(view->dims, dims, sizeof view->dims);
    return PUNA_OK;
}

puna_status puna_source_table(puna_source *source, puna_tensor_name name, size_t rows, size_t cols, float *into,
                              puna_error *err) {
    const bool is_vector = rows == 1 || is_bias(name);
    const puna_tensor shape = {.cols = cols, .rows = is_vector ? 1 : rows, .count = is_vector ? rows : 1};
    puna_view *view;
    PUNA_TRY(claim(source, name, &shape, is_vector ? VECTORS : TABLE, &view, err));
    view->tensor.type = PUNA_F32;
    puna_view_finish(view);
    return view->tensor.read(&view->tensor, (puna_slice){.rows = rows, .cols = cols}, into, err);
}

puna_status puna_source_vector(puna_source *source, puna_tensor_name name, size_t count, float *into, puna_error *err) {
    return puna_source_table(source, name, 1, count, into, err);
}

static bool passes_over(const char *pattern, const char *name) {
    return puna_str_ends(puna_str_of(pattern), ".") ? strstr(name, pattern) != NULL
                                                    : puna_str_ends(puna_str_of(name), pattern);
}

static bool is_passed_over(const puna_source *source, const char *stored_name) {
    for (int list = 0; list < PUNA_RECIPE_LISTS; list++)
        for (const puna_recipe *recipe = source->recipes[list]; recipe && recipe->stored; recipe++)
            if (!recipe->name && passes_over(recipe->stored, stored_name)) return true;
    return false;
}

puna_status puna_source_check_all_claimed(const puna_source *source, puna_error *err) {
    for (size_t i = 0; i < source->catalog.n_tensors; i++) {
        const puna_stored *stored = &source->catalog.tensors[i];
        if (!stored->claimed && !is_passed_over(source, stored->name))
            return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                             "tensor '%s' has no place in the model that %s describes; "
                             "download the model again, unless it is a variant that is not implemented",
                             stored->name, settings_of(source));
    }
    return PUNA_OK;
}
