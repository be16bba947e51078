/* Which file holds a model's encoders of images and sound. */
#pragma once

#include "cli/args.h"
#include "hub/hub.h"

/* Whether to look for one: the flags name none, and do not forbid it. */
bool puna_projector_is_sought(const puna_args *args);

/* For puna_model_options.mmproj, and in the arguments' arena. NULL if there is none. */
puna_status puna_projector_find(const puna_args *args, const puna_hub_model *model, const char **out, puna_error *err);
