/* The handlers, by the file that has them. */
#pragma once

#include "server/parts.h"

puna_handler puna_status_health, puna_status_props, puna_status_models, puna_status_slots, puna_status_metrics;
puna_handler puna_native_completion, puna_native_infill, puna_native_tokenize, puna_native_detokenize,
    puna_native_apply_template;
puna_handler puna_openai_chat, puna_openai_control, puna_openai_completions;
puna_handler puna_responses_create, puna_responses_count;
puna_handler puna_anthropic_messages, puna_anthropic_count;
puna_handler puna_ollama_chat, puna_ollama_generate, puna_ollama_tags, puna_ollama_show, puna_ollama_version;
puna_handler puna_embeddings_native, puna_embeddings_openai, puna_embeddings_ollama, puna_embeddings_ollama_single;
puna_handler puna_transcribe, puna_rerank, puna_slots_order;
puna_handler puna_adapters_list, puna_adapters_scale;

/* ollama.c: the model as /api/tags lists it. */
json_t *puna_ollama_describe(const puna_server *server);
json_t *puna_ollama_time(int64_t seconds);
/* Hashing gigabytes would hold up the start, so this only tells one model from another. */
json_t *puna_ollama_digest(const char *name, uint64_t size);

/* infill.c */
bool puna_infill_is_possible(const puna_model *model);
/* Sets the request's "prompt" to the tokens for its "input_prefix", "input_suffix", "input_extra" and "prompt". */
puna_status puna_infill_prepare(puna_exchange *x, json_t *request, puna_error *err);
/* The same for a "prompt" that comes before `suffix`. */
puna_status puna_infill_prepare_suffix(puna_exchange *x, json_t *request, json_t *suffix, puna_error *err);
