#include "model/rope.h"

#include <math.h>
#include <string.h>

#include "model/family.h"

#define TAU 6.283185307179586
#define LEAST_BASE 1.001
#define MOST_BASE 1e30

static double plain_frequency(double base, int pair, int pairs) { return pow(base, -(double)pair / pairs); }

/* 0 up to `low`, 1 from `high` on, and a straight line between. */
static double ramp(double value, double low, double high) {
    return fmin(1, fmax(0, (value - low) / fmax(high - low, 1e-3)));
}

double puna_yarn_magnitude(double factor, double strength) { return factor > 1 ? 1 + 0.1 * strength * log(factor) : 1; }

double puna_ntk_base(double base, double alpha, int head_dim) {
    return alpha > 1 && head_dim > 2 ? base * pow(alpha, head_dim / (head_dim - 2.0)) : base;
}

/* ---- From keys ---- */

/* Pairs up to `low` keep their frequency, and those from `high` on are slowed in full. */
typedef struct {
    double low, high;
} pair_range;

static double pair_that_turns(double times, int context, double base, int pairs) {
    return pairs * log(context / (times * TAU)) / log(base);
}

static int read_original_context(puna_builder *b) {
    return puna_key_int(b, "rope.scaling.original_context_length", b->hp->n_context, 1, INT32_MAX);
}

static pair_range read_yarn_range(puna_builder *b, bool smooth, double base, int pairs) {
    const int context = read_original_context(b);
    const double fast = puna_key_float(b, "rope.scaling.yarn_beta_fast", 32, PUNA_LEAST_FACTOR, PUNA_MOST_FACTOR);
    const double slow = puna_key_float(b, "rope.scaling.yarn_beta_slow", 1, PUNA_LEAST_FACTOR, PUNA_MOST_FACTOR);
    pair_range range = {pair_that_turns(fast, context, base, pairs), pair_that_turns(slow, context, base, pairs)};
    if (puna_key_bool(b, "rope.scaling.yarn_truncate", !smooth))
        range = (pair_range){floor(range.low), ceil(range.high)};
    return (pair_range){fmax(range.low, 0), fmin(range.high, 2 * pairs - 1)};
}

/* Older files have another key, and zero stands for none. */
double puna_rope_factor(puna_builder *b) {
    if (puna_str_is(puna_key_string(b, "rope.scaling.type", "linear"), "none")) return 1;
    const double older = puna_key_float(b, "rope.scale_linear", 0, 0, PUNA_MOST_FACTOR);
    const double factor = puna_key_float(b, "rope.scaling.factor", older, 0, PUNA_MOST_FACTOR);
    return factor > 0 ? factor : 1;
}

/* Llama 3's scaling comes as a divisor for each frequency. LongRoPE has two sets, and the context picks one. */
static const float *read_divisors(puna_builder *b, int pairs, const char **name) {
    const puna_scope s = puna_layer_scope(b, PUNA_NO_LAYER);
    *name = "rope_freqs";
    if (puna_has(s, *name)) return puna_vector(s, *name, pairs);
    if (!puna_has(s, "rope_factors_long") && !puna_str_is(puna_key_string(b, "rope.scaling.type", ""), "longrope"))
        return NULL;
    const float *for_long = puna_vector(s, "rope_factors_long", pairs),
                *for_short = puna_vector(s, "rope_factors_short", pairs);
    const bool is_long =
        puna_key_int(b, "rope.scaling.context_in_use", b->hp->n_context, 1, INT32_MAX) > read_original_context(b);
    *name = is_long ? "rope_factors_long" : "rope_factors_short";
    return is_long ? for_long : for_short;
}

static void apply_divisors(puna_builder *b, float *frequencies, int pairs) {
    const char *name;
    const float *divisors = read_divisors(b, pairs, &name);
    for (int i = 0; divisors && i < pairs; i++) {
        if (divisors[i] >= PUNA_LEAST_FACTOR)
            frequencies[i] /= divisors[i];
        else
            puna_builder_fail(b, PUNA_ERR_FORMAT, "tensor '%s.weight' holds %g" PUNA_DAMAGED, name, divisors[i]);
    }
}

static int read_pairs(puna_builder *b, const char *name, int fallback) {
    const int rotated = puna_key_int(b, name, fallback, 0, PUNA_MAX_HEAD_SIZE);
    if (rotated % 2) puna_builder_fail(b, PUNA_ERR_FORMAT, "%s, or else the head size, is odd" PUNA_DAMAGED, name);
    return rotated / 2;
}

