/* A temporary working folder, as a cmocka group's setup and teardown. */
#pragma once

int test_enter_scratch(void **state);
/* Removes the folder and all that is in it. */
int test_leave_scratch(void **state);

void test_write_text(const char *path, const char *text);
