/* puna serve */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/stamp.h"
#include "base/system.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/load.h"
#include "cli/routing.h"
#include "cli/text.h"
#include "cli/words.h"
#include "server/server.h"
#include "split/ranks.h"

enum { DEFAULT_PORT = 8080, DEFAULT_SEQUENCES = 4 };
enum { DEFAULT_TIMEOUT_SECONDS = 3600, DEFAULT_PING_SECONDS = 30, DEFAULT_STALL_SECONDS = 300 };

typedef struct {
    const puna_args *args;
    puna_server_config config;
    json_t *variables;
    puna_model *model;
    char *path;
    puna_steering steering;
} service;

/* Adds the items of a list, without the white space around them. `list` may be NULL. */
static puna_status add_names(const puna_args *args, const char *list, char separator, puna_names *names,
                             puna_error *err) {
    if (!list) return PUNA_OK;
    const char **items = puna_arena_alloc(args->arena, names->count + strlen(list) + 1, sizeof *items);
    if (!items) return puna_fail_memory(err);
    for (size_t i = 0; i < names->count; i++) items[i] = names->items[i];
    names->items = items;
    for (puna_str word; puna_next_word(&list, separator, &word);) {
        word = puna_trimmed(word);
        if (!word.length || (separator == '\n' && word.data[0] == '#')) continue;
        if (!(items[names->count++] = puna_arena_text(args->arena, word.data, word.length)))
            return puna_fail_memory(err);
    }
    return PUNA_OK;
}

/* A key that was meant to be there and is not must never leave the server open. */
static puna_status read_keys(const puna_args *args, puna_names *keys, puna_error *err) {
    const char *given = args->serve.api_keys ? args->serve.api_keys : puna_environment("LLAMA_API_KEY");
    PUNA_TRY(add_names(args, given, ',', keys, err));
    if (given && keys->count == 0) return puna_fail(err, PUNA_ERR_ARGUMENT, "--api-key: the key is empty");
    if (!args->serve.api_key_file) return PUNA_OK;
    const size_t before = keys->count;
    puna_buf text = {0};
    puna_status status = puna_text_read(args->serve.api_key_file, &args->console->reporter, &text, err);
    if (status == PUNA_OK) status = add_names(args, text.data, '\n', keys, err);
    puna_buf_free(&text);
    if (status != PUNA_OK || keys->count > before) return status;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "%s holds no API key; write one on each line", args->serve.api_key_file);
}

static int value_or(puna_int_arg arg, int fallback) { return arg.given ? arg.value : fallback; }

static puna_status read_config(service *s, puna_error *err) {
    const puna_args *args = s->args;
    puna_server_config *config = &s->config;
    config->port = value_or(args->serve.port, DEFAULT_PORT);
    config->prefix = args->serve.prefix ? args->serve.prefix : "";
    config->key_file = args->serve.key_file;
    config->certificate_file = args->serve.certificate_file;
    config->timeout_seconds = value_or(args->serve.timeout, DEFAULT_TIMEOUT_SECONDS);
    config->ping_seconds = PUNA_MAX(value_or(args->serve.ping_interval, DEFAULT_PING_SECONDS), 0);
    config->stall_seconds = args->serve.stall_timeout.given ? args->serve.stall_timeout.value : DEFAULT_STALL_SECONDS;
    config->has_page = args->serve.page;
    config->has_slots = args->serve.slots;
    config->has_metrics = args->serve.metrics;
    config->shifts_context = args->context_shift;
    config->shows_control_tokens = args->show_control_tokens;
    config->kept_tokens = args->keep.value;
    config->page_folder = args->serve.page_folder;
    config->media_folder = args->media.folder;
    config->fetches_urls = args->media.fetches_urls;
    config->infills_suffix_first = args->serve.suffix_first;
    config->norm = args->embed.norm.value;
    config->llama_build = PUNA_LLAMA_BUILD;
    config->reporter = &args->console->reporter;

    if (config->prefix[0] && (config->prefix[0] != '/' || puna_str_ends(puna_str_of(config->prefix), "/")))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "--api-prefix must start with a slash and not end with one");
    if (config->page_folder && puna_path_kind_of(config->page_folder) != PUNA_PATH_FOLDER)
        return puna_fail(err, PUNA_ERR_IO, "--path: %.200s is not a folder", config->page_folder);
    if (config->media_folder && puna_path_kind_of(config->media_folder) != PUNA_PATH_FOLDER)
        return puna_fail(err, PUNA_ERR_IO, "--media-path: %.200s is not a folder", config->media_folder);
    if (!config->key_file != !config->certificate_file)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "TLS needs both --ssl-key-file and --ssl-cert-file");
    PUNA_TRY(add_names(args, args->serve.hosts ? args->serve.hosts : "127.0.0.1", ',', &config->hosts, err));
    if (config->hosts.count == 0) return puna_fail(err, PUNA_ERR_ARGUMENT, "--host: the address is empty");
    PUNA_TRY(add_names(args, args->serve.origins, ',', &config->origins, err));
    PUNA_TRY(add_names(args, args->serve.aliases, ',', &config->aliases, err));
    PUNA_TRY(puna_steering_read_stops(args, &config->stops, &config->n_stops, err));
    PUNA_TRY(read_keys(args, &config->api_keys, err));
    PUNA_TRY(puna_chat_settings_read(args, &s->variables, &config->chat, err));
    config->chat.keeps_padding = true; /* as llama-server does */
    config->chat.no_prefill = !args->serve.prefill;
    config->chat.skip_parsing = args->skip_chat_parsing;
    config->slot_folder = args->tiers.slot_folder;
    config->has_disk_cache = args->tiers.folder != NULL;
    return config->slot_folder ? puna_make_private_folder(config->slot_folder, err) : PUNA_OK;
}

