#include "hub/hub.h"

#include "hub/choose.h"
#include "hub/download.h"
#include "hub/remote.h"
#include "hub/settings.h"
#include "hub/store.h"

static puna_status from_hub(puna_lookup *lookup, puna_hub_choice *choice) {
    PUNA_TRY(puna_http_create(lookup->endpoint, lookup->token, &lookup->http, lookup->err));
    if (lookup->url_start) lookup->endpoint = lookup->url_start; /* the token stays bound to the hub */
    const puna_status listed = puna_remote_list(lookup);
    if (listed != PUNA_OK) {
        puna_error_prefix(lookup->err, "cannot look up %s (check the network, the proxy and HF_ENDPOINT)",
                          lookup->repo);
        return listed;
    }
    PUNA_TRY(puna_choose_model(lookup, choice));
    if (!lookup->file && puna_lookup_find(lookup, "preset.ini"))
        puna_log(lookup->reporter, PUNA_LOG_WARNING, "the preset.ini of %s is not read", lookup->repo);
    PUNA_TRY(puna_download_chosen(lookup));
    puna_store_set_main(lookup);
    return PUNA_OK;
}

static bool is_in_snapshot(puna_lookup *lookup, void *choice) { return puna_choose_model(lookup, choice) == PUNA_OK; }

static puna_status from_cache(puna_lookup *lookup, puna_hub_choice *choice) {
    puna_error_set(lookup->err, PUNA_ERR_IO, "%s has not been downloaded", lookup->repo);
    if (puna_store_search(lookup, is_in_snapshot, choice)) return PUNA_OK;
    puna_error_prefix(lookup->err, "not in the cache %s (run once without --offline and HF_HUB_OFFLINE)",
                      lookup->cache);
    return PUNA_ERR_IO;
}

static puna_status find(puna_lookup *lookup, const puna_hub_request *request, puna_hub_choice *choice) {
    PUNA_TRY(puna_settings_read(lookup, request));
    puna_store_find_folder(lookup);
    if (puna_settings_offline(request)) return from_cache(lookup, choice);
    PUNA_TRY(puna_settings_read_network(lookup, request));
    const puna_status status = from_hub(lookup, choice);
    if (status == PUNA_OK || status == PUNA_ERR_CANCELLED || status == PUNA_ERR_MEMORY) return status;

    const puna_error why = *lookup->err;
    if (from_cache(lookup, choice) != PUNA_OK) return puna_fail(lookup->err, status, "%s", why.message);
    puna_log(lookup->reporter, PUNA_LOG_WARNING, "using the cached %s: %s", choice->path ? choice->path : "copy",
             why.message);
    return PUNA_OK;
}

puna_status puna_hub_resolve(const puna_hub_request *request, puna_hub_model *out, puna_error *err) {
    *out = (puna_hub_model){0};
    puna_error why;
    puna_lookup lookup = {.wants_projector = request->wants_projector,
                          .prefers_predictor = request->prefers_predictor,
                          .reporter = request->reporter,
                          .err = &why};
    puna_hub_choice choice;
    puna_status status = find(&lookup, request, &choice);
    if (status == PUNA_OK) {
        const char *path = puna_store_path(&lookup, choice.path);
        char *projector = choice.projector ? puna_strdup(puna_store_path(&lookup, choice.projector)) : NULL;
        lookup.out_of_memory |= choice.projector && !projector;
        *out = (puna_hub_model){lookup.out_of_memory ? NULL : puna_strdup(path), choice.quant, projector};
    }
    if (lookup.out_of_memory || (status == PUNA_OK && !out->path)) status = puna_fail_memory(&why);
    if (status != PUNA_OK) {
        puna_free(out->projector);
        out->projector = NULL;
    }
    puna_http_free(lookup.http);
    puna_arena_free(&lookup.arena);
    return status == PUNA_OK ? PUNA_OK : puna_fail(err, status, "%s", why.message);
}
