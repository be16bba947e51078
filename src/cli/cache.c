/* puna pull, puna list and puna rm */
#include <string.h>

#include "cli/commands.h"
#include "cli/load.h"
#include "hub/cached.h"

/* NULL stands for --model-url. */
static puna_status pull(const puna_args *args, const char *repository, puna_error *err) {
    puna_args named = *args;
    named.model = (puna_source_arg){repository, repository != NULL};
    puna_hub_model found;
    PUNA_TRY(puna_load_find_whole(&named, &found, err));
    puna_console_write(args->console, puna_str_of(found.path));
    putchar('\n');
    puna_free(found.path);
    puna_free(found.projector);
    return PUNA_OK;
}

puna_status puna_pull_main(const puna_args *args, puna_error *err) {
    const puna_text_list *names = &args->tool.operands;
    if (!args->model.text && !args->model_url && !names->count)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "name a model, as in 'puna pull USER/REPO:Q4_K_M'");
    if (args->model.text || args->model_url) PUNA_TRY(pull(args, args->model.text, err));
    for (size_t i = 0; i < names->count; i++) PUNA_TRY(pull(args, names->items[i], err));
    return PUNA_OK;
}

puna_status puna_list_main(const puna_args *args, puna_error *err) {
    puna_buf names = {0};
    const puna_status status = puna_hub_list_cached(&names, err);
    for (char *name = names.data, *end; status == PUNA_OK && name && (end = strchr(name, '\n')); name = end + 1) {
        *end = '\0';
        uint64_t bytes;
        puna_error why;
        printf("%10s  ", puna_hub_measure(name, &bytes, &why) == PUNA_OK ? puna_size(bytes).text : "?");
        puna_console_write(args->console, puna_str_of(name));
        putchar('\n');
    }
    if (status == PUNA_OK && names.length == 0)
        puna_log(&args->console->reporter, PUNA_LOG_INFO,
                 "No model has been downloaded; 'puna pull USER/REPO' fetches one.");
    puna_buf_free(&names);
    return status;
}

puna_status puna_rm_main(const puna_args *args, puna_error *err) {
    const puna_text_list *names = &args->tool.operands;
    if (!names->count) return puna_fail(err, PUNA_ERR_ARGUMENT, "name a model as 'puna list' does");
    for (size_t i = 0; i < names->count; i++) {
        PUNA_TRY(puna_hub_remove(names->items[i], err));
        puna_log(&args->console->reporter, PUNA_LOG_INFO, "removed %s", names->items[i]);
    }
    return PUNA_OK;
}
