#define _XOPEN_SOURCE 700
#include "fuzz/support/files.h"

#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/system.h"

static char folder[4096];

puna_str fuzz_next_part(puna_str *input) {
    const puna_str separator = puna_str_of("\n--next--\n");
    const puna_str part = {input->data, PUNA_MIN(puna_str_find(*input, separator, 0), input->length)};
    const size_t used = PUNA_MIN(part.length + separator.length, input->length);
    *input = (puna_str){input->data + used, input->length - used};
    return part;
}

const char *fuzz_path_of(const char *name) {
    static char path[2 * sizeof folder];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static puna_status remove_file(void *user, const char *name) {
    (void)user;
    return remove(fuzz_path_of(name)) == 0 ? PUNA_OK : PUNA_ERR_IO;
}

static void remove_folder(void) {
    if (puna_folder_list(folder, remove_file, NULL, NULL) == PUNA_OK) remove(folder);
}

static void make_folder(void) {
    const char *parent = puna_environment("TMPDIR");
    snprintf(folder, sizeof folder, "%s/puna-fuzz-XXXXXX", parent ? parent : "/tmp");
    if (!mkdtemp(folder) || atexit(remove_folder) != 0) abort();
}

const char *fuzz_write_files(puna_str input, const char *const *names, size_t count) {
    if (!folder[0]) make_folder();
    for (size_t i = 0; i < count; i++) {
        const puna_str part = fuzz_next_part(&input);
        remove(fuzz_path_of(names[i]));
        if (part.length == 0) continue;
        FILE *file = fopen(fuzz_path_of(names[i]), "wb");
        if (!file || fwrite(part.data, part.length, 1, file) != 1 || fclose(file) != 0) abort();
    }
    return folder;
}

/* A mapping runs on to the end of its page, where AddressSanitizer would not see a read past the file. */
static size_t slack_of(const puna_file *file) {
    return PUNA_ROUND_UP(file->size, (size_t)sysconf(_SC_PAGESIZE)) - file->size;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
puna_status __real_puna_file_open(const char *path, puna_file **out, puna_error *err);
void __real_puna_file_close(puna_file *file);

puna_status __wrap_puna_file_open(const char *path, puna_file **out, puna_error *err) {
    PUNA_TRY(__real_puna_file_open(path, out, err));
    if ((*out)->data) ASAN_POISON_MEMORY_REGION((*out)->data + (*out)->size, slack_of(*out));
    return PUNA_OK;
}

void __wrap_puna_file_close(puna_file *file) {
    if (file && file->data) ASAN_UNPOISON_MEMORY_REGION(file->data + file->size, slack_of(file));
    __real_puna_file_close(file);
}
/* NOLINTEND(bugprone-reserved-identifier) */
