/* Writes a model as GGUF, a band of rows at a time on every thread. No file takes its name until all are whole. */
#pragma once

#include "base/thread.h"
#include "convert/importance.h"
#include "convert/rewrite.h"

typedef struct {
    const char *path;                  /* shards put -00001-of-0000N before its .gguf */
    const char *other_input;           /* a file besides the model's that must not be written over, or NULL */
    const puna_importance *importance; /* or NULL */
    bool is_plain_copy;                /* tensors that keep their type are not searched for NaN */
    bool is_dry_run;
    puna_pool *pool;
    const puna_reporter *reporter;
} puna_write_options;

/* Reports each file's name and size. */
puna_status puna_rewrite_write(puna_rewrite *model, const puna_write_options *options, puna_error *err);

/* What the tensors' bytes leave of a single file. */
puna_status puna_rewrite_header_size(const puna_rewrite *model, uint64_t *size, puna_error *err);

/* Fails if `path` is one of the source's files, by whatever name. */
puna_status puna_check_not_input(const puna_source *source, const char *path, puna_error *err);
/* The same for one file, which may be NULL. */
puna_status puna_check_not_file(const char *input, const char *path, puna_error *err);
/* For outputs of other kinds, which never take a model's place. `cure` ends the message. */
puna_status puna_check_not_model(const char *path, const char *cure, puna_error *err);
