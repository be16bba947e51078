#include "split/member.h"

#include <stdio.h>

#include "base/system.h"
#include "split/choice.h"
#include "split/identity.h"
#include "split/pages.h"

puna_share_name puna_name_share(bool is_rank, int share, const char *device) {
    puna_share_name name;
    snprintf(name.text, sizeof name.text, device[0] ? "%s %d (%.32s)" : "%s %d", is_rank ? "rank" : "share", share,
             device);
    return name;
}

/* ---- Opening ---- */

static const puna_device *gpu_in_turn(const puna_device_list *list, int turn) {
    const puna_gpu_set gpus = puna_gpus_to_share(list);
    return gpus.count ? gpus.devices[turn % gpus.count] : NULL;
}

static puna_status take_device(puna_member *m, const char *name, puna_error *err) {
    const puna_device_list *list = m->setup.devices;
    const puna_device *device = NULL;
    puna_device_list found;
    if (!list) {
        list = &found;
        puna_devices_find(&found, false);
        if (puna_device_named(list, name, &device, NULL) != PUNA_OK) puna_devices_find(&found, true);
    }
    device = name[0] ? NULL : gpu_in_turn(list, m->setup.link->local_rank);
    if (!device) PUNA_TRY(puna_device_named(list, name[0] ? name : "none", &device, err));
    m->device = *device;
    return PUNA_OK;
}

static puna_status open_share(puna_member *m, const char *name, puna_share_facts *facts, puna_error *err) {
    if (!m->setup.network) return puna_fail(err, m->setup.no_network->status, "%s", m->setup.no_network->message);
    PUNA_TRY(take_device(m, name, err));
    *facts = (puna_share_facts){.index = m->device.index,
                                .is_gpu = m->device.is_gpu,
                                .machine = m->setup.link->machine,
                                .free_bytes = m->device.free_bytes,
                                .threads = m->setup.threads};
    if (!m->device.is_gpu) facts->free_bytes = m->setup.host_free ? m->setup.host_free : puna_host_memory().available;
    snprintf(facts->device, sizeof facts->device, "%s", m->device.name);
    snprintf(facts->backend, sizeof facts->backend, "%s", m->device.backend->name);
    return m->setup.is_rank ? puna_network_identity(m->setup.network, &facts->model, err) : PUNA_OK;
}

static puna_status divide(puna_member *m, const puna_split_terms *terms, puna_error *err) {
    PUNA_TRY(puna_divide(&m->setup.network->graph, m->setup.network->layers, terms, &m->division, err));
    m->portion = &m->division.portions[m->setup.link->rank];
    return PUNA_OK;
}

/* ---- Loading ---- */

static bool has_work(const puna_graph_portion *portion) {
    for (size_t i = 0; i < portion->n_stages; i++)
        if (portion->stages[i].n_ops || portion->stages[i].then) return true;
    return false;
}

static puna_status make_plan(puna_member *m, const puna_order *order, puna_program_options *options, puna_error *err) {
    const puna_graph *graph = m->portion->graph;
    *options = (puna_program_options){.threads = order->load.threads ? order->load.threads : m->setup.threads,
                                      .batch_threads = order->load.batch_threads,
                                      .reporter = m->setup.reporter,
                                      .keep_mapped = order->load.keep_mapped >> m->setup.link->rank & 1};
    puna_plan_free(&m->plan);
    return puna_plan_make(graph, &order->load.limits, m->portion->sites, &m->plan, err);
}

static puna_status measure(puna_member *m, const puna_order *order, puna_footprint *footprint, puna_error *err) {
    const puna_graph *graph = m->portion->graph;
    puna_program_options options;
    PUNA_TRY(make_plan(m, order, &options, err));
    for (size_t i = 0; i < graph->n_ops; i++) {
        if (m->plan.sites[i] == PUNA_RUNS_ELSEWHERE) continue;
        const puna_status status = m->device.backend->supports(&m->device, graph, &m->plan.limits, &graph->ops[i], err);
        if (status == PUNA_OK) continue;
        puna_error_advise(err, "a split model cannot leave single ops to the CPU, so split it over other devices");
        return status;
    }
    if (has_work(m->portion)) *footprint = m->device.backend->footprint(&m->device, &m->plan, &options);
    return PUNA_OK;
}

