/* puna check */
#include "backend/check/check.h"

#include "backend/devices.h"
#include "base/system.h"
#include "cli/commands.h"

typedef struct {
    const puna_device *devices;
    size_t n_devices;
    struct {
        int cases, failed, declined;
    } totals[PUNA_MAX_DEVICES];
    bool has_header;
} check_table;

static void print_result(void *user, const puna_check_result *result) {
    static const char *const verdicts[] = {
        [PUNA_CHECK_PASSED] = "ok", [PUNA_CHECK_FAILED] = "FAILED", [PUNA_CHECK_DECLINED] = "declined"};
    check_table *table = user;
    if (!table->has_header) printf("%-32s %-12s %5s %9s %9s  result\n", "op", "device", "cases", "error", "tolerance");
    table->has_header = true;
    printf("%-32s %-12s %5d %9.1e %9.1e  %s\n%s", result->name, result->device->name, result->cases, result->error,
           result->tolerance, verdicts[result->verdict], result->details);
    fflush(stdout);

    const ptrdiff_t index = result->device - table->devices;
    table->totals[index].cases += result->cases;
    table->totals[index].failed += result->failed;
    table->totals[index].declined += result->declined;
}

static void print_totals(const check_table *table) {
    printf("\n%-12s %7s %7s %8s  description\n", "device", "passed", "failed", "declined");
    for (size_t i = 0; i < table->n_devices; i++) {
        const int failed = table->totals[i].failed, declined = table->totals[i].declined;
        printf("%-12s %7d %7d %8d  %s\n", table->devices[i].name, table->totals[i].cases - failed - declined, failed,
               declined, table->devices[i].description);
    }
}

puna_status puna_check_main(const puna_args *args, puna_error *err) {
    puna_device_list list;
    puna_devices_find(&list, true);
    check_table table = {.devices = list.devices, .n_devices = list.count - 1}; /* the last is the reference itself */
    if (args->device) {
        PUNA_TRY(puna_device_named(&list, args->device, &table.devices, err));
        table.n_devices = 1;
    } else if (!list.devices[0].is_gpu) {
        puna_log(&args->console->reporter, PUNA_LOG_INFO, "No GPU to check: %s", list.why_no_gpu.message);
    }

    const puna_check_options options = {
        .filter = args->filter,
        .threads = args->threads.value > 0 ? args->threads.value : puna_default_threads(),
        .report = print_result,
        .user = &table,
    };
    size_t failed = 0;
    PUNA_TRY(puna_check(table.devices, table.n_devices, &options, &failed, err));
    print_totals(&table);
    return failed ? puna_fail(err, PUNA_ERR_DEVICE, "%zu of the cases differ from the reference", failed) : PUNA_OK;
}
