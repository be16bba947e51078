/* A file that takes its name only once it is whole. Until then, whatever has that name stays as it is. */
#pragma once

#include "base/str.h"

typedef struct puna_draft_file puna_draft_file;

/* Starts a file of `size` zeros beside `path`. Refuses a path that is not a regular file, and a disk without the room.
 */
puna_status puna_draft_file_create(const char *path, uint64_t size, puna_draft_file **out, puna_error *err);

enum {
    PUNA_DRAFT_PRIVATE = 1,   /* to this user. On Windows, its folder decides */
    PUNA_DRAFT_EXPENDABLE = 2 /* never flushed, so a power cut may leave it damaged */
};

puna_status puna_draft_file_create_with(const char *path, uint64_t size, unsigned traits, puna_draft_file **out,
                                        puna_error *err);
/* Safe from any thread. */
puna_status puna_draft_file_write(puna_draft_file *file, uint64_t offset, const void *bytes, size_t length,
                                  puna_error *err);
/* Returns once the content would survive a power cut. */
puna_status puna_draft_file_flush(puna_draft_file *file, puna_error *err);
/* Flushes it, and puts it in the place of what had the name. */
puna_status puna_draft_file_publish(puna_draft_file *file, puna_error *err);
/* Leaves nothing of a file that was not published. NULL does nothing. */
void puna_draft_file_close(puna_draft_file *file);

/* For finding out before a long job. Neither changes anything. */
puna_status puna_check_writable(const char *path, puna_error *err);
puna_status puna_check_disk_room(const char *path, uint64_t size, puna_error *err);

/* Whether both exist and are one file, through whatever links. */
bool puna_is_same_file(const char *a, const char *b);
