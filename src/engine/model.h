/* The inside of a puna_model. */
#pragma once

#include "chat/template.h"
#include "model/projector.h"
#include "sample/sampling.h"

struct puna_model {
    puna_network *network;
    puna_tokenizer *tokenizer;
    puna_chat_template *chat_template;              /* NULL if the model has none, or one that does not parse */
    bool template_is_broken;                        /* which of the two */
    puna_error template_error;                      /* the same, in words */
    const puna_media_spec *media[PUNA_MEDIA_KINDS]; /* NULL for a kind that it has no encoder of */
    puna_projector *projectors[PUNA_MEDIA_KINDS];   /* likewise */
    puna_error projector_error;                     /* of one that was passed over */
    puna_reporter reporter;
    /* PUNA_REQUEST_OPTIONS_INIT, with the sampling values that the model's files recommend. */
    puna_request_options request_defaults;
    puna_sampling sampling_defaults; /* likewise */
};

/* What the public options cannot say. */
typedef struct {
    puna_key_overrides overrides;
    bool feeds_predictor; /* for puna_speculation_options.uses_predictor */
} puna_model_extras;

puna_status puna_model_load_with(const char *path, const puna_model_options *options, puna_model_extras extras,
                                 puna_model **out, puna_error *err);

/* For loading: the first comes before the network is opened, and the second after. */
puna_status puna_model_open_projectors(puna_model *model, const char *path, const puna_model_options *options,
                                       puna_error *err);
puna_status puna_model_check_projectors(const puna_model *model, puna_error *err);

static inline bool puna_model_takes_media(const puna_model *model) {
    return model->media[PUNA_MEDIA_IMAGE] || model->media[PUNA_MEDIA_AUDIO];
}

/* Fails, naming the first, if any id lies outside the vocabulary. */
puna_status puna_model_check_tokens(const puna_model *model, const puna_token *tokens, size_t count, puna_error *err);
bool puna_model_is_stop(const puna_model *model, puna_token token);
