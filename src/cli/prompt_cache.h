/* --prompt-cache. It only saves time, so whatever goes wrong with the file is a warning. */
#pragma once

#include "cli/args.h"
#include "engine/engine.h"

typedef struct puna_prompt_cache puna_prompt_cache;

/* Restores the file, if the flags name one. */
puna_status puna_prompt_cache_open(const puna_args *args, puna_engine *engine, puna_prompt_cache **out,
                                   puna_error *err);
void puna_prompt_cache_free(puna_prompt_cache *cache);

/* For each event. */
void puna_prompt_cache_note(puna_prompt_cache *cache, const puna_event *event);
/* After a reply. It also lets the disk tier catch up. */
void puna_prompt_cache_save(puna_prompt_cache *cache);
