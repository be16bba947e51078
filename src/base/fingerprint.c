#include "base/fingerprint.h"

#include <xxhash.h>

puna_fingerprint puna_fingerprint_of(const void *bytes, size_t length) {
    const XXH128_hash_t hash = XXH3_128bits(bytes, length);
    return (puna_fingerprint){hash.low64, hash.high64};
}

void puna_fingerprint_add(puna_fingerprint *print, const void *bytes, size_t length) {
    const puna_fingerprint pair[] = {*print, puna_fingerprint_of(bytes, length)};
    *print = puna_fingerprint_of(pair, sizeof pair);
}
