/* puna fit */
#include "cli/commands.h"
#include "cli/load.h"

puna_status puna_fit_main(const puna_args *args, puna_error *err) {
    puna_model *model;
    PUNA_TRY(puna_load_model_with_encoders(args, &model, NULL, err));
    puna_load_options options;
    puna_buf plan = {0};
    puna_status status = puna_load_replying_options(args, PUNA_MAX(args->parallel.value, 1), false, &options, err);
    if (status == PUNA_OK)
        status = (args->prints_flags ? puna_engine_describe_flags : puna_engine_describe_fit)(
            model, &options.engine, &options.placement, &plan, err);
    puna_console_write(args->console, puna_buf_str(&plan));
    puna_buf_free(&plan);
    puna_model_free(model);
    return status;
}
