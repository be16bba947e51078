#include "media/codecs.h"

static puna_status refuse(puna_file_kind kind, puna_error *err) {
    return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                     "this build cannot decode %s files; build Puna with -DPUNA_CODECS=ON, which is the default",
                     puna_file_kind_name(kind));
}

puna_status puna_decode_pixels(puna_file_kind kind, puna_str bytes, puna_image *out, int *orientation,
                               puna_error *err) {
    (void)bytes, (void)out, (void)orientation;
    return refuse(kind, err);
}

puna_status puna_decode_samples(puna_file_kind kind, puna_str bytes, int32_t rate, puna_audio *out, puna_error *err) {
    (void)bytes, (void)rate, (void)out;
    return refuse(kind, err);
}
