#include "cli/bench_report.h"

#include <stdlib.h>
#include <string.h>

#include "cli/bench_record.h"
#include "cli/options.h"

enum { DIGITS = JSON_REAL_PRECISION(10) };

puna_test_name puna_bench_test_name(const puna_workload *workload) {
    puna_test_name name = {{0}};
    char *at = name.text;
    if (workload->prompt) at += sprintf(at, "pp%d%s", workload->prompt, workload->generated ? "+" : "");
    if (workload->generated) at += sprintf(at, "tg%d", workload->generated);
    if (workload->depth) sprintf(at, " @ d%d", workload->depth);
    return name;
}

static bool is_format(const puna_bench_report *report, const char *format) {
    return strcmp(report->format, format) == 0;
}

/* A field as text, with booleans as 0 and 1. */
static const char *field_text(const json_t *value, char scratch[32]) {
    if (json_is_string(value)) return json_string_value(value);
    if (json_is_boolean(value)) return json_is_true(value) ? "1" : "0";
    snprintf(scratch, 32, "%.*f", json_is_real(value) ? 6 : 0, json_number_value(value));
    return scratch;
}

/* ---- CSV and SQL, which leave out the samples ---- */

static void print_names(FILE *stream, json_t *record, const char *separator) {
    const char *key, *before = "";
    json_t *value;
    json_object_foreach(record, key, value) {
        if (!json_is_array(value)) fprintf(stream, "%s%s", before, key);
        before = separator;
    }
}

static void print_quoted_values(FILE *stream, json_t *record, const char *separator, char quote) {
    const char *key, *before = "";
    json_t *value;
    json_object_foreach(record, key, value) {
        if (json_is_array(value)) continue;
        char scratch[32];
        fprintf(stream, "%s%c", before, quote);
        for (const char *c = field_text(value, scratch); *c; c++) {
            if (*c == quote) fputc(quote, stream);
            fputc(*c, stream);
        }
        fputc(quote, stream);
        before = separator;
    }
}

static void print_csv(const puna_bench_report *report, json_t *record) {
    if (!report->rows) {
        print_names(report->stream, record, ",");
        fputc('\n', report->stream);
    }
    print_quoted_values(report->stream, record, ",", '"');
    fputc('\n', report->stream);
}

static void print_sql_schema(FILE *stream, json_t *record) {
    const char *key, *before = "CREATE TABLE IF NOT EXISTS llama_bench (";
    json_t *value;
    json_object_foreach(record, key, value) {
        const char *type = json_is_string(value) ? "TEXT" : json_is_real(value) ? "REAL" : "INTEGER";
        if (!json_is_array(value)) fprintf(stream, "%s\n  %s %s", before, key, type);
        before = ",";
    }
    fputs("\n);\n\n", stream);
}

static void print_sql(const puna_bench_report *report, json_t *record) {
    if (!report->rows) print_sql_schema(report->stream, record);
    fputs("INSERT INTO llama_bench (", report->stream);
    print_names(report->stream, record, ", ");
    fputs(") VALUES (", report->stream);
    print_quoted_values(report->stream, record, ", ", '\'');
    fputs(");\n", report->stream);
}

/* ---- JSON ---- */

/* A field to a line, for those who grep. */
static void print_json(const puna_bench_report *report, json_t *record) {
    const char *key, *before = report->rows ? ",\n  {" : "[\n  {";
    json_t *value;
    json_object_foreach(record, key, value) {
        fprintf(report->stream, "%s\n    \"%s\": ", before, key);
        json_dumpf(value, report->stream, JSON_ENCODE_ANY | DIGITS);
        before = ",";
    }
    fputs("\n  }", report->stream);
}

static void print_jsonl(const puna_bench_report *report, const json_t *record) {
    json_dumpf(record, report->stream, DIGITS);
    fputc('\n', report->stream);
}

/* ---- Markdown ---- */

typedef struct {
    const char *title;
    int width; /* negative to align left */
    const char *text;
} cell;

enum { GPU_LAYERS, CPU_EXPERTS, THREADS };

