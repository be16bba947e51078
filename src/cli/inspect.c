/* puna inspect */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/rewriting.h"
#include "tokenizer/utf8.h"

enum { SHOWN_ITEMS = 6, SHOWN_BYTES = 72 };

/* ---- Values, as JSON spells them ---- */

static void add_quoted(puna_buf *out, puna_str text) {
    puna_buf valid = {0};
    puna_utf8_repair(text, false, &valid);
    out->failed |= valid.failed;
    puna_buf_add_text(out, "\"");
    for (size_t i = 0; i < valid.length; i++) {
        const char c = valid.data[i];
        if (c == '"' || c == '\\' || c == '\n')
            puna_buf_printf(out, "\\%c", c == '\n' ? 'n' : c);
        else if ((unsigned char)c < ' ')
            puna_buf_printf(out, "\\u%04x", (unsigned)c);
        else
            puna_buf_add(out, &c, 1);
    }
    puna_buf_add_text(out, "\"");
    puna_buf_free(&valid);
}

/* With as few digits as give the number back. JSON has no word for the others. */
static void add_real(puna_buf *out, double value, bool is_single) {
    char text[32] = "null";
    for (int digits = 7; isfinite(value) && digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((is_single ? strtof(text, NULL) : strtod(text, NULL)) == value) break;
    }
    puna_buf_add_text(out, text);
}

static void add_item(puna_buf *out, const puna_metadata_entry *entry, size_t i, bool is_whole) {
    if (entry->type == PUNA_KEY_STRING) {
        const puna_str text = ((const puna_str *)entry->items)[i];
        size_t shown = is_whole ? text.length : PUNA_MIN(text.length, SHOWN_BYTES);
        while (shown && shown < text.length && puna_utf8_continues(text.data[shown])) shown--;
        add_quoted(out, (puna_str){text.data, shown});
        if (shown < text.length) puna_buf_printf(out, "... (%zu bytes)", text.length);
    } else if (entry->type == PUNA_KEY_BOOL) {
        puna_buf_add_text(out, puna_metadata_number(entry, i) != 0 ? "true" : "false");
    } else if (entry->type == PUNA_KEY_U64) {
        puna_buf_printf(out, "%" PRIu64, ((const uint64_t *)entry->items)[i]);
    } else if (entry->type == PUNA_KEY_I64) {
        puna_buf_printf(out, "%" PRId64, ((const int64_t *)entry->items)[i]);
    } else {
        add_real(out, puna_metadata_number(entry, i), entry->type == PUNA_KEY_F32);
    }
}

static void add_value(puna_buf *out, const puna_metadata_entry *entry, bool is_whole) {
    const size_t shown = is_whole ? entry->count : PUNA_MIN(entry->count, SHOWN_ITEMS);
    if (entry->is_array) puna_buf_add_text(out, "[");
    for (size_t i = 0; i < shown; i++) {
        if (i) puna_buf_add_text(out, ", ");
        add_item(out, entry, i, is_whole);
    }
    if (shown < entry->count) puna_buf_printf(out, ", ... %zu in all", entry->count);
    if (entry->is_array) puna_buf_add_text(out, "]");
}

static void add_shape(puna_buf *out, const uint64_t dims[PUNA_MAX_RANK]) {
    int rank = PUNA_MAX_RANK;
    while (rank > 1 && dims[rank - 1] == 1) rank--;
    for (int i = 0; i < rank; i++) puna_buf_printf(out, "%s%" PRIu64, i ? ", " : "[", dims[i]);
    puna_buf_add_text(out, "]");
}

/* ---- Reports ---- */

static void add_json(puna_buf *out, const puna_rewrite *model) {
    const char *separator = "";
    puna_buf_add_text(out, "{\"metadata\": {");
    for (const puna_metadata_entry *e = model->keys->entries; e && e < model->keys->entries + model->keys->count; e++) {
        if (!e->key.data) continue;
        puna_buf_printf(out, "%s\n  ", separator);
        add_quoted(out, e->key);
        puna_buf_printf(out, ": {\"type\": \"%s\", \"value\": ", puna_key_type_name(e->type));
        add_value(out, e, true);
        puna_buf_add_text(out, "}");
        separator = ",";
    }
    puna_buf_add_text(out, "\n}, \"tensors\": [");
    for (size_t i = 0; i < model->n_tensors; i++) {
        const puna_gguf_entry *t = &model->tensors[i].entry;
        puna_buf_printf(out, "%s\n  {\"name\": ", i ? "," : "");
        add_quoted(out, puna_str_of(t->name));
        puna_buf_printf(out, ", \"type\": \"%s\", \"bytes\": %" PRIu64 ", \"shape\": ", puna_type_of(t->type)->name,
                        puna_gguf_entry_bytes(t));
        add_shape(out, t->dims);
        puna_buf_add_text(out, "}");
    }
    puna_buf_add_text(out, "\n]}\n");
}

