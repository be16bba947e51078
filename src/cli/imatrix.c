/* puna imatrix */
#include "cli/commands.h"
#include "cli/score_report.h"
#include "cli/scoring.h"
#include "cli/words.h"
#include "convert/calibration.h"
#include "convert/writer.h"

typedef struct {
    const char *output;
    puna_importance *importance;
    puna_scoring_run run;
    puna_corpus corpus;
    puna_calibration *calibration;
} gathering;

static puna_status save_between_chunks(const puna_tool_args *tool, const gathering *g, int32_t done, puna_error *err) {
    if (done % tool->save_every.value == 0 && done < g->corpus.n_chunks)
        PUNA_TRY(puna_importance_write(g->importance, g->output, err));
    if (!tool->snapshot_every.value || done % tool->snapshot_every.value) return PUNA_OK;
    char *path = puna_format("%s.at_%d", g->output, done);
    const puna_status status = path ? puna_importance_write(g->importance, path, err) : puna_fail_memory(err);
    puna_free(path);
    return status;
}

static puna_status run_chunk(const puna_args *args, gathering *g, int32_t chunk, puna_error *err) {
    puna_scorer *scorer = &g->run.scorer;
    const bool scores = args->tool.shows_perplexity;
    const puna_status status = scores ? puna_scorer_run(scorer, chunk, err)
                                      : puna_corpus_run(&g->corpus, chunk, g->run.model, scorer->engine,
                                                        (puna_logit_sink){.runs_every_token = true}, err);
    PUNA_TRY(puna_calibration_check(g->calibration, err)); /* which names the tensor */
    PUNA_TRY(status);
    if (scores)
        puna_print_running_score(scorer, chunk);
    else
        puna_console_progress(args->console, "calibrating", (uint64_t)chunk + 1, (uint64_t)g->corpus.n_chunks,
                              "chunks");
    PUNA_TRY(puna_importance_note(g->importance, args->prompt_file ? args->prompt_file : "", 1,
                                  (uint32_t)g->corpus.chunk_size, err));
    return save_between_chunks(&args->tool, g, chunk + 1, err);
}

static puna_status run_text(const puna_args *args, gathering *g, puna_error *err) {
    PUNA_TRY(puna_scoring_load(args, &g->run, err));
    PUNA_TRY(puna_scoring_check_output(args, g->run.model, g->output, err));
    PUNA_TRY(puna_scoring_read_text(args, g->run.model, &g->corpus, err));
    puna_scorer *scorer = &g->run.scorer;
    scorer->runs_every_token = true;
    puna_args whole = *args; /* a split model cannot be watched */
    if (!whole.split.mode && !whole.split.proportions) whole.split.mode = "none";
    PUNA_TRY(puna_scoring_start(&whole, &g->corpus, &g->run, err));
    PUNA_TRY(puna_calibration_start(scorer->engine, g->importance, scorer->pool, &g->calibration, err));
    for (int32_t chunk = 0; chunk < g->corpus.n_chunks; chunk++) PUNA_TRY(run_chunk(args, g, chunk, err));
    return args->tool.shows_perplexity ? puna_print_final_score(scorer, err) : PUNA_OK;
}

/* As in llama.cpp, commas separate files; but a file whose name has one is found too. */
static puna_status add_earlier_files(const puna_args *args, const char *list, gathering *g, puna_error *err) {
    const char separator = puna_path_kind_of(list) == PUNA_PATH_MISSING ? ',' : '\n';
    for (puna_str name; puna_next_word(&list, separator, &name);) {
        const char *path = puna_arena_text(args->arena, name.data, name.length);
        if (!path) return puna_fail_memory(err);
        PUNA_TRY(puna_check_not_file(path, g->output, err));
        PUNA_TRY(puna_importance_read(g->importance, path, err));
    }
    return PUNA_OK;
}

static puna_status gather(const puna_args *args, gathering *g, puna_error *err) {
    const puna_text_list *earlier = &args->tool.earlier_files;
    PUNA_TRY(puna_check_not_file(args->model.text, g->output, err));
    PUNA_TRY(puna_check_not_model(g->output, "-o names the importance file", err));
    for (size_t i = 0; i < earlier->count; i++) PUNA_TRY(add_earlier_files(args, earlier->items[i], g, err));
    if (args->prompt || args->prompt_file || earlier->count == 0) PUNA_TRY(run_text(args, g, err));
    PUNA_TRY(puna_importance_write(g->importance, g->output, err));
    const puna_importance_origin origin = puna_importance_origin_of(g->importance);
    puna_log(&args->console->reporter, PUNA_LOG_INFO, "wrote %s: %zu tensors, from %u chunks", g->output,
             origin.entries, origin.chunks);
    return PUNA_OK;
}

puna_status puna_imatrix_main(const puna_args *args, puna_error *err) {
    gathering g = {.output = args->tool.output ? args->tool.output : "imatrix.gguf",
                   .importance = puna_importance_create()};
    const puna_status status = g.importance ? gather(args, &g, err) : puna_fail_memory(err);
    puna_scoring_close(&g.run);
    puna_calibration_free(g.calibration);
    puna_importance_free(g.importance);
    puna_free(g.corpus.tokens);
    return status;
}
