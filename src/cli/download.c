/* puna download */
#include "cli/commands.h"
#include "cli/load.h"

puna_status puna_download_main(const puna_args *args, puna_error *err) {
    if (!args->model.is_reference && !args->model_url)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "name what to download, with -hf USER/REPO or -mu URL");
    puna_hub_model found;
    PUNA_TRY(puna_load_find(args, &found, err));
    puna_console_write(args->console, puna_str_of(found.path));
    putchar('\n');
    puna_free(found.path);
    return PUNA_OK;
}
