/* The server's limit on prepared files follows the machine's memory, so it is tested without a running server. */
#include "base/alloc.h"
#include "engine/model.h"
#include "server/media.h"
#include "support/test.h"

static puna_exchange *new_exchange(puna_server *server) {
    puna_exchange *x = puna_calloc(1, sizeof *x);
    assert_non_null(x);
    x->server = server;
    return x;
}

static puna_status add_file(puna_exchange *x, size_t bytes, puna_error *err) {
    puna_request_media media;
    puna_request_media_begin(x, &media);
    return media.reader.admit(media.reader.user, bytes, err);
}

TEST(requests_share_a_limit_until_they_end) {
    puna_model model = {0};
    puna_server server = {.served.model = &model, .most_media_bytes = 1024, .lock = puna_mutex_create()};
    puna_exchange *first = new_exchange(&server), *second = new_exchange(&server);
    puna_error err;
    assert_int_equal(add_file(first, 1000, &err), PUNA_OK);
    assert_int_equal(add_file(second, 24, &err), PUNA_OK);
    assert_fails(add_file(second, 1, &err), PUNA_ERR_ARGUMENT, "the queue is full with 1.0 KiB of images");
    assert_int_equal(second->error_status, 503);

    puna_exchange_free(first);
    assert_int_equal(add_file(second, 5000, &err), PUNA_OK); /* it is alone */
    second->client_left = true;
    assert_fails(add_file(second, 1, &err), PUNA_ERR_CANCELLED, "cancelled");
    puna_exchange_free(second);
    assert_int_equal(server.media_bytes, 0);
    puna_mutex_free(server.lock);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(requests_share_a_limit_until_they_end)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
