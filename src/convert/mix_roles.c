#include "convert/mix_roles.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

const puna_tensor *puna_output_tensor(const puna_tensor *const *tensors, size_t count) {
    const puna_tensor *table = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(tensors[i]->name, "output.weight")) return tensors[i];
        if (!strcmp(tensors[i]->name, "token_embd.weight")) table = tensors[i];
    }
    return table;
}

/* These are small and sensitive, or are read by ops that take only floats. */
static bool is_kept(const puna_tensor *t) {
    static const char *const parts[] = {
        "_norm.",         "ffn_gate_inp",   "tid2eid",     "conv1d",   ".conv.",
        "position_embd",  "pos_embd",       "token_types", "rel_pos",  "attn_rel_b",
        "patch_embd",     "patch_merger",   "altup",       "laurel",   "per_layer_model_proj",
        "indexer.k_proj", "indexer.q_proj", "sam.ne",      "codebook", "code_embd",
        "indexer.proj",   "_ape.",          "_fn."};
    const puna_str name = puna_str_of(t->name);
    if (t->rows * t->count < 2 || !t->cols || !puna_str_ends(name, "weight")) return true;
    for (size_t i = 0; i < PUNA_COUNT(parts); i++)
        if (strstr(t->name, parts[i])) return true;
    /* Of RWKV's, all but the large projections. */
    const char *mixing = strstr(t->name, "time_mix_");
    return mixing && (strpbrk(mixing, "012") || strstr(mixing, "first") || strstr(mixing, "lerp"));
}

puna_role puna_role_of(const puna_tensor *tensor, const puna_tensor *output) {
    static const struct {
        const char *part;
        puna_role role;
    } roles[] = {{"token_embd.", PUNA_ROLE_EMBEDDING},
                 {"attn_qkv.", PUNA_ROLE_FUSED},
                 {"attn_kv_", PUNA_ROLE_FUSED},
                 {"attn_q", PUNA_ROLE_QUERY},
                 {"attn_k", PUNA_ROLE_KEY},
                 {"attn_v", PUNA_ROLE_VALUE},
                 {"attn_output.", PUNA_ROLE_ATTENTION_OUT},
                 {"ffn_gate", PUNA_ROLE_GATE},
                 {"ffn_up", PUNA_ROLE_UP},
                 {"ffn_down", PUNA_ROLE_DOWN}};
    if (is_kept(tensor)) return PUNA_ROLE_KEPT;
    if (tensor == output) return PUNA_ROLE_OUTPUT;
    for (size_t i = 0; i < PUNA_COUNT(roles); i++)
        if (strstr(tensor->name, roles[i].part)) return roles[i].role;
    return PUNA_ROLE_OTHER;
}

int puna_layer_of(const puna_tensor *tensor) {
    const long layer = puna_str_starts(puna_str_of(tensor->name), "blk.") ? strtol(tensor->name + 4, NULL, 10) : -1;
    return layer >= 0 && layer < 1 << 20 ? (int)layer : -1;
}

puna_status puna_read_row(const puna_tensor *tensor, size_t row, float *into, puna_error *err) {
    void *blocks = puna_malloc(1, puna_row_bytes(tensor->type, tensor->cols));
    if (!blocks) return puna_fail_memory(err);
    const puna_status status = tensor->read(tensor, (puna_slice){row, 1, 0, tensor->cols}, blocks, err);
    if (status == PUNA_OK) puna_type_of(tensor->type)->decode(into, blocks, tensor->cols);
    puna_free(blocks);
    return status;
}
