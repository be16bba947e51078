/* Judges a device's outcome by that of `ref`. */
#include <math.h>
#include <stdio.h>

#include "backend/check/outcome.h"

/* The worst comparison within one step, or within the cache. */
typedef struct {
    puna_margin margin;
    size_t rows_wrong;
    char where[160];
} finding;

/* One element that was compared. */
typedef struct {
    const char *what;
    size_t row, column;
    double want, got;
} spot;

static double share_of(puna_margin margin) { return margin.error > 0 ? margin.error / margin.tolerance : 0; }

void puna_margin_keep_worst(puna_margin *worst, puna_margin other) {
    if (share_of(other) > share_of(*worst) || (worst->error == 0 && other.tolerance > worst->tolerance)) *worst = other;
}

static void note(finding *found, puna_margin margin, spot at) {
    if (margin.error > margin.tolerance) found->rows_wrong++;
    if (margin.error > margin.tolerance && share_of(margin) > share_of(found->margin))
        snprintf(found->where, sizeof found->where, "%s, row %zu, column %zu is %.7g, not %.7g", at.what, at.row,
                 at.column, at.got, at.want);
    puna_margin_keep_worst(&found->margin, margin);
}

static void note_exact(finding *found, spot at) {
    if (at.want != at.got) note(found, (puna_margin){INFINITY, 0}, at);
}

static double relative_error(double want, double got, double scale) {
    if (want == got || (isnan(want) && isnan(got))) return 0;
    const double error = fabs(want - got) / scale;
    return isnan(error) ? INFINITY : error;
}

static double root_mean_square(const float *row, size_t width) {
    double sum = 0;
    for (size_t i = 0; i < width; i++) sum += (double)row[i] * row[i];
    return sqrt(sum / (double)width);
}

static void compare_row(finding *found, spot at, const float *want, const float *got, size_t width, double tolerance,
                        double floor) {
    const double size = tolerance > 0 ? root_mean_square(want, width) : 1;
    if (isnan(size)) return;
    const double scale = fmax(size, floor);
    double worst = 0;
    for (size_t i = 0; i < width; i++) {
        const double error = relative_error(want[i], got[i], scale);
        if (error <= worst) continue;
        worst = error;
        at = (spot){at.what, at.row, i, want[i], got[i]};
    }
    note(found, (puna_margin){worst, tolerance}, at);
}

/* ---- Routes and candidates: near ties may fall either way ---- */

static bool is_new_id(const float *ids, size_t k, size_t n_experts) {
    if (!(ids[k] >= 0 && ids[k] < (float)n_experts && ids[k] == floorf(ids[k]))) return false;
    for (size_t earlier = 0; earlier < k; earlier++)
        if (ids[earlier] == ids[k]) return false;
    return true;
}

static void compare_route(finding *found, size_t row, const float *want, const float *got, size_t used,
                          const float *logits, size_t n_experts, double tolerance) {
    const bool defined = !isnan(root_mean_square(logits, n_experts));
    for (size_t k = 0; k < used; k++) {
        const spot id = {"route's ids", row, k, want[k], got[k]};
        if (!is_new_id(got, k, n_experts)) {
            note(found, (puna_margin){INFINITY, 0}, id);
        } else if (defined) {
            const double gap = relative_error(logits[(size_t)want[k]], logits[(size_t)got[k]], 1);
            if (gap == 0) note_exact(found, id);
            note(found, (puna_margin){gap, tolerance}, id);
        }
    }
    if (defined)
        compare_row(found, (spot){.what = "route's weights", .row = row}, want + used, got + used, used, tolerance,
                    want[used]);
}

/* A list of entries must rise, and end where `ref`'s does. Its error is the share of entries that `ref` does not list,
 * beyond one. */
static void compare_list(finding *found, size_t row, const float *want, const float *got, size_t width,
                         double tolerance) {
    size_t strays = 0;
    for (size_t i = 0, w = 0; i < width; i++) {
        const spot at = {"index", row, i, want[i], got[i]};
        if (want[i] < 0 || want[width - 1] < 0) note_exact(found, at);
        if (want[i] < 0) continue;
        if (!(got[i] >= 0) || (i && got[i] <= got[i - 1])) note(found, (puna_margin){INFINITY, 0}, at);
        while (w + 1 < width && want[w] < got[i]) w++;
        if (want[w] != got[i]) note(found, (puna_margin){(double)strays++ / (double)width, tolerance}, at);
    }
}

