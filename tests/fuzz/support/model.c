#include "fuzz/support/model.h"

#include <stdlib.h>
#include <string.h>

#include "model/network.h"

/* A matrix that passed the checks can be read, and its last row is the same alone as among the rest. */
static void read_matrix(const puna_tensor *t) {
    const size_t rows = t->rows * t->count, size = puna_tensor_bytes(t), row_size = size / rows;
    uint8_t *all = malloc(size), *last = malloc(row_size);
    if (t->read(t, (puna_slice){.rows = rows, .cols = t->cols}, all, NULL) != PUNA_OK ||
        t->read(t, (puna_slice){.first_row = rows - 1, .rows = 1, .cols = t->cols}, last, NULL) != PUNA_OK ||
        memcmp(last, all + size - row_size, row_size) != 0 || (t->mapped && memcmp(t->mapped, all, size) != 0))
        abort();
    free(all);
    free(last);
}

void fuzz_load_model(const char *path, size_t choice) {
    static const char *const types[] = {"", "", "F32", "F16", "BF16", "Q4_0", "Q5_1", "Q8_0", "Q4_K"};
    const puna_network_options options = {.quant = puna_type_named(puna_str_of(types[choice % PUNA_COUNT(types)]))};
    puna_network *network;
    puna_error err = {0};
    if (puna_network_open(path, &options, &network, &err) != PUNA_OK) {
        if (network || !err.message[0]) abort();
        return;
    }
    for (size_t i = 0; i < network->graph.n_ops; i++) {
        const puna_tensor *used[PUNA_MAX_PARTS];
        for (int n = puna_op_tensors(&network->graph.ops[i], used); n-- > 0;) read_matrix(used[n]);
    }
    puna_network_close(network);
}
