/* Grammars that a reply must follow, put together from named rules: GBNF, JSON Schemas and free text.
 *
 * Text matches the bytes of ordinary tokens. A control token matches only where the grammar names it (<[id]>, <name>),
 * where a GBNF literal or a marker contains its spelling (there the same text matches too), and in free text.
 * A token that ends the reply is allowed only where the grammar is complete, either before it or with it. */
#pragma once

#include "base/json.h"
#include "tokenizer/tokenizer.h"

/* Immutable, so threads may share it. */
typedef struct puna_grammar puna_grammar;

/* The tokenizer may be NULL if no token is named. The reporter, which may be NULL, hears of each schema keyword that
 * is not enforced. The grammar borrows nothing. */
puna_status puna_grammar_from_gbnf(puna_str gbnf, const puna_tokenizer *tokenizer, puna_grammar **out, puna_error *err);
puna_status puna_grammar_from_schema(const json_t *schema, const puna_reporter *reporter, puna_grammar **out,
                                     puna_error *err);
void puna_grammar_free(puna_grammar *grammar);

/* Whether the whole text matches, taken as bytes: rules that ask for a token by id need a constraint (constraint.h). */
puna_status puna_grammar_accepts(const puna_grammar *grammar, puna_str text, bool *accepted, puna_error *err);

/* ---- Composing ----
 * Rules may be added in any order and refer to each other by name; matching starts at "root". A builder keeps its
 * first error and ignores later calls, and so does a NULL one, which stands for a lack of memory. Arguments are
 * borrowed only for the call. */

typedef struct puna_grammar_builder puna_grammar_builder;

puna_grammar_builder *puna_grammar_begin(const puna_tokenizer *tokenizer, const puna_reporter *reporter);
/* Frees the builder, whatever the outcome. */
puna_status puna_grammar_finish(puna_grammar_builder *builder, puna_grammar **out, puna_error *err);

/* Any number of rules. */
void puna_grammar_add_gbnf(puna_grammar_builder *builder, puna_str gbnf);
/* Appends `text` as a GBNF literal, quotes included. */
void puna_gbnf_quote(puna_buf *gbnf, puna_str text);

typedef struct {
    const json_t *schema;
    const json_t *document; /* what "#" means in $ref; NULL: the schema itself */
    bool python;            /* write True, False and None */
} puna_schema_source;

/* One JSON value, with no white space around it. Properties come in the schema's order. */
void puna_grammar_add_schema(puna_grammar_builder *builder, const char *rule, puna_schema_source source);

/* A string that the schema allows, as plain text with no quotes or escapes. It contains none of the markers. */
void puna_grammar_add_plain_string(puna_grammar_builder *builder, const char *rule, puna_schema_source source,
                                   const puna_str *markers, size_t count);

/* Free text up to and including the first of any of the markers. */
void puna_grammar_add_until(puna_grammar_builder *builder, const char *rule, const puna_str *markers, size_t count);
/* Free text, perhaps empty, that contains none of the markers. */
void puna_grammar_add_without(puna_grammar_builder *builder, const char *rule, const puna_str *markers, size_t count);

/* Makes the grammar lazy: the reply is free, and may end, until the first trigger appears. "root" must match from the
 * start of that trigger on. For a token, pass its spelling (puna_tokenizer_piece). */
void puna_grammar_add_trigger(puna_grammar_builder *builder, puna_str trigger);
