#include "cli/drafts.h"

#include "cli/words.h"

#define NGRAM_TYPES "ngram-simple|ngram-mod|ngram-map-k|ngram-map-k4v|ngram-cache"

static puna_status read_types(const char *list, puna_speculation_options *out, puna_error *err) {
    for (puna_str word; puna_next_word(&list, ',', &word);) {
        const puna_str type = puna_trimmed(word);
        if (puna_is_among(type, NGRAM_TYPES))
            out->uses_ngrams = true;
        else if (puna_is_among(type, "none"))
            out->uses_ngrams = false;
        else if (puna_is_among(type, "draft-simple|draft-mtp|draft-eagle3|draft-dflash|draft-dspark"))
            return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                             "--spec-type: %.*s is not implemented; leave it out to run without", PUNA_STR_ARG(type));
        else
            return puna_fail(err, PUNA_ERR_ARGUMENT, "--spec-type: '%.*s' is not one of none|" NGRAM_TYPES,
                             PUNA_STR_ARG(type));
    }
    return PUNA_OK;
}

puna_status puna_drafts_read(const puna_args *args, puna_speculation_options *out, puna_error *err) {
    *out = (puna_speculation_options){.most = args->drafts.most.value, .least = args->drafts.least.value};
    PUNA_TRY(read_types(args->drafts.types, out, err));
    out->uses_ngrams |= args->drafts.uses_default;
    if (!args->drafts.types && !args->drafts.uses_default) out->uses_ngrams = out->only_on_cpu = true;
    if (args->drafts.most.given && out->most == 0) *out = (puna_speculation_options){0};
    return PUNA_OK;
}