static const char *name_of(const service *s) {
    if (s->config.aliases.count) return s->config.aliases.items[0];
    if (s->args->model.is_reference) return s->args->model.text;
    if (!s->args->model.text && !s->args->model_url) return PUNA_DEFAULT_REPO;
    const char *name = s->path;
    for (const char *c = s->path; *c; c++)
        if (puna_is_path_separator(*c) && c[1] && !puna_is_path_separator(c[1])) name = c + 1;
    const char *copy = puna_arena_text(s->args->arena, name, strcspn(name, PUNA_PATH_SEPARATORS));
    return copy ? copy : name;
}

static puna_status load(void *user, puna_served *out, puna_error *err) {
    service *s = user;
    const puna_args *args = s->args;
    PUNA_TRY(puna_load_model_with_encoders(args, &s->model, &s->path, err));
    const puna_error *flaw = &s->model->template_error;
    if (s->model->template_is_broken && args->chat_template.text)
        return puna_fail(err, flaw->status, "%s", flaw->message);
    if (!s->model->chat_template && !puna_network_embeds(s->model->network))
        puna_log(&args->console->reporter, PUNA_LOG_WARNING, "the chat routes are off: %s", flaw->message);
    *out = (puna_served){.model = s->model, .path = s->path, .name = name_of(s)};
    PUNA_TRY(puna_steering_read(&s->steering, args, s->model, &out->options, err));
    out->options.reuse_prefix = args->serve.cache_prompt;
    out->sampling = s->steering.sampling;
    out->schema = s->steering.schema;
    out->grammar = s->steering.grammar;
    const int32_t sequences = args->parallel.value > 0 ? args->parallel.value : DEFAULT_SEQUENCES;
    PUNA_TRY(puna_routed_await_room(args, &s->config, out, sequences, err));
    return puna_load_replying_engine(args, s->model, sequences, true, &out->engine, err);
}

/* When a rank dies, mpirun tells the others to stop, and kills them a second later. */
static void look_for_lost_ranks(void *user) { puna_ranks_hurry(((const service *)user)->args->split.job); }

puna_status puna_serve_main(const puna_args *args, puna_error *err) {
    service s = {.args = args, .config = {.load = load, .user = &s}};
    if (args->split.job) s.config.on_signal = look_for_lost_ranks;
    bool is_stuck = false;
    puna_status status = read_config(&s, err);
    puna_routed_configure(args, &s.config);
    if (status == PUNA_OK)
        status = puna_routing_is_wanted(args) ? puna_routing_run(args, &s.config, err)
                                              : puna_server_run(&s.config, &is_stuck, err);
    /* A load or a long step cannot be interrupted. */
    if (is_stuck) _Exit(status == PUNA_OK ? EXIT_SUCCESS : EXIT_FAILURE);
    puna_steering_free(&s.steering);
    puna_model_free(s.model);
    puna_free(s.path);
    json_decref(s.variables);
    return status;
}
