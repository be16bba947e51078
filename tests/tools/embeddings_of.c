/* embeddings_of PROJECTOR FILE f16|f32 writes the floats that a sound's first item becomes on the CPU, with keys and
 * values of that type. */
#include <math.h>
#include <stdio.h>

#include "backend/devices.h"
#include "base/file.h"
#include "engine/encoder.h"
#include "media/reader.h"

static puna_status encode(const puna_encoder_plan *plan, const puna_media_item *item, puna_error *err) {
    const size_t count = (size_t)puna_media_item_tokens(item) * (size_t)plan->projector->width;
    puna_encoder *encoder;
    PUNA_TRY(puna_encoder_create(plan, NULL, &encoder, err));
    float *values = puna_malloc(count, sizeof *values);
    puna_encoder_start(encoder, item, values);
    const puna_status status = values ? puna_encoder_work(encoder, INFINITY, &(bool){0}, err) : puna_fail_memory(err);
    if (status == PUNA_OK) fwrite(values, sizeof *values, count, stdout);
    puna_encoder_free(encoder);
    puna_free(values);
    return status;
}

static puna_status hear(const puna_projector *projector, puna_str bytes, puna_type keys, puna_error *err) {
    puna_device_list list;
    const puna_device *cpu;
    puna_devices_find(&list, false);
    PUNA_TRY(puna_device_named(&list, "none", &cpu, err));
    puna_media_reader reader = {.specs = (const puna_media_spec *[]){NULL, &projector->spec}};
    puna_encoder_plan plan;
    puna_status status = puna_encoder_plan_make(projector, cpu, 1, keys, &plan, err);
    if (status == PUNA_OK) status = puna_media_read_bytes(&reader, PUNA_MEDIA_AUDIO, bytes, err);
    if (status == PUNA_OK) status = encode(&plan, reader.files.files[0].spans.spans[0].item, err);
    puna_attachments_clear(&reader.files);
    puna_encoder_plan_free(&plan);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    puna_error err = {.message = "there is no encoder of sound"};
    puna_buf bytes = {0};
    puna_projector *projector = NULL;
    const bool is_done =
        puna_file_read_all(argv[2], PUNA_MAX_MEDIA_FILE_BYTES, &bytes, &err) == PUNA_OK &&
        puna_projector_open(argv[1], PUNA_MEDIA_AUDIO, &(puna_projector_options){0}, &projector, &err) == PUNA_OK &&
        projector &&
        hear(projector, puna_buf_str(&bytes), strcmp(argv[3], "f32") == 0 ? PUNA_F32 : PUNA_F16, &err) == PUNA_OK;
    if (!is_done) fprintf(stderr, "%s\n", err.message);
    puna_projector_close(projector);
    puna_buf_free(&bytes);
    return !is_done;
}
