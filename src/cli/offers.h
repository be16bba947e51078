/* The models that the operator offers: those in the download cache, in --models-dir and in --models-preset. */
#pragma once

#include "base/json.h"
#include "cli/args.h"

enum { PUNA_DEFAULT_STOP_SECONDS = 10 };

/* In the form that puna_router_config describes. */
puna_status puna_offers_scan(const puna_args *args, json_t **out, puna_error *err);
