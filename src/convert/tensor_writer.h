/* Reads, checks, encodes and writes one tensor. Each thread holds one band of rows at a time. */
#pragma once

#include "base/draft_file.h"
#include "convert/writer.h"

/* In bytes of tensors written. */
typedef struct {
    uint64_t done, total;
} puna_write_progress;

puna_status puna_write_tensor(const puna_rewrite_tensor *tensor, puna_draft_file *file,
                              const puna_write_options *options, puna_write_progress *progress, puna_error *err);