static double read_base(puna_builder *b) {
    return puna_ntk_base(puna_key_float(b, "rope.freq_base", 10000, LEAST_BASE, MOST_BASE),
                         puna_key_float(b, "rope.scaling.alpha", 0, 0, PUNA_MOST_FACTOR), b->hp->head_dim);
}

puna_rope puna_rope_scaled(puna_builder *b, const puna_family *family, double base, int pairs) {
    const double factor = puna_rope_factor(b);
    const puna_str scaling = puna_key_string(b, "rope.scaling.type", "linear");

    double magnitude = puna_key_float(b, "rope.scaling.attn_factor", 1, PUNA_LEAST_FACTOR, PUNA_MOST_FACTOR);
    /* How far fast pairs are spared, which is what makes linear scaling YaRN. Only --yarn-ext-factor sets this key. */
    const bool is_yarn = puna_str_is(scaling, "yarn");
    const double extrapolation = puna_key_float(b, "rope.scaling.extrapolation", is_yarn, 0, 1);
    pair_range slowed = {0};
    if (extrapolation > 0) {
        slowed = read_yarn_range(b, family->smooth_yarn, base, pairs);
        magnitude *= puna_yarn_magnitude(factor, 1);
    }
    if (!is_yarn && !puna_str_is(scaling, "linear") && !puna_str_is(scaling, "none") &&
        !puna_str_is(scaling, "longrope")) {
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "the RoPE scaling '%.*s'" PUNA_NOT_IMPLEMENTED,
                          PUNA_STR_ARG(scaling));
    }

    float *frequencies = puna_new_vector(b, pairs);
    if (!frequencies) return (puna_rope){0};
    for (int i = 0; i < pairs; i++) {
        const double share = 1 - extrapolation * (1 - ramp(i, slowed.low, slowed.high));
        frequencies[i] = (float)(plain_frequency(base, i, pairs) * (1 - share + share / factor));
    }
    apply_divisors(b, frequencies, pairs);
    return (puna_rope){
        .pairing = family->pairing, .pairs = pairs, .frequencies = frequencies, .magnitude = (float)magnitude};
}

void puna_rope_unscale_windowed(puna_builder *b, puna_hparams *hp, double base) {
    base = puna_key_float(b, "rope.freq_base_swa", base > 0 ? base : read_base(b), LEAST_BASE, MOST_BASE);
    const int pairs = read_pairs(b, "rope.dimension_count_swa", PUNA_MIN(2 * hp->rope.pairs, hp->windowed.head_dim));
    float *frequencies = puna_new_vector(b, pairs);
    for (int i = 0; frequencies && i < pairs; i++) frequencies[i] = (float)plain_frequency(base, i, pairs);
    hp->windowed.rope =
        (puna_rope){.pairing = hp->rope.pairing, .pairs = pairs, .frequencies = frequencies, .magnitude = 1};
}

/* A pair that no section names turns by axis 0. */
static const uint8_t *read_axes(puna_builder *b, puna_axes layout, int pairs) {
    const puna_metadata_entry *list = puna_key_find(b, "rope.dimension_sections");
    if (!list || list->type == PUNA_KEY_STRING || list->count < 3)
        puna_builder_fail(b, PUNA_ERR_FORMAT, "'rope.dimension_sections' must list three numbers" PUNA_DAMAGED);
    uint8_t *axes = puna_new(b, (size_t)pairs);
    double first = 0;
    for (uint8_t axis = 0; list && axes && axis < 3; axis++) {
        const double size = puna_metadata_number(list, axis);
        for (int i = 0; i < pairs; i++)
            if (layout == PUNA_AXES_INTERLEAVED ? i % 3 == axis && i < 3 * size : i >= first && i < first + size)
                axes[i] = axis;
        first += size;
    }
    return axes;
}

void puna_rope_read(puna_builder *b, const puna_family *family, puna_hparams *hp) {
    hp->rope = hp->windowed.rope =
        puna_rope_scaled(b, family, read_base(b), read_pairs(b, "rope.dimension_count", hp->head_dim));
    hp->media.axes = family->axes;
    if (family->axes && b->takes_media)
        hp->rope.axes = hp->windowed.rope.axes = read_axes(b, family->axes, hp->rope.pairs);
    if (puna_key_find(b, "rope.freq_base_swa")) puna_rope_unscale_windowed(b, hp, 0);
}

/* ---- From a config ---- */

static double config_factor(puna_config c, const char *name, double fallback) {
    return puna_config_float(c, name, fallback, PUNA_LEAST_FACTOR, PUNA_MOST_FACTOR);
}

enum { MOST_PAIRS = PUNA_MAX_HEAD_SIZE / 2 };

static void add_divisors(puna_builder *b, const char *name, const float *divisors, int pairs) {
    PUNA_BUILD(b, puna_source_add_vector(b->source, name, divisors, (size_t)pairs, b->err));
}

