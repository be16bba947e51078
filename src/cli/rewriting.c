#include "cli/rewriting.h"

#include <string.h>

#include "base/system.h"
#include "cli/load.h"
#include "cli/model_keys.h"
#include "cli/text.h"
#include "convert/size.h"
#include "jinja/jinja.h"

const char *puna_operand_take(puna_operands *operands) {
    if (operands->left == 0) return NULL;
    operands->left--;
    return *operands->next++;
}

puna_status puna_operands_end(const puna_operands *operands, puna_error *err) {
    return operands->left ? puna_fail(err, PUNA_ERR_ARGUMENT, "unexpected argument '%.200s'", *operands->next)
                          : PUNA_OK;
}

puna_status puna_tool_pool(const puna_args *args, puna_pool **out, puna_error *err) {
    return puna_pool_create(args->threads.value > 0 ? args->threads.value : puna_default_threads(), out, err);
}

static puna_status set_template(const puna_args *args, puna_metadata *keys, puna_error *err) {
    puna_buf source = {0};
    puna_jinja *parsed = NULL;
    puna_status status = puna_text_read(args->tool.template_file, &args->console->reporter, &source, err);
    if (status == PUNA_OK) status = puna_text_check_jinja(args->tool.template_file, &source, err);
    if (status == PUNA_OK && (status = puna_jinja_parse(puna_buf_str(&source), &parsed, err)) != PUNA_OK)
        puna_error_prefix(err, "%s", args->tool.template_file);
    if (status == PUNA_OK && !puna_metadata_set_text(keys, "tokenizer.chat_template", puna_buf_str(&source)))
        status = puna_fail_memory(err);
    puna_jinja_free(parsed);
    puna_buf_free(&source);
    return status;
}

static puna_status open_model(const puna_args *args, const char *path, puna_rewriting *job, puna_error *err) {
    puna_rewrite_options options = {.name = args->tool.name, .reporter = &args->console->reporter};
    PUNA_TRY(puna_model_keys_read(args, &options.edits, err));
    if (!path && !options.name) {
        options.name = puna_arena_text(args->arena, args->model.text, strcspn(args->model.text, ":"));
        if (!options.name) return puna_fail_memory(err);
    }
    puna_args named = *args;
    if (path) named.model = (puna_source_arg){path, false};
    puna_hub_model found;
    PUNA_TRY(puna_load_find(&named, &found, err));
    job->tag_type = found.quant;
    const puna_status status = puna_rewrite_open(found.path, &options, &job->model, err);
    puna_free(found.path);
    return status;
}

puna_status puna_rewriting_open(const puna_args *args, const char *path, puna_rewriting *out, puna_error *err) {
    *out = (puna_rewriting){.options = {.is_dry_run = args->tool.dry_run, .reporter = &args->console->reporter}};
    PUNA_TRY(open_model(args, path, out, err));
    if (args->tool.template_file) PUNA_TRY(set_template(args, out->model.keys, err));
    return puna_tool_pool(args, &out->options.pool, err);
}

puna_status puna_rewriting_split(const puna_args *args, puna_rewriting *job, puna_error *err) {
    puna_shard_limits limits = {.max_tensors = (uint64_t)args->tool.max_tensors.value,
                                .empty_first = args->tool.empty_first};
    if (args->tool.max_size) PUNA_TRY(puna_size_parse(args->tool.max_size, &limits.max_bytes, err));
    if (limits.max_tensors || limits.max_bytes || limits.empty_first) puna_rewrite_split(&job->model, limits);
    return PUNA_OK;
}

void puna_rewriting_close(puna_rewriting *job) {
    puna_pool_free(job->options.pool);
    puna_rewrite_close(&job->model);
}
