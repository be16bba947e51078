#include "cli/load.h"

#include <ctype.h>
#include <string.h>

#include "base/file.h"
#include "cli/drafts.h"
#include "cli/model_keys.h"
#include "cli/projector.h"
#include "cli/ranks.h"
#include "cli/text.h"
#include "cli/words.h"

#define LARGER_REPO "unsloth/Qwen3-4B-Instruct-2507-GGUF:Q4_K_M"

static bool is_missing_repository(const char *path) {
    const char *slash = strchr(path, '/');
    return slash && slash == strrchr(path, '/') && slash[1] && isalnum((unsigned char)path[0]) &&
           !strstr(path, ".gguf") && puna_path_kind_of(path) == PUNA_PATH_MISSING;
}

typedef enum { MODEL_ALONE, WITH_PROJECTOR, PREDICTOR_IF_ANY } wanted_files;

static puna_status find(const puna_args *args, wanted_files wanted, puna_hub_model *out, puna_error *err) {
    const puna_reporter *reporter = &args->console->reporter;
    *out = (puna_hub_model){0};
    /* With both, llama.cpp downloads to the path of -m unless the file is there. */
    const bool is_local = args->model.text && !args->model.is_reference;
    const bool uses_url = args->model_url && !args->model.is_reference &&
                          !(is_local && puna_path_kind_of(args->model.text) == PUNA_PATH_FILE);
    if (uses_url && is_local) puna_log(reporter, PUNA_LOG_INFO, "ignoring -m: downloads are kept in the cache");
    if (is_local && !uses_url) {
        if (args->hf_file) puna_log(reporter, PUNA_LOG_WARNING, "ignoring --hf-file, since -m names the model");
        if (is_missing_repository(args->model.text))
            return puna_fail(err, PUNA_ERR_IO, "%s: no such file or folder; for a model on the hub, write -hf %s",
                             args->model.text, args->model.text);
        out->path = puna_strdup(args->model.text);
        return out->path ? PUNA_OK : puna_fail_memory(err);
    }
    if (!args->model.text && !uses_url) {
        puna_log(reporter, PUNA_LOG_INFO, "No model named, so using " PUNA_DEFAULT_REPO ", which is tiny.");
        puna_log(reporter, PUNA_LOG_INFO, "For better answers try -hf " LARGER_REPO ", or -m FILE.gguf.");
    }
    const puna_hub_request request = {.repo = args->model.text ? args->model.text : PUNA_DEFAULT_REPO,
                                      .url = uses_url ? args->model_url : NULL,
                                      .file = args->hf_file,
                                      .token = args->hf_token,
                                      .offline = args->offline,
                                      .wants_projector = wanted == WITH_PROJECTOR,
                                      .prefers_predictor = wanted == PREDICTOR_IF_ANY,
                                      .reporter = reporter};
    const puna_status status = puna_hub_resolve(&request, out, err);
    puna_console_end_progress(args->console);
    return status;
}

puna_status puna_load_find(const puna_args *args, puna_hub_model *out, puna_error *err) {
    return find(args, MODEL_ALONE, out, err);
}

puna_status puna_load_find_whole(const puna_args *args, puna_hub_model *out, puna_error *err) {
    return find(args, puna_projector_is_sought(args) ? WITH_PROJECTOR : MODEL_ALONE, out, err);
}

puna_status puna_load_find_predictor(const puna_args *args, puna_hub_model *out, puna_error *err) {
    return find(args, PREDICTOR_IF_ANY, out, err);
}

static puna_status read_template(const puna_args *args, puna_buf *out, puna_error *err) {
    const puna_source_arg source = args->chat_template;
    if (!source.text) return PUNA_OK;
    if (source.is_reference)
        PUNA_TRY(puna_text_read(source.text, &args->console->reporter, out, err));
    else
        puna_buf_add_text(out, source.text);
    if (out->failed) return puna_fail_memory(err);
    return source.is_reference ? puna_text_check_jinja(source.text, out, err) : PUNA_OK;
}

/* The loader takes a bad key for damage. If the model loads with its own keys, the cure is another. */
static void place_blame(const char *path, puna_model_options options, puna_error *err) {
    options.reporter = (puna_reporter){0};
    puna_model *model;
    if (puna_model_load(path, &options, &model, NULL) != PUNA_OK) return;
    puna_model_free(model);
    char *cure = strrchr(err->message, ';');
    if (cure) *cure = '\0';
    puna_error_advise(err, "the model loads as it is, so check --override-kv and the RoPE flags");
}

