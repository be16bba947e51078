#include "server/slots.h"

#include <stdlib.h>

#include "base/disk.h"
#include "base/file.h"
#include "base/system.h"
#include "engine/shift.h"
#include "server/routes.h"

enum { LONGEST_NAME = 255 };

struct puna_slot_order {
    puna_store_task task;
    int slot;
    int64_t received_ns;
    size_t name_offset;
    char path[];
};

struct puna_slot_text {
    puna_fingerprint variant;
    puna_tokens tokens;
};

static const struct {
    const char *action, *tokens, *bytes, *time;
} words[] = {[PUNA_STORE_SAVE] = {"action=save", "n_saved", "n_written", "save_ms"},
             [PUNA_STORE_RESTORE] = {"action=restore", "n_restored", "n_read", "restore_ms"},
             [PUNA_STORE_ERASE] = {"action=erase", "n_erased"}};

/* ---- Reading an order ---- */

/* Windows takes these for devices, whatever follows a dot. */
static bool names_device(puna_str name) {
    static const char *const devices[] = {"con", "prn", "aux", "nul", "conin$", "conout$"};
    const puna_str stem = {name.data, strcspn(name.data, ". ")}, start = {name.data, PUNA_MIN(stem.length, 3)};
    for (size_t i = 0; i < PUNA_COUNT(devices); i++)
        if (puna_str_is_nocase(stem, devices[i])) return true;
    return stem.length == 4 && (puna_str_is_nocase(start, "com") || puna_str_is_nocase(start, "lpt")) &&
           stem.data[3] >= '0' && stem.data[3] <= '9';
}

/* One rule for all systems, so that a client works with each. */
static bool is_plain_name(puna_str name) {
    if (name.length == 0 || name.length > LONGEST_NAME) return false;
    for (size_t i = 0; i < name.length; i++)
        if ((unsigned char)name.data[i] < ' ' || strchr("/\\:*?\"<>|\x7f", name.data[i])) return false;
    return !strchr(". ", name.data[0]) && !strchr(". ", name.data[name.length - 1]) && !names_device(name);
}

static bool has_parameter(const char *query, const char *parameter) {
    for (size_t length; *query; query += length) {
        length = strcspn(++query, "&");
        if (puna_str_is((puna_str){query, length}, parameter)) return true;
    }
    return false;
}

static puna_status read_target(const puna_exchange *x, struct puna_slot_order *order, puna_error *err) {
    const char *target = puna_buf_str(&x->target).data;
    const size_t digits = strspn(target, "0123456789");
    const long slot = digits > 0 && digits == strcspn(target, "?") ? strtol(target, NULL, 10) : -1;
    if (slot < 0 || slot >= x->server->n_slots)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "Invalid slot ID: it must be from 0 to %d", x->server->n_slots - 1);
    order->slot = (int)slot;
    for (order->task = 0; order->task < PUNA_COUNT(words); order->task++)
        if (has_parameter(target + digits, words[order->task].action)) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "Invalid action: add ?action=save, restore or erase");
}

puna_status puna_slots_order(puna_exchange *x, json_t *body, puna_error *err) {
    const char *folder = x->server->config->slot_folder;
    if (!folder || !puna_engine_store(x->server->served.engine))
        return puna_fail_with(x, 501, err, "saving slots is off; serve a model that generates with --slot-save-path");
    struct puna_slot_order order = {.received_ns = puna_now_ns(), .name_offset = strlen(folder) + 1};
    PUNA_TRY(read_target(x, &order, err));
    const puna_str name = order.task == PUNA_STORE_ERASE ? puna_str_of("") : puna_field_text(body, "filename");
    if (order.task != PUNA_STORE_ERASE && !is_plain_name(name))
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "Invalid filename: \"filename\" must be a plain name of up to %d bytes, with none of "
                         "/\\:*?\"<>| and no dot or space at either end",
                         LONGEST_NAME);

    const size_t size = order.name_offset + name.length + 1;
    struct puna_slot_order *made = puna_malloc(1, sizeof order + size);
    if (!made) return puna_fail_memory(err);
    *made = order;
    snprintf(made->path, size, "%s/%s", folder, name.data);
    if (name.length && puna_disk_is_link(made->path)) {
        puna_free(made);
        return puna_fail(err, PUNA_ERR_ARGUMENT, "Invalid filename: %s is a link, which is not followed", name.data);
    }
    x->slot_order = made;
    return PUNA_OK;
}

/* ---- Serving it ---- */

void puna_slot_desk_free(puna_slot_desk *desk) {
    for (int i = 0; desk->texts && i < desk->server->n_slots; i++) puna_free(desk->texts[i].tokens.ids);
    puna_free(desk->texts);
}

