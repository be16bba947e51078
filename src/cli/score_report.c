#include "cli/score_report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef double measure(const puna_token_score *score);

static double surprise(const puna_token_score *s) { return s->surprise; }
static double base_surprise(const puna_token_score *s) { return s->base_surprise; }
static double log_ratio(const puna_token_score *s) { return surprise(s) - base_surprise(s); }
static double divergence(const puna_token_score *s) { return s->divergence; }
static double same_top_percent(const puna_token_score *s) { return 100 * s->has_same_top; }
/* Of the right token's probability, in percentage points. */
static double change(const puna_token_score *s) { return 100 * (exp(-surprise(s)) - exp(-base_surprise(s))); }
static double squared_change(const puna_token_score *s) { return change(s) * change(s); }

/* With its standard error. */
typedef struct {
    double value, error;
} estimate;

static estimate mean(const puna_scorer *s, measure *of) {
    const double n = (double)s->n_scores;
    double sum = 0, squares = 0;
    for (size_t i = 0; i < s->n_scores; i++) {
        const double x = of(&s->scores[i]);
        sum += x;
        squares += x * x;
    }
    return (estimate){sum / n, sqrt(fmax(squares / n - (sum / n) * (sum / n), 0) / fmax(n - 1, 1))};
}

static estimate exponential(estimate e) { return (estimate){exp(e.value), exp(e.value) * e.error}; }
static estimate root(estimate e) { return (estimate){sqrt(e.value), e.value > 0 ? e.error / (2 * sqrt(e.value)) : 0}; }

void puna_print_running_score(const puna_scorer *s, int32_t chunk) {
    const estimate perplexity = exponential(mean(s, surprise));
    if (s->compared) {
        const estimate ratio = mean(s, log_ratio), kl = mean(s, divergence), rms = root(mean(s, squared_change)),
                       top = mean(s, same_top_percent);
        if (chunk == 0)
            printf("chunk %24s %27s %26s %20s %19s\n", "PPL", "ln(PPL(Q)/PPL(base))", "KL Divergence", "Δp RMS",
                   "Same top p");
        printf("%4d    %9.4f ± %9.4f    %10.5f ± %10.5f    %10.5f ± %10.5f    %6.3f ± %6.3f %%    %6.3f ± %6.3f %%\n",
               chunk + 1, perplexity.value, perplexity.error, ratio.value, ratio.error, kl.value, kl.error, rms.value,
               rms.error, top.value, top.error);
    } else {
        printf("[%d]%.4f,", chunk + 1, perplexity.value);
    }
    fflush(stdout);
}

static void print_estimate(const char *label, estimate e) {
    printf("%-30s: %10.6f ± %10.6f\n", label, e.value, e.error);
}

static void print_perplexities(const puna_scorer *s) {
    const estimate own = mean(s, surprise), base = mean(s, base_surprise), ratio = mean(s, log_ratio);
    const estimate a = exponential(own), b = exponential(base);
    /* var(x - y) = var(x) + var(y) - 2 cov(x, y) */
    const double covariance = (own.error * own.error + base.error * base.error - ratio.error * ratio.error) / 2;
    const double spread = a.error * a.error + b.error * b.error - 2 * a.value * b.value * covariance;
    puts("\n====== Perplexity statistics ======");
    print_estimate("Mean PPL(Q)", a);
    print_estimate("Mean PPL(base)", b);
    printf("Cor(ln(PPL(Q)), ln(PPL(base))): %6.2f%%\n",
           covariance != 0 ? 100 * covariance / (own.error * base.error) : 0);
    print_estimate("Mean ln(PPL(Q)/PPL(base))", ratio);
    print_estimate("Mean PPL(Q)/PPL(base)", exponential(ratio));
    print_estimate("Mean PPL(Q)-PPL(base)", (estimate){a.value - b.value, sqrt(fmax(spread, 0))});
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* `sorted` is scratch. */
static void print_percentiles(const puna_scorer *s, measure *of, const char *name, int decimals, const char *unit,
                              double *sorted) {
    static const struct {
        const char *label;
        double share;
    } marks[] = {{"Maximum", 1},  {"99.9%", 0.999}, {"99.0%", 0.99}, {"95.0%", 0.95}, {"90.0%", 0.9},
                 {"75.0%", 0.75}, {"Median", 0.5},  {"25.0%", 0.25}, {"10.0%", 0.1},  {" 5.0%", 0.05},
                 {" 1.0%", 0.01}, {" 0.1%", 0.001}, {"Minimum", 0}};
    for (size_t i = 0; i < s->n_scores; i++) sorted[i] = of(&s->scores[i]);
    qsort(sorted, s->n_scores, sizeof *sorted, by_value);
    for (size_t i = 0; i < PUNA_COUNT(marks); i++) {
        const double place = marks[i].share * (double)(s->n_scores - 1), low = sorted[(size_t)place],
                     high = sorted[(size_t)ceil(place)];
        printf("%-7s %s: %*.*f%s\n", marks[i].label, name, decimals + 4, decimals,
               low + (high - low) * (place - floor(place)), unit);
    }
}

puna_status puna_print_final_score(const puna_scorer *s, puna_error *err) {
    if (!s->compared) {
        const estimate perplexity = exponential(mean(s, surprise));
        printf("\nFinal estimate: PPL = %.4f +/- %.5f\n", perplexity.value, perplexity.error);
        return PUNA_OK;
    }
    double *sorted = puna_malloc(s->n_scores, sizeof *sorted);
    if (!sorted) return puna_fail_memory(err);
    print_perplexities(s);
    const estimate kl = mean(s, divergence), shift = mean(s, change), rms = root(mean(s, squared_change)),
                   top = mean(s, same_top_percent);
    printf("\n====== KL divergence statistics ======\nMean    KLD: %10.6f ± %10.6f\n", kl.value, kl.error);
    print_percentiles(s, divergence, "KLD", 6, "", sorted);
    printf("\n====== Token probability statistics ======\nMean    Δp: %6.3f ± %5.3f %%\n", shift.value, shift.error);
    print_percentiles(s, change, "Δp", 3, "%", sorted);
    printf("RMS Δp    : %6.3f ± %5.3f %%\nSame top p: %6.3f ± %5.3f %%\n", rms.value, rms.error, top.value, top.error);
    puna_free(sorted);
    return PUNA_OK;
}
