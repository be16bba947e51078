/* Renders many templates in one process. Standard input is a JSON list of {"template", "variables"}.
 * Each gives a line of JSON: {"text", "origins"}, with a digit for each byte, or {"error", "status"}. */
#include <stdio.h>

#include "base/alloc.h"
#include "chat/messages.h"
#include "jinja/jinja.h"

static json_t *describe(puna_jinja_output *output) {
    const puna_str text = puna_buf_str(&output->text);
    for (size_t i = 0; i < text.length; i++) output->origins[i] += '0';
    return json_pack("{s:s%, s:s%}", "text", text.data, text.length, "origins", (char *)output->origins, text.length);
}

static json_t *render(const json_t *job) {
    static const struct tm now = {
        .tm_year = 126, .tm_mon = 0, .tm_mday = 5, .tm_hour = 9, .tm_min = 7, .tm_sec = 3, .tm_wday = 1, .tm_yday = 4};
    const json_t *variables = json_object_get(job, "variables");
    const puna_jinja_input input = {.variables = variables,
                                    .defaults = json_object_get(job, "defaults"),
                                    .is_own = puna_chat_is_usual_role,
                                    .sections = json_object_get(variables, "messages"),
                                    .now = &now};
    puna_error err;
    puna_jinja *jinja;
    puna_jinja_output output = {0};
    puna_status status = puna_jinja_parse(puna_json_str(json_object_get(job, "template")), &jinja, &err);
    if (status == PUNA_OK) status = puna_jinja_render(jinja, &input, &output, &err);
    json_t *result =
        status == PUNA_OK ? describe(&output) : json_pack("{s:s, s:i}", "error", err.message, "status", status);
    puna_jinja_output_free(&output);
    puna_jinja_free(jinja);
    return result;
}

int main(void) {
    json_t *jobs = json_loadf(stdin, JSON_ALLOW_NUL, NULL);
    bool ok = json_is_array(jobs);
    for (size_t i = 0; ok && i < json_array_size(jobs); i++) {
        json_t *result = render(json_array_get(jobs, i));
        ok = json_dumpf(result, stdout, JSON_ENSURE_ASCII) == 0 && puts("") >= 0; /* fails on invalid UTF-8 */
        json_decref(result);
    }
    json_decref(jobs);
    return !ok;
}
