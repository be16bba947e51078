#pragma once

#include "base/thread.h"

typedef puna_status puna_task_work(void *user, size_t task, int thread, puna_error *err);

/* Shares tasks 0 to `count` - 1 among the pool's threads. After the first failure, which is returned, none is begun. */
puna_status puna_run_tasks(puna_pool *pool, size_t count, puna_task_work *work, void *user, puna_error *err);