static const struct {
    const char *key, *title;
    int width;
    size_t flag; /* the field of puna_args whose flag makes the column appear */
} settings[] = {
    [GPU_LAYERS] = {"n_gpu_layers", "ngl", 3, offsetof(puna_args, gpu_layers)},
    [CPU_EXPERTS] = {"n_cpu_moe", "n_cpu_moe", 10, offsetof(puna_args, cpu_expert_layers)},
    [THREADS] = {"n_threads", "threads", 7, offsetof(puna_args, threads)},
    {"n_batch", "n_batch", 7, offsetof(puna_args, batch)},
    {"n_ubatch", "n_ubatch", 8, offsetof(puna_args, ubatch)},
    {"type_k", "type_k", 6, offsetof(puna_args, cache_type_k)},
    {"type_v", "type_v", 6, offsetof(puna_args, cache_type_v)},
    {"main_gpu", "main_gpu", 10, offsetof(puna_args, split.main)},
    {"split_mode", "sm", 6, offsetof(puna_args, split.mode)},
    {"devices", "dev", -12, offsetof(puna_args, device)},
    {"tensor_split", "ts", -12, offsetof(puna_args, split.proportions)},
    {"tensor_buft_overrides", "ot", -21, offsetof(puna_args, tensor_overrides)},
    {"fit_target", "fitt", 10, offsetof(puna_args, fit_target)},
};

static uint32_t choose_columns(const puna_bench_result *result) {
    const puna_args *args = result->args;
    uint32_t columns = 1u << (puna_engine_device(result->engine)->is_gpu ? GPU_LAYERS : THREADS);
    if (args->cpu_expert_layers.given) columns |= 1u << CPU_EXPERTS;
    for (size_t i = 0; i < args->bench.n_sweep; i++)
        for (size_t column = 0; column < PUNA_COUNT(settings); column++)
            if (settings[column].flag == args->bench.sweep[i].option->offset) columns |= 1u << column;
    return columns;
}

static void print_markdown_header(FILE *stream, const cell *cells, size_t count) {
    for (size_t i = 0; i < count; i++) fprintf(stream, "| %*s ", cells[i].width, cells[i].title);
    fputs("|\n", stream);
    for (size_t i = 0; i < count; i++)
        fprintf(stream, "| %.*s%c ", abs(cells[i].width) - 1, "------------------------------",
                cells[i].width > 0 ? ':' : '-');
    fputs("|\n", stream);
}

static void print_markdown_row(FILE *stream, const cell *cells, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const int extra_bytes = strstr(cells[i].text, "±") ? 1 : 0;
        fprintf(stream, "| %*s ", cells[i].width + extra_bytes, cells[i].text);
    }
    fputs("|\n", stream);
}

static void print_markdown(puna_bench_report *report, const puna_bench_result *result, const json_t *record) {
    const puna_network *network = result->model->network;
    const double mib = (double)network->weight_bytes / (1 << 20), millions = (double)network->parameters / 1e6;
    char size[32], parameters[32], speed[64], scratch[PUNA_COUNT(settings)][32];
    snprintf(size, sizeof size, "%.2f %s", mib < 1024 ? mib : mib / 1024, mib < 1024 ? "MiB" : "GiB");
    snprintf(parameters, sizeof parameters, "%.2f %s", millions < 1000 ? millions : millions / 1000,
             millions < 1000 ? "M" : "B");
    snprintf(speed, sizeof speed, "%.2f ± %.2f", json_real_value(json_object_get(record, "avg_ts")),
             json_real_value(json_object_get(record, "stddev_ts")));
    const puna_test_name test = puna_bench_test_name(&result->workload);

    cell cells[PUNA_COUNT(settings) + 6] = {{"model", -30, network->description},
                                            {"size", 10, size},
                                            {"params", 10, parameters},
                                            {"backend", -10, json_string_value(json_object_get(record, "backends"))}};
    size_t count = 4;
    if (!report->rows) report->columns = choose_columns(result);
    for (size_t i = 0; i < PUNA_COUNT(settings); i++)
        if (report->columns >> i & 1)
            cells[count++] = (cell){settings[i].title, settings[i].width,
                                    field_text(json_object_get(record, settings[i].key), scratch[i])};
    cells[count++] = (cell){"test", 15, test.text};
    cells[count++] = (cell){"t/s", 20, speed};

    if (!report->rows) print_markdown_header(report->stream, cells, count);
    print_markdown_row(report->stream, cells, count);
}

puna_status puna_bench_report_add(puna_bench_report *report, const puna_bench_result *result, puna_error *err) {
    json_t *record = puna_bench_record(result);
    if (!record) return puna_fail_memory(err);
    if (is_format(report, "md")) print_markdown(report, result, record);
    if (is_format(report, "csv")) print_csv(report, record);
    if (is_format(report, "sql")) print_sql(report, record);
    if (is_format(report, "json")) print_json(report, record);
    if (is_format(report, "jsonl")) print_jsonl(report, record);
    report->rows++;
    json_decref(record);
    return puna_console_flush(err);
}

void puna_bench_report_end(const puna_bench_report *report) {
    if (!report->rows) return;
    if (is_format(report, "json")) fputs("\n]\n", report->stream);
    if (is_format(report, "md")) fprintf(report->stream, "\nbuild: puna-%s (%d)\n", puna_version(), PUNA_LLAMA_BUILD);
}