static void compare_number(finding *found, spot at, double tolerance) {
    note(found, (puna_margin){relative_error(at.want, at.got, fmax(fabs(at.want), 1)), tolerance}, at);
}

/* Where the logits were given, the tokens must be the same. Where they were computed, any token will do whose logit
 * is close enough. */
static void compare_pick(finding *found, size_t row, const puna_pick *pick, const puna_candidates *want,
                         const puna_candidates *got, const float *logits, double logit_tolerance) {
    const double tolerance = fmax(logit_tolerance, 1e-4);
    if (!pick->count) return;
    note_exact(found, (spot){"candidates' count", row, 0, want->count, got->count});
    if (want->count != got->count || !want->count) return;
    for (size_t k = 0; k < (size_t)want->count; k++) {
        const puna_token token = got->top[k].token;
        if (logit_tolerance == 0 || token < 0 || token >= pick->n_tokens)
            note_exact(found, (spot){"candidates' tokens", row, k, want->top[k].token, token});
        else
            compare_number(found, (spot){"candidates' logits", row, k, logits[token], got->top[k].logit}, tolerance);
        compare_number(found, (spot){"candidates' logits", row, k, want->top[k].logit, got->top[k].logit}, tolerance);
    }
    if (pick->want_log_sum)
        compare_number(found, (spot){"candidates' log_sum", row, 0, want->log_sum, got->log_sum}, tolerance);
}

/* ---- Steps and the cache ---- */

static const char *writer_of(const puna_graph *graph, puna_value value) {
    for (size_t i = 0; i < graph->n_ops; i++)
        if (graph->ops[i].out == value) return puna_op_name(graph->ops[i].kind);
    return "the input";
}

static void compare_value(finding *found, const puna_scene *scene, int s, puna_value v, const puna_outcome *want,
                          const puna_outcome *got) {
    const puna_graph *graph = &scene->graph;
    const puna_scene_value *rule = &scene->values[v];
    const size_t width = graph->shapes[v].width, in_width = graph->shapes[rule->floor_input].width;
    const size_t n_experts = graph->shapes[rule->router_logits].width;
    for (size_t row = 0; row < puna_value_rows(graph, v, &scene->steps[s].batch); row++) {
        const float *wanted = want->values[s][v] + row * width, *given = got->values[s][v] + row * width;
        if (rule->judge == PUNA_JUDGE_ROUTES) {
            const float *logits = want->values[s][rule->router_logits] + row * n_experts;
            compare_route(found, row, wanted, given, width / 2, logits, n_experts, rule->tolerance);
            continue;
        }
        if (rule->judge == PUNA_JUDGE_LISTS) {
            compare_list(found, row, wanted, given, width, rule->tolerance);
            continue;
        }
        double floor = rule->floor;
        if (in_width) floor *= root_mean_square(scene->steps[s].inputs[rule->floor_input] + row * in_width, in_width);
        compare_row(found, (spot){.what = writer_of(graph, v), .row = row}, wanted, given, width, rule->tolerance,
                    floor);
    }
}

static finding compare_step(const puna_scene *scene, int s, const puna_outcome *want, const puna_outcome *got) {
    const puna_graph *graph = &scene->graph;
    const puna_batch *batch = &scene->steps[s].batch;
    finding found = {0};
    for (puna_value v = 1; (size_t)v < graph->n_values; v++)
        if (scene->values[v].judge >= PUNA_JUDGE_ROWS) compare_value(&found, scene, s, v, want, got);
    for (size_t row = 0; graph->logits && row < (size_t)batch->n_outputs; row++)
        compare_pick(&found, row, &batch->picks[row], &want->picked[s][row], &got->picked[s][row],
                     want->values[s][graph->logits] + row * graph->shapes[graph->logits].width,
                     scene->values[graph->logits].tolerance);
    return found;
}

