#include "model/family.h"

static const puna_family *const families[] = {
    &puna_family_gpt2, &puna_family_llama, &puna_family_qwen2, &puna_family_qwen3, &puna_family_qwen3moe,
};

puna_status puna_family_find(puna_str name, bool is_model_type, const puna_family **out, puna_error *err) {
    char known[512] = "";
    size_t at = 0;
    for (size_t i = 0; i < PUNA_COUNT(families); i++) {
        const char *const *names = is_model_type ? families[i]->model_types : &families[i]->arch;
        const size_t count = is_model_type ? PUNA_COUNT(families[i]->model_types) : 1;
        for (size_t n = 0; n < count && names[n]; n++) {
            if (puna_str_is(name, names[n])) {
                *out = families[i];
                return PUNA_OK;
            }
            if (at < sizeof known)
                at += (size_t)snprintf(known + at, sizeof known - at, "%s%s", at ? ", " : "", names[n]);
        }
    }
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "the %s '%.*s' is not implemented; these are: %s",
                     is_model_type ? "model_type" : "architecture", PUNA_STR_ARG(name), known);
}