static void config_llama3(puna_config c, double base, int pairs, int trained_context) {
    const double factor = config_factor(c, "factor", PUNA_REQUIRED);
    const double low = config_factor(c, "low_freq_factor", PUNA_REQUIRED);
    const double high = config_factor(c, "high_freq_factor", PUNA_REQUIRED);
    float divisors[MOST_PAIRS];
    for (int i = 0; i < pairs; i++) {
        const double kept = ramp(trained_context * plain_frequency(base, i, pairs) / TAU, low, high);
        divisors[i] = (float)(1 / (kept + (1 - kept) / factor));
    }
    add_divisors(c.b, "rope_freqs.weight", divisors, pairs);
}

/* The slower pairs stand still, which GGUF says with a huge divisor. */
static void config_proportional(puna_config c, double share, int pairs) {
    const float factor = (float)config_factor(c, "factor", 1);
    float divisors[MOST_PAIRS];
    for (int i = 0; i < pairs; i++) divisors[i] = i < (int)(share * pairs) ? factor : 1e30f;
    add_divisors(c.b, "rope_freqs.weight", divisors, pairs);
}

static void config_divisor_list(puna_config c, const char *name, const char *tensor, int pairs) {
    const json_t *list = puna_config_get(c, name);
    if (json_array_size(list) != (size_t)pairs)
        puna_builder_fail(c.b, PUNA_ERR_FORMAT, "'%s' must list %d numbers", name, pairs);
    float divisors[MOST_PAIRS];
    for (int i = 0; i < pairs; i++) divisors[i] = (float)fmin(json_number_value(json_array_get(list, (size_t)i)), 1e30);
    add_divisors(c.b, tensor, divisors, pairs);
}

static void config_longrope(puna_config c, int pairs, int context, int trained_context) {
    puna_set_string(c.b, "rope.scaling.type", "longrope");
    config_divisor_list(c, "long_factor", "rope_factors_long.weight", pairs);
    config_divisor_list(c, "short_factor", "rope_factors_short.weight", pairs);
    const double factor = config_factor(c, "factor", (double)context / trained_context);
    const double usual = factor > 1 && trained_context > 1 ? sqrt(1 + log(factor) / log(trained_context)) : 1;
    puna_config_factor(c, "attention_factor", "rope.scaling.attn_factor", usual);
    puna_set_int(c.b, "rope.scaling.original_context_length", trained_context);
}

static void config_sections(puna_config c, const int *usual) {
    const json_t *list = puna_config_get(c, "mrope_section");
    int sections[PUNA_POSITION_AXES];
    for (size_t i = 0; i < PUNA_COUNT(sections); i++)
        sections[i] = (int)fmax(0, fmin(json_number_value(json_array_get(list, i)), MOST_PAIRS));
    if (list || usual[0]) puna_set_ints(c.b, "rope.dimension_sections", list ? sections : usual, PUNA_POSITION_AXES);
    puna_config_drop(c, "mrope_section");
    puna_config_drop(c, "mrope_interleaved");
}

static void config_yarn(puna_config c, int context, int trained_context) {
    const double factor = config_factor(c, "factor", (double)context / trained_context);
    puna_set_string(c.b, "rope.scaling.type", "yarn");
    puna_set_float(c.b, "rope.scaling.factor", factor);
    puna_set_int(c.b, "rope.scaling.original_context_length", trained_context);
    puna_set_float(c.b, "rope.scaling.yarn_beta_fast", config_factor(c, "beta_fast", 32));
    puna_set_float(c.b, "rope.scaling.yarn_beta_slow", config_factor(c, "beta_slow", 1));
    puna_set_bool(c.b, "rope.scaling.yarn_truncate", puna_config_bool(c, "truncate", true));

    const double usual = puna_yarn_magnitude(factor, 1),
                 strength = puna_config_float(c, "mscale", 0, 0, PUNA_MOST_FACTOR);
    const double all_dims = puna_config_float(c, "mscale_all_dim", 0, 0, PUNA_MOST_FACTOR);
    const double ratio = puna_yarn_magnitude(factor, strength) / puna_yarn_magnitude(factor, all_dims);
    const double magnitude = config_factor(c, "attention_factor", strength > 0 && all_dims > 0 ? ratio : usual);
    puna_set_float(c.b, "rope.scaling.attn_factor", magnitude / usual * config_factor(c, "attn_factor", 1));
}

