/* network MODEL [QUANT [FOLDER]]
 * Describes a model's graph as JSON, and writes each matrix to a file of its name in FOLDER, reading it in uneven
 * tiles from several threads. QUANT may be "-". */
#include <stdatomic.h>
#include <string.h>

#include "base/json.h"
#include "base/thread.h"
#include "model/network.h"

enum { THREADS = 3, TILE_ROWS = 19, TILE_COLS = 96 };

typedef struct {
    const puna_tensor *tensor;
    uint8_t *bytes;
    atomic_bool failed;
} job;

static bool read_tile(const job *j, puna_slice tile) {
    const puna_tensor *t = j->tensor;
    const size_t stride = puna_row_bytes(t->type, t->cols), width = puna_row_bytes(t->type, tile.cols);
    uint8_t *bytes = puna_malloc(tile.rows, width);
    const bool ok = bytes && t->read(t, tile, bytes, NULL) == PUNA_OK;
    uint8_t *corner = j->bytes + tile.first_row * stride + puna_row_bytes(t->type, tile.first_col);
    for (size_t r = 0; ok && r < tile.rows; r++) memcpy(corner + r * stride, bytes + r * width, width);
    puna_free(bytes);
    return ok;
}

/* The first thread reads whole rows. */
static void read_share(void *user, int thread) {
    job *j = user;
    const puna_tensor *t = j->tensor;
    const size_t rows = t->rows * t->count, block = puna_type_of(t->type)->block_weights;
    const size_t step = thread == 0 ? t->cols : PUNA_ROUND_UP(TILE_COLS, block);
    for (size_t row = (size_t)thread * TILE_ROWS; row < rows; row += THREADS * TILE_ROWS)
        for (size_t col = 0; col < t->cols; col += step)
            if (!read_tile(j, (puna_slice){row, PUNA_MIN(TILE_ROWS, rows - row), col, PUNA_MIN(step, t->cols - col)}))
                j->failed = true;
}

static bool save_tensor(const puna_tensor *tensor, const char *folder) {
    const size_t size = puna_tensor_bytes(tensor);
    job j = {.tensor = tensor, .bytes = puna_malloc(size, 1)};
    char *path = puna_format("%s/%s", folder, tensor->name);
    FILE *file = path ? fopen(path, "wb") : NULL;
    puna_pool *pool = NULL;
    bool ok = j.bytes && file && puna_pool_create(THREADS, &pool, NULL) == PUNA_OK;
    if (ok) puna_pool_run(pool, read_share, &j);
    ok = ok && !j.failed && (!tensor->mapped || !memcmp(tensor->mapped, j.bytes, size)) &&
         fwrite(j.bytes, size, 1, file);
    if (file) fclose(file);
    puna_pool_free(pool);
    puna_free(path);
    puna_free(j.bytes);
    return ok;
}

static json_t *describe_sampling(const puna_metadata *metadata) {
    static const char *const keys[] = {"general.sampling.temp", "general.sampling.top_k", "general.sampling.top_p",
                                       "general.sampling.min_p", "general.sampling.penalty_repeat"};
    json_t *sampling = json_object();
    for (size_t i = 0; i < PUNA_COUNT(keys); i++) {
        double value = -1;
        if (puna_metadata_float(metadata, keys[i], 0, 1e9, &value, NULL) == PUNA_OK && value >= 0)
            json_object_set_new(sampling, strrchr(keys[i], '.') + 1, json_real(value));
    }
    return sampling;
}

static bool describe(const puna_network *network, const char *folder) {
    json_t *ops = json_array(), *tensors = json_object();
    bool ok = true;
    for (const puna_op *op = network->graph.ops; op < network->graph.ops + network->graph.n_ops; op++) {
        const bool per_token = op->out && network->graph.shapes[op->out].rows == PUNA_ROWS_TOKENS;
        json_array_append_new(ops, json_pack("[sib]", puna_op_name(op->kind), op->layer, per_token));
        const puna_tensor *used[PUNA_MAX_PARTS];
        for (int i = puna_op_tensors(op, used); i-- > 0;) {
            const puna_tensor *t = used[i];
            json_object_set_new(tensors, t->name,
                                json_pack("{sssb}", "type", puna_type_of(t->type)->name, "mapped", t->mapped != NULL));
            if (folder) ok = ok && save_tensor(t, folder);
        }
    }
    json_t *all =
        json_pack("{sssIsososo}", "description", network->description, "parameters", (json_int_t)network->parameters,
                  "ops", ops, "tensors", tensors, "sampling", describe_sampling(network->metadata));
    json_dumpf(all, stdout, 0);
    json_decref(all);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    const puna_network_options options = {.quant = argc > 2 ? puna_type_named(puna_str_of(argv[2])) : NULL};
    puna_network *network;
    puna_error err = {.message = "a tensor could not be saved"};
    const bool ok =
        puna_network_open(argv[1], &options, &network, &err) == PUNA_OK && describe(network, argc > 3 ? argv[3] : NULL);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    puna_network_close(network);
    return !ok;
}
