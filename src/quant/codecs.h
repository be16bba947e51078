/* The decoder and encoder of each type, for the table in type.c. */
#pragma once

#include <stddef.h>

#include "quant/scheme.h"

typedef void puna_decoder(float *weights, const void *blocks, size_t count);
typedef void puna_encoder(void *blocks, const float *weights, size_t count);

puna_decoder puna_decode_f32, puna_decode_f16, puna_decode_bf16;
puna_encoder puna_encode_f32, puna_encode_f16, puna_encode_bf16;

puna_decoder puna_decode_q4_0, puna_decode_q4_1, puna_decode_q5_0, puna_decode_q5_1, puna_decode_q8_0;
puna_encoder puna_encode_q8_0;
extern const puna_scheme puna_scheme_q4_0, puna_scheme_q4_1, puna_scheme_q5_0, puna_scheme_q5_1;

puna_decoder puna_decode_q4_k, puna_decode_q5_k, puna_decode_q6_k;
extern const puna_scheme puna_scheme_q4_k, puna_scheme_q5_k, puna_scheme_q6_k;

puna_decoder puna_decode_q2_k, puna_decode_q3_k, puna_decode_iq4_nl, puna_decode_iq4_xs, puna_decode_iq3_s,
    puna_decode_iq3_xxs, puna_decode_iq2_s, puna_decode_iq2_xs, puna_decode_iq2_xxs, puna_decode_iq1_s,
    puna_decode_iq1_m, puna_decode_mxfp4, puna_decode_nvfp4, puna_decode_tq1_0, puna_decode_tq2_0, puna_decode_q1_0,
    puna_decode_q2_0;
extern const puna_scheme puna_scheme_q2_k, puna_scheme_q3_k, puna_scheme_iq4_nl, puna_scheme_iq4_xs, puna_scheme_iq3_s,
    puna_scheme_iq3_xxs, puna_scheme_iq2_s, puna_scheme_iq2_xs, puna_scheme_iq2_xxs, puna_scheme_iq1_s,
    puna_scheme_iq1_m, puna_scheme_mxfp4, puna_scheme_nvfp4, puna_scheme_tq1_0, puna_scheme_tq2_0, puna_scheme_q1_0,
    puna_scheme_q2_0;
