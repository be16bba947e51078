/* Making a program: its working memory, its pages and its weights. */
#pragma once

#include "backend/cpu/program.h"

/* Sets the program's pointers into `memory`, and returns the bytes that they cover. With no memory, only measures. */
size_t puna_arrange_memory(puna_program *program);

/* The bytes that the program's packed weights take. If it has its `matrices` and `weights`, also places them. */
size_t puna_arrange_weights(puna_program *program, bool keep_mapped);

/* Reads and packs all that puna_arrange_weights placed. */
puna_status puna_load_weights(puna_program *program, const puna_reporter *reporter, puna_error *err);
