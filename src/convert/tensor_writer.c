#include "convert/tensor_writer.h"

#include <math.h>
#include <stdatomic.h>

#include "base/half.h"

/* Bands are small enough that all threads have some, and have enough rows for the encoders. */
enum { BAND_WEIGHTS = 1 << 16, BAND_ROWS = 16 };

typedef struct {
    const puna_tensor *from;
    const puna_gguf_entry *to;
    puna_draft_file *file;
    const puna_write_options *options;
    const puna_tensor_encoder *encoder; /* NULL: the type stays */
    puna_view as_floats;
    size_t rows, band_rows, row_bytes;
    const puna_write_progress *progress;
    atomic_bool failed;
    puna_error error; /* of the thread that failed first */
    puna_status status;
} tensor_job;

/* The bits of the largest magnitude, which order NaN above infinity. */
static uint32_t largest_bits(const float *values, size_t count) {
    enum { LANES = 16 };
    int32_t lanes[LANES] = {0};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (size_t k = 0; k < LANES; k++)
            lanes[k] = PUNA_MAX(lanes[k], (int32_t)(puna_float_bits(values[i + k]) & INT32_MAX));
    for (; i < count; i++) lanes[0] = PUNA_MAX(lanes[0], (int32_t)(puna_float_bits(values[i]) & INT32_MAX));
    for (size_t k = 1; k < LANES; k++) lanes[0] = PUNA_MAX(lanes[0], lanes[k]);
    return (uint32_t)lanes[0];
}

static float largest(const float *values, size_t count) { return puna_float_from_bits(largest_bits(values, count)); }

static puna_status fail_not_finite(const tensor_job *job, puna_slice band, const float *values, puna_error *err) {
    size_t at = 0;
    while (isfinite(values[at])) at++;
    return puna_fail(err, PUNA_ERR_FORMAT,
                     "tensor '%s' holds %s in row %zu; the model is damaged, so download it again", job->from->name,
                     isnan(values[at]) ? "NaN" : "an infinite weight", band.first_row + at / band.cols);
}

static puna_status copy_band(const tensor_job *job, puna_slice band, float *floats, void *blocks, puna_error *err) {
    PUNA_TRY(job->from->read(job->from, band, blocks, err));
    if (job->options->is_plain_copy) return PUNA_OK;
    puna_type_of(job->from->type)->decode(floats, blocks, band.rows * band.cols);
    return isfinite(largest(floats, band.rows * band.cols)) ? PUNA_OK : fail_not_finite(job, band, floats, err);
}

static puna_status encode_band(const tensor_job *job, puna_slice band, float *floats, void *blocks, puna_error *err) {
    const float safe = 1000; /* no type's F16 scales overflow below this */
    const puna_type_info *type = puna_type_of(job->to->type);
    const size_t count = band.rows * band.cols;
    PUNA_TRY(job->as_floats.tensor.read(&job->as_floats.tensor, band, floats, err));
    const float most = largest(floats, count);
    if (!isfinite(most)) return fail_not_finite(job, band, floats, err);
    puna_tensor_encoder_run(job->encoder, band.first_row, band.rows, floats, blocks);
    if (most < safe) return PUNA_OK;
    type->decode(floats, blocks, count);
    if (isfinite(largest(floats, count))) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT,
                     "tensor '%s' has a weight of %g, which is too large for %s; use BF16 or F32", job->from->name,
                     (double)most, type->name);
}

static puna_status write_some_bands(tensor_job *job, int thread, float *floats, void *blocks, puna_error *err) {
    while (!atomic_load(&job->failed)) {
        const size_t first = puna_pool_ticket(job->options->pool) * job->band_rows, before = first * job->row_bytes;
        if (first >= job->rows) break;
        if (thread == 0 &&
            !puna_progress(job->options->reporter, "writing", job->progress->done + before, job->progress->total))
            return puna_fail(err, PUNA_ERR_CANCELLED, "cancelled");
        const puna_slice band = {
            .first_row = first, .rows = PUNA_MIN(job->band_rows, job->rows - first), .cols = job->from->cols};
        PUNA_TRY((job->encoder ? encode_band : copy_band)(job, band, floats, blocks, err));
        PUNA_TRY(puna_draft_file_write(job->file, job->to->offset + before, blocks, band.rows * job->row_bytes, err));
    }
    return PUNA_OK;
}

static void work(void *user, int thread) {
    tensor_job *job = user;
    puna_error error;
    float *floats = puna_malloc(job->band_rows * job->from->cols, sizeof *floats);
    void *blocks = puna_malloc(job->band_rows, job->row_bytes);
    const puna_status status =
        floats && blocks ? write_some_bands(job, thread, floats, blocks, &error) : puna_fail_memory(&error);
    if (status != PUNA_OK && !atomic_exchange(&job->failed, true)) {
        job->status = status;
        job->error = error;
    }
    puna_free(floats);
    puna_free(blocks);
}

puna_status puna_write_tensor(const puna_rewrite_tensor *tensor, puna_draft_file *file,
                              const puna_write_options *options, puna_write_progress *progress, puna_error *err) {
    const puna_tensor *from = &tensor->view->tensor;
    if (puna_gguf_entry_bytes(&tensor->entry) == 0) return PUNA_OK;
    puna_tensor_encoder *encoder = NULL;
    if (tensor->entry.type != from->type)
        PUNA_TRY(puna_tensor_encoder_create(options->importance, from, tensor->entry.type, &encoder, err));
    tensor_job job = {.from = from,
                      .to = &tensor->entry,
                      .file = file,
                      .options = options,
                      .encoder = encoder,
                      .as_floats = *tensor->view,
                      .rows = from->rows * from->count,
                      .row_bytes = puna_row_bytes(tensor->entry.type, from->cols),
                      .progress = progress};
    job.band_rows = PUNA_MIN(job.rows, PUNA_ROUND_UP(PUNA_CEIL_DIV(BAND_WEIGHTS, from->cols), BAND_ROWS));
    job.as_floats.tensor.type = PUNA_F32;
    puna_view_finish(&job.as_floats);
    puna_pool_run(options->pool, work, &job);
    puna_tensor_encoder_free(encoder);
    progress->done += puna_gguf_entry_bytes(&tensor->entry);
    if (job.status != PUNA_OK && err) *err = job.error;
    return job.status;
}
