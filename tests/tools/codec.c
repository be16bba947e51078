/* codec encode|decode TYPE: converts standard input between F32 and blocks of the type. */
#include <stdio.h>
#include <string.h>

#include "quant/type.h"

int main(int argc, char **argv) {
    const puna_type_info *type = argc == 3 ? puna_type_named(puna_str_of(argv[2])) : NULL;
    if (!type) return 2;
    enum { MOST = 1024 };
    float weights[MOST], blocks[MOST];
    const size_t floats_bytes = type->block_weights * sizeof(float), capacity = MOST / type->block_weights;
    if (!strcmp(argv[1], "encode")) {
        for (size_t n; (n = fread(weights, floats_bytes, capacity, stdin));) {
            type->encode(blocks, weights, n * type->block_weights);
            fwrite(blocks, type->block_bytes, n, stdout);
        }
    } else {
        for (size_t n; (n = fread(blocks, type->block_bytes, capacity, stdin));) {
            type->decode(weights, blocks, n * type->block_weights);
            fwrite(weights, floats_bytes, n, stdout);
        }
    }
    return 0;
}
