/* A name or a size gives a number of bytes. The user's choices take theirs first, and the rest go where they lower the
 * estimated divergence most. */
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "convert/importance_entry.h"
#include "convert/mix_plan.h"

/* `chosen` gets the rule's type for each matching item that has none yet. */
static puna_status apply_rule(const puna_mix_options *options, puna_type_rule rule, const puna_mix_item *items,
                              size_t count, const puna_type_info **chosen, puna_error *err) {
    int code;
    PCRE2_SIZE offset;
    pcre2_code *regex =
        pcre2_compile((PCRE2_SPTR)rule.pattern, PCRE2_ZERO_TERMINATED, PCRE2_CASELESS, &code, &offset, NULL);
    if (!regex && code != PCRE2_ERROR_HEAP_FAILED) {
        PCRE2_UCHAR reason[160];
        pcre2_get_error_message(code, reason, sizeof reason);
        return puna_fail(err, PUNA_ERR_ARGUMENT, "--tensor-type: '%.200s' is not a regular expression: %s",
                         rule.pattern, (const char *)reason);
    }
    pcre2_match_data *match = regex ? pcre2_match_data_create(1, NULL) : NULL;
    size_t matches = 0;
    for (size_t i = 0; match && i < count; i++) {
        if (items[i].role == PUNA_ROLE_KEPT ||
            pcre2_match(regex, (PCRE2_SPTR)items[i].tensor->name, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL) < 0)
            continue;
        if (!chosen[i]) chosen[i] = rule.type;
        matches++;
    }
    const puna_status status = match ? PUNA_OK : puna_fail_memory(err);
    if (match && !matches)
        puna_log(options->reporter, PUNA_LOG_WARNING, "--tensor-type: '%.200s' matches no matrix that can be quantised",
                 rule.pattern);
    pcre2_match_data_free(match);
    pcre2_code_free(regex);
    return status;
}

static const puna_type_info *type_from_flags(const puna_mix_options *options, const puna_mix_item *item) {
    const puna_type_info *stored = puna_type_of(item->tensor->type);
    const bool is_output = item->role == PUNA_ROLE_OUTPUT, is_table = strstr(item->tensor->name, "token_embd.") != NULL;
    if (item->role == PUNA_ROLE_KEPT) return stored;
    if (is_table && options->embedding_type) return options->embedding_type;
    if (is_output && options->output_type) return options->output_type;
    return is_output && options->leave_output ? stored : NULL;
}

static void add_rung(puna_mix_item *item, const puna_type_info *type) {
    int at = item->n_rungs++;
    for (; at > 0 && puna_type_bits(item->rungs[at - 1]) > puna_type_bits(type); at--)
        item->rungs[at] = item->rungs[at - 1];
    item->rungs[at] = type;
}

/* The item's usual type is always among them, so that the usual size can be met. */
static void list_rungs(const puna_mix_options *options, puna_mix_item *item) {
    /* Under 2.6 bits, a matrix of unknown importance loses more than a sample shows. */
    const bool is_blind = !options->mix && !puna_importance_knows(options->importance, item->tensor->name);
    size_t n_types;
    const puna_type_info *types = puna_types(&n_types);
    add_rung(item, item->type);
    for (const puna_type_info *type = types; type < types + n_types; type++)
        if (type != item->type && puna_mix_allows(options->mix, item, type) &&
            !(is_blind && puna_type_bits(type) < 2.6))
            add_rung(item, type);
}

typedef struct {
    int rung, next; /* `next` is 0 if no step fits */
    double yield;   /* of that step, in loss saved for each byte */
} climb;

static uint64_t step_bytes(const puna_mix_item *item, int from, int to) {
    return puna_mix_bytes(item->tensor, item->rungs[to]) - puna_mix_bytes(item->tensor, item->rungs[from]);
}

static climb best_step(const puna_mix_item *item, int from, uint64_t spare) {
    climb best = {from, 0, 0};
    for (int to = from + 1; to < item->n_rungs && step_bytes(item, from, to) <= spare; to++) {
        const double yield = (item->losses[from] - item->losses[to]) / ((double)step_bytes(item, from, to) + 1);
        if (yield > best.yield) best = (climb){from, to, yield};
    }
    return best;
}

