/* puna convert and puna quantize, which differ in their arguments alone. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/draft_file.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/rewriting.h"
#include "cli/text.h"
#include "cli/words.h"
#include "convert/projector.h"
#include "convert/retype.h"
#include "convert/size.h"

/* ---- Types ---- */

static bool keeps_types(const char *name) { return puna_is_among(puna_str_of(name), "auto|copy"); }
static bool is_type(const char *name) { return keeps_types(name) || puna_mix_named(puna_str_of(name)); }

static puna_status fail_mix(const char *name, puna_error *err) {
    size_t count;
    const puna_mix *mixes = puna_mixes(&count);
    puna_buf names = {0};
    for (size_t i = 0; i < count; i++) puna_buf_printf(&names, "%s ", mixes[i].name);
    if (name)
        puna_error_set(err, PUNA_ERR_ARGUMENT, "'%.40s' is not one of the types %sCOPY", name,
                       puna_buf_str(&names).data);
    else
        puna_error_set(err, PUNA_ERR_ARGUMENT, "give IN.gguf OUT.gguf and --size or a type: %sCOPY",
                       puna_buf_str(&names).data);
    puna_buf_free(&names);
    return PUNA_ERR_ARGUMENT;
}

static puna_status read_type(const char *name, const puna_type_info **out, puna_error *err) {
    *out = name ? puna_type_named(puna_str_of(name)) : NULL;
    return *out || !name
               ? PUNA_OK
               : puna_fail(err, PUNA_ERR_ARGUMENT, "'%.200s' is not a tensor's type, such as q4_k, q8_0 or f16", name);
}

static puna_status read_rule(puna_arena *arena, puna_str text, puna_type_rule *rule, puna_error *err) {
    char *pattern = puna_arena_text(arena, text.data, text.length), *equals = pattern ? strrchr(pattern, '=') : NULL;
    if (!pattern) return puna_fail_memory(err);
    if (!equals || equals == pattern)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "'%.200s' is not a rule like attn_v=q8_0", pattern);
    *equals = '\0';
    rule->pattern = pattern;
    return read_type(equals + 1, &rule->type, err);
}

static puna_status read_rules(const puna_args *args, const char *more, puna_mix_options *options, puna_error *err) {
    static const char blanks[] = " \t\r\n";
    const puna_text_list *given = &args->tool.rules;
    puna_type_rule *rules = puna_arena_alloc(args->arena, given->count + strlen(more) / 2 + 1, sizeof *rules);
    if (!rules) return puna_fail_memory(err);
    options->rules = rules;
    for (size_t i = 0; i < given->count; i++)
        PUNA_TRY(read_rule(args->arena, puna_str_of(given->items[i]), &rules[options->n_rules++], err));
    for (size_t length; (length = strcspn(more += strspn(more, blanks), blanks)); more += length)
        PUNA_TRY(read_rule(args->arena, (puna_str){more, length}, &rules[options->n_rules++], err));
    return PUNA_OK;
}

static puna_status read_mix_options(const puna_args *args, puna_mix_options *options, puna_error *err) {
    const puna_tool_args *tool = &args->tool;
    *options = (puna_mix_options){.pure = tool->pure,
                                  .leave_output = tool->leave_output,
                                  .allow_requantize = tool->allow_requantize,
                                  .reporter = &args->console->reporter};
    if (tool->size) PUNA_TRY(puna_size_parse(tool->size, &options->bytes, err));
    PUNA_TRY(read_type(tool->output_type, &options->output_type, err));
    PUNA_TRY(read_type(tool->embedding_type, &options->embedding_type, err));
    puna_buf more = {0};
    puna_status status = tool->rule_file ? puna_text_read(tool->rule_file, options->reporter, &more, err) : PUNA_OK;
    if (status == PUNA_OK) status = read_rules(args, puna_buf_str(&more).data, options, err);
    puna_buf_free(&more);
    return status;
}

/* ---- The importance matrix ---- */

static puna_str file_name(const char *path) { return puna_str_of(puna_path_name(path)); }

