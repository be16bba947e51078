/* Bodies in multipart/form-data. */
#pragma once

#include "base/json.h"

/* An object with a string for each field. That of "file" is bytes, and need not be UTF-8. */
puna_status puna_form_parse(puna_str body, json_t **out, puna_error *err);
