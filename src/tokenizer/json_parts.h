/* The parts of a tokenizer.json file. Messages leave the file's name to the caller. */
#pragma once

#include "tokenizer/json_tables.h"
#include "tokenizer/pipeline.h"

/* A member of an object. Null counts as absent and gives NULL; another type than `type` fails the draft. */
const json_t *puna_draft_member(puna_draft *d, const json_t *object, const char *key, json_type type);
/* The same, but absence fails too. */
const json_t *puna_draft_required(puna_draft *d, const json_t *object, const char *key, json_type type);
bool puna_draft_flag(puna_draft *d, const json_t *object, const char *key, bool fallback);
/* An id within the vocabulary; else -1, failing the draft. `what` names it in the message. */
puna_token puna_draft_token(puna_draft *d, const json_t *id, const char *what);

/* Reads the normalizer, pre-tokenizer, post-processor and decoder, once the vocabulary is known. */
void puna_draft_json_parts(puna_draft *d, const json_t *root);

/* The tokens by id, while they are gathered from several files. */
typedef struct {
    puna_draft *d;
    puna_str *spellings;
    uint8_t *traits;
    size_t size, room;
} puna_token_table;

/* Reads the model's vocabulary and the added tokens, leaving room for `n_more`. */
puna_token_table puna_draft_json_tokens(puna_draft *d, const json_t *root, const puna_json_tables *tables,
                                        size_t n_more);
/* Copies the spelling, which takes the place of any that the id had. */
void puna_token_table_set(puna_token_table *table, json_int_t id, puna_str spelling, uint8_t traits);
/* `by_id` maps ids to added tokens, and may be NULL. */
void puna_token_table_add(puna_token_table *table, const json_t *by_id);
/* Adds HybridDNA's tokens, and returns whether DNA is to be recognised without tags. */
bool puna_token_table_add_dna(puna_token_table *table, const json_t *config);
/* Makes the table the draft's vocabulary. */
void puna_token_table_finish(puna_token_table *table);

/* Adds the model's step. */
void puna_draft_json_model(puna_draft *d, const json_t *root, const puna_json_tables *tables);
