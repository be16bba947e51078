#include "cli/drafts.h"

#include <string.h>

#include "cli/load.h"
#include "cli/words.h"

#define NGRAM_TYPES "ngram-simple|ngram-mod|ngram-map-k|ngram-map-k4v|ngram-cache"

typedef struct {
    bool ngrams, model, predictor, none;
} draft_types;

static puna_status read_types(const char *list, draft_types *out, puna_error *err) {
    for (puna_str word; puna_next_word(&list, ',', &word);) {
        const puna_str type = puna_trimmed(word);
        if (puna_is_among(type, NGRAM_TYPES))
            out->ngrams = true;
        else if (puna_is_among(type, "draft-simple"))
            out->model = true;
        else if (puna_is_among(type, "draft-mtp"))
            out->predictor = true;
        else if (puna_is_among(type, "none"))
            *out = (draft_types){.none = true};
        else if (puna_is_among(type, "draft-eagle3|draft-dflash|draft-dspark"))
            return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                             "--spec-type: %.*s is not implemented; leave it out to run without", PUNA_STR_ARG(type));
        else
            return puna_fail(err, PUNA_ERR_ARGUMENT,
                             "--spec-type: '%.*s' is not one of none|draft-simple|draft-mtp|" NGRAM_TYPES,
                             PUNA_STR_ARG(type));
    }
    return PUNA_OK;
}

static puna_status find_model(const puna_args *args, puna_speculation_options *out, puna_error *err) {
    puna_args own = *args;
    own.model = args->drafts.model;
    own.model_url = own.hf_file = NULL;
    puna_hub_model found;
    if (own.model.is_reference) {
        PUNA_TRY(puna_load_find(&own, &found, err));
        out->model_path = puna_arena_text(args->arena, found.path, strlen(found.path));
        out->model_quant = found.quant;
        puna_free(found.path);
    } else {
        out->model_path = own.model.text;
    }
    return out->model_path ? PUNA_OK : puna_fail_memory(err);
}

puna_status puna_drafts_check(const puna_args *args, puna_error *err) {
    draft_types types = {0};
    PUNA_TRY(read_types(args->drafts.types, &types, err));
    if (types.model && types.predictor)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "--spec-type: choose one of draft-simple and draft-mtp");
    if (!types.model || args->drafts.model.text) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "--spec-type draft-simple needs a draft model; name one with -md");
}

bool puna_drafts_use_predictor(const puna_args *args) {
    draft_types types = {0};
    return read_types(args->drafts.types, &types, NULL) == PUNA_OK && types.predictor;
}

puna_status puna_drafts_read(const puna_args *args, puna_speculation_options *out, puna_error *err) {
    *out = (puna_speculation_options){0};
    draft_types types = {.ngrams = args->drafts.uses_default};
    PUNA_TRY(read_types(args->drafts.types, &types, err));
    if (args->drafts.most.given && args->drafts.most.value == 0) return PUNA_OK;

    const bool is_open = !args->drafts.types && !args->drafts.uses_default;
    *out = (puna_speculation_options){.uses_ngrams = types.ngrams || is_open,
                                      .only_on_cpu = is_open,
                                      .uses_predictor = types.predictor,
                                      .most = args->drafts.most.value,
                                      .least = args->drafts.least.value,
                                      .least_probability = args->drafts.least_probability.value};
    return args->drafts.model.text && (types.model || types.predictor || !types.none) ? find_model(args, out, err)
                                                                                      : PUNA_OK;
}
