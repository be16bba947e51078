#include "split/choice.h"

#include <stdlib.h>
#include <string.h>

#include "base/str.h"
#include "split/ranks.h"

#define SEPARATORS ",/"
#define MOST_PROPORTION 1e12

static puna_status refuse_count(const char *flag, puna_error *err) {
    return puna_fail(err, PUNA_ERR_LIMIT, "%s: a model is split over at most %d devices", flag, PUNA_MAX_SHARES);
}

static puna_status read_names(const char *text, puna_split_choice *c, puna_error *err) {
    for (const char *at = text;; at++) {
        const size_t length = strcspn(at, SEPARATORS), spaces = strspn(at, " ");
        size_t end = length;
        while (end > spaces && at[end - 1] == ' ') end--;
        if (c->terms.n_shares == PUNA_MAX_SHARES) return refuse_count("--device", err);
        if (end == spaces || end - spaces >= PUNA_DEVICE_NAME_BYTES)
            return puna_fail(err, PUNA_ERR_ARGUMENT, "'%.200s' is not a list of devices, such as CUDA0,CUDA1", text);
        memcpy(c->devices[c->terms.n_shares++], at + spaces, end - spaces);
        if (!*(at += length)) return PUNA_OK;
    }
}

puna_gpu_set puna_gpus_to_share(const puna_device_list *list) {
    const puna_device *best = puna_default_gpu(list);
    puna_gpu_set set = {0};
    for (const puna_device *d = list->devices; best && d < list->devices + list->count; d++)
        if (d->is_gpu && !*d->same_as && d->is_integrated == best->is_integrated) set.devices[set.count++] = d;
    return set;
}

static void list_gpus(const puna_device_list *list, puna_split_choice *c) {
    const puna_gpu_set gpus = puna_gpus_to_share(list);
    for (int i = 0; i < gpus.count; i++)
        memcpy(c->devices[c->terms.n_shares++], gpus.devices[i]->name, sizeof *c->devices);
}

/* `*count` leaves out zeros at the end. */
static puna_status read_proportions(const char *text, double *proportions, int *count, puna_error *err) {
    *count = 0;
    const char *at = text;
    for (int i = 0; at; i++) {
        char *end;
        if (i == PUNA_MAX_SHARES) return refuse_count("--tensor-split", err);
        proportions[i] = strtod(at, &end);
        const bool is_number = end > at && proportions[i] >= 0 && proportions[i] <= MOST_PROPORTION;
        end += strspn(end, " ");
        if (!is_number || (*end && !strchr(SEPARATORS, *end)))
            return puna_fail(err, PUNA_ERR_ARGUMENT, "--tensor-split: '%.200s' is not a list of shares, such as 3,1",
                             text);
        if (proportions[i] > 0) *count = i + 1;
        at = *end ? end + 1 : NULL;
    }
    return PUNA_OK;
}

static puna_status choose_for_ranks(const puna_split_options *options, int n_proportions, bool may_use_gpu,
                                    puna_split_choice *c, puna_error *err) {
    const int ranks = options->job->link->size, named = c->terms.n_shares;
    if (named > 1 && named != ranks)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "--device names %d devices for %d ranks; name one for each, or for all", named, ranks);
    bool has_all = n_proportions == ranks;
    for (int r = 0; r < ranks; r++) {
        has_all &= c->terms.proportions[r] > 0;
        if (!named && !may_use_gpu) strcpy(c->devices[r], "none");
        if (named == 1 && r > 0) memcpy(c->devices[r], c->devices[0], sizeof *c->devices);
    }
    if (n_proportions && !has_all)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "--tensor-split needs a share above zero for each of the %d ranks",
                         ranks);
    if (options->main > 0)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "rank 0 is always the main one; choose its GPU with --device, not --main-gpu");
    c->terms.n_shares = ranks;
    c->is_split = true;
    return PUNA_OK;
}

/* The main device goes first, and those without a share go. */
static void arrange(int main, bool keeps_others, puna_split_choice *c) {
    const puna_split_choice all = *c;
    c->terms.n_shares = 0;
    for (int i = 0; i < (keeps_others ? all.terms.n_shares : 1); i++) {
        const int from = i == 0 ? main : i - (i <= main);
        if (keeps_others && all.has_proportions && all.terms.proportions[from] == 0) continue;
        c->terms.proportions[c->terms.n_shares] = all.terms.proportions[from];
        memcpy(c->devices[c->terms.n_shares++], all.devices[from], sizeof *c->devices);
    }
}

puna_status puna_split_choose(const puna_split_options *options, const char *devices, const puna_device_list *list,
                              bool may_use_gpu, puna_split_choice *c, puna_error *err) {
    *c = (puna_split_choice){.terms.kind = options->mode == PUNA_SPLIT_TENSOR ? PUNA_BY_TENSOR : PUNA_BY_LAYER};
    int n_proportions;
    PUNA_TRY(read_proportions(options->proportions, c->terms.proportions, &n_proportions, err));
    c->has_proportions = n_proportions > 0;
    if (devices) PUNA_TRY(read_names(devices, c, err));
    if (options->job) return choose_for_ranks(options, n_proportions, may_use_gpu, c, err);

    const bool splits = options->mode != PUNA_SPLIT_NONE && (options->mode || c->has_proportions || devices);
    if (!devices && may_use_gpu && (splits || options->has_main)) list_gpus(list, c);
    const int count = c->terms.n_shares;
    if (count == 0 || (count == 1 && puna_str_is_nocase(puna_str_of(c->devices[0]), "none"))) return PUNA_OK;
    if (options->main >= count)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "--main-gpu is %d, but the devices are numbered from 0 to %d",
                         options->main, count - 1);
    if (splits && n_proportions > count)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "--tensor-split has %d shares for %d device%s; --device lists them, as in %s,CPU",
                         n_proportions, count, count == 1 ? "" : "s", c->devices[0]);
    arrange(options->main, splits, c);
    c->is_split = c->terms.n_shares > 1 || options->splits_alone;
    if (!c->is_split && !devices && count == 1) c->terms.n_shares = 0; /* as if nothing had been asked */
    return PUNA_OK;
}
