/* What the host gives each kernel. This is read as C, GLSL and OpenCL C, so a struct has addresses and then 4-byte
 * fields, in at most 120 bytes. A zero address is an absent array. Strides count floats unless named bytes.
 * OpenCL's driver knows an address by its bits, so only the last 8 bytes may have padding, and they have no address. */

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
 * the first BYTE_PIECES. For other tiles, each becomes F16 numbers, and then 16 bytes that start with their unit. Each
 * four are in the order 0, 2, 1, 3, in which a word of weights is quickest to widen. */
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
    address gate; /* `y`, if that holds the gate already. Else the gate's weights, except for product_bytes */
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

/* A layer of entries. */
STRUCT(entries_args) {
    address pages;
    int cache_group, stride, window, window_kind;
};

/* As attention_args. `first_layer` may have no pages. `lists` has rows of `listed` entries of the last. */
STRUCT(sparse_attention_args) {
    entries_args first_layer, last_layer;
    address q, y, sinks, tables, runs, page_tables, lists;
    int heads, listed, splits;
    float scale;
};

/* For the tokens from `first_token` on, of which each has a row of `most_entries` in `scores`. */
STRUCT(index_args) {
    entries_args layer;
    address q, weights, scores, y, tables, runs, page_tables;
    int first_token, heads, weights_stride, most_entries, listed;
};

STRUCT(merge_args) {
    address partials, y;
    int size, splits;
};

STRUCT(mix_streams_args) {
    address x, weights, residual, y;
    int size, in_streams, out_streams, weights_stride;
};

STRUCT(stream_weights_args) {
    address x, scales, bias, y;
    int width, streams, rounds;
    float eps;
};

/* A recurrent layer, whose pages have so many `floats`. */
STRUCT(state_args) {
    address pages, runs, page_tables;
    int cache_group, floats;
};

#define CONV_TOKENS 8
STRUCT(conv_args) {
    state_args state;
    address x, weights, bias, y;
    int x_stride, width, act;
};

STRUCT(compress_args) {
    state_args state;
    address x, bias, y;
    int size, stride;
};

/* For a scan, `key_heads` are its groups, and the decay's fields are those of its step. */
#define STATE_COLUMNS 32
STRUCT(recurrent_args) {
    state_args state;
    address x, gates, decay_bias, rates, skip, y;
    int x_stride, gates_stride, heads, key_heads, value_size, keys_cycle, decay_first, beta_first;
    float least; /* a scan's step, or the delta rule's eps */
};

/* For each row, `x` has `width` logits or else `n_lists` of puna_candidates, and `y` has `n_slices` of those. */
#define SLICE_LOGITS 2048
#define SLICE_LISTS 16
STRUCT(candidates_args) {
    address x, y, batch, picks;
    int width, n_lists, n_slices;
};
