#include "split/orders.h"

puna_status puna_order_all(puna_share_link *link, const puna_order *order, const void *bytes, size_t size,
                           puna_error *err) {
    puna_transfer transfers[2 * PUNA_MAX_SHARES];
    size_t n = 0;
    for (int peer = 1; peer < link->size; peer++) {
        transfers[n++] = (puna_transfer){peer, true, (void *)order, sizeof *order};
        transfers[n++] = (puna_transfer){peer, true, (void *)bytes, size};
    }
    return link->exchange(link, transfers, n, order->kind < PUNA_ORDER_STEP ? PUNA_WAIT_IDLE : PUNA_WAIT_IN_STEP, err);
}

void puna_dismiss_followers(puna_share_link *link) {
    puna_answer answer;
    puna_order_all(link, &(puna_order){.kind = PUNA_ORDER_QUIT}, NULL, 0, NULL);
    for (int peer = 1; peer < link->size; peer++)
        puna_link_receive(link, peer, &answer, sizeof answer, PUNA_WAIT_IDLE, NULL);
}
