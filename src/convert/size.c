#include "convert/size.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "format/catalog.h"

puna_status puna_size_parse(const char *text, uint64_t *bytes, puna_error *err) {
    static const char units[] = "KMGT";
    char *at;
    double value = strtod(text, &at);
    at += *at == ' ';
    const char *unit = *at ? strchr(units, toupper((unsigned char)*at)) : NULL;
    if (unit) {
        const bool is_binary = tolower((unsigned char)*++at) == 'i';
        at += is_binary;
        at += toupper((unsigned char)*at) == 'B';
        value *= pow(is_binary ? 1024 : 1000, (double)(unit - units + 1));
    }
    if (!unit || *at || !(value >= 1 && value <= (double)PUNA_MAX_FILE_BYTES))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "'%.200s' is not a size such as 700M, 4.5G or 4GiB", text);
    *bytes = (uint64_t)llround(value);
    return PUNA_OK;
}