/* Only the files' names are recorded, since models get published. */
static puna_status use_importance(const puna_tool_args *tool, puna_importance *importance, puna_rewriting *job,
                                  puna_error *err) {
    if (tool->included.count && tool->excluded.count)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "give --include-weights or --exclude-weights, not both");
    PUNA_TRY(puna_importance_read(importance, tool->importance, err));
    const puna_text_list *parts = tool->included.count ? &tool->included : &tool->excluded;
    if (parts->count) puna_importance_filter(importance, parts->items, parts->count, tool->included.count);
    job->options.other_input = tool->importance;

    const puna_importance_origin origin = puna_importance_origin_of(importance);
    puna_metadata *keys = job->model.keys;
    const bool is_set = puna_metadata_set_text(keys, "quantize.imatrix.file", file_name(tool->importance)) &&
                        puna_metadata_set_text(keys, "quantize.imatrix.dataset", file_name(origin.dataset)) &&
                        puna_metadata_set(keys, "quantize.imatrix.entries_count", PUNA_KEY_U32,
                                          &(uint32_t){(uint32_t)origin.entries}) &&
                        puna_metadata_set(keys, "quantize.imatrix.chunks_count", PUNA_KEY_U32, &origin.chunks);
    return is_set ? PUNA_OK : puna_fail_memory(err);
}

/* ---- Running ---- */

static void list_types(const puna_args *args, const puna_rewrite *model) {
    for (size_t i = 0; i < model->n_tensors; i++) {
        const puna_rewrite_tensor *t = &model->tensors[i];
        puna_log(&args->console->reporter, args->tool.dry_run ? PUNA_LOG_INFO : PUNA_LOG_DEBUG,
                 "%-36s %7s -> %-7s %10s", t->entry.name, puna_type_of(t->view->tensor.type)->name,
                 puna_type_of(t->entry.type)->name, puna_size(puna_gguf_entry_bytes(&t->entry)).text);
    }
}

static puna_status choose_types(const char *type, puna_mix_options options, puna_importance *importance,
                                puna_rewriting *job, puna_error *err) {
    if (!type && !options.bytes) type = job->tag_type ? job->tag_type : "auto";
    if (type && keeps_types(type)) {
        if (options.n_rules || options.output_type || options.embedding_type ||
            puna_importance_origin_of(importance).entries)
            return puna_fail(err, PUNA_ERR_ARGUMENT,
                             "types for single tensors and --imatrix need a type for the rest, such as f16");
        return job->model.network ? puna_rewrite_keep_types(&job->model, err) : PUNA_OK;
    }
    if (type && !(options.mix = puna_mix_named(puna_str_of(type)))) return fail_mix(type, err);
    job->options.importance = importance;
    options.pool = job->options.pool;
    return puna_rewrite_retype(&job->model, options, importance, err);
}

typedef struct {
    const char *input, *output, *type; /* all but the output may be NULL */
} request;

static puna_status write_projector(const puna_args *args, const char *type, const puna_rewriting *job,
                                   puna_rewrite *projector, puna_error *err) {
    const bool is_alone = args->tool.only_projector;
    const puna_type_info *matrices = type ? puna_type_named(puna_str_of(type)) : NULL;
    puna_error why = {PUNA_ERR_UNSUPPORTED,
                      "this is not a folder with an encoder that Puna runs; see its docs/media.md"};
    const puna_status status =
        job->model.network ? puna_rewrite_open_projector(job->model.source->path, matrices, projector, &why) : PUNA_OK;
    if (status != PUNA_OK && !is_alone)
        puna_log(job->options.reporter, PUNA_LOG_WARNING, "writing no projector: %s", why.message);
    if (status != PUNA_OK || projector->n_tensors == 0)
        return is_alone ? puna_fail(err, why.status, "%s", why.message) : PUNA_OK;

    puna_write_options options = job->options;
    const char *name = puna_path_name(options.path);
    char *path = puna_format("%.*s%s%s", (int)(name - options.path), options.path, is_alone ? "" : "mmproj-", name);
    options.path = path;
    options.importance = NULL;
    list_types(args, projector);
    const puna_status written = path ? puna_rewrite_write(projector, &options, err) : puna_fail_memory(err);
    puna_free(path);
    return written;
}

static puna_status rewrite(const puna_args *args, request r, puna_importance *importance, puna_rewriting *job,
                           puna_error *err) {
    const puna_tool_args *tool = &args->tool;
    if (r.type && !is_type(r.type)) return fail_mix(r.type, err);
    if (r.type && tool->size) return puna_fail(err, PUNA_ERR_ARGUMENT, "give a type or --size, not both");
    puna_mix_options options;
    PUNA_TRY(read_mix_options(args, &options, err));
    PUNA_TRY(puna_rewriting_open(args, r.input, job, err));
    job->options.path = r.output;
    if (!tool->keep_split) { /* before a long search for a mix */
        PUNA_TRY(puna_check_not_input(job->model.source, r.output, err));
        const bool is_stem = tool->max_size || tool->max_tensors.given || tool->empty_first;
        if (!is_stem && !tool->dry_run) PUNA_TRY(puna_check_writable(r.output, err));
    }
    if (tool->only_projector) return PUNA_OK;
    if (tool->importance) PUNA_TRY(use_importance(tool, importance, job, err));
    PUNA_TRY(puna_rewrite_prune(&job->model, tool->pruned.items, tool->pruned.count, err));
    PUNA_TRY(choose_types(r.type, options, importance, job, err));
    if (tool->keep_split) puna_rewrite_keep_split(&job->model);
    PUNA_TRY(puna_rewriting_split(args, job, err));
    list_types(args, &job->model);
    return puna_rewrite_write(&job->model, &job->options, err);
}

