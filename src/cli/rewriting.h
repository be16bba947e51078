/* What the commands that write GGUF files share. */
#pragma once

#include "cli/args.h"
#include "convert/writer.h"

/* The arguments that are not flags, taken from the front. */
typedef struct {
    const char *const *next;
    size_t left;
} puna_operands;

static inline puna_operands puna_operands_of(const puna_args *args) {
    return (puna_operands){args->tool.operands.items, args->tool.operands.count};
}

/* NULL if none is left. */
const char *puna_operand_take(puna_operands *operands);
/* Fails if one is left. */
puna_status puna_operands_end(const puna_operands *operands, puna_error *err);

/* A zeroed one is closed. */
typedef struct {
    puna_rewrite model;
    const char *tag_type; /* the type that a repository's tag names, or NULL */
    puna_write_options options;
} puna_rewriting;

/* Opens `path`, or the model of -hf if that is NULL, with the keys that the flags set. Close it even after a failure.
 */
puna_status puna_rewriting_open(const puna_args *args, const char *path, puna_rewriting *out, puna_error *err);
/* Divides the model as the --split-* flags say, if any is given. */
puna_status puna_rewriting_split(const puna_args *args, puna_rewriting *job, puna_error *err);
void puna_rewriting_close(puna_rewriting *job);

/* As many threads as -t says. */
puna_status puna_tool_pool(const puna_args *args, puna_pool **out, puna_error *err);