static puna_status set_text(puna_slot_desk *desk, int slot, puna_cache_text text, puna_error *err) {
    if (!desk->texts && !(desk->texts = puna_calloc((size_t)desk->server->n_slots, sizeof *desk->texts)))
        return puna_fail_memory(err);
    desk->texts[slot].variant = text.variant;
    desk->texts[slot].tokens.count = 0;
    return puna_tokens_add(&desk->texts[slot].tokens, text.tokens, (size_t)text.count, err);
}

static puna_cache_text text_of(const puna_slot_desk *desk, int slot) {
    if (!desk->texts) return (puna_cache_text){0};
    const struct puna_slot_text *text = &desk->texts[slot];
    return (puna_cache_text){text->variant, text->tokens.ids, (int32_t)text->tokens.count};
}

void puna_slot_desk_note(puna_slot_desk *desk, int slot) {
    if (desk->server->config->slot_folder && slot >= 0)
        set_text(desk, slot, puna_engine_ended_text(desk->server->served.engine), NULL);
}

void puna_slot_desk_add(puna_slot_desk *desk, puna_exchange *x) {
    puna_exchanges_push(&desk->waiting, PUNA_LINK_PRODUCER, x);
}

static void finish(puna_slot_desk *desk) {
    puna_exchange_finish(desk->current);
    desk->current = NULL;
    desk->recomputing = 0;
}

static void refuse(puna_slot_desk *desk, const puna_error *error) {
    const bool is_clients = desk->current->slot_order->task == PUNA_STORE_RESTORE && error->status != PUNA_ERR_MEMORY &&
                            error->status != PUNA_ERR_DEVICE;
    desk->current->error_status = is_clients || error->status == PUNA_ERR_ARGUMENT ? 400 : 500;
    puna_reply_error(desk->current, error);
    finish(desk);
}

static void confirm(puna_slot_desk *desk) {
    const struct puna_slot_order *order = desk->current->slot_order;
    json_t *reply = json_pack("{s:i, s:i}", "id_slot", order->slot, words[order->task].tokens, desk->n_tokens);
    if (order->task != PUNA_STORE_ERASE) {
        const double ms = (double)(puna_now_ns() - order->received_ns) * 1e-6;
        puna_put(&reply, "filename", puna_value_text(puna_str_of(order->path + order->name_offset)));
        puna_put(&reply, words[order->task].bytes, json_integer((json_int_t)desk->file_bytes));
        puna_put(&reply, "timings", json_pack("{s:f}", words[order->task].time, ms));
    }
    puna_reply(desk->current, reply);
    finish(desk);
}

static puna_status conclude(puna_slot_desk *desk, const puna_store_result *result, puna_error *err) {
    const struct puna_slot_order *order = desk->current->slot_order;
    if (result->error.status != PUNA_OK) return puna_fail(err, result->error.status, "%s", result->error.message);
    desk->file_bytes = result->bytes;
    if (order->task == PUNA_STORE_ERASE) PUNA_TRY(set_text(desk, order->slot, (puna_cache_text){0}, err));
    if (order->task == PUNA_STORE_RESTORE) {
        PUNA_TRY(set_text(desk, order->slot, result->text, err));
        PUNA_TRY(puna_engine_recompute(desk->server->served.engine, result, &desk->recomputing, err));
    }
    desk->n_tokens = result->text.count;
    if (!desk->recomputing) confirm(desk);
    return PUNA_OK;
}

void puna_slot_desk_follow(puna_slot_desk *desk, const puna_event *event) {
    if (event->kind == PUNA_EVENT_END && event->error) refuse(desk, event->error);
    if (event->kind == PUNA_EVENT_END && !event->error) confirm(desk);
}

/* An order waits for its slot's request to end, and holds up none for other slots. */
static puna_exchange *next_order(puna_slot_desk *desk) {
    puna_exchanges others = {0};
    puna_exchange *found = NULL;
    puna_mutex_lock(desk->server->lock);
    for (puna_exchange *x; (x = puna_exchanges_pop(&desk->waiting, PUNA_LINK_PRODUCER));) {
        if (found || desk->server->slots[x->slot_order->slot].is_busy)
            puna_exchanges_push(&others, PUNA_LINK_PRODUCER, x);
        else
            found = x;
    }
    puna_mutex_unlock(desk->server->lock);
    desk->waiting = others;
    return found;
}

bool puna_slot_desk_serve(puna_slot_desk *desk) {
    puna_store *store = puna_engine_store(desk->server->served.engine);
    puna_error error;
    const puna_store_result *result = desk->current ? puna_store_take_result(store) : NULL;
    if (result && conclude(desk, result, &error) != PUNA_OK) refuse(desk, &error);
    if (!desk->current && desk->waiting.first && (desk->current = next_order(desk))) {
        const struct puna_slot_order *order = desk->current->slot_order;
        if (puna_store_begin(store, order->task, order->path, text_of(desk, order->slot), &error) != PUNA_OK)
            refuse(desk, &error);
    }
    return desk->current || desk->waiting.first;
}