static puna_status run(const puna_args *args, request r, puna_error *err) {
    puna_rewriting job = {0};
    puna_importance *importance = puna_importance_create();
    puna_rewrite projector = {0};
    puna_status status = importance ? rewrite(args, r, importance, &job, err) : puna_fail_memory(err);
    if (status == PUNA_OK && !args->tool.no_projector) status = write_projector(args, r.type, &job, &projector, err);
    puna_rewrite_close(&projector);
    puna_rewriting_close(&job);
    puna_importance_free(importance);
    return status;
}

puna_status puna_convert_main(const puna_args *args, puna_error *err) {
    puna_operands operands = puna_operands_of(args);
    request r = {.input = args->model.text ? NULL : puna_operand_take(&operands), .type = args->tool.type};
    r.output = args->tool.output ? args->tool.output : puna_operand_take(&operands);
    PUNA_TRY(puna_operands_end(&operands, err));
    if (!r.output || (!r.input && !args->model.text))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "name a folder (or -hf USER/REPO) and the file to write");
    if (is_type(r.output) && isalpha((unsigned char)*r.output))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "name the file to write, and give the type as --outtype %s", r.output);
    if (strstr(r.output, "{ftype}") || strstr(r.output, "{FTYPE}") || strstr(r.output, "{outtype}"))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "'%.200s': braces are not filled in; spell the type out", r.output);
    return run(args, r, err);
}

/* As llama-quantize names it: beside the input. */
static const char *default_output(puna_arena *arena, const char *input, const char *type) {
    const puna_mix *mix = type ? puna_mix_named(puna_str_of(type)) : NULL;
    const size_t folder = input ? strlen(input) - file_name(input).length : 0, capacity = folder + 64;
    char *path = puna_arena_alloc(arena, capacity, 1);
    if (path)
        snprintf(path, capacity, "%.*sggml-model-%s.gguf", (int)folder, input ? input : "",
                 mix    ? mix->name
                 : type ? "COPY"
                        : "sized");
    return path;
}

/* Types have numbers too, so in `Q4KM 8` a mistyped type must not pass for a file, and the threads for a type. */
static bool names_output(puna_operands operands, bool has_size) {
    const char *first = operands.next[0];
    if (is_type(first)) return false;
    if (has_size || strpbrk(first, "./") || operands.left > 2) return true;
    return operands.left == 2 && !isdigit((unsigned char)*operands.next[1]);
}

/* IN [OUT] TYPE [THREADS] */
puna_status puna_quantize_main(const puna_args *args, puna_error *err) {
    puna_operands operands = puna_operands_of(args);
    request r = {.input = args->model.text ? NULL : puna_operand_take(&operands)};
    if (!r.input && !args->model.text) return fail_mix(NULL, err);
    if (operands.left && names_output(operands, args->tool.size)) r.output = puna_operand_take(&operands);
    r.type = puna_operand_take(&operands);
    if (!r.type && !args->tool.size) return fail_mix(NULL, err);
    if (r.type && !is_type(r.type)) return fail_mix(r.type, err);

    puna_args with_threads = *args;
    const char *threads = puna_operand_take(&operands);
    if (threads) {
        char *end;
        const long count = strtol(threads, &end, 10);
        if (!isdigit((unsigned char)*threads) || *end || count > PUNA_MAX_THREADS)
            return puna_fail(err, PUNA_ERR_ARGUMENT,
                             "'%.200s' is not a number of threads up to %d; the order is IN [OUT] TYPE [THREADS]",
                             threads, PUNA_MAX_THREADS);
        with_threads.threads.value = (int32_t)count;
    }
    PUNA_TRY(puna_operands_end(&operands, err));
    if (!r.output) r.output = default_output(args->arena, r.input, r.type);
    return r.output ? run(&with_threads, r, err) : puna_fail_memory(err);
}