/* Takes the step with the highest yield until none fits, leaving item `held` alone. Returns the total loss. */
static double spend(const puna_mix_item *items, size_t count, uint64_t spare, size_t held, climb *climbs) {
    for (size_t i = 0; i < count; i++)
        if (i != held) climbs[i] = best_step(&items[i], 0, spare);
    for (;;) {
        size_t best = 0;
        for (size_t i = 1; i < count; i++) best = climbs[i].yield > climbs[best].yield ? i : best;
        const climb step = climbs[best];
        if (!step.next) break;
        const uint64_t bytes = step_bytes(&items[best], step.rung, step.next);
        const bool fits = bytes <= spare;
        if (fits) spare -= bytes;
        climbs[best] = best_step(&items[best], fits ? step.next : step.rung, spare);
    }
    double loss = 0;
    for (size_t i = 0; i < count; i++) loss += items[i].losses[climbs[i].rung];
    return loss;
}

/* The largest tensor's steps can be too coarse to be left to the end, so each of its types is tried. */
static puna_status divide_bytes(puna_mix_item *items, size_t count, uint64_t spare, puna_error *err) {
    climb *climbs = puna_calloc(count, sizeof *climbs);
    if (!climbs) return puna_fail_memory(err);
    size_t largest = 0;
    uint64_t widest = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t range = items[i].n_rungs ? step_bytes(&items[i], 0, items[i].n_rungs - 1) : 0;
        if (range > widest) widest = range, largest = i;
    }
    double least = 0;
    for (int rung = 0; rung < PUNA_MAX(items[largest].n_rungs, 1); rung++) {
        const uint64_t bytes = rung ? step_bytes(&items[largest], 0, rung) : 0;
        if (bytes > spare) break;
        climbs[largest] = (climb){rung, 0, 0};
        const double loss = spend(items, count, spare - bytes, largest, climbs);
        if (rung && loss >= least) continue;
        least = loss;
        for (size_t i = 0; i < count; i++)
            if (items[i].n_rungs) items[i].type = items[i].rungs[climbs[i].rung];
    }
    puna_free(climbs);
    return PUNA_OK;
}

static puna_status check_input(const puna_mix_options *options, const puna_mix_item *item, puna_error *err) {
    const puna_type_info *stored = puna_type_of(item->tensor->type);
    if (stored->block_weights == 1 || stored == item->type || options->allow_requantize) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT,
                     "tensor '%s' is already quantised to %s, and a second rounding loses more; start from F16 or BF16 "
                     "weights, or add --allow-requantize",
                     item->tensor->name, stored->name);
}

/* Gives each item its type by the user's choice or the mix's custom, and lists what else it may have. */
static puna_status settle_or_list(const puna_mix_options *options, puna_mix_item *items, size_t count, int n_layers,
                                  const puna_type_info **chosen, puna_error *err) {
    const puna_mix *mix = options->mix;
    for (size_t i = 0; i < count; i++) chosen[i] = type_from_flags(options, &items[i]);
    for (size_t r = 0; r < options->n_rules; r++)
        PUNA_TRY(apply_rule(options, options->rules[r], items, count, chosen, err));
    size_t fallbacks = 0;
    for (size_t i = 0; i < count; i++) {
        puna_mix_item *item = &items[i];
        const puna_type_info *wanted = chosen[i];
        if (!wanted)
            wanted = !mix            ? puna_type_of(PUNA_Q8_0)
                     : options->pure ? puna_type_of(mix->base)
                                     : puna_mix_usual_type(mix, item, n_layers);
        item->type = puna_type_for_width(wanted, item->tensor->cols);
        fallbacks += item->type != wanted;
        if (!chosen[i] && !(mix && options->pure) && puna_mix_is_flexible(mix)) list_rungs(options, item);
        if (mix) PUNA_TRY(check_input(options, item, err));
    }
    if (fallbacks)
        puna_log(options->reporter, PUNA_LOG_WARNING,
                 "%zu matrices have rows that their type's blocks do not divide, and get a larger type", fallbacks);
    return PUNA_OK;
}