static void refuse_unknown_parameters(puna_config c) {
    static const char *const known[] = {"rope_type",       "type",
                                        "rope_theta",      "partial_rotary_factor",
                                        "factor",          "original_max_position_embeddings",
                                        "low_freq_factor", "high_freq_factor",
                                        "beta_fast",       "beta_slow",
                                        "truncate",        "mscale",
                                        "mscale_all_dim",  "attention_factor",
                                        "attn_factor",     "finetuned",
                                        "long_factor",     "short_factor"};
    for (void *at = json_object_iter(c.json); at; at = json_object_iter_next(c.json, at)) {
        const char *name = json_object_iter_key(at);
        size_t i = 0;
        while (i < PUNA_COUNT(known) && strcmp(known[i], name) != 0) i++;
        if (i == PUNA_COUNT(known)) puna_config_refuse_if_set(c, name);
    }
}

static puna_config object_in(puna_config c, const char *name) {
    const puna_config inner = {c.b, puna_config_get(c, name)};
    if (inner.json && !json_is_object(inner.json))
        puna_builder_fail(c.b, PUNA_ERR_FORMAT, "'%s' must be an object", name);
    return inner;
}

puna_config puna_config_rope_parameters(puna_config c) {
    return object_in(c, puna_config_either(c, "rope_scaling", "rope_parameters"));
}

static puna_config holder_of(const char *name, puna_config first, puna_config second) {
    return puna_config_get(first, name) ? first : second;
}

static const char *type_name_of(puna_config rope) { return puna_config_either(rope, "rope_type", "type"); }

/* Windowed layers either rotate as the others do, or have a base of their own and no scaling. */
static void config_windowed(puna_config windowed, puna_config full) {
    if (!windowed.json || json_equal(windowed.json, full.json)) return;
    if (!puna_str_is(puna_config_string(windowed, type_name_of(windowed), "default"), "default"))
        puna_config_refuse(windowed, type_name_of(windowed));
    if (config_factor(windowed, "partial_rotary_factor", 1) != 1) puna_config_refuse(windowed, "partial_rotary_factor");
    puna_set_float(windowed.b, "rope.freq_base_swa",
                   puna_config_float(windowed, "rope_theta", 10000, LEAST_BASE, MOST_BASE));
}

void puna_config_rope(puna_config c, const puna_rope_defaults *defaults, int head_dim, int context) {
    if (head_dim > PUNA_MAX_HEAD_SIZE) return; /* refused with the other sizes */
    puna_config rope = puna_config_rope_parameters(c);
    if (puna_config_get(rope, "full_attention") || puna_config_get(rope, "sliding_attention")) {
        config_windowed(object_in(rope, "sliding_attention"), object_in(rope, "full_attention"));
        rope = object_in(rope, "full_attention");
    }
    const double usual_base = defaults->base > 0 ? defaults->base : 10000;
    const double base =
        puna_config_float(holder_of("rope_theta", rope, c), "rope_theta", usual_base, LEAST_BASE, MOST_BASE);
    puna_set_float(c.b, "rope.freq_base", base);
    puna_config_refuse_if_set(c, "rope_interleaved");
    if (defaults->multi_axis) config_sections(rope, defaults->sections);

    const char *partial = "partial_rotary_factor", *original = "original_max_position_embeddings";
    const puna_str type = puna_config_string(rope, type_name_of(rope), "default");
    const double share =
        puna_config_float(holder_of(partial, rope, c), partial, defaults->partial > 0 ? defaults->partial : 1, 0, 1);
    if (share != 1 && defaults->partial == 0) puna_config_refuse(holder_of(partial, rope, c), partial);
    const int pairs = (int)(head_dim * (puna_str_is(type, "proportional") ? 1 : share)) / 2;
    puna_set_int(c.b, "rope.dimension_count", 2 * pairs);
    const int trained_context = puna_config_int(holder_of(original, c, rope), original, context, 1, INT32_MAX);

    if (puna_str_is(type, "linear")) {
        puna_set_string(c.b, "rope.scaling.type", "linear");
        puna_config_factor(rope, "factor", "rope.scaling.factor", PUNA_REQUIRED);
    } else if (puna_str_is(type, "llama3")) {
        config_llama3(rope, base, pairs, trained_context);
    } else if (puna_str_is(type, "yarn")) {
        config_yarn(rope, context, trained_context);
    } else if (puna_str_is(type, "longrope") || puna_str_is(type, "su")) {
        config_longrope(rope, pairs, context, trained_context);
    } else if (puna_str_is(type, "proportional")) {
        config_proportional(rope, share, pairs);
    } else if (!puna_str_is(type, "default") && !(defaults->multi_axis && puna_str_is(type, "mrope"))) {
        puna_config_refuse(rope, type_name_of(rope));
    }
    refuse_unknown_parameters(rope);
}
