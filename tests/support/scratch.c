#define _XOPEN_SOURCE 700
#include "support/scratch.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/disk.h"
#include "base/system.h"
#include "support/test.h"

static char folder[4096];

int test_enter_scratch(void **state) {
    (void)state;
    const char *parent = puna_environment("TMPDIR");
    snprintf(folder, sizeof folder, "%s/puna-test-XXXXXX", parent ? parent : "/tmp");
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

int test_leave_scratch(void **state) {
    (void)state;
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void test_write_text(const char *path, const char *text) {
    puna_error err;
    assert_ok(puna_disk_save(path, puna_str_of(text), &err));
}