static bool make_buffers(puna_member *m) {
    const puna_graph *whole = m->division.graph;
    const puna_limits *limits = &m->plan.limits;
    size_t page_bytes = 0;
    for (const puna_cache_group *group = whole->groups; group < whole->groups + whole->n_groups; group++) {
        const puna_cache_part all = puna_whole_cache_layer(group);
        page_bytes = PUNA_MAX(page_bytes, puna_page_part_bytes(group, limits, &all));
    }
    m->page = puna_arena_alloc(&m->buffers, page_bytes, 1);
    m->packed = puna_arena_alloc(&m->buffers, puna_batch_most_bytes(whole, limits), 1);
    m->no_picks = puna_arena_alloc(&m->buffers, (size_t)limits->outputs, sizeof *m->no_picks);
    m->adapter_scales = puna_arena_alloc(&m->buffers, whole->shapes[whole->adapter_scales].width,
                                         (size_t)limits->tokens * sizeof *m->adapter_scales);
    return m->page && m->packed && m->no_picks && m->adapter_scales &&
           (m->division.terms.kind == PUNA_BY_LAYER ? puna_pipeline_prepare : puna_lockstep_prepare)(m);
}

static puna_status load(puna_member *m, const puna_order *order, puna_error *err) {
    puna_program_options options;
    PUNA_TRY(make_plan(m, order, &options, err));
    if (!make_buffers(m)) return puna_fail_memory(err);
    return has_work(m->portion) ? m->device.backend->create(&m->device, &m->plan, &options, &m->program, err) : PUNA_OK;
}

const puna_collectives *puna_member_way(const puna_member *m, size_t way) {
    const void *symbol;
    if (puna_module_find(m->device.backend->name, PUNA_COLLECTIVES_SYMBOL, &symbol, NULL) != PUNA_OK) return NULL;
    const puna_collectives *const *ways = symbol;
    while (*ways && way-- > 0) ways++;
    return *ways;
}

static puna_status probe(puna_member *m, size_t way, puna_device_id *id, puna_error *err) {
    m->collectives = puna_member_way(m, way);
    if (!m->collectives) return puna_fail(err, PUNA_ERR_UNSUPPORTED, "its back end lacks it");
    return m->collectives->probe ? m->collectives->probe(&m->device, id, err) : PUNA_OK;
}

static puna_status meet(void *user, puna_error *err) {
    const puna_member *m = user;
    return puna_link_sum(m->setup.link, &(float){0}, 1, m->spare, err);
}

static puna_status join_team(puna_member *m, const puna_team_ticket *ticket, puna_error *err) {
    const puna_team_place place = {m->setup.link->rank, m->setup.link->size, meet, m};
    return m->collectives->join(m->program, ticket, place, &m->team, err);
}

static void leave_team(puna_member *m) {
    if (m->team) m->collectives->leave(m->team);
    m->team = NULL;
}

static void close_share(puna_member *m) {
    leave_team(m);
    if (m->program) m->device.backend->destroy(m->program);
    puna_plan_free(&m->plan);
    puna_division_free(&m->division);
    puna_arena_free(&m->buffers);
    *m = (puna_member){.setup = m->setup};
}

static puna_status carry_out(puna_member *m, const puna_order *order, puna_answer *answer, puna_error *err) {
    switch (order->kind) {
    case PUNA_ORDER_OPEN: return open_share(m, order->open.device, &answer->facts, err);
    case PUNA_ORDER_DIVIDE: return divide(m, &order->terms, err);
    case PUNA_ORDER_MEASURE: return measure(m, order, &answer->footprint, err);
    case PUNA_ORDER_LOAD: return load(m, order, err);
    case PUNA_ORDER_PROBE: return probe(m, order->way, &answer->id, err);
    case PUNA_ORDER_JOIN: return join_team(m, &order->ticket, err);
    default: close_share(m); return PUNA_OK;
    }
}

void puna_member_obey(puna_member *m, const puna_order *order, puna_answer *answer) {
    *answer = (puna_answer){0};
    answer->error.status = carry_out(m, order, answer, &answer->error);
}

