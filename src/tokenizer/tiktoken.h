/* Kimi's folders have tiktoken.model in place of tokenizer.json: a line for each token, with its bytes in base64 and
 * its rank. */
#pragma once

#include "tokenizer/json_tables.h"

/* As puna_json_tables_load, for the folder's tokenizer.json, or else for the one that its tiktoken.model stands for.
 * With neither, `*out` is NULL. */
puna_status puna_folder_tables_load(const char *folder, puna_json_tables *tables, json_t **out, puna_error *err);
