#include "model/rope.h"

#include <math.h>
#include <string.h>

#include "model/hparams.h"

#define TAU 6.283185307179586
#define LEAST_BASE 1.001
#define MOST_BASE 1e30
#define LEAST_FACTOR 1e-6
#define MOST_FACTOR 1e9

static double plain_frequency(double base, int pair, int pairs) { return pow(base, -(double)pair / pairs); }

/* 0 up to `low`, 1 from `high` on, and a straight line between. */
static double ramp(double value, double low, double high) {
    return fmin(1, fmax(0, (value - low) / fmax(high - low, 1e-3)));
}

/* YaRN sharpens attention as it stretches the context. */
static double yarn_magnitude(double factor, double strength) {
    return factor > 1 ? 1 + 0.1 * strength * log(factor) : 1;
}

/* ---- From keys ---- */

/* Pairs up to `low` keep their frequency, and those from `high` on are slowed in full. */
typedef struct {
    double low, high;
} pair_range;

static double pair_that_turns(double times, int context, double base, int pairs) {
    return pairs * log(context / (times * TAU)) / log(base);
}

static pair_range read_yarn_range(puna_builder *b, const puna_hparams *hp, double base, int pairs) {
    const int context = puna_key_int(b, "rope.scaling.original_context_length", hp->n_context, 1, INT32_MAX);
    const double fast = puna_key_float(b, "rope.scaling.yarn_beta_fast", 32, LEAST_FACTOR, MOST_FACTOR);
    const double slow = puna_key_float(b, "rope.scaling.yarn_beta_slow", 1, LEAST_FACTOR, MOST_FACTOR);
    return (pair_range){fmax(floor(pair_that_turns(fast, context, base, pairs)), 0),
                        fmin(ceil(pair_that_turns(slow, context, base, pairs)), 2 * pairs - 1)};
}

/* Older files have another key, and zero stands for none. */
static double read_factor(puna_builder *b) {
    const double older = puna_key_float(b, "rope.scale_linear", 0, 0, MOST_FACTOR);
    const double factor = puna_key_float(b, "rope.scaling.factor", older, 0, MOST_FACTOR);
    return factor > 0 ? factor : 1;
}

/* Llama 3's scaling comes as a divisor for each frequency. */
static void apply_divisors(puna_builder *b, float *frequencies, int pairs) {
    const puna_scope s = puna_layer_scope(b, PUNA_NO_LAYER);
    const float *divisors = puna_has(s, "rope_freqs") ? puna_vector(s, "rope_freqs", pairs) : NULL;
    for (int i = 0; divisors && i < pairs; i++) {
        if (divisors[i] >= LEAST_FACTOR)
            frequencies[i] /= divisors[i];
        else
            puna_builder_fail(b, PUNA_ERR_FORMAT, "tensor 'rope_freqs.weight' holds %g" PUNA_DAMAGED, divisors[i]);
    }
}

