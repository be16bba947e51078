/* Any bytes as GBNF; what follows a NUL is text to match. */
#include <string.h>

#include "grammar/grammar.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *end = size ? memchr(data, 0, size) : NULL;
    const puna_str source = {(const char *)data, end ? (size_t)(end - data) : size};
    const puna_str text = end ? (puna_str){(const char *)end + 1, size - source.length - 1} : source;
    puna_grammar *grammar;
    bool accepted;
    if (puna_grammar_from_gbnf(source, NULL, &grammar, NULL) == PUNA_OK)
        puna_grammar_accepts(grammar, text, &accepted, NULL);
    puna_grammar_free(grammar);
    return 0;
}
