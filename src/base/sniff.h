/* Recognises what a failed download leaves in place of a model's file. */
#pragma once

#include "base/str.h"

/* Fails with the cause and the cure if `content` is empty, a Git LFS pointer or a web page. */
puna_status puna_refuse_placeholder(const char *path, puna_str content, puna_error *err);
