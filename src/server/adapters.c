/* The scales of the model's adapters: the server's own, and a request's. */
#include <string.h>

#include "server/routes.h"

typedef struct {
    size_t count;
    float scales[PUNA_MAX_ADAPTERS];
    bool is_given[PUNA_MAX_ADAPTERS];
} choice;

static const puna_adapter_set *adapters_of(const puna_server *server) {
    return &server->served.model->network->adapters;
}

static puna_status read_item(void *user, json_t *item, puna_error *err) {
    choice *chosen = user;
    int32_t id = -1;
    if (chosen->count == 0)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "the model has no adapters; start the server with --lora");
    PUNA_TRY(puna_field_int(item, "id", 0, (int32_t)chosen->count - 1, &id, err));
    if (id < 0) return puna_field_refuse("id", "given, as /lora-adapters lists it", err);
    if (!puna_field(item, "scale")) return puna_field_refuse("scale", "given", err);
    if (chosen->is_given[id]) return puna_fail(err, PUNA_ERR_ARGUMENT, "adapter %d is listed twice", id);
    chosen->is_given[id] = true;
    return puna_field_real(item, "scale", &chosen->scales[id], err);
}

/* Adapters that the object's "lora" leaves out get a scale of zero. */
static puna_status read_scales(const puna_server *server, const json_t *object, float *scales, puna_error *err) {
    choice chosen = {.count = adapters_of(server)->count};
    PUNA_TRY(puna_field_each(object, "lora", read_item, &chosen, err));
    memcpy(scales, chosen.scales, chosen.count * sizeof *scales);
    return puna_adapters_check_scales(chosen.count, scales, chosen.count, err);
}

static void copy_current(puna_server *server, float *scales) {
    const puna_adapter_set *set = adapters_of(server);
    puna_mutex_lock(server->lock);
    for (size_t i = 0; i < set->count; i++)
        scales[i] = (server->has_adapter_scales ? server->adapter_scales : set->scales)[i];
    puna_mutex_unlock(server->lock);
}

puna_status puna_job_read_adapters(puna_job *job, puna_error *err) {
    puna_server *server = job->exchange->server;
    const size_t count = adapters_of(server)->count;
    float *scales = puna_arena_alloc(&job->arena, count, sizeof *scales);
    if (!scales) return puna_fail_memory(err);
    job->options.adapter_scales = scales;
    job->options.n_adapter_scales = count;
    PUNA_TRY(read_scales(server, job->request, scales, err));
    if (json_array_size(puna_field(job->request, "lora")) == 0) copy_current(server, scales);
    return PUNA_OK;
}

puna_status puna_adapters_list(puna_exchange *x, json_t *body, puna_error *err) {
    (void)body, (void)err;
    const puna_adapter_set *set = adapters_of(x->server);
    float scales[PUNA_MAX_ADAPTERS] = {0};
    copy_current(x->server, scales);
    json_t *list = json_array();
    for (size_t i = 0; i < set->count; i++)
        puna_append(&list,
                    json_pack("{s:i, s:o, s:o}", "id", (int)i, "path", puna_value_text(puna_str_of(set->paths[i])),
                              "scale", puna_value_float(scales[i])));
    return puna_reply(x, list);
}

puna_status puna_adapters_scale(puna_exchange *x, json_t *body, puna_error *err) {
    puna_server *server = x->server;
    if (!json_is_array(body))
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "the request must be a JSON list, such as [{\"id\": 0, \"scale\": 1}]");
    float scales[PUNA_MAX_ADAPTERS] = {0};
    json_t *object = json_pack("{s:O}", "lora", body);
    const puna_status status = object ? read_scales(server, object, scales, err) : puna_fail_memory(err);
    json_decref(object);
    PUNA_TRY(status);
    puna_mutex_lock(server->lock);
    memcpy(server->adapter_scales, scales, sizeof scales);
    server->has_adapter_scales = true;
    if (server->config->parent.on_scales) /* under the lock, so that the last to be told is the one in force */
        server->config->parent.on_scales(server->config->parent.user, scales, adapters_of(server)->count);
    puna_mutex_unlock(server->lock);
    return puna_reply(x, json_pack("{s:b}", "success", true));
}
