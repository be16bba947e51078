/* Which GPU is the default, and the cache of compiled kernels. */
#define _POSIX_C_SOURCE 200809L
#include <stdlib.h>

#include "backend/devices.h"
#include "backend/kernel_cache.h"
#include "base/disk.h"
#include "base/file.h"
#include "support/scratch.h"
#include "support/test.h"

static const puna_backend apis[3];

static const char *default_of(puna_device_list *list) {
    puna_devices_mark_repeats(list);
    return puna_default_gpu(list)->name;
}

TEST(one_gpu_is_used_through_its_first_api) {
    puna_device_list list = {{{&apis[0], 0, "CUDA0", "card", true, .free_bytes = 5, .uuid = {1}},
                              {&apis[1], 0, "Vulkan0", "card", true, .free_bytes = 6, .uuid = {1}},
                              {&apis[1], 1, "Vulkan1", "card", true, .free_bytes = 4, .uuid = {2}},
                              {&apis[2], 0, "OpenCL0", "card", true, .free_bytes = 7}},
                             4};
    assert_string_equal(default_of(&list), "CUDA0");
    assert_string_equal(list.devices[1].same_as, "CUDA0");
    assert_string_equal(list.devices[2].same_as, "");
    assert_string_equal(list.devices[3].same_as, "CUDA0");
    list.devices[2].free_bytes = 6;
    assert_string_equal(default_of(&list), "Vulkan1");
}

TEST(a_gpu_without_a_uuid_is_known_by_its_model) {
    puna_device_list list = {{{&apis[1], 0, "Vulkan0", "card X (driver)", true, .free_bytes = 5, .uuid = {1}},
                              {&apis[2], 0, "OpenCL0", "card X", true, .free_bytes = 7},
                              {&apis[2], 1, "OpenCL1", "card", true, .free_bytes = 4}},
                             3};
    assert_string_equal(default_of(&list), "Vulkan0");
    assert_int_equal(list.devices[1].free_bytes, 5);
    assert_string_equal(list.devices[2].same_as, "");
}

TEST(an_integrated_gpu_is_known_under_any_name) {
    puna_device_list list = {
        {{&apis[1], 0, "Vulkan0", "chip 7", true, .free_bytes = 5, .uuid = {1}, .is_integrated = true},
         {&apis[2], 0, "OpenCL0", "maker's chip", true, .free_bytes = 7, .is_integrated = true}},
        2};
    assert_string_equal(default_of(&list), "Vulkan0");
    assert_string_equal(list.devices[1].same_as, "Vulkan0");
}

TEST(a_card_is_preferred_to_an_integrated_gpu_with_more_memory) {
    puna_device_list list = {{{&apis[1], 0, "Vulkan0", "chip", true, .free_bytes = 9, .is_integrated = true},
                              {&apis[1], 1, "Vulkan1", "card", true, .free_bytes = 2},
                              {&apis[1], 2, "Vulkan2", "chip", true, .free_bytes = 10, .is_integrated = true}},
                             3};
    assert_string_equal(default_of(&list), "Vulkan1");
    list.count = 1;
    assert_string_equal(default_of(&list), "Vulkan0");
}

static void assert_cached(const char *expected) {
    puna_buf kept = {0};
    puna_kernel_cache_read("device", &kept);
    assert_string_equal(puna_buf_str(&kept).data, expected);
    puna_buf_free(&kept);
}

TEST(only_a_whole_cache_of_kernels_is_read) {
    setenv("XDG_CACHE_HOME", "cache", 1);
    assert_cached("");
    puna_kernel_cache_write("device", puna_str_of("compiled"));
    assert_cached("compiled");

    const char *path = "cache/puna/kernels/device";
    puna_buf file = {0};
    puna_error err;
    assert_ok(puna_file_read_all(path, SIZE_MAX, &file, &err));
    for (size_t length = 0; length <= file.length; length++) {
        if (length == file.length) file.data[0] ^= 1;
        assert_ok(puna_disk_save(path, (puna_str){file.data, length}, &err));
        assert_cached("");
    }
    puna_buf_free(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_gpu_is_used_through_its_first_api),
        cmocka_unit_test(a_gpu_without_a_uuid_is_known_by_its_model),
        cmocka_unit_test(an_integrated_gpu_is_known_under_any_name),
        cmocka_unit_test(a_card_is_preferred_to_an_integrated_gpu_with_more_memory),
        cmocka_unit_test(only_a_whole_cache_of_kernels_is_read),
    };
    return cmocka_run_group_tests(tests, test_enter_scratch, test_leave_scratch);
}
