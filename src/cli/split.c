/* puna split */
#include "base/disk.h"
#include "cli/commands.h"
#include "cli/rewriting.h"

enum { DEFAULT_MAX_TENSORS = 128 };

static puna_status check_flags(const puna_tool_args *tool, puna_error *err) {
    if (tool->merge && (tool->split || tool->max_tensors.given || tool->max_size || tool->empty_first))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "--merge goes with none of the flags that split");
    if (tool->delete_shards && !tool->merge) return puna_fail(err, PUNA_ERR_ARGUMENT, "--delete-splits needs --merge");
    return PUNA_OK;
}

static puna_status split(const puna_args *args, const char *input, const char *output, puna_rewriting *job,
                         puna_error *err) {
    if (puna_path_kind_of(input) == PUNA_PATH_FOLDER)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "%s is a folder; name a GGUF file, or use 'puna convert --split-max-size'", input);
    PUNA_TRY(puna_rewriting_open(args, input, job, err));
    if (!args->tool.merge && !args->tool.max_tensors.given && !args->tool.max_size)
        puna_rewrite_split(&job->model, (puna_shard_limits){.max_tensors = DEFAULT_MAX_TENSORS,
                                                            .empty_first = args->tool.empty_first});
    else
        PUNA_TRY(puna_rewriting_split(args, job, err));
    job->options.path = output;
    job->options.is_plain_copy = true;
    PUNA_TRY(puna_rewrite_write(&job->model, &job->options, err));
    const puna_catalog *read = &job->model.source->catalog;
    for (size_t i = 0; args->tool.delete_shards && !args->tool.dry_run && i < read->n_files; i++)
        puna_disk_remove(read->files[i]->path);
    return PUNA_OK;
}

puna_status puna_split_main(const puna_args *args, puna_error *err) {
    puna_operands operands = puna_operands_of(args);
    const char *input = puna_operand_take(&operands), *output = puna_operand_take(&operands);
    PUNA_TRY(puna_operands_end(&operands, err));
    if (!output) return puna_fail(err, PUNA_ERR_ARGUMENT, "name the file to read and the one to write");
    PUNA_TRY(check_flags(&args->tool, err));
    puna_rewriting job = {0};
    const puna_status status = split(args, input, output, &job, err);
    puna_rewriting_close(&job);
    return status;
}
