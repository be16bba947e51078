#include "base/base64.h"

#include <string.h>

static const char alphabet[64] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

bool puna_base64_decode(puna_str text, puna_buf *out) {
    unsigned bits = 0, n_bits = 0;
    for (size_t i = 0; i < text.length && text.data[i] != '='; i++) {
        const char *digit = memchr(alphabet, text.data[i], sizeof alphabet);
        if (!digit) return false;
        bits = bits << 6 | (unsigned)(digit - alphabet);
        n_bits += 6;
        if (n_bits < 8) continue;
        n_bits -= 8;
        puna_buf_add(out, &(uint8_t){(uint8_t)(bits >> n_bits)}, 1);
    }
    return true;
}
