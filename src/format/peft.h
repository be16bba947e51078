/* PEFT's adapter_config.json. Errors leave naming the file to the caller. */
#pragma once

#include "base/json.h"

#define PUNA_PEFT_CONFIG "adapter_config.json"
#define PUNA_PEFT_WEIGHTS "adapter_model.safetensors"

/* Ends the message about something that an adapter does beyond LoRA. */
#define PUNA_MERGE_INSTEAD " is not implemented; merge the adapter into its base model instead"

/* Refuses each setting that makes an adapter more than a sum of low-rank products. */
puna_status puna_peft_check(json_t *config, puna_error *err);

/* Of a module, named as in the base model. */
puna_status puna_peft_alpha(json_t *config, puna_str module, double *alpha, puna_error *err);

/* The experts' parameter that "target_parameters" lists besides down_proj, or with `down` that one; else empty. */
puna_str puna_peft_experts_parameter(const json_t *config, bool down);
