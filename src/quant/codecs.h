/* The decoder and encoder of each type, for the table in type.c. */
#pragma once

#include <stddef.h>

typedef void puna_decoder(float *weights, const void *blocks, size_t count);
typedef void puna_encoder(void *blocks, const float *weights, size_t count);

puna_decoder puna_decode_f32, puna_decode_f16, puna_decode_bf16;
puna_encoder puna_encode_f32, puna_encode_f16, puna_encode_bf16;

puna_decoder puna_decode_q4_0, puna_decode_q4_1, puna_decode_q5_0, puna_decode_q5_1, puna_decode_q8_0;
puna_encoder puna_encode_q4_0, puna_encode_q4_1, puna_encode_q5_0, puna_encode_q5_1, puna_encode_q8_0;

puna_decoder puna_decode_q4_k, puna_decode_q5_k, puna_decode_q6_k;
puna_encoder puna_encode_q4_k, puna_encode_q5_k, puna_encode_q6_k;
