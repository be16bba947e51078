/* A split's life, up to its first step. */
#include "split/split.h"

#include <string.h>

#include "base/system.h"
#include "base/thread.h"

struct puna_helper {
    puna_member member;
    puna_thread *thread;
};

static puna_status first_error(const puna_split *split, puna_error *err) {
    for (int s = 0; s < split->n_shares; s++) {
        const puna_error *error = &split->answers[s].error;
        if (error->status == PUNA_OK) continue;
        const puna_share_name name = puna_name_share(split->first.setup.is_rank, s, split->shares[s].facts.device);
        return puna_fail(err, error->status, "%s: %s", name.text, error->message);
    }
    return PUNA_OK;
}

/* The others have been given their orders, and work on them meanwhile. */
static puna_status collect(puna_split *split, const puna_order *own, puna_error *err) {
    puna_member_obey(&split->first, own, &split->answers[0]);
    for (int s = 1; s < split->n_shares; s++)
        PUNA_TRY(puna_link_receive(split->first.setup.link, s, &split->answers[s], sizeof *split->answers,
                                   PUNA_WAIT_IDLE, err));
    return first_error(split, err);
}

static puna_status ask(puna_split *split, const puna_order *order, puna_error *err) {
    PUNA_TRY(puna_order_all(split->first.setup.link, order, NULL, 0, err));
    return collect(split, order, err);
}

/* ---- Opening ---- */

static void help(void *user) { puna_member_follow(&((puna_helper *)user)->member, NULL); }

/* The CPU's shares divide its cores. */
static puna_status start_helpers(puna_split *split, const puna_split_choice *choice, puna_error *err) {
    puna_member_setup *setup = &split->first.setup;
    int on_cpu = 0;
    for (int s = 0; s < split->n_shares; s++) {
        const puna_device *device;
        PUNA_TRY(puna_device_named(setup->devices, choice->devices[s], &device, err));
        on_cpu += !device->is_gpu;
    }
    setup->threads = PUNA_MAX(puna_default_threads() / (on_cpu ? on_cpu : split->n_shares), 1);
    split->links = puna_thread_links_create(split->n_shares);
    split->helpers = puna_calloc((size_t)split->n_shares, sizeof *split->helpers);
    if (!split->links || !split->helpers) return puna_fail_memory(err);
    setup->link = puna_thread_link(split->links, 0);
    for (int s = 1; s < split->n_shares; s++) {
        puna_helper *helper = &split->helpers[s];
        helper->member.setup = *setup;
        helper->member.setup.link = puna_thread_link(split->links, s);
        PUNA_TRY(puna_thread_start(help, helper, &helper->thread, err));
    }
    return PUNA_OK;
}

static puna_status open_shares(puna_split *split, const puna_split_choice *choice, puna_error *err) {
    puna_order order = {.kind = PUNA_ORDER_OPEN};
    for (int s = split->n_shares - 1; s >= 0; s--) {
        memcpy(order.open.device, choice->devices[s], sizeof order.open.device);
        if (s) PUNA_TRY(puna_link_send(split->first.setup.link, s, &order, sizeof order, PUNA_WAIT_IDLE, err));
    }
    split->is_open = true;
    PUNA_TRY(collect(split, &order, err));
    for (int s = 0; s < split->n_shares; s++) {
        puna_share_state *share = &split->shares[s];
        share->facts = split->answers[s].facts;
        share->name = puna_name_share(split->first.setup.is_rank, s, share->facts.device);
        if (!puna_fingerprint_equal(share->facts.model, split->shares[0].facts.model))
            return puna_fail(
                err, PUNA_ERR_ARGUMENT,
                "rank %d has another model than rank 0; give every rank the same flags and a copy of the same "
                "files, with any adapters and projector, and give a job only one model",
                s);
    }
    return PUNA_OK;
}

static bool share_memory(const puna_share_facts *a, const puna_share_facts *b) {
    return a->machine == b->machine && (a->is_gpu || b->is_gpu ? strcmp(a->device, b->device) == 0 : true);
}

/* Shares on one device divide its memory as they do the model. By layer, that goes by their room, to the nearest
 * sixteenth of the largest, so that like devices get like shares. */
static void settle_terms(puna_split *split, bool has_proportions, puna_split_terms *terms) {
    enum { STEPS = 16 };
    uint64_t most = 1;
    terms->may_skip_experts = true;
    for (int s = 0; s < split->n_shares; s++) {
        if (!has_proportions) terms->proportions[s] = 1;
        terms->may_skip_experts &= !split->shares[s].facts.is_gpu;
    }
    for (int s = 0; s < split->n_shares; s++) {
        puna_share_state *share = &split->shares[s];
        double sharers = 0;
        for (int other = 0; other < split->n_shares; other++)
            if (share_memory(&share->facts, &split->shares[other].facts)) sharers += terms->proportions[other];
        share->room = (uint64_t)((double)share->facts.free_bytes * terms->proportions[s] / sharers);
        most = PUNA_MAX(most, share->room);
    }
    for (int s = 0; !has_proportions && terms->kind == PUNA_BY_LAYER && s < split->n_shares; s++) {
        const uint64_t steps = (split->shares[s].room * STEPS + most / 2) / most;
        terms->proportions[s] = (double)PUNA_MAX(steps, 1);
    }
}

