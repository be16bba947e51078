/* What sentence-transformers adds to a Hugging Face folder. */
#pragma once

#include "model/config.h"

/* Turns the list in modules.json into keys, and adds the tensors of its Dense modules to the source. */
void puna_config_modules(puna_config list);
