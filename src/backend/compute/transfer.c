/* Moves bytes between the host and the device, through the halves of a staging buffer. */
#include <limits.h>
#include <math.h>
#include <string.h>

#include "backend/compute/program.h"

puna_status puna_compute_wait(puna_compute *gpu, puna_error *err) {
    uint64_t ticket = 0;
    const puna_status status = gpu->driver->submit(gpu->queue, &ticket, err);
    const puna_status waited = gpu->driver->wait(gpu->queue, ticket, status == PUNA_OK ? err : NULL);
    return status == PUNA_OK ? waited : status;
}

/* The half that was used longer ago, once the device has done with it. */
static puna_status take_half(puna_compute *gpu, puna_buffer *half, puna_error *err) {
    gpu->half = !gpu->half;
    const size_t offset = (size_t)gpu->half * gpu->half_bytes;
    *half = (puna_buffer){gpu->staging.address + offset, gpu->staging.host + offset};
    return gpu->driver->wait(gpu->queue, gpu->half_tickets[gpu->half], err);
}

static puna_status send_half(puna_compute *gpu, puna_address to, puna_buffer half, size_t bytes, puna_error *err) {
    gpu->driver->copy(gpu->queue, to, half.address, bytes);
    return gpu->driver->submit(gpu->queue, &gpu->half_tickets[gpu->half], err);
}

puna_status puna_upload(puna_compute *gpu, puna_address to, const void *from, size_t bytes, puna_error *err) {
    for (size_t done = 0; done < bytes; done += gpu->half_bytes) {
        const size_t piece = PUNA_MIN(bytes - done, gpu->half_bytes);
        puna_buffer half;
        PUNA_TRY(take_half(gpu, &half, err));
        memcpy(half.host, (const uint8_t *)from + done, piece);
        PUNA_TRY(send_half(gpu, to + done, half, piece, err));
    }
    return PUNA_OK;
}

puna_status puna_download(puna_compute *gpu, void *to, puna_address from, size_t bytes, puna_error *err) {
    for (size_t done = 0; done < bytes; done += 2 * gpu->half_bytes) {
        const size_t piece = PUNA_MIN(bytes - done, 2 * gpu->half_bytes);
        gpu->driver->copy(gpu->queue, gpu->staging.address, from + done, piece);
        PUNA_TRY(puna_compute_wait(gpu, err));
        memcpy((uint8_t *)to + done, gpu->staging.host, piece);
    }
    return PUNA_OK;
}

/* ---- Weights ---- */

/* Rows of a tensor that the threads read and arrange. */
typedef struct {
    puna_compute *gpu;
    const puna_tensor *tensor;
    size_t first_row, end_row;
    uint8_t *to;
    int top_exponent;
    puna_error failure;
} reading;

static void read_rows(void *user, int thread) {
    reading *r = user;
    const puna_tensor *t = r->tensor;
    const size_t from_bytes = puna_row_bytes(t->type, t->cols), to_bytes = puna_compute_row_bytes(t->type, t->cols);
    const size_t at_once = r->gpu->spare_each / from_bytes;
    uint8_t *canonical = r->gpu->spare + (size_t)thread * r->gpu->spare_each;
    puna_error err = {0};
    int top = INT_MIN;
    for (size_t first; (first = r->first_row + puna_pool_ticket(r->gpu->pool) * at_once) < r->end_row;) {
        const puna_slice slice = {first, PUNA_MIN(at_once, r->end_row - first), 0, t->cols};
        if (t->read(t, slice, canonical, &err) != PUNA_OK) break;
        const int exponent = puna_top_exponent(t->type, canonical, slice.rows * from_bytes);
        top = PUNA_MAX(top, exponent);
        for (size_t i = 0; i < slice.rows; i++)
            puna_arrange_row(t->type, t->cols, canonical + i * from_bytes,
                             r->to + (first - r->first_row + i) * to_bytes);
    }
    puna_mutex_lock(r->gpu->lock);
    r->top_exponent = PUNA_MAX(r->top_exponent, top);
    if (err.status != PUNA_OK) r->failure = err;
    puna_mutex_unlock(r->gpu->lock);
}

puna_status puna_upload_matrix(puna_compute *gpu, puna_matrix *matrix, puna_error *err) {
    enum { F16_TOP_EXPONENT = 15, LEAST_UNIT = -100 };
    const puna_tensor *t = matrix->tensor;
    const size_t rows = t->count * t->rows, row_bytes = puna_compute_row_bytes(t->type, t->cols);
    const bool is_direct = matrix->rows.host != NULL;
    reading r = {.gpu = gpu, .tensor = t, .top_exponent = INT_MIN};
    for (; r.first_row < rows; r.first_row = r.end_row) {
        puna_buffer to = matrix->rows;
        PUNA_TRY(is_direct ? puna_compute_wait(gpu, err) : take_half(gpu, &to, err));
        r.to = to.host;
        r.end_row = is_direct ? rows : PUNA_MIN(rows, r.first_row + gpu->half_bytes / row_bytes);
        puna_pool_run(gpu->pool, read_rows, &r);
        if (r.failure.status != PUNA_OK) return puna_fail(err, r.failure.status, "%s", r.failure.message);
        if (!is_direct)
            PUNA_TRY(send_half(gpu, matrix->rows.address + r.first_row * row_bytes, to,
                               (r.end_row - r.first_row) * row_bytes, err));
    }
    matrix->unit = r.top_exponent == INT_MIN ? 1 : ldexpf(1, PUNA_MAX(r.top_exponent - F16_TOP_EXPONENT, LEAST_UNIT));
    return PUNA_OK;
}
