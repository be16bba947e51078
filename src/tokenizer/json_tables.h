/* The two large members of tokenizer.json, read without building a tree. As Jansson's nodes they take most of the time
 * and the memory of loading a small model. */
#pragma once

#include "base/alloc.h"
#include "base/file.h"
#include "base/json.h"

typedef struct {
    puna_str spelling;
    json_int_t id;
} puna_json_token;

/* Older files have one string with a space in it, and then `right` is zeroed. */
typedef struct {
    puna_str left, right;
} puna_json_merge;

/* A zeroed one is empty. */
typedef struct {
    puna_json_token *vocab;
    size_t n_vocab, vocab_capacity;
    puna_json_merge *merges;
    size_t n_merges, merges_capacity;
    puna_file *file;  /* holds the strings */
    puna_arena arena; /* and this, those that had escapes */
} puna_json_tables;

/* puna_json_load, but the model's "vocab" and "merges" may come in `tables`, and are then empty in the tree. Free the
 * tables even if this fails. */
puna_status puna_json_tables_load(const char *path, puna_json_tables *tables, json_t **out, puna_error *err);
void puna_json_tables_free(puna_json_tables *tables);
