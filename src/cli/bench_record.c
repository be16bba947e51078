#include "cli/bench_record.h"

#include <ctype.h>
#include <math.h>
#include <time.h>

#include "base/system.h"
#include "cli/commands.h"
#include "cli/text.h"

/* Keeps the first failure, so that filling it needs no checks. */
typedef struct {
    json_t *object;
    bool failed;
} record;

static void put(record *r, const char *key, json_t *value) {
    if (json_object_set_new(r->object, key, value) != 0) r->failed = true;
}

static void put_int(record *r, const char *key, int64_t value) { put(r, key, json_integer(value)); }

/* A path may hold bytes that JSON cannot. */
static void put_text(record *r, const char *key, const char *text) {
    puna_buf valid = {0};
    puna_text_add_valid(&valid, puna_str_of(text), key, NULL);
    put(r, key, valid.failed ? NULL : json_string(puna_buf_str(&valid).data));
    puna_buf_free(&valid);
}

static void put_recased(record *r, const char *key, const char *name, int (*recase)(int)) {
    char text[32] = {0};
    for (size_t i = 0; name[i] && i < sizeof text - 1; i++) text[i] = (char)recase((unsigned char)name[i]);
    put_text(r, key, text);
}

static void put_identity(record *r, const puna_bench_result *result) {
    const puna_device *device = puna_engine_device(result->engine);
    const puna_network *network = result->model->network;
    char cpu[128];
    puna_cpu_name(cpu, sizeof cpu);
    put(r, "build_commit", json_sprintf("puna-%s", puna_version()));
    put_int(r, "build_number", PUNA_LLAMA_BUILD);
    put_text(r, "cpu_info", cpu);
    put_text(r, "gpu_info", device->is_gpu ? device->description : "");
    put_recased(r, "backends", device->backend->name, toupper);
    put_text(r, "model_filename", result->model_path);
    put_text(r, "model_type", network->description);
    put_int(r, "model_size", (int64_t)network->weight_bytes);
    put_int(r, "model_n_params", (int64_t)network->parameters);
}

/* Settings that Puna lacks have the value that describes what it does. */
static void put_settings(record *r, const puna_bench_result *result) {
    const puna_args *args = result->args;
    const puna_engine_options *in_force = puna_engine_settings(result->engine);
    put_int(r, "n_batch", args->batch.given ? args->batch.value : in_force->chunk_tokens);
    put_int(r, "n_ubatch", in_force->chunk_tokens);
    put_int(r, "n_threads", in_force->threads);
    put_text(r, "cpu_mask", "0x0");
    put(r, "cpu_strict", json_false());
    put_int(r, "poll", 0);
    put_recased(r, "type_k", in_force->cache_type_k, tolower);
    put_recased(r, "type_v", in_force->cache_type_v, tolower);
    put_int(r, "n_gpu_layers", args->gpu_layers.given ? args->gpu_layers.value : -1);
    put_int(r, "n_cpu_moe", args->cpu_expert_layers.value);
    put_recased(r, "split_mode",
                args->split.mode                             ? args->split.mode
                : args->split.job || args->split.proportions ? "layer"
                                                             : "none",
                tolower);
    put_int(r, "main_gpu", args->split.main.value);
    put(r, "no_kv_offload", json_false());
    put_int(r, "flash_attn", 1);
    put_text(r, "devices", args->device ? args->device : "auto");
    put_text(r, "tensor_split", args->split.proportions ? args->split.proportions : "0.00");
    put_text(r, "tensor_buft_overrides", args->tensor_overrides ? args->tensor_overrides : "none");
    put_text(r, "load_mode", "auto");
    put(r, "embeddings", json_boolean(puna_network_embeds(result->model->network)));
    put_int(r, "no_op_offload", 0);
    put(r, "no_host", json_false());
    put_int(r, "fit_target", args->fit_target.value);
    put_int(r, "fit_min_ctx", 0);
}

static void put_test(record *r, const puna_workload *workload) {
    put_int(r, "n_prompt", workload->prompt);
    put_int(r, "n_gen", workload->generated);
    put_int(r, "n_depth", workload->depth);
    const time_t now = time(NULL);
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", gmtime(&now));
    put_text(r, "test_time", date);
}

static double mean(const json_t *samples) {
    double sum = 0;
    for (size_t i = 0; i < json_array_size(samples); i++) sum += json_number_value(json_array_get(samples, i));
    return sum / (double)json_array_size(samples);
}

static double deviation(const json_t *samples) {
    const size_t count = json_array_size(samples);
    const double middle = mean(samples);
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += pow(json_number_value(json_array_get(samples, i)) - middle, 2);
    return count > 1 ? sqrt(sum / (double)(count - 1)) : 0;
}

static void put_timings(record *r, const puna_bench_result *result) {
    const double tokens = result->workload.prompt + result->workload.generated;
    json_t *times = json_array(), *speeds = json_array();
    for (int32_t i = 0; i < result->args->bench.repetitions.value; i++) {
        const int64_t ns = PUNA_MAX(result->samples_ns[i], 1);
        if (json_array_append_new(times, json_integer(ns)) != 0) r->failed = true;
        if (json_array_append_new(speeds, json_real(1e9 * tokens / (double)ns)) != 0) r->failed = true;
    }
    put_int(r, "avg_ns", llround(mean(times)));
    put_int(r, "stddev_ns", llround(deviation(times)));
    put(r, "avg_ts", json_real(mean(speeds)));
    put(r, "stddev_ts", json_real(deviation(speeds)));
    put(r, "samples_ns", times);
    put(r, "samples_ts", speeds);
}

json_t *puna_bench_record(const puna_bench_result *result) {
    record r = {.object = json_object()};
    put_identity(&r, result);
    put_settings(&r, result);
    put_test(&r, &result->workload);
    put_timings(&r, result);
    if (!r.failed) return r.object;
    json_decref(r.object);
    return NULL;
}
