/* A way to make a prompt that the public API lacks. */
#pragma once

#include "chat/attachments.h"

/* As puna_prompt_from_text with both its flags, for text that has PUNA_MEDIA_MARKER for each of one or more files. */
puna_status puna_prompt_with_files(const puna_model *model, puna_str text, const puna_attachments *files,
                                   puna_prompt **out, puna_error *err);