/* Of one type, or of all for NULL. */
static void add_total(puna_buf *out, const puna_rewrite *model, const puna_type_info *type) {
    uint64_t tensors = 0, weights = 0, bytes = 0;
    for (size_t i = 0; i < model->n_tensors; i++) {
        const puna_gguf_entry *t = &model->tensors[i].entry;
        if (type && t->type != type->type) continue;
        tensors++;
        weights += t->dims[0] * t->dims[1] * t->dims[2] * t->dims[3];
        bytes += puna_gguf_entry_bytes(t);
    }
    if (weights)
        puna_buf_printf(out, "  %-8s %6" PRIu64 " tensors %14" PRIu64 " weights %11s %6.2f bits each\n",
                        type ? type->name : "all", tensors, weights, puna_size(bytes).text,
                        8 * (double)bytes / (double)weights);
}

static void add_text(puna_buf *out, const puna_rewrite *model) {
    puna_buf_add_text(out, "Keys:\n");
    for (size_t i = 0; i < model->keys->count; i++) {
        const puna_metadata_entry *e = &model->keys->entries[i];
        if (!e->key.data) continue;
        puna_buf_printf(out, "  %-44.*s %-8s ", PUNA_STR_ARG(e->key), puna_key_type_name(e->type));
        add_value(out, e, false);
        puna_buf_add_text(out, "\n");
    }
    puna_buf_add_text(out, "\nTensors:\n");
    for (size_t i = 0; i < model->n_tensors; i++) {
        const puna_gguf_entry *t = &model->tensors[i].entry;
        puna_buf_printf(out, "  %-44s %-8s %10s  ", t->name, puna_type_of(t->type)->name,
                        puna_size(puna_gguf_entry_bytes(t)).text);
        add_shape(out, t->dims);
        puna_buf_add_text(out, "\n");
    }
    puna_buf_add_text(out, "\nTotals:\n");
    size_t count;
    const puna_type_info *types = puna_types(&count);
    for (size_t i = 0; i < count; i++) add_total(out, model, &types[i]);
    add_total(out, model, NULL);
}

static puna_status find_key(const puna_metadata *keys, const char *key, const puna_metadata_entry **out,
                            puna_error *err) {
    *out = puna_metadata_find(keys, key);
    return *out ? PUNA_OK
                : puna_fail(err, PUNA_ERR_ARGUMENT,
                            "the model has no key '%.200s'; 'puna inspect' without flags lists them", key);
}

static puna_status print_report(const puna_args *args, const puna_rewrite *model, puna_error *err) {
    const puna_metadata_entry *only = NULL;
    if (args->tool.key) PUNA_TRY(find_key(model->keys, args->tool.key, &only, err));
    puna_buf out = {0};
    if (only && only->type == PUNA_KEY_STRING && !only->is_array && !args->tool.json)
        puna_buf_add(&out, ((const puna_str *)only->items)->data, ((const puna_str *)only->items)->length);
    else if (only)
        add_value(&out, only, true);
    else
        (args->tool.json ? add_json : add_text)(&out, model);
    if (only) puna_buf_add_text(&out, "\n");
    const puna_status status = out.failed ? puna_fail_memory(err) : PUNA_OK;
    if (status == PUNA_OK) puna_console_write(args->console, puna_buf_str(&out));
    puna_buf_free(&out);
    return status;
}

static puna_status inspect(const puna_args *args, const char *input, const char *output, puna_rewriting *job,
                           puna_error *err) {
    PUNA_TRY(puna_rewriting_open(args, input, job, err));
    for (size_t i = 0; i < args->tool.removed.count; i++) {
        PUNA_TRY(find_key(job->model.keys, args->tool.removed.items[i], &(const puna_metadata_entry *){0}, err));
        puna_metadata_remove(job->model.keys, args->tool.removed.items[i]);
    }
    if (!output) return print_report(args, &job->model, err);
    job->options.path = output;
    job->options.is_plain_copy = !job->model.network;
    return puna_rewrite_write(&job->model, &job->options, err);
}

puna_status puna_inspect_main(const puna_args *args, puna_error *err) {
    puna_operands operands = puna_operands_of(args);
    const char *input = args->model.text ? NULL : puna_operand_take(&operands);
    const char *output = args->tool.output ? args->tool.output : puna_operand_take(&operands);
    PUNA_TRY(puna_operands_end(&operands, err));
    if (!input && !args->model.text)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "name a GGUF file or a Hugging Face folder");
    /* Without this, `puna inspect *.gguf` would write the first file over the second. */
    const bool edits = args->key_overrides.count || args->tool.removed.count || args->tool.template_file;
    if (edits != (output != NULL))
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         edits ? "edits go into a new file; name it after the model"
                               : "name one model, or a key to edit into the second file");
    puna_rewriting job = {0};
    const puna_status status = inspect(args, input, output, &job, err);
    puna_rewriting_close(&job);
    return status;
}
