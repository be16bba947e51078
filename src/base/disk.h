/* Changing files and folders. Errors name the path. Whatever makes a file also makes the folders above it. */
#pragma once

#include "base/str.h"

/* Follows links. False unless there is a regular file. */
bool puna_disk_size(const char *path, uint64_t *size);
bool puna_disk_is_link(const char *path);
/* On the disk that holds `path`, which need not exist yet. UINT64_MAX if the system does not say. */
uint64_t puna_disk_free_bytes(const char *path);

/* Each takes the place of what was at `path` in one step. */
puna_status puna_disk_move(const char *from, const char *path, puna_error *err);
puna_status puna_disk_link(const char *target, const char *path, puna_error *err);
puna_status puna_disk_save(const char *path, puna_str content, puna_error *err);

void puna_disk_remove(const char *path);
/* A file, or a folder with all in it. Links are removed, never followed. What is not there is no failure. */
puna_status puna_disk_remove_all(const char *path, puna_error *err);

/* A file that grows at its end. Zeroed, it is closed. */
typedef struct {
    const char *path; /* borrowed */
    intptr_t handle;
} puna_output;

/* Keeps what the file already holds. */
puna_status puna_output_open(const char *path, puna_output *out, puna_error *err);
puna_status puna_output_add(puna_output *output, puna_str bytes, puna_error *err);
puna_status puna_output_clear(puna_output *output, puna_error *err);
/* Returns once the content would survive a power cut. */
puna_status puna_output_flush(puna_output *output, puna_error *err);
/* False while another process has the lock, which lasts until closing. True where the disk has no locks. */
bool puna_output_try_lock(puna_output *output);
void puna_output_close(puna_output *output);