static const char *pooling_of(const puna_args *args) {
    if (args->embed.ranks) return "rank";
    return args->embed.pooling ? args->embed.pooling : args->embeddings.value ? "auto" : NULL;
}

/* Encoders that nobody asked for must not keep a model from serving text. */
static puna_status open_model(const puna_args *args, const char *path, puna_model_options *options,
                              puna_key_overrides overrides, puna_model **out, puna_error *err) {
    const puna_model_extras extras = {overrides, puna_drafts_use_predictor(args)};
    const puna_status status = puna_model_load_with(path, options, extras, out, err);
    if (!options->mmproj || !puna_projector_is_sought(args) || status == PUNA_ERR_CANCELLED) return status;
    if (status == PUNA_OK && strcmp(options->mmproj, "auto") != 0)
        puna_log(&options->reporter, PUNA_LOG_INFO, "using %s; --no-mmproj leaves it out",
                 puna_path_name(options->mmproj));
    if (status == PUNA_OK || args->media.files.count) return status;
    const puna_error why = *err;
    options->mmproj = NULL;
    PUNA_TRY(puna_model_load_with(path, options, extras, out, err));
    puna_log(&options->reporter, PUNA_LOG_WARNING, "going on without images and audio: %s", why.message);
    return PUNA_OK;
}

static puna_status load(const puna_args *args, bool with_encoders, puna_model **out, char **path, puna_error *err) {
    *out = NULL;
    PUNA_TRY(puna_drafts_check(args, err));
    puna_buf chat_template = {0};
    puna_hub_model found = {0};
    puna_key_overrides overrides = {0};
    puna_status status = puna_model_keys_read(args, &overrides, err);
    if (status == PUNA_OK) status = read_template(args, &chat_template, err);
    if (status == PUNA_OK) status = (with_encoders ? puna_load_find_whole : puna_load_find)(args, &found, err);
    const char *projector = NULL;
    if (status == PUNA_OK && with_encoders) status = puna_projector_find(args, &found, &projector, err);
    puna_free(found.projector);
    if (status == PUNA_OK) {
        puna_model_options options = PUNA_MODEL_OPTIONS_INIT;
        options.quant = args->quant ? args->quant : found.quant;
        options.chat_template = chat_template.data;
        options.reporter = args->console->reporter;
        options.pooling = pooling_of(args);
        puna_adapter_list adapters = args->adapters;
        for (size_t i = 0; args->adapters_start_off && i < adapters.count; i++) adapters.items[i].scale = 0;
        options.adapters = adapters.items, options.n_adapters = adapters.count;
        options.mmproj = projector;
        options.image_min_tokens = PUNA_MAX(args->media.min_tokens.value, 0);
        options.image_max_tokens = PUNA_MAX(args->media.max_tokens.value, 0);
        status = open_model(args, found.path, &options, overrides, out, err);
        if (status == PUNA_ERR_FORMAT && overrides.count) place_blame(found.path, options, err);
    }
    if (path)
        *path = found.path;
    else
        puna_free(found.path);
    puna_buf_free(&chat_template);
    return status;
}

puna_status puna_load_model(const puna_args *args, puna_model **out, char **path, puna_error *err) {
    return load(args, false, out, path, err);
}

puna_status puna_load_model_with_encoders(const puna_args *args, puna_model **out, char **path, puna_error *err) {
    return load(args, true, out, path, err);
}

/* llama.cpp cuts a batch into smaller steps; Puna has only the steps. */
static int32_t chunk_tokens(const puna_args *args) {
    if (args->batch.given && args->ubatch.given) return PUNA_MIN(args->batch.value, args->ubatch.value);
    return args->batch.given ? args->batch.value : args->ubatch.value;
}

static puna_load_mode load_mode(const puna_args *args) {
    const char *older = args->load.locks ? "mlock" : args->load.is_direct ? "dio" : args->load.maps ? "mmap" : "none";
    const puna_str mode = puna_str_of(args->load.mode ? args->load.mode : older);
    if (puna_str_ends(mode, "mlock")) return PUNA_LOAD_LOCKED;
    return puna_str_is(mode, "dio") ? PUNA_LOAD_UNCACHED : puna_str_is(mode, "none") ? PUNA_LOAD_READ : PUNA_LOAD_AUTO;
}

