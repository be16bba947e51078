#include "convert/projector.h"

#include "convert/retype.h"

/* An encoder is small, and rounding it costs more than it saves. */
static bool suits_projectors(const puna_type_info *type) {
    return type && (type->block_weights == 1 || type->type == PUNA_Q8_0);
}

static void choose_type(puna_rewrite_tensor *tensor, const puna_type_info *type) {
    const puna_str name = puna_str_of(tensor->view->tensor.name);
    if (puna_str_starts(name, "a.conv1d.") && puna_str_ends(name, ".weight"))
        tensor->entry.type = PUNA_F16; /* llama.cpp b9222 aborts on any other */
    else if (!tensor->is_fixed && suits_projectors(type))
        tensor->entry.type = puna_type_for_width(type, tensor->view->tensor.cols)->type;
}

puna_status puna_rewrite_open_projector(const char *folder, const puna_type_info *type, puna_rewrite *out,
                                        puna_error *err) {
    *out = (puna_rewrite){0};
    const puna_projector_options options = {.is_for_export = true};
    for (puna_media_kind kind = 0; kind < PUNA_MEDIA_KINDS && !out->projector; kind++)
        PUNA_TRY(puna_projector_open(folder, kind, &options, &out->projector, err));
    if (!out->projector) return PUNA_OK;
    out->source = out->projector->source;
    out->keys = &out->source->metadata;
    PUNA_TRY(puna_rewrite_add_claims(out, err));
    for (size_t i = 0; i < out->n_tensors; i++) choose_type(&out->tensors[i], type);
    return puna_rewrite_keep_types(out, err);
}
