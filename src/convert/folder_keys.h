#pragma once

#include "convert/rewrite.h"

/* Adds to a folder's keys what it keeps in other files: its name, its tokenizer and its chat templates. */
puna_status puna_folder_keys_add(puna_network *network, const puna_rewrite_options *options, puna_error *err);
