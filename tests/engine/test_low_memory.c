/* Models that are larger than the free RAM. */
#include <string.h>

#include "engine/state.h"
#include "support/toy_model.h"

static const toy_shape shape = {.wide = true, .experts = 12};

static puna_status create(const puna_model *model, uint64_t ram, puna_load_mode mode, puna_engine **out,
                          puna_error *err) {
    const puna_engine_options options = {
        .size = sizeof options, .threads = 2, .context = 64, .max_sequences = 1, .chunk_tokens = 16};
    puna_machine machine = {.host_free = ram};
    puna_devices_find(&machine.devices, false);
    return puna_engine_create_on(&machine, model, &options, &(puna_placement_options){.load_mode = mode}, out, err);
}

static void compare_with_mapping(puna_model *model) {
    const uint64_t rams[] = {UINT32_MAX, model->network->weight_bytes / 2};
    toy_reply replies[2];
    for (int i = 0; i < 2; i++) {
        puna_engine *engine;
        puna_error err;
        assert_ok(create(model, rams[i], PUNA_LOAD_AUTO, &engine, &err));
        assert_true(puna_footprint_total(engine->layout.demand.host) <= rams[i]);
        assert_int_equal(strstr(toy_log, "weights stay in their files") != NULL, i);
        toy_ask(engine, model, 1, 40, toy_options(5), &replies[i]);
        puna_engine_free(engine);
    }
    toy_assert_same(&replies[1], &replies[0], "from the mapping");
    puna_model_free(model);
}

TEST(load_modes_give_way_with_a_warning) {
    const puna_load_mode modes[] = {PUNA_LOAD_READ, PUNA_LOAD_LOCKED, PUNA_LOAD_UNCACHED};
    for (size_t i = 0; i < PUNA_COUNT(modes); i++) {
        puna_model *model = toy_model_load(shape);
        const uint64_t ram = model->network->weight_bytes / 2;
        puna_engine *engine;
        puna_error err;
        assert_ok(create(model, ram, modes[i], &engine, &err));
        assert_true(puna_footprint_total(engine->layout.demand.host) <= ram);
        assert_non_null(strstr(toy_log, "ignoring --no-mmap, --mlock"));
        puna_engine_free(engine);
        puna_model_free(model);
    }
}

TEST(mapped_weights_give_the_same_bits_from_their_file) {
    compare_with_mapping(toy_model_load(shape));
    compare_with_mapping(toy_model_load((toy_shape){.wide = true, .experts = 12, .fused = true}));
}

TEST(converted_weights_that_do_not_fit_are_refused_with_the_sizes) {
    puna_model_options options = PUNA_MODEL_OPTIONS_INIT;
    options.quant = "f32";
    puna_model *model = toy_model_load_with(shape, &options);
    puna_engine *engine;
    puna_error err;
    assert_fails(create(model, 2 << 20, PUNA_LOAD_AUTO, &engine, &err), PUNA_ERR_MEMORY,
                 "of RAM, but 2.0 MiB is free; try a smaller");
    assert_null(engine);
    puna_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mapped_weights_give_the_same_bits_from_their_file),
        cmocka_unit_test(load_modes_give_way_with_a_warning),
        cmocka_unit_test(converted_weights_that_do_not_fit_are_refused_with_the_sizes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
