/* Checks the CPU's panels and products against each type's decoder, on blocks of random bytes. */
#include <math.h>
#include <string.h>

#include "backend/cpu/kernels.h"
#include "base/processor.h"
#include "base/system.h"
#include "support/test.h"

enum {
    COLS = 256,
    PANELS = 5, /* four streams, and one left over */
    ROWS = PANELS * PANEL_ROWS,
    MOST_TOKENS = COLS,
    ROW_BYTES = COLS * sizeof(float),
};

static struct {
    _Alignas(LINE_BYTES) uint8_t packed[ROWS * ROW_BYTES];
    uint8_t expanded[PANEL_ROWS * ROW_BYTES], inputs[MOST_TOKENS][ROW_BYTES];
    float out[MOST_TOKENS][ROWS], weights[ROWS][COLS];
    unsigned features;
    puna_kernels kernels;
    const puna_type_info *type;
    uint64_t random;
} rig;

static uint8_t random_byte(void) {
    rig.random = rig.random * 6364136223846793005u + 1442695040888963407u;
    return (uint8_t)(rig.random >> 56);
}

/* Infinite if any is NaN. */
static float largest_of(const float *x, size_t n) {
    float largest = 0;
    for (size_t i = 0; i < n; i++) largest = fmaxf(largest, isnan(x[i]) ? INFINITY : fabsf(x[i]));
    return largest;
}

static void make_weights(void) {
    static uint8_t rows[ROWS * ROW_BYTES];
    const puna_type_info *type = rig.type;
    for (size_t b = 0; b < ROWS * COLS / type->block_weights; b++) {
        uint8_t *block = rows + b * type->block_bytes;
        float *weights = rig.weights[b * type->block_weights / COLS] + b * type->block_weights % COLS;
        do {
            for (size_t i = 0; i < type->block_bytes; i++) block[i] = random_byte();
            type->decode(weights, block, type->block_weights);
        } while (largest_of(weights, type->block_weights) > 1e25f);
    }
    for (size_t p = 0; p < PANELS; p++)
        puna_pack_panel(type->type, rig.packed + p * puna_panel_bytes(type->type, COLS),
                        rows + p * PANEL_ROWS * puna_row_bytes(type->type, COLS), PANEL_ROWS, COLS);
}

static void set_token(size_t token, const float *x) {
    if (rig.type->block_weights == 1)
        memcpy(rig.inputs[token], x, ROW_BYTES);
    else
        rig.kernels.quantize(rig.type->type, rig.inputs[token], x, COLS);
}

static void expand_panel(size_t panel) {
    const puna_type type = rig.type->type;
    const puna_piece piece = {type, rig.packed + panel * puna_panel_bytes(type, COLS), &rig.kernels.tables, COLS};
    rig.kernels.types[type].expand(rig.expanded, &piece);
}

typedef enum { EXPANDED, PACKED, IN_BULK, WAYS } way;

/* False if the table has no such kernel. */
static bool multiply(size_t tokens, way how) {
    const puna_type type = rig.type->type;
    const puna_form_id form = puna_layout_of(type)->form;
    if (how == PACKED && tokens > rig.kernels.types[type].packed_tokens) return false;
    if (how == IN_BULK && !rig.kernels.multiply_many[form]) return false;
    const bool packed = how != EXPANDED;
    const uint8_t *inputs[MOST_TOKENS];
    for (size_t t = 0; t < tokens; t++) inputs[t] = rig.inputs[t];
    memset(rig.out, 0, tokens * sizeof *rig.out);
    puna_panel_product product = {.weights = packed ? rig.packed : rig.expanded,
                                  .tables = &rig.kernels.tables,
                                  .panels = packed ? PANELS : 1,
                                  .cols = COLS,
                                  .inputs = inputs,
                                  .tokens = tokens,
                                  .out = rig.out[0],
                                  .out_stride = ROWS};
    if (how == PACKED) rig.kernels.types[type].multiply_packed(&product);
    if (how == IN_BULK) {
        uint8_t *scratch = puna_pages_alloc(rig.kernels.scratch_bytes, false);
        rig.kernels.multiply_many[form](&rig.kernels, type, &product, scratch);
        puna_pages_free(scratch, rig.kernels.scratch_bytes);
    }
    for (size_t p = 0; how == EXPANDED && p < PANELS; p++, product.out += PANEL_ROWS) {
        expand_panel(p);
        rig.kernels.multiply[form](&product);
    }
    return true;
}

static void with_each_type(unsigned features, void (*check)(void)) {
    if (!puna_cpu_enable(features)) return;
    rig.features = features;
    size_t count;
    const puna_type_info *types = puna_types(&count);
    for (rig.type = types; rig.type < types + count; rig.type++) {
        rig.kernels = puna_kernels_select(features);
        make_weights();
        check();
    }
}