static puna_status start(puna_split *split, const puna_split_choice *choice, puna_error *err) {
    if (!split->first.setup.link) PUNA_TRY(start_helpers(split, choice, err));
    PUNA_TRY(open_shares(split, choice, err));
    puna_order order = {.kind = PUNA_ORDER_DIVIDE, .terms = choice->terms};
    settle_terms(split, choice->has_proportions, &order.terms);
    PUNA_TRY(ask(split, &order, err));
    puna_split_make_backend(split);
    return PUNA_OK;
}

puna_status puna_split_open(const puna_network *network, const puna_split_choice *choice, puna_ranks *job,
                            const puna_device_list *list, uint64_t host_free, puna_split **out, puna_error *err) {
    puna_split *split = *out = puna_calloc(1, sizeof *split);
    if (!split) return puna_fail_memory(err);
    split->n_shares = choice->terms.n_shares;
    split->first.setup = (puna_member_setup){.link = job ? job->link : NULL,
                                             .network = network,
                                             .devices = list,
                                             .host_free = host_free,
                                             .threads = job ? job->threads : 0,
                                             .is_rank = job != NULL};
    const puna_status status = start(split, choice, err);
    if (status == PUNA_OK) return PUNA_OK;
    puna_split_close(split);
    *out = NULL;
    return status;
}

void puna_split_close(puna_split *split) {
    if (!split) return;
    puna_share_link *link = split->first.setup.link;
    const puna_order order = {.kind = PUNA_ORDER_CLOSE};
    if (split->is_open && ask(split, &order, NULL) != PUNA_OK) puna_member_obey(&split->first, &order, split->answers);
    if (link && split->links) link->fail(link, &(puna_error){PUNA_ERR_CANCELLED}); /* which ends the helpers */
    for (int s = 1; split->helpers && s < split->n_shares; s++) puna_thread_join(split->helpers[s].thread);
    puna_thread_links_free(split->links);
    puna_free(split->helpers);
    puna_free(split);
}

/* ---- Loading ---- */

puna_status puna_split_measure(puna_split *split, const puna_limits *limits, puna_error *err) {
    split->load.kind = PUNA_ORDER_MEASURE;
    split->load.load.limits = *limits;
    PUNA_TRY(ask(split, &split->load, err));
    for (int s = 0; s < split->n_shares; s++) split->shares[s].footprint = split->answers[s].footprint;
    return PUNA_OK;
}

static puna_status probe_team(puna_split *split, size_t way, puna_error *err) {
    const bool is_for_threads = puna_member_way(&split->first, way)->is_for_threads;
    if (is_for_threads && split->first.setup.is_rank)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "the shares are in different processes");
    PUNA_TRY(ask(split, &(puna_order){.kind = PUNA_ORDER_PROBE, .way = way}, err));
    for (int s = 1; s < split->n_shares && !is_for_threads; s++)
        for (int other = 0; other < s; other++)
            if (memcmp(&split->answers[s].id, &split->answers[other].id, sizeof(puna_device_id)) == 0)
                return puna_fail(err, PUNA_ERR_UNSUPPORTED, "two shares are on one GPU");
    return PUNA_OK;
}

static puna_status form_team(puna_split *split, const puna_reporter *reporter, puna_error *err) {
    bool are_alike = true;
    for (int s = 1; s < split->n_shares; s++)
        are_alike &= strcmp(split->shares[s].facts.backend, split->shares[0].facts.backend) == 0;
    const puna_collectives *collectives;
    for (size_t way = 0; are_alike && (collectives = puna_member_way(&split->first, way)); way++) {
        puna_error why;
        if (probe_team(split, way, &why) != PUNA_OK) {
            puna_log(reporter, PUNA_LOG_INFO, "sums cannot use %s: %s", collectives->name, why.message);
            continue;
        }
        puna_order order = {.kind = PUNA_ORDER_JOIN};
        PUNA_TRY(collectives->make_ticket(&order.ticket, err));
        PUNA_TRY(ask(split, &order, err));
        puna_log(reporter, PUNA_LOG_INFO, "sums use %s", collectives->name);
        return PUNA_OK;
    }
    puna_log(reporter, PUNA_LOG_WARNING, "sums pass through the host, so --split-mode layer reads prompts far faster");
    return split->first.setup.link->check(split->first.setup.link, err);
}

puna_status puna_split_load(puna_split *split, const puna_limits *limits, const puna_reporter *reporter,
                            puna_error *err) {
    split->load.kind = PUNA_ORDER_LOAD;
    split->load.load.limits = *limits;
    split->first.setup.reporter = reporter;
    PUNA_TRY(ask(split, &split->load, err));
    bool has_gpu = false;
    for (int s = 0; s < split->n_shares; s++) has_gpu |= split->shares[s].facts.is_gpu;
    return has_gpu && split->first.division.n_sums ? form_team(split, reporter, err) : PUNA_OK;
}