static puna_status plan(const puna_mix_options *options, puna_mix_item *items, size_t count,
                        const puna_type_info **chosen, puna_error *err) {
    int n_layers = 1;
    for (size_t i = 0; i < count; i++) n_layers = PUNA_MAX(n_layers, items[i].layer + 1);
    PUNA_TRY(settle_or_list(options, items, count, n_layers, chosen, err));
    if (!count || !puna_mix_is_flexible(options->mix)) return PUNA_OK;
    uint64_t usual = 0, least = 0;
    for (puna_mix_item *item = items; item < items + count; item++) {
        const puna_type_info *stored = puna_type_of(item->tensor->type);
        if (item->n_rungs && stored->block_weights > 1 && !options->allow_requantize && options->mix) item->n_rungs = 0;
        usual += puna_mix_bytes(item->tensor, item->type);
        least += puna_mix_bytes(item->tensor, item->n_rungs ? item->rungs[0] : item->type);
    }
    const uint64_t budget = options->mix ? usual : options->bytes;
    if (least > budget)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "the tensors take at least %s, which is %s too much; allow a larger size%s",
                         puna_size(least).text, puna_size(least - budget).text,
                         options->importance && puna_importance_origin_of(options->importance).entries
                             ? ""
                             : ", or give --imatrix, which admits smaller types");
    PUNA_TRY(puna_mix_measure(options, items, count, n_layers, err));
    PUNA_TRY(divide_bytes(items, count, budget - least, err));
    for (size_t i = 0; i < count; i++) PUNA_TRY(check_input(options, &items[i], err));
    return PUNA_OK;
}

/* That of the mix whose base type holds most of the weights. */
static uint32_t nearest_file_type(const puna_mix_item *items, size_t count) {
    size_t n_mixes;
    const puna_mix *mixes = puna_mixes(&n_mixes), *best = mixes;
    uint64_t most = 0;
    for (const puna_mix *mix = mixes; mix < mixes + n_mixes; mix++) {
        uint64_t weights = 0;
        for (const puna_mix_item *item = items; item < items + count; item++)
            if (item->type->type == mix->base && item->role > PUNA_ROLE_EMBEDDING)
                weights += (uint64_t)item->tensor->cols * item->tensor->rows * item->tensor->count;
        if (weights > most) most = weights, best = mix;
    }
    return best->file_type;
}

static puna_status check_importance(const puna_mix_options *options, const puna_mix_item *items, size_t count,
                                    puna_error *err) {
    size_t known = 0, unknown = 0;
    for (const puna_mix_item *item = items; item < items + count; item++)
        if (item->role > PUNA_ROLE_EMBEDDING)
            ++*(puna_importance_knows(options->importance, item->tensor->name) ? &known : &unknown);
    const bool has_file = options->importance && puna_importance_origin_of(options->importance).entries;
    if (!has_file && options->mix && options->mix->needs_importance)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "%s is too coarse to work without an importance file; make one with `puna imatrix`, and give "
                         "it to --imatrix",
                         options->mix->name);
    if (has_file && unknown)
        puna_log(options->reporter, PUNA_LOG_WARNING,
                 "the importance file has nothing on %zu of the layers' %zu matrices", unknown, known + unknown);
    return PUNA_OK;
}

puna_status puna_mix_choose(const puna_mix_options *options, const puna_tensor *const *tensors, size_t n_tensors,
                            puna_type *types, uint32_t *file_type, puna_error *err) {
    puna_mix_item *items = puna_calloc(n_tensors, sizeof *items);
    const puna_type_info **chosen = puna_calloc(n_tensors, sizeof *chosen);
    puna_status status = items && chosen ? PUNA_OK : puna_fail_memory(err);
    const puna_tensor *output = puna_output_tensor(tensors, n_tensors);
    for (size_t i = 0; status == PUNA_OK && i < n_tensors; i++)
        items[i] = (puna_mix_item){
            .tensor = tensors[i], .role = puna_role_of(tensors[i], output), .layer = puna_layer_of(tensors[i])};
    if (status == PUNA_OK) status = check_importance(options, items, n_tensors, err);
    if (status == PUNA_OK) status = plan(options, items, n_tensors, chosen, err);
    if (status == PUNA_OK) {
        for (size_t i = 0; i < n_tensors; i++) types[i] = items[i].type->type;
        *file_type = options->mix ? options->mix->file_type : nearest_file_type(items, n_tensors);
    }
    puna_free(items);
    puna_free(chosen);
    return status;
}
