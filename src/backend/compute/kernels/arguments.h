/* What the host gives each kernel. This is read as C, GLSL and OpenCL C, so a struct has addresses and then 4-byte
 * fields, in at most 120 bytes. A zero address is an absent array. Strides count floats unless named bytes. */

/* A group is 32 weights of a row, or the 32 activations that they meet. */
#define GROUP 32

/* Byte offsets in `tables`. A codeword has a byte for each weight. The last table gives a byte's two IQ4 values. */
#define TABLE_IQ1 0
#define TABLE_IQ2_XXS 16384
#define TABLE_IQ2_XS 18432
#define TABLE_IQ2_S 22528
#define TABLE_IQ3_XXS 30720
#define TABLE_IQ3_S 31744
#define TABLE_IQ4 33792
#define TABLE_BYTES 34816

/* In 4-byte words: puna_packed_run, puna_packed_pick and puna_candidates. */
#define RUN_WORDS 11
#define PICK_WORDS 7
#define CANDIDATES_WORDS 258

STRUCT(norm_args) {
    address gain, bias;
    int kind;
    float eps;
};

/* Adds to `y`, unless `is_first`, the row of a table that each token's id names. */
STRUCT(embed_args) {
    address table, tables, ids, embeddings, y;
    int id_stride, width, row_bytes, is_first;
    float scale;
};

/* Over `count` columns from `first` on, in groups of `size`. A block takes one group; the first also copies the rest.
 */
STRUCT(norm_columns_args) {
    norm_args norm;
    address x, y, residual;
    int width, first, count, size;
};

/* `picked` lists the rows of `x` to take. Only `count` columns of `y` from `first` on get more than the residual. */
STRUCT(elementwise_args) {
    address x, second, residual, picked, y;
    int x_stride, second_stride, y_stride, width, first, count, spread, act;
    float in_scale, scale, least, most;
};

STRUCT(gate_args) {
    address x, residual, y;
    int size, act;
    float limit;
};

/* Norms rows and rounds them for a product.
 * For few rows, each becomes FEW_PIECES arrays that have 16 bytes for each group: the high bytes of 16-bit integers;
 * their scale and the sums of the group's halves; the low bytes; and the floats themselves. Tiles of bytes need only
 * the first BYTE_PIECES. For other tiles, each becomes F16 numbers, and then 16 bytes that start with their unit. */
#define FEW_PIECES 13
#define BYTE_PIECES 3
STRUCT(prepare_args) {
    norm_args norm;
    address x, y;
    int x_stride, width;
};

/* An item is a row of `y`. It is the product of prepared row item / items_per_x with a matrix, which is: */
#define ONE_MATRIX 0
#define MATRIX_BY_HEAD 1  /* number item % count */
#define MATRIX_BY_ROUTE 2 /* an expert. `choices` is the routes, with `count` experts each, or what `sort` wrote */
STRUCT(product_args) {
    address weights, tables, x, y, residual, bias, scales, choices;
    address gate; /* `y`, if that holds the gate already. product_few may get the gate's weights instead */
    int rows, groups, row_bytes, items, y_stride;
    int matrices, count, items_per_x;
    int act;
    float limit, scale;
    float unit; /* of the weights, as F16 */
};

/* Writes `tiles` records of four words: an expert, the word of `sorted` at which its items are listed, their number. */
STRUCT(sort_args) {
    address routes, sorted;
    int items, used, experts, tile_items, tiles;
};

STRUCT(sum_experts_args) {
    address x, routes, residual, y;
    int width, used;
};

STRUCT(route_args) {
    address logits, given, selection_bias, scales, y;
    int experts, used, normalize, scoring, by_logit, groups, groups_used, group_best;
    float scale;
};

/* Norms and rotates heads, and writes them to `y`: as floats, or into pages if there are `token_slots`. */
STRUCT(heads_args) {
    norm_args norm;
    address x, y, frequencies, axes, positions, token_slots;
    int x_stride, y_stride; /* the latter is a page's bytes, for pages */
    int slots, normed, norm_last, position_shift;
    float magnitude, growth;
    int growth_span, growth_offset;
};

/* With more than one split, `y` gets [token][head][split][value_size + 2]: sums, the highest score, the total weight.
 */
STRUCT(attention_args) {
    address keys, values, q, y, sinks, tables, runs, page_tables, last_visible;
    int page_bytes, n_runs, tokens, heads, kv_heads, window, window_kind, cache_group, splits;
    float scale, soft_cap;
};

STRUCT(merge_args) {
    address partials, y;
    int size, splits;
};

/* For each row, `x` has `width` logits or else `n_lists` of puna_candidates, and `y` has `n_slices` of those. */
#define SLICE_LOGITS 2048
#define SLICE_LISTS 16
STRUCT(candidates_args) {
    address x, y, batch, picks;
    int width, n_lists, n_slices;
};
