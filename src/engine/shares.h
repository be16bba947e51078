/* The layout of a model that is split over devices. The engine sees the first share's device, with all the ops. */
#pragma once

#include "engine/layout.h"
#include "split/split.h"

/* Whether the machine has more GPUs for a model that one cannot hold, and the options leave them free. */
bool puna_shares_may_help(const puna_network *network, const puna_placement_options *placement, const char *device,
                          const puna_device_list *list);

/* Opens `layout->split` if the options ask for one. Either way `settings.device` is then NULL or names one device, in
 * `list`. */
puna_status puna_shares_open(const puna_network *network, const puna_placement_options *placement,
                             const puna_device_list *list, bool may_use_gpu, puna_layout *layout, puna_error *err);

/* Takes the place of puna_fit_solve, and sets the layout's wish, fit and demand. */
puna_status puna_shares_fit(puna_layout *layout, puna_fit_problem problem, const puna_placement_options *placement,
                            puna_error *err);

void puna_shares_report(const puna_layout *layout, const puna_reporter *reporter);
