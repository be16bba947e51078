/* Which models are loaded. They load one at a time, so that each plan sees what the others have taken. */
#include <math.h>

#include "base/system.h"
#include "router/state.h"

enum {
    MOST_OPENING = 8,             /* children that hold only a header */
    GPU_DRIVER_BYTES = 512 << 20, /* about what a process takes there beyond its plan */
    TICK_MICROSECONDS = 100000
};

static const double longest_stay = 1e9; /* seconds; more would overflow */

int64_t puna_entry_expiry(const puna_entry *entry) {
    const double seconds = !isnan(entry->keep_alive) ? entry->keep_alive : entry->sleep > 0 ? entry->sleep : -1;
    return seconds < 0 || seconds > longest_stay ? INT64_MAX : entry->used_ns + (int64_t)(seconds * PUNA_SECOND_NS);
}

static size_t count_at(const puna_router *router, puna_life_stage first, puna_life_stage last) {
    size_t count = 0;
    for (const puna_entry *e = router->entries; e; e = e->next) count += e->stage >= first && e->stage <= last;
    return count;
}

static bool is_wanted(const puna_router *router, const puna_entry *entry) {
    return entry->is_asked_for || puna_tickets_for(router, entry).needs_weights;
}

static void start_or_stop(puna_router *router, puna_entry *entry) {
    const puna_demands demands = puna_tickets_for(router, entry);
    const bool is_needed = entry->is_asked_for || demands.needs_header;
    if (entry->stage == PUNA_LIFE_UNLOADED) {
        if (is_needed && count_at(router, PUNA_LIFE_DOWNLOADING, PUNA_LIFE_OPEN) < MOST_OPENING)
            puna_entry_start(router, entry);
    } else if (entry->stage < PUNA_LIFE_LOADED) {
        if (!is_needed) puna_entry_stop(router, entry);
    } else if (entry->stage == PUNA_LIFE_LOADED && !demands.running) {
        const bool has_expired = !demands.needs_weights && puna_now_ns() >= puna_entry_expiry(entry);
        if (!entry->is_leaving && !has_expired) return;
        entry->is_asleep = router->config->is_single || (!entry->is_leaving && isnan(entry->keep_alive));
        puna_entry_stop(router, entry);
    }
}

/* ---- Room ---- */

/* A cache takes RAM only as it fills, so what the system calls free may be promised already. */
static void offer_room(puna_router *router, puna_entry *entry) {
    uint64_t promised = 0, gpu_held = 0;
    for (const puna_entry *other = router->entries; other; other = other->next) {
        if (other->stage != PUNA_LIFE_LOADED) continue;
        promised += other->ram + other->ram_tier;
        gpu_held += other->gpu ? other->gpu + GPU_DRIVER_BYTES : 0;
    }
    const uint64_t available = puna_host_memory().available;
    router->ram = promised ? PUNA_MAX(router->ram, available) : available;
    const uint64_t now = PUNA_MIN(available, router->ram - PUNA_MIN(promised, router->ram));
    const uint64_t alone = PUNA_MIN(router->ram, available + promised);
    entry->stage = PUNA_LIFE_PLANNING;
    puna_child_tell(entry->child, json_pack("{s:I, s:I, s:I}", "ram", (json_int_t)PUNA_MAX(now, 1), "ram_alone",
                                            (json_int_t)PUNA_MAX(alone, 1), "gpu_held", (json_int_t)gpu_held));
}

/* The least recently used of the idle models, or else of the busy ones. */
static puna_entry *choose_victim(const puna_router *router, bool needs_gpu) {
    puna_entry *victim = NULL;
    bool victim_is_busy = true;
    for (puna_entry *entry = router->entries; entry; entry = entry->next) {
        if (entry->stage != PUNA_LIFE_LOADED || (needs_gpu && !entry->gpu)) continue;
        const bool is_busy = puna_tickets_for(router, entry).running;
        const bool is_better =
            !victim || (is_busy != victim_is_busy
                            ? victim_is_busy
                            : !victim->is_yielding && (entry->is_yielding || entry->used_ns < victim->used_ns));
        if (!is_better) continue;
        victim = entry;
        victim_is_busy = is_busy;
    }
    return victim;
}

static puna_entry *next_to_load(const puna_router *router) {
    puna_entry *next = NULL;
    for (puna_entry *entry = router->entries; entry; entry = entry->next) {
        const bool is_loading = entry->stage == PUNA_LIFE_PLANNING || entry->stage == PUNA_LIFE_LOADING;
        const bool is_freeing = entry->stage == PUNA_LIFE_STOPPING && (entry->ram || entry->gpu);
        /* One that takes long to die, as after a fault, must not hold up the rest for ever. */
        if (is_loading || (is_freeing && puna_now_ns() < entry->kill_ns + 5 * PUNA_SECOND_NS)) return NULL;
        if (entry->stage == PUNA_LIFE_OPEN && is_wanted(router, entry) && (!next || entry->used_ns < next->used_ns))
            next = entry;
    }
    return next;
}

/* Returns a busy model that is in the way. It gets no new requests, or the next one would never have its turn. */
static const puna_entry *load_next(puna_router *router) {
    puna_entry *next = next_to_load(router);
    if (!next) return NULL;
    const size_t most = (size_t)router->config->most_loaded;
    const bool is_full = most && count_at(router, PUNA_LIFE_LOADED, PUNA_LIFE_LOADED) >= most;
    puna_entry *victim =
        is_full || next->is_cramped ? choose_victim(router, next->is_cramped && next->needs_gpu) : NULL;
    if (victim && puna_tickets_for(router, victim).running) return victim;
    if (victim) {
        puna_log(&router->server.reporter, PUNA_LOG_INFO, "%s makes way for %s, %s", victim->id, next->id,
                 is_full ? "because of --models-max" : "which needs its memory");
        puna_entry_stop(router, victim);
    } else {
        next->is_cramped = false;
        offer_room(router, next);
    }
    return NULL;
}

static void forget_unused(puna_router *router) {
    for (puna_entry **link = &router->entries, *entry; (entry = *link);) {
        if (entry->offer || entry->child || entry->is_asked_for || puna_tickets_for(router, entry).all) {
            link = &entry->next;
            continue;
        }
        *link = entry->next;
        puna_entry_free(entry);
    }
}

void puna_router_settle(puna_router *router) {
    for (puna_entry *entry = router->entries; entry; entry = entry->next) puna_entry_attend(router, entry);
    puna_tickets_advance(router);
    for (puna_entry *entry = router->entries; entry; entry = entry->next) start_or_stop(router, entry);
    const puna_entry *in_the_way = load_next(router);
    bool has_children = false;
    for (puna_entry *entry = router->entries; entry; entry = entry->next) {
        entry->is_fresh = false;
        entry->is_yielding = entry == in_the_way;
        has_children |= entry->child != NULL;
    }
    forget_unused(router);
    if (has_children) event_add(router->tick, &(struct timeval){0, TICK_MICROSECONDS});
}