puna_load_options puna_load_options_of(const puna_args *args) {
    puna_engine_options engine = PUNA_ENGINE_OPTIONS_INIT;
    if (args->device && !puna_is_among(puna_str_of(args->device), "auto")) engine.device = args->device;
    engine.cache_type_k = args->cache_type_k;
    engine.cache_type_v = args->cache_type_v;
    engine.threads = PUNA_MAX(args->threads.value, 0);
    engine.context = args->context.value;
    engine.max_sequences = PUNA_MAX(args->parallel.value, 1);
    engine.chunk_tokens = chunk_tokens(args);
    const int32_t ram = args->checkpoints.ram.value;
    const bool is_exact = args->load.fit && puna_is_among(puna_str_of(args->load.fit), "off|0|false|disabled");
    const puna_placement_options placement = {.has_gpu_layers = args->gpu_layers.given && args->gpu_layers.value >= 0,
                                              .gpu_layers = PUNA_MAX(args->gpu_layers.value, 0),
                                              .cpu_expert_layers = args->cpu_expert_layers.value,
                                              .tensor_overrides = args->tensor_overrides,
                                              .batch_threads = PUNA_MAX(args->batch_threads.value, 0),
                                              .has_margin = args->fit_target.given,
                                              .margin_bytes = (uint64_t)args->fit_target.value << 20,
                                              .least_context = args->load.least_context.value,
                                              .is_exact = is_exact,
                                              .encoders_on_host = !args->media.offloads,
                                              .load_mode = load_mode(args),
                                              .host_free = args->router.ram,
                                              .split = puna_split_options_of(args),
                                              .has_cache_ram = args->checkpoints.ram.given,
                                              .cache_ram = ram < 0 ? UINT64_MAX : (uint64_t)ram << 20,
                                              .has_checkpoints = args->checkpoints.count.given,
                                              .checkpoints = args->checkpoints.count.value,
                                              .has_checkpoint_step = args->checkpoints.step.given,
                                              .checkpoint_step = args->checkpoints.step.value};
    return (puna_load_options){engine, placement};
}

static puna_tier_options tier_options(const puna_args *args, bool is_serving) {
    enum { DEFAULT_FOLDER_MIB = 32768 };
    const int32_t mib = args->tiers.folder_mib.given ? args->tiers.folder_mib.value : DEFAULT_FOLDER_MIB;
    return (puna_tier_options){.keeps_idle_pages = is_serving && args->tiers.keeps_idle_pages,
                               .has_named_files = args->tiers.slot_folder || args->tiers.prompt_file,
                               .folder = mib == 0 ? NULL : args->tiers.folder,
                               .folder_bytes = mib < 0 ? UINT64_MAX : (uint64_t)mib << 20};
}

puna_status puna_load_replying_options(const puna_args *args, int32_t sequences, bool is_serving,
                                       puna_load_options *out, puna_error *err) {
    *out = puna_load_options_of(args);
    out->engine.max_sequences = sequences;
    out->placement.tiers = tier_options(args, is_serving);
    return puna_drafts_read(args, &out->placement.speculation, err);
}

static puna_status create_engine(const puna_args *args, const puna_model *model, const puna_load_options *options,
                                 puna_engine **out, puna_error *err) {
    const puna_status status = puna_engine_create_placed(model, &options->engine, &options->placement, out, err);
    puna_console_end_progress(args->console);
    return status;
}

puna_status puna_load_engine(const puna_args *args, const puna_model *model, int32_t context, int32_t sequences,
                             puna_engine **out, puna_error *err) {
    puna_load_options options = puna_load_options_of(args);
    options.engine.context = context;
    options.engine.max_sequences = sequences;
    return create_engine(args, model, &options, out, err);
}

puna_status puna_load_replying_engine(const puna_args *args, const puna_model *model, int32_t sequences,
                                      bool is_serving, puna_engine **out, puna_error *err) {
    puna_load_options options;
    PUNA_TRY(puna_load_replying_options(args, sequences, is_serving, &options, err));
    return create_engine(args, model, &options, out, err);
}
