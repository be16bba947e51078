#pragma once

#include "base/fingerprint.h"
#include "model/network.h"

/* Tells whether two processes have the same model: by all its keys, every tensor's name, type and shape, samples from
 * every tensor's bytes, and its adapters. A small model is read whole. */
puna_status puna_network_identity(const puna_network *network, puna_fingerprint *out, puna_error *err);