static void at_each_level(void (*check)(void)) {
    static const unsigned additions[] = {0, PUNA_CPU_AVX_VNNI, PUNA_CPU_AVX512, PUNA_CPU_AVX512 | PUNA_CPU_AMX};
    with_each_type(0, check);
    for (size_t i = 0; i < PUNA_COUNT(additions); i++) with_each_type(PUNA_CPU_AVX2 | additions[i], check);
    with_each_type(PUNA_CPU_NEON, check);
    with_each_type(PUNA_CPU_NEON | PUNA_CPU_DOTPROD, check);
    with_each_type(PUNA_CPU_NEON | PUNA_CPU_DOTPROD | PUNA_CPU_I8MM, check);
}

/* Token t is zero but in column t, so the products are the weights. */
static void check_weights(void) {
    for (size_t t = 0; t < COLS; t++) {
        float x[COLS] = {0};
        x[t] = 127;
        set_token(t, x);
    }
    multiply(COLS, EXPANDED);
    const size_t together = puna_form_for(rig.type->type)->offsets ? rig.type->block_weights : 1;
    for (size_t row = 0; row < ROWS; row++)
        for (size_t first = 0; first < COLS; first += together) {
            const float *want = rig.weights[row];
            const double tolerance = 1e-6 * largest_of(want + first, together) + 1e-41;
            for (size_t col = first; col < first + together; col++)
                if (!(fabs(rig.out[col][row] / 127.0 - want[col]) <= tolerance))
                    fail_msg("%s row %zu column %zu: %g, not %g", rig.type->name, row, col, rig.out[col][row] / 127.0,
                             want[col]);
        }
}

TEST(panels_hold_the_weights_of_the_file) { at_each_level(check_weights); }

/* The levels above AVX2, or above NEON, must give its bits, since they keep some of its kernels. */
static void check_same_bits(void) {
    enum { TOKENS = 50 };
    static float want[TOKENS][ROWS];
    for (size_t t = 0; t < TOKENS; t++) {
        float x[COLS];
        for (size_t i = 0; i < COLS; i++) x[i] = (float)(random_byte() - 128) / 37;
        set_token(t, x);
    }
    rig.kernels = puna_kernels_select(rig.features & (PUNA_CPU_AVX2 | PUNA_CPU_NEON));
    multiply(TOKENS, EXPANDED);
    memcpy(want, rig.out, sizeof want);
    rig.kernels = puna_kernels_select(rig.features);
    for (size_t tokens = 1; tokens <= TOKENS; tokens += tokens < 17 ? 1 : 11)
        for (way how = 0; how < WAYS; how++)
            if (multiply(tokens, how) && memcmp((void *)rig.out, (void *)want, tokens * sizeof *want) != 0)
                fail_msg("%s differs with features %u, %zu tokens, way %d", rig.type->name, rig.features, tokens, how);
}

TEST(every_token_count_gives_the_same_bits) { at_each_level(check_same_bits); }

/* Reads the portable table's bytes, which are signed. Two of them, times 127, go into each 16-bit sum at each step. */
static void check_runs(void) {
    const puna_form *form = puna_form_for(rig.type->type);
    if (form->shape != PUNA_SHAPE_BYTE) return;
    const int zero = puna_layout_of(rig.type->type)->zero, most = INT16_MAX / (2 * INT8_MAX);
    expand_panel(0);
    for (size_t i = 0; i < (size_t)(COLS / form->block_cols) * puna_expanded_bytes(form); i++) {
        if (i % puna_expanded_bytes(form) < (size_t)puna_header_lines(form) * LINE_BYTES) continue;
        const int weight = (rig.expanded[i] ^ 128) - 128;
        assert_in_range(weight + zero, 0, most);
        assert_in_range(PUNA_MAX(weight, -weight) * form->run_steps, 0, most);
    }
}

TEST(no_run_can_overflow) { with_each_type(0, check_runs); }

TEST(panels_are_about_as_large_as_the_file) {
    size_t count;
    const puna_type_info *types = puna_types(&count);
    for (const puna_type_info *type = types; type < types + count; type++) {
        const size_t file = PANEL_ROWS * puna_row_bytes(type->type, COLS);
        const size_t eighths_of_a_bit = type->type == PUNA_TQ1_0 ? 3 : 1;
        assert_in_range(puna_panel_bytes(type->type, COLS), file, file + eighths_of_a_bit * PANEL_ROWS * COLS / 64);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(panels_hold_the_weights_of_the_file),
        cmocka_unit_test(every_token_count_gives_the_same_bits),
        cmocka_unit_test(no_run_can_overflow),
        cmocka_unit_test(panels_are_about_as_large_as_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
