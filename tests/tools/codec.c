/* codec encode|decode TYPE [IMPORTANCE]: converts standard input between F32 and blocks of the type.
 * IMPORTANCE is a file with an F32 for each column of a row. */
#include <stdio.h>
#include <string.h>

#include "quant/type.h"

enum { MOST = 1024 };

static size_t read_importance(const char *path, float *importance) {
    FILE *file = fopen(path, "rb");
    if (!file) return 0;
    const size_t cols = fread(importance, sizeof *importance, MOST, file);
    fclose(file);
    return cols;
}

int main(int argc, char **argv) {
    const puna_type_info *type = argc == 3 || argc == 4 ? puna_type_named(puna_str_of(argv[2])) : NULL;
    if (!type) return 2;
    float weights[MOST], blocks[MOST], importance[MOST];
    const size_t floats_bytes = type->block_weights * sizeof(float), capacity = MOST / type->block_weights;
    if (argc == 4) {
        const size_t cols = read_importance(argv[3], importance);
        if (!cols) return 2;
        for (size_t rows; (rows = fread(weights, cols * sizeof(float), MOST / cols, stdin));) {
            puna_encode_rows(type, blocks, weights, rows, cols, importance);
            fwrite(blocks, puna_row_bytes(type->type, cols), rows, stdout);
        }
    } else if (!strcmp(argv[1], "encode")) {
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
