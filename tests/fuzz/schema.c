/* Any JSON as a schema, and any other text as a pattern. A random reply to it must be JSON. */
#include <stdlib.h>

#include "grammar/builder.h"
#include "sample/random.h"

enum { LONGEST_REPLY = 100 };

static void check_reply(puna_exprs *x, puna_expr rest, uint64_t seed) {
    char reply[LONGEST_REPLY];
    size_t length = 0;
    for (; rest && !x->nodes[rest].nullable && length < sizeof reply; length++) {
        const puna_expr before = rest;
        const uint64_t first = puna_random_bits(seed, length);
        rest = PUNA_NOTHING;
        for (uint8_t tried = 0; !rest && tried < UINT8_MAX; tried++)
            rest = puna_expr_derive(x, before, (uint8_t)(reply[length] = (char)(first + 37u * tried)));
    }
    if (!x->nodes[rest].nullable) return;
    json_error_t problem;
    json_t *value = json_loadb(reply, length, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &problem);
    if (!value && json_error_code(&problem) != json_error_null_byte_in_key) abort();
    json_decref(value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_t *schema;
    if (puna_json_parse((puna_str){(const char *)data, size}, "input", &schema, NULL) != PUNA_OK)
        schema = json_pack("{ss%}", "pattern", data, size);
    puna_grammar *grammar;
    if (puna_grammar_from_schema(schema, NULL, &grammar, NULL) == PUNA_OK)
        check_reply(&grammar->exprs, grammar->root, size);
    puna_grammar_free(grammar);
    json_decref(schema);
    return 0;
}