/* ---- Steps and pages ---- */

puna_status puna_member_begin(puna_member *m, const puna_batch *batch, puna_error *err) {
    const puna_value scales = m->plan.graph->adapter_scales;
    PUNA_TRY(m->device.backend->begin(m->program, batch, err));
    if (!scales) return PUNA_OK;
    puna_graph_adapter_scales(m->division.graph, batch, m->adapter_scales);
    return m->device.backend->write(m->program, scales, m->adapter_scales, err);
}

puna_status puna_member_step(puna_member *m, const puna_batch *batch, int32_t piece_tokens, puna_error *err) {
    if (!m->program) return PUNA_OK;
    if (m->division.terms.kind == PUNA_BY_LAYER) return puna_pipeline_step(m, batch, piece_tokens, err);
    return puna_lockstep_step(m, batch, err);
}

puna_status puna_member_move_page(puna_member *m, const puna_order *order, puna_error *err) {
    const puna_backend *backend = m->device.backend;
    const puna_cache_layer layer = order->page.layer;
    if (!m->program) return PUNA_OK;
    if (order->kind == PUNA_ORDER_EXPORT_PAGE)
        return backend->export_page(m->program, layer, order->page.page, m->page, err);
    if (order->kind == PUNA_ORDER_IMPORT_PAGE)
        return backend->import_page(m->program, layer, order->page.page, m->page, err);
    return backend->copy_page(m->program, layer.group, order->page.page, order->page.to, err);
}

puna_status puna_member_fail(puna_member *m, puna_error *reason) {
    puna_share_link *link = m->setup.link;
    leave_team(m);
    if (link->check(link, NULL) == PUNA_OK) {
        puna_error_prefix(reason, "%s", puna_name_share(m->setup.is_rank, link->rank, m->device.name).text);
        link->fail(link, reason);
    }
    return link->check(link, reason);
}

/* ---- Following ---- */

static puna_status follow_step(puna_member *m, const puna_order *order, puna_error *err) {
    PUNA_TRY(puna_link_receive(m->setup.link, 0, m->packed, order->step.bytes, PUNA_WAIT_IN_STEP, err));
    puna_batch batch = puna_batch_unpack(m->division.graph, m->packed);
    batch.picks = m->no_picks;
    return puna_member_step(m, &batch, order->step.piece_tokens, err);
}

static puna_status follow_page(puna_member *m, const puna_order *order, puna_error *err) {
    const puna_cache_layer at = order->page.layer;
    const size_t bytes = puna_page_part_bytes(&m->division.graph->groups[at.group], &m->plan.limits,
                                              &m->portion->cache[at.group][at.layer]);
    if (order->kind == PUNA_ORDER_IMPORT_PAGE)
        PUNA_TRY(puna_link_receive(m->setup.link, 0, m->page, bytes, PUNA_WAIT_IN_STEP, err));
    PUNA_TRY(puna_member_move_page(m, order, err));
    if (order->kind != PUNA_ORDER_EXPORT_PAGE) return PUNA_OK;
    return puna_link_send(m->setup.link, 0, m->page, bytes, PUNA_WAIT_IN_STEP, err);
}

static puna_status follow_order(puna_member *m, puna_order *order, puna_error *err) {
    PUNA_TRY(puna_link_receive(m->setup.link, 0, order, sizeof *order, PUNA_WAIT_IDLE, err));
    if (order->kind == PUNA_ORDER_STEP) return follow_step(m, order, err);
    if (order->kind > PUNA_ORDER_STEP) return follow_page(m, order, err);
    puna_answer answer;
    puna_member_obey(m, order, &answer);
    return puna_link_send(m->setup.link, 0, &answer, sizeof answer, PUNA_WAIT_IDLE, err);
}

puna_status puna_member_follow(puna_member *m, puna_error *err) {
    puna_order order = {0};
    puna_error failure = {0};
    puna_status status = PUNA_OK;
    while (status == PUNA_OK && order.kind != PUNA_ORDER_QUIT) status = follow_order(m, &order, &failure);
    if (status == PUNA_OK) return PUNA_OK;
    status = puna_member_fail(m, &failure);
    close_share(m);
    return puna_fail(err, status, "%s", failure.message);
}
