/* What the targets for model files ask of a model. */
#pragma once

#include <stddef.h>

/* Opens it and reads every matrix, or sees it refused with a message. Any `choice` picks a type to convert to. */
void fuzz_load_model(const char *path, size_t choice);