puna_rope puna_rope_read(puna_builder *b, const puna_hparams *hp) {
    const int rotated = puna_key_int(b, "rope.dimension_count", hp->head_dim, 2, hp->head_dim), pairs = rotated / 2;
    if (rotated % 2) puna_builder_fail(b, PUNA_ERR_FORMAT, "rope.dimension_count is odd" PUNA_DAMAGED);
    const double base = puna_key_float(b, "rope.freq_base", 10000, LEAST_BASE, MOST_BASE);
    const puna_str scaling = puna_key_string(b, "rope.scaling.type", "linear");
    const double factor = puna_str_is(scaling, "none") ? 1 : read_factor(b);

    double magnitude = puna_key_float(b, "rope.scaling.attn_factor", 1, LEAST_FACTOR, MOST_FACTOR);
    /* How far fast pairs are spared, which is what makes linear scaling YaRN. Only --yarn-ext-factor sets this key. */
    const bool is_yarn = puna_str_is(scaling, "yarn");
    const double extrapolation = puna_key_float(b, "rope.scaling.extrapolation", is_yarn, 0, 1);
    pair_range slowed = {0};
    if (extrapolation > 0) {
        slowed = read_yarn_range(b, hp, base, pairs);
        magnitude *= yarn_magnitude(factor, 1);
    }
    if (!is_yarn && !puna_str_is(scaling, "linear") && !puna_str_is(scaling, "none")) {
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
    return (puna_rope){.pairs = pairs, .frequencies = frequencies, .magnitude = (float)magnitude};
}

/* ---- From a config ---- */

static double config_factor(puna_config c, const char *name, double fallback) {
    return puna_config_float(c, name, fallback, LEAST_FACTOR, MOST_FACTOR);
}

static void config_llama3(puna_config c, double base, int pairs, int trained_context) {
    const double factor = config_factor(c, "factor", PUNA_REQUIRED);
    const double low = config_factor(c, "low_freq_factor", PUNA_REQUIRED);
    const double high = config_factor(c, "high_freq_factor", PUNA_REQUIRED);
    if (pairs > PUNA_MAX_HEAD_SIZE / 2) return; /* refused with the other sizes */
    float divisors[PUNA_MAX_HEAD_SIZE / 2];
    for (int i = 0; i < pairs; i++) {
        const double kept = ramp(trained_context * plain_frequency(base, i, pairs) / TAU, low, high);
        divisors[i] = (float)(1 / (kept + (1 - kept) / factor));
    }
    PUNA_BUILD(c.b, puna_source_add_vector(c.b->source, "rope_freqs.weight", divisors, (size_t)pairs, c.b->err));
}

static void config_yarn(puna_config c, int context, int trained_context) {
    const double factor = config_factor(c, "factor", (double)context / trained_context);
    puna_set_string(c.b, "rope.scaling.type", "yarn");
    puna_set_float(c.b, "rope.scaling.factor", factor);
    puna_set_int(c.b, "rope.scaling.original_context_length", trained_context);
    puna_set_float(c.b, "rope.scaling.yarn_beta_fast", config_factor(c, "beta_fast", 32));
    puna_set_float(c.b, "rope.scaling.yarn_beta_slow", config_factor(c, "beta_slow", 1));
    if (!puna_config_bool(c, "truncate", true)) puna_config_refuse(c, "truncate");

    const double usual = yarn_magnitude(factor, 1), strength = puna_config_float(c, "mscale", 0, 0, MOST_FACTOR);
    const double all_dims = puna_config_float(c, "mscale_all_dim", 0, 0, MOST_FACTOR);
    const double ratio = yarn_magnitude(factor, strength) / yarn_magnitude(factor, all_dims);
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
                                        "attn_factor",     "finetuned"};
    for (void *at = json_object_iter(c.json); at; at = json_object_iter_next(c.json, at)) {
        const char *name = json_object_iter_key(at);
        size_t i = 0;
        while (i < PUNA_COUNT(known) && strcmp(known[i], name) != 0) i++;
        if (i == PUNA_COUNT(known)) puna_config_refuse_if_set(c, name);
    }
}

static puna_config rope_parameters(puna_config c) {
    const char *name = puna_config_get(c, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    const puna_config rope = {c.b, puna_config_get(c, name)};
    if (rope.json && !json_is_object(rope.json))
        puna_builder_fail(c.b, PUNA_ERR_FORMAT, "'%s' must be an object", name);
    return rope;
}

static puna_config holder_of(const char *name, puna_config first, puna_config second) {
    return puna_config_get(first, name) ? first : second;
}

void puna_config_rope(puna_config c, int head_dim, int context) {
    const puna_config rope = rope_parameters(c);
    const double base = puna_config_float(holder_of("rope_theta", rope, c), "rope_theta", 10000, LEAST_BASE, MOST_BASE);
    puna_set_float(c.b, "rope.freq_base", base);
    puna_set_int(c.b, "rope.dimension_count", head_dim);

    const char *partial = "partial_rotary_factor", *original = "original_max_position_embeddings";
    if (config_factor(holder_of(partial, rope, c), partial, 1) != 1)
        puna_config_refuse(holder_of(partial, rope, c), partial);
    puna_config_refuse_if_set(c, "rope_interleaved");
    const int trained_context = puna_config_int(holder_of(original, c, rope), original, context, 1, INT32_MAX);

    const char *type_name = puna_config_get(rope, "rope_type") ? "rope_type" : "type";
    const puna_str type = puna_config_string(rope, type_name, "default");
    if (puna_str_is(type, "linear")) {
        puna_set_string(c.b, "rope.scaling.type", "linear");
        puna_set_float(c.b, "rope.scaling.factor", config_factor(rope, "factor", PUNA_REQUIRED));
    } else if (puna_str_is(type, "llama3")) {
        config_llama3(rope, base, head_dim / 2, trained_context);
    } else if (puna_str_is(type, "yarn")) {
        config_yarn(rope, context, trained_context);
    } else if (!puna_str_is(type, "default")) {
        puna_config_refuse(rope, type_name);
    }
    refuse_unknown_parameters(rope);
}
