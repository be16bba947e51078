/* A model's encoders of images and sound. */
#include <string.h>

#include "base/file.h"
#include "engine/model.h"

static puna_status check_limits(const puna_model_options *options, puna_error *err) {
    const int32_t least = options->image_min_tokens, most = options->image_max_tokens;
    if (least >= 0 && most >= 0 && (most == 0 || least <= most)) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT,
                     "an image cannot have from %d to %d tokens; change --image-min-tokens or --image-max-tokens",
                     least, most);
}

puna_status puna_model_open_projectors(puna_model *model, const char *path, const puna_model_options *options,
                                       puna_error *err) {
    const bool is_own = options->mmproj && strcmp(options->mmproj, "auto") == 0;
    if (!options->mmproj || (is_own && puna_path_kind_of(path) != PUNA_PATH_FOLDER)) return PUNA_OK;
    PUNA_TRY(check_limits(options, err));
    const puna_projector_options wish = {options->image_min_tokens, options->image_max_tokens, false};
    puna_error why = {0};
    for (puna_media_kind kind = 0; kind < PUNA_MEDIA_KINDS; kind++) {
        puna_projector **projector = &model->projectors[kind];
        const puna_status status = puna_projector_open(is_own ? path : options->mmproj, kind, &wish, projector, &why);
        if (*projector) model->media[kind] = &(*projector)->spec;
        /* What was not asked for by name, or is only a file's other half, is no reason to refuse a model. */
        const bool is_excused =
            is_own ? status != PUNA_ERR_MEMORY && status != PUNA_ERR_LIMIT : status == PUNA_ERR_UNSUPPORTED;
        if (status != PUNA_OK && !is_excused) return puna_fail(err, status, "%s", why.message);
    }
    if (!is_own && !puna_model_takes_media(model))
        return why.status ? puna_fail(err, why.status, "%s", why.message)
                          : puna_fail(err, PUNA_ERR_UNSUPPORTED,
                                      "%s has no encoder that Puna knows; see its docs/media.md", options->mmproj);
    model->projector_error = why;
    return PUNA_OK;
}

puna_status puna_model_check_projectors(const puna_model *model, puna_error *err) {
    for (int kind = 0; kind < PUNA_MEDIA_KINDS; kind++)
        if (model->projectors[kind])
            PUNA_TRY(puna_projector_check_network(model->projectors[kind], model->network, err));
    if (model->projector_error.status != PUNA_OK)
        puna_log(&model->reporter, PUNA_LOG_WARNING, "going on without an encoder: %s", model->projector_error.message);
    return PUNA_OK;
}
