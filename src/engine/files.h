/* An engine's cache files. All is for the thread that takes the events. */
#pragma once

#include "cache/store.h"
#include "engine/engine.h"

/* For the engine itself, before it loads the weights. Does nothing unless the options ask for files. */
puna_status puna_engine_open_store(puna_engine *engine, const puna_tier_options *options, puna_error *err);

/* For the engine itself, first of all when it is freed. Saves even the sequences that are running. */
void puna_engine_close_store(puna_engine *engine);

/* NULL unless it was created for files. Its work is done by steps, and otherwise by puna_engine_tidy. */
puna_store *puna_engine_store(const puna_engine *engine);

/* Spends a few milliseconds on files, unless there are requests. Returns whether more may be due: call it until there
 * is none, or a request. Freeing the engine does the rest. */
bool puna_engine_tidy(puna_engine *engine);

/* What was computed for the request whose END is the latest event. Valid as long as that event. */
puna_cache_text puna_engine_ended_text(const puna_engine *engine);

/* Submits a request that only computes what a restored file could not supply. `*id` is zero if there is nothing that it
 * could compute: it has neither media nor adapters at other scales than the usual. Its events have no user. */
puna_status puna_engine_recompute(puna_engine *engine, const puna_store_result *restored, puna_request_id *id,
                                  puna_error *err);
