#include "engine/options.h"

#include <string.h>

#include "base/alloc.h"

enum { MAX_OPTIONS_BYTES = 4096 };

puna_status puna_options_read(void *options, const void *given, const char *type_name, puna_error *err) {
    if (!given) return PUNA_OK;
    const size_t ours = *(const size_t *)options, theirs = *(const size_t *)given;
    if (theirs < sizeof theirs || theirs > MAX_OPTIONS_BYTES)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "%s has size %zu; start from its PUNA_*_INIT value", type_name,
                         theirs);
    const unsigned char *bytes = given;
    for (size_t i = ours; i < theirs; i++)
        if (bytes[i] != 0)
            return puna_fail(err, PUNA_ERR_UNSUPPORTED, "%s sets an option that Puna %s does not have; upgrade it",
                             type_name, puna_version());
    memcpy((char *)options + sizeof ours, bytes + sizeof ours, PUNA_MIN(ours, theirs) - sizeof ours);
    return PUNA_OK;
}
