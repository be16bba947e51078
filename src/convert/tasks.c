#include "convert/tasks.h"

#include <stdatomic.h>

typedef struct {
    puna_pool *pool;
    size_t count;
    puna_task_work *work;
    void *user;
    atomic_bool failed;
    puna_status status;
    puna_error *err;
} task_list;

static void take_tasks(void *user, int thread) {
    task_list *list = user;
    for (size_t task; !atomic_load(&list->failed) && (task = puna_pool_ticket(list->pool)) < list->count;) {
        puna_error error;
        const puna_status status = list->work(list->user, task, thread, &error);
        if (status == PUNA_OK || atomic_exchange(&list->failed, true)) continue;
        list->status = status;
        if (list->err) *list->err = error;
    }
}

puna_status puna_run_tasks(puna_pool *pool, size_t count, puna_task_work *work, void *user, puna_error *err) {
    task_list list = {.pool = pool, .count = count, .work = work, .user = user, .err = err};
    puna_pool_run(pool, take_tasks, &list);
    return list.status;
}