static double one_step_of(const puna_type_info *type) {
    if (type->block_weights == 1) return type->type == PUNA_BF16 ? 0.04 : 0.005;
    return type->type == PUNA_Q8_0 ? 0.05 : 0.8;
}

/* A last-digit difference before rounding can move a stored element by one step of its type. */
static void compare_slots(finding *found, puna_scene *scene, int l, bool keys, const puna_outcome *want,
                          const puna_outcome *got) {
    const puna_scene_layer *layer = &scene->layers[l];
    const puna_cache_group *group = &scene->graph.groups[layer->at.group];
    const puna_type_info *type = puna_type_of(keys ? scene->limits.key_type : scene->limits.value_type);
    const double tolerance = scene->cache_tolerance + one_step_of(type);
    const size_t width = (size_t)group->kv_heads * (size_t)group->head_size;
    float *rows = puna_scene_alloc(scene, 2 * width, sizeof *rows);
    char what[64];
    for (int32_t page = 0; page < scene->limits.pages[layer->at.group]; page++) {
        snprintf(what, sizeof what, "%s of group %d, layer %d, page %d", keys ? "keys" : "values", layer->at.group,
                 layer->at.layer, page);
        size_t at = (size_t)page * layer->page_bytes + (keys ? 0 : PUNA_PAGE_TOKENS * layer->key_bytes);
        for (size_t slot = 0; slot < (size_t)puna_page_slots(group);
             slot++, at += keys ? layer->key_bytes : layer->value_bytes) {
            type->decode(rows, want->pages[l] + at, width);
            type->decode(rows + width, got->pages[l] + at, width);
            compare_row(found, (spot){.what = what, .row = slot}, rows, rows + width, width, tolerance, 0);
        }
    }
}

static void compare_states(finding *found, const puna_scene *scene, int l, const puna_outcome *want,
                           const puna_outcome *got) {
    const puna_scene_layer *layer = &scene->layers[l];
    for (size_t page = 0; page < (size_t)scene->limits.pages[layer->at.group]; page++)
        compare_row(found, (spot){.what = "the states", .row = page},
                    (const float *)(want->pages[l] + page * layer->page_bytes),
                    (const float *)(got->pages[l] + page * layer->page_bytes), layer->page_bytes / sizeof(float),
                    scene->cache_tolerance, 0);
}

static void complain(puna_buf *complaint, const finding *found) {
    puna_buf_printf(complaint, "%s (error %.2g, tolerance %.2g; %zu mismatches)", found->where, found->margin.error,
                    found->margin.tolerance, found->rows_wrong);
}

bool puna_outcomes_agree(puna_scene *scene, const puna_outcome *want, const puna_outcome *got, puna_margin *worst,
                         puna_buf *complaint) {
    int steps_wrong = 0;
    for (int s = 0; s < scene->n_steps; s++) {
        const finding found = compare_step(scene, s, want, got);
        puna_margin_keep_worst(worst, found.margin);
        if (!found.rows_wrong) continue;
        const int32_t n_tokens = scene->steps[s].batch.n_tokens;
        if (steps_wrong++) {
            puna_buf_printf(complaint, "%s %d (%d)", steps_wrong == 2 ? "; also steps (tokens)" : ",", s, n_tokens);
        } else {
            puna_buf_printf(complaint, "step %d (%d tokens): ", s, n_tokens);
            complain(complaint, &found);
        }
    }

    finding found = {0};
    for (int l = 0; l < scene->n_layers; l++) {
        if (!scene->layers[l].key_bytes) compare_states(&found, scene, l, want, got);
        if (scene->layers[l].key_bytes) compare_slots(&found, scene, l, true, want, got);
        if (scene->layers[l].value_bytes) compare_slots(&found, scene, l, false, want, got);
    }
    if (found.margin.error > 0) puna_margin_keep_worst(worst, found.margin);
    if (found.rows_wrong) {
        if (steps_wrong) puna_buf_add_text(complaint, "; ");
        complain(complaint, &found);
    }
    return !steps_wrong && !found.rows_wrong;
}
