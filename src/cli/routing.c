#include "cli/routing.h"

#include <string.h>

#include "cli/ini.h"
#include "cli/load.h"
#include "cli/offers.h"
#include "cli/options.h"
#include "router/parent.h"
#include "router/router.h"
#include "server/values.h"

enum { DEFAULT_MOST_LOADED = 4 };

/* ---- The router ---- */

static bool names_model(const puna_args *args) { return args->model.text || args->model_url; }

static bool has_router_flags(const puna_args *args) {
    return args->router.folder || args->router.preset || args->router.most.given || args->router.autoloads.given ||
           args->router.may_manage;
}

static bool serves_several(const puna_args *args) {
    return !names_model(args) && (args->router.is_default || has_router_flags(args));
}

bool puna_routing_is_wanted(const puna_args *args) {
    if (args->router.routed) return false;
    if (names_model(args) && has_router_flags(args))
        puna_log(&args->console->reporter, PUNA_LOG_WARNING, "ignoring the --models flags, since one model is named");
    return serves_several(args) || args->router.sleep.value > 0;
}

static puna_status scan(const void *user, json_t **offers, puna_error *err) {
    const puna_args *args = user;
    if (serves_several(args)) return puna_offers_scan(args, offers, err);
    *offers = json_pack("{s:{s:[], s:i, s:b}}", "the model", "settings", "stop_timeout", PUNA_DEFAULT_STOP_SECONDS,
                        "load_on_startup", true);
    return *offers ? PUNA_OK : puna_fail_memory(err);
}

puna_status puna_routing_run(const puna_args *args, const puna_server_config *server, puna_error *err) {
    puna_router_config config = {.most_loaded = args->router.most.given ? args->router.most.value : DEFAULT_MOST_LOADED,
                                 .autoloads = !args->router.autoloads.given || args->router.autoloads.value,
                                 .may_manage = args->router.may_manage,
                                 .is_single = !serves_several(args),
                                 .words = json_array(),
                                 .scan = scan,
                                 .user = args};
    for (int i = 0; i < args->n_words; i++) puna_append(&config.words, json_string(args->words[i]));
    if (!config.words) return puna_fail(err, PUNA_ERR_ARGUMENT, "the arguments of a router must be UTF-8");
    const puna_status status = puna_router_run(server, &config, err);
    json_decref(config.words);
    return status;
}

/* ---- A child ---- */

struct puna_routed {
    puna_parent *parent;
    puna_args *args;
    const json_t *order;
};

static void report_ready(void *user, struct puna_server *server) {
    const struct puna_routed *routed = user;
    puna_parent_restore_scales(routed->order, server);
    puna_parent_report_ready(routed->parent, server, routed->args->router.sleep.value);
}

static void report_scales(void *user, const float *scales, size_t count) {
    puna_parent_report_scales(((const struct puna_routed *)user)->parent, scales, count);
}

void puna_routed_configure(const puna_args *args, puna_server_config *config) {
    struct puna_routed *routed = args->router.routed;
    if (!routed) return;
    config->parent.on_ready = report_ready;
    config->parent.on_scales = report_scales;
    config->parent.user = routed;
    const json_t *names = puna_field(routed->order, "names");
    const char **items = names ? puna_arena_alloc(args->arena, json_array_size(names), sizeof *items) : NULL;
    if (!items) return;
    for (size_t i = 0; i < json_array_size(names); i++) items[i] = json_string_value(json_array_get(names, i));
    config->aliases = (puna_names){items, json_array_size(names)};
}

puna_status puna_routed_await_room(const puna_args *args, const puna_server_config *config, const puna_served *served,
                                   int32_t sequences, puna_error *err) {
    const struct puna_routed *routed = args->router.routed;
    if (!routed) return PUNA_OK;
    puna_load_options options;
    PUNA_TRY(puna_load_replying_options(args, sequences, true, &options, err));
    return puna_parent_await_room(routed->parent, config, served, &options.engine, options.placement,
                                  &routed->args->router.ram, err);
}

/* The router's own command line, with the model's settings beneath it. */
static puna_status read_order(puna_args *args, const json_t *order, puna_error *err) {
    const json_t *words = puna_field(order, "words"), *settings = puna_field(order, "settings");
    char **argv = puna_arena_alloc(args->arena, json_array_size(words) + 1, sizeof *argv);
    puna_ini_setting *preset = puna_arena_alloc(args->arena, json_array_size(settings) + 1, sizeof *preset);
    if (!argv || !preset) return puna_fail_memory(err);
    for (size_t i = 0; i < json_array_size(words); i++) argv[i] = (char *)json_string_value(json_array_get(words, i));
    for (size_t i = 0; i < json_array_size(settings); i++) {
        preset[i].key = json_string_value(json_array_get(json_array_get(settings, i), 0));
        preset[i].value = json_string_value(json_array_get(json_array_get(settings, i), 1));
    }
    args->router.settings = preset;
    const puna_command *serve;
    PUNA_TRY(puna_command_named("serve", &serve, err));
    return puna_args_parse(args, serve, (int)json_array_size(words), argv, err);
}

static puna_status pull(puna_args *args, const char *repository, puna_error *err) {
    args->model = (puna_source_arg){repository, true};
    args->hf_file = NULL;
    puna_hub_model found;
    PUNA_TRY(puna_load_find_whole(args, &found, err));
    puna_free(found.path);
    puna_free(found.projector);
    return PUNA_OK;
}

/* The router faces the clients. The child takes a free port on loopback, and a key that only the router has. */
static puna_status serve(puna_args *args, const char *key, puna_error *err) {
    args->serve.hosts = args->serve.prefix = args->serve.origins = args->serve.api_key_file = NULL;
    args->serve.key_file = args->serve.certificate_file = args->serve.page_folder = NULL;
    args->serve.port = args->serve.timeout = (puna_int_arg){true, 0};
    args->serve.page = false;
    args->serve.api_keys = key ? key : "";
    return puna_serve_main(args, err);
}

static puna_status obey(struct puna_routed *routed, puna_error *err) {
    puna_args *args = routed->args;
    PUNA_TRY(read_order(args, routed->order, err));
    args->router.routed = routed;
    /* --no-mmproj also declines the projector that was found in a model's folder. */
    if (puna_field(routed->order, "names") && !args->media.seeks_projector) args->media.projector = NULL;
    args->console->reporter =
        puna_parent_reporter(routed->parent, args->verbose ? PUNA_LOG_DEBUG : args->verbosity.value);
    const char *repository = json_string_value(puna_field(routed->order, "pull"));
    return repository ? pull(args, repository, err)
                      : serve(args, json_string_value(puna_field(routed->order, "key")), err);
}

puna_status puna_routed_main(puna_args *args, bool *is_reported, puna_error *err) {
    struct puna_routed routed = {.args = args};
    json_t *order;
    puna_status status = puna_parent_open(&routed.parent, &order, err);
    routed.order = order;
    *is_reported = status == PUNA_OK;
    if (status == PUNA_OK) {
        status = obey(&routed, err);
        puna_parent_close(routed.parent, status == PUNA_OK ? NULL : err);
    }
    args->router.routed = NULL;
    json_decref(order);
    return status;
}
