/* The plain chat formats that llama.cpp's --chat-template knows by name. */
#pragma once

#include "base/str.h"

/* Whether the text is one word, which no useful template is. */
bool puna_is_template_name(puna_str text);
/* Appends the Jinja source of that format. */
puna_status puna_named_template(puna_str name, puna_buf *source, puna_error *err);
