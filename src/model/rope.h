/* Rotary position embeddings and their scalings. */
#pragma once

#include "model/config.h"
#include "model/hparams.h"

/* Sets hp->rope and hp->windowed.rope from GGUF's keys, with every scaling folded into the frequencies and the
 * magnitude. The second is the first, unless "rope.freq_base_swa" gives it a base of its own and so no scaling. */
void puna_rope_read(puna_builder *b, const puna_family *family, puna_hparams *hp);
/* Gives hp->windowed.rope no scaling, and this base unless a key gives one. Zero stands for that of the other layers.
 */
void puna_rope_unscale_windowed(puna_builder *b, puna_hparams *hp, double base);

/* The file's scaling on another base. */
puna_rope puna_rope_scaled(puna_builder *b, const puna_family *family, double base, int pairs);

/* How far the context is stretched. */
double puna_rope_factor(puna_builder *b);
/* YaRN sharpens attention as it stretches the context. */
double puna_yarn_magnitude(double factor, double strength);
/* The base that slows the slowest pair by `alpha`. */
double puna_ntk_base(double base, double alpha, int head_dim);

/* What transformers assumes for settings that are absent. */
typedef struct {
    double base;     /* zero: 10000 */
    double partial;  /* the share of a head that turns; zero: the family has no such setting */
    bool multi_axis; /* "mrope_section" is kept for the file; text has the same position on every axis */
    int sections[PUNA_POSITION_AXES]; /* for that setting; zeros: none */
} puna_rope_defaults;

/* From "rope_parameters", flat or by layer type, or the older "rope_theta" and "rope_scaling", to those keys. */
void puna_config_rope(puna_config c, const puna_rope_defaults *defaults, int head_dim, int context);
/* The object that it reads, whose `json` may be NULL. */
puna_config puna_config_rope_parameters(puna_config c);
