/* puna perplexity */
#include "cli/commands.h"
#include "cli/score_report.h"
#include "cli/scoring.h"
#include "convert/writer.h"

typedef struct {
    puna_scoring_run run, base;
    puna_corpus corpus;
    puna_base_logits logits;
} measurement;

static puna_status check_flags(const puna_tool_args *tool, puna_error *err) {
    if (tool->base_model && tool->logits_file)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "give --base or --kl-divergence-base, not both");
    if (tool->divergence && !tool->base_model && !tool->logits_file)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "--kl-divergence needs --base MODEL or --kl-divergence-base FILE");
    return PUNA_OK;
}

/* A folder would load as Q8_0, which is no base to measure from. */
static puna_status start_base(const puna_args *args, measurement *m, puna_error *err) {
    puna_args base = *args;
    base.model = (puna_source_arg){args->tool.base_model, false};
    base.hf_file = base.cache_type_k = base.cache_type_v = NULL;
    base.quant = puna_path_kind_of(base.model.text) == PUNA_PATH_FOLDER ? "f32" : NULL;
    PUNA_TRY(puna_scoring_load(&base, &m->base, err));
    const size_t ours = puna_model_vocab_size(m->run.model), theirs = puna_model_vocab_size(m->base.model);
    if (ours != theirs)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "the base model has %zu tokens, but this one %zu", theirs, ours);
    PUNA_TRY(puna_base_logits_in_memory(ours, &m->corpus, &m->logits, err));
    m->run.scorer.compared = m->base.scorer.saved = &m->logits;
    return puna_scoring_start(&base, &m->corpus, &m->base, err);
}

static puna_status prepare(const puna_args *args, measurement *m, puna_error *err) {
    const puna_tool_args *tool = &args->tool;
    const size_t vocab_size = puna_model_vocab_size(m->run.model);
    if (tool->logits_file && tool->divergence) {
        m->run.scorer.compared = &m->logits;
        PUNA_TRY(puna_base_logits_open(tool->logits_file, vocab_size, &m->logits, &m->corpus, err));
        if (tool->chunks.value > 0) m->corpus.n_chunks = PUNA_MIN(m->corpus.n_chunks, tool->chunks.value);
        return PUNA_OK;
    }
    PUNA_TRY(puna_scoring_read_text(args, m->run.model, &m->corpus, err));
    if (tool->base_model) return start_base(args, m, err);
    if (!tool->logits_file) return PUNA_OK;
    m->run.scorer.saved = &m->logits;
    PUNA_TRY(puna_scoring_check_output(args, m->run.model, tool->logits_file, err));
    PUNA_TRY(puna_check_not_model(tool->logits_file, "to compare with it, give it to --base", err));
    return puna_base_logits_create(tool->logits_file, vocab_size, &m->corpus, &m->logits, err);
}

static puna_status measure(const puna_args *args, measurement *m, puna_error *err) {
    PUNA_TRY(check_flags(&args->tool, err));
    PUNA_TRY(puna_scoring_load(args, &m->run, err));
    PUNA_TRY(prepare(args, m, err));
    PUNA_TRY(puna_scoring_start(args, &m->corpus, &m->run, err));
    for (int32_t chunk = 0; chunk < m->corpus.n_chunks; chunk++) {
        if (m->base.model) PUNA_TRY(puna_scorer_run(&m->base.scorer, chunk, err));
        PUNA_TRY(puna_scorer_run(&m->run.scorer, chunk, err));
        puna_print_running_score(&m->run.scorer, chunk);
    }
    PUNA_TRY(puna_print_final_score(&m->run.scorer, err));
    return m->logits.draft ? puna_draft_file_publish(m->logits.draft, err) : PUNA_OK;
}

puna_status puna_perplexity_main(const puna_args *args, puna_error *err) {
    measurement m = {0};
    const puna_status status = measure(args, &m, err);
    puna_scoring_close(&m.run);
    puna_scoring_close(&m.base);
    puna_base_logits_close(&m.logits);
    puna_free(m.corpus.tokens);
    return status;
}
