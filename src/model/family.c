#include "model/family.h"

#define FAMILY(name) extern const puna_family name;
#include "family_list.h"
#undef FAMILY

static const puna_family *const families[] = {
#define FAMILY(name) &(name),
#include "family_list.h"
#undef FAMILY
};

puna_status puna_family_find(puna_str name, bool is_model_type, const puna_family **out, puna_error *err) {
    for (size_t i = 0; i < PUNA_COUNT(families); i++) {
        const char *const *names = is_model_type ? families[i]->model_types : &families[i]->arch;
        const size_t count = is_model_type ? PUNA_COUNT(families[i]->model_types) : 1;
        for (size_t n = 0; n < count && names[n]; n++) {
            if (!puna_str_is(name, names[n])) continue;
            *out = families[i];
            return PUNA_OK;
        }
    }
    return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                     "the %s '%.*s' is not implemented; choose one of the families in Puna's docs/models.md",
                     is_model_type ? "model_type" : "architecture", PUNA_STR_ARG(name));
}
