#include "cli/drafts.h"

#include <string.h>

#include "base/file.h"
#include "cli/load.h"
#include "cli/model_keys.h"
#include "cli/words.h"

#define NGRAM_TYPES "ngram-simple|ngram-mod|ngram-map-k|ngram-map-k4v|ngram-cache"

typedef struct {
    bool ngrams, model, predictor, none;
    puna_str missing; /* a type that is not implemented */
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
            out->missing = type;
        else
            return puna_fail(err, PUNA_ERR_ARGUMENT,
                             "--spec-type: '%.*s' is not one of none|draft-simple|draft-mtp|" NGRAM_TYPES,
                             PUNA_STR_ARG(type));
    }
    return PUNA_OK;
}

static bool names_predictor(const char *path) { return puna_str_starts(puna_str_of(puna_path_name(path)), "mtp-"); }

static bool leaves_types_open(const puna_args *args) { return !args->drafts.types && !args->drafts.uses_default; }

static puna_status choose_types(const puna_args *args, draft_types *out, puna_error *err) {
    const puna_source_arg file = args->drafts.model;
    *out = (draft_types){.ngrams = args->drafts.uses_default || leaves_types_open(args),
                         .predictor =
                             !args->drafts.types && file.text && !file.is_reference && names_predictor(file.text)};
    return read_types(args->drafts.types, out, err);
}

/* Without -md or -hfd, a predictor may still have a file of its own in the model's repository. */
static puna_status find_model(const puna_args *args, puna_speculation_options *out, puna_error *err) {
    const bool is_named = args->drafts.model.text;
    puna_args own = *args;
    if (is_named) own.model = args->drafts.model, own.model_url = own.hf_file = NULL;
    if (!own.model.is_reference) {
        out->model_path = args->drafts.model.text;
        return PUNA_OK;
    }
    puna_hub_model found;
    PUNA_TRY((out->uses_predictor ? puna_load_find_predictor : puna_load_find)(&own, &found, err));
    const bool is_used = is_named || strstr(puna_path_name(found.path), "mtp-");
    if (is_used) out->model_path = puna_arena_text(args->arena, found.path, strlen(found.path));
    out->model_quant = found.quant;
    puna_free(found.path);
    return !is_used || out->model_path ? PUNA_OK : puna_fail_memory(err);
}

puna_status puna_drafts_check(const puna_args *args, puna_error *err) {
    draft_types types;
    PUNA_TRY(choose_types(args, &types, err));
    if (types.missing.length)
        puna_log(&args->console->reporter, PUNA_LOG_WARNING,
                 "ignoring --spec-type %.*s, which is not implemented; it would change only the speed",
                 PUNA_STR_ARG(types.missing));
    if (types.model && types.predictor)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "--spec-type: choose one of draft-simple and draft-mtp");
    if (!types.model || args->drafts.model.text) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "--spec-type draft-simple needs a draft model; name one with -md");
}

bool puna_drafts_use_predictor(const puna_args *args) {
    draft_types types;
    return choose_types(args, &types, NULL) == PUNA_OK && types.predictor;
}

puna_status puna_drafts_read(const puna_args *args, puna_speculation_options *out, puna_error *err) {
    *out = (puna_speculation_options){0};
    draft_types types;
    PUNA_TRY(choose_types(args, &types, err));
    if (args->drafts.most.given && args->drafts.most.value == 0) return PUNA_OK;

    *out = (puna_speculation_options){.uses_ngrams = types.ngrams,
                                      .only_on_cpu = leaves_types_open(args),
                                      .uses_predictor = types.predictor,
                                      .most = args->drafts.most.value,
                                      .least = args->drafts.least.value,
                                      .least_probability = args->drafts.least_probability.value};
    if (types.predictor) PUNA_TRY(puna_model_keys_read(args, &out->overrides, err));
    /* The file that comes with a missing type is no whole model. */
    const bool uses_file = args->drafts.model.text && !types.none && !types.missing.length;
    return types.model || types.predictor || uses_file ? find_model(args, out, err) : PUNA_OK;
}
