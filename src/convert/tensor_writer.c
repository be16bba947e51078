#include "convert/tensor_writer.h"

#include <math.h>

#include "base/half.h"
#include "convert/tasks.h"
#include "quant/rounding.h"

/* Bands are small enough that all threads have some, and have enough rows for the encoders. */
enum { BAND_WEIGHTS = 1 << 16, BAND_ROWS = 16, CACHE_LINE = 64 };

typedef struct {
    const puna_tensor *from;
    const puna_gguf_entry *to;
    puna_draft_file *file;
    const puna_write_options *options;
    const puna_tensor_encoder *encoder; /* NULL: the type stays */
    puna_view as_floats;
    size_t rows, band_rows, row_bytes;
    const puna_write_progress *progress;
    uint8_t *room; /* for each thread, a band as floats and then as blocks */
    size_t room_bytes;
} tensor_job;

/* The bits of the largest magnitude, which order NaN above infinity. */
PUNA_WIDE static uint32_t largest_bits(const float *values, size_t count) {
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
    const float safe = 1000;          /* no type's F16 scales overflow below this */
    const float nvfp4_most = 448 * 6; /* its scales saturate, which leaves no infinity to find */
    const puna_type_info *type = puna_type_of(job->to->type);
    const size_t count = band.rows * band.cols;
    PUNA_TRY(job->as_floats.tensor.read(&job->as_floats.tensor, band, floats, err));
    const float most = largest(floats, count);
    if (!isfinite(most)) return fail_not_finite(job, band, floats, err);
    puna_tensor_encoder_run(job->encoder, band.first_row, band.rows, floats, blocks);
    if (most < safe) return PUNA_OK;
    type->decode(floats, blocks, count);
    if (isfinite(largest(floats, count)) && (type->type != PUNA_NVFP4 || most <= nvfp4_most)) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT,
                     "tensor '%s' has a weight of %g, which is too large for %s; use BF16 or F32", job->from->name,
                     (double)most, type->name);
}

static puna_status write_band(void *user, size_t number, int thread, puna_error *err) {
    const tensor_job *job = user;
    const size_t first = number * job->band_rows, before = first * job->row_bytes;
    if (thread == 0 &&
        !puna_progress(job->options->reporter, "writing", job->progress->done + before, job->progress->total))
        return puna_fail(err, PUNA_ERR_CANCELLED, "cancelled");
    const puna_slice band = {
        .first_row = first, .rows = PUNA_MIN(job->band_rows, job->rows - first), .cols = job->from->cols};
    float *floats = (float *)(job->room + (size_t)thread * job->room_bytes);
    void *blocks = floats + job->band_rows * band.cols;
    PUNA_TRY((job->encoder ? encode_band : copy_band)(job, band, floats, blocks, err));
    return puna_draft_file_write(job->file, job->to->offset + before, blocks, band.rows * job->row_bytes, err);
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
    job.room_bytes = PUNA_ROUND_UP(job.band_rows * (from->cols * sizeof(float) + job.row_bytes), CACHE_LINE);
    job.room = puna_malloc((size_t)puna_pool_threads(options->pool), job.room_bytes);
    const puna_status status =
        job.room ? puna_run_tasks(options->pool, PUNA_CEIL_DIV(job.rows, job.band_rows), write_band, &job, err)
                 : puna_fail_memory(err);
    puna_free(job.room);
    puna_tensor_encoder_free(encoder);
    progress->done += puna_gguf_entry_bytes(&tensor->entry);
    return status;
}
