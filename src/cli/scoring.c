#include "cli/scoring.h"

#include "cli/load.h"
#include "cli/rewriting.h"
#include "cli/text.h"

enum { DEFAULT_CHUNK = 512, MOST_OUTPUTS = 256 };

puna_status puna_scoring_load(const puna_args *args, puna_scoring_run *run, puna_error *err) {
    if (!args->model.text) return puna_fail(err, PUNA_ERR_ARGUMENT, "name a model with -m or -hf");
    PUNA_TRY(puna_load_model(args, &run->model, NULL, err));
    if (run->model->network->graph.logits) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                     "%s is an encoder, which gives no logits; name a model that generates text", args->model.text);
}

puna_status puna_scoring_read_text(const puna_args *args, const puna_model *model, puna_corpus *out, puna_error *err) {
    if (!args->prompt == !args->prompt_file)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "give one text, as with -f wiki.test.raw");
    const puna_corpus_options options = {
        .chunk_size = args->context.given ? args->context.value : PUNA_MIN(DEFAULT_CHUNK, model->network->max_context),
        .skipped_chunks = args->tool.first_chunk.value,
        .most_chunks = args->tool.chunks.value,
        .parse_special = args->tool.parse_special};
    puna_buf text = {0};
    puna_status status =
        args->prompt ? PUNA_OK : puna_text_read(args->prompt_file, &args->console->reporter, &text, err);
    if (status == PUNA_OK)
        status = puna_corpus_from_text(model, args->prompt ? puna_str_of(args->prompt) : puna_buf_str(&text), options,
                                       out, err);
    puna_buf_free(&text);
    return status;
}

puna_status puna_scoring_start(const puna_args *args, const puna_corpus *corpus, puna_scoring_run *run,
                               puna_error *err) {
    puna_scorer *scorer = &run->scorer;
    scorer->corpus = corpus;
    scorer->model = run->model;
    puna_load_options options = puna_load_options_of(args);
    options.engine.context = PUNA_MIN(corpus->chunk_size + 1, run->model->network->max_context);
    options.engine.max_sequences = 1;
    options.placement.outputs = MOST_OUTPUTS;
    options.placement.has_checkpoints = true; /* and none, since no chunk continues another */
    options.placement.checkpoints = 0;
    PUNA_TRY(puna_engine_create_placed(run->model, &options.engine, &options.placement, &scorer->engine, err));
    puna_console_end_progress(args->console);
    puna_log(&args->console->reporter, PUNA_LOG_INFO, "running %d chunks of %d tokens", corpus->n_chunks,
             corpus->chunk_size);
    return puna_tool_pool(args, &scorer->pool, err);
}

void puna_scoring_close(puna_scoring_run *run) {
    puna_scorer_free(&run->scorer);
    puna_pool_free(run->scorer.pool);
    puna_engine_free(run->scorer.engine);
    puna_model_free(run->model);
}

puna_status puna_scoring_check_output(const puna_args *args, const puna_model *model, const char *path,
                                      puna_error *err) {
    PUNA_TRY(puna_check_not_file(args->prompt_file, path, err));
    PUNA_TRY(puna_check_not_input(model->network->source, path, err));
    return puna_check_writable(path, err);
}
