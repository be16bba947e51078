/* Gathers an importance matrix from whatever an engine runs. */
#pragma once

#include "base/thread.h"
#include "convert/importance.h"
#include "engine/engine.h"

typedef struct puna_calibration puna_calibration;

/* Everything passed must outlive the result, and the engine must not run after it is freed. */
puna_status puna_calibration_start(puna_engine *engine, puna_importance *importance, puna_pool *pool,
                                   puna_calibration **out, puna_error *err);
/* The first failure so far. */
puna_status puna_calibration_check(const puna_calibration *calibration, puna_error *err);
void puna_calibration_free(puna_calibration *calibration);
