#include "model/projector.h"

#include <string.h>

#include "model/tower.h"

#define FAMILY(name) extern const puna_tower_family name;
#include "tower_list.h"
#undef FAMILY

static const puna_tower_family *const families[] = {
#define FAMILY(name) &(name),
#include "tower_list.h"
#undef FAMILY
};

/* How files and messages speak of each kind. */
static const struct {
    const char *keys, *layers, *flag, *noun;
} kinds[PUNA_MEDIA_KINDS] = {
    [PUNA_MEDIA_IMAGE] = {"clip.vision", "v.", "has_vision_encoder", "image"},
    [PUNA_MEDIA_AUDIO] = {"clip.audio", "a.", "has_audio_encoder", "sound"},
};

static const puna_tower_family *find_family(puna_media_kind kind, puna_str name, bool is_model_type) {
    for (size_t i = 0; i < PUNA_COUNT(families); i++) {
        const char *const *names = is_model_type ? families[i]->model_types : &families[i]->name;
        const size_t count = is_model_type ? PUNA_COUNT(families[i]->model_types) : 1;
        for (size_t n = 0; n < count && names[n]; n++)
            if (families[i]->kind == kind && puna_str_is(name, names[n])) return families[i];
    }
    return NULL;
}

/* ---- From a GGUF file ---- */

static void ignore_other_kind(puna_catalog *catalog, puna_media_kind kind) {
    for (puna_stored *tensor = catalog->tensors; tensor < catalog->tensors + catalog->n_tensors; tensor++) {
        const puna_str name = puna_str_of(tensor->name);
        const bool is_for_sound = puna_str_starts(name, "a.") || puna_str_starts(name, "mm.a.");
        tensor->claimed = is_for_sound != (kind == PUNA_MEDIA_AUDIO);
    }
}

static const puna_tower_family *find_gguf_family(puna_builder *b, puna_media_kind kind) {
    b->arch = "general";
    if (!puna_str_is(puna_key_string(b, "architecture", ""), "clip"))
        puna_builder_fail(b, PUNA_ERR_FORMAT, "this is not a projector; name the model's mmproj file");
    b->arch = "clip";
    if (!puna_key_bool(b, kinds[kind].flag, false) || !puna_builder_ok(b)) return NULL;
    puna_str name = puna_key_string(b, "projector_type", "");
    b->arch = kinds[kind].keys;
    if (!name.length) name = puna_key_string(b, "projector_type", "mlp"); /* the first files had no other */
    const puna_tower_family *family = find_family(kind, name, false);
    if (!family)
        puna_builder_fail(
            b, PUNA_ERR_UNSUPPORTED,
            "the %s encoder '%.*s' is not implemented; choose one of the families in Puna's docs/media.md",
            kinds[kind].noun, PUNA_STR_ARG(name));
    ignore_other_kind(&b->source->catalog, kind);
    return family;
}

/* ---- From a folder ---- */

/* Newer folders nest the settings in processor_config.json. */
static puna_config open_preprocessor(puna_builder *b, puna_media_kind kind) {
    const puna_config processor = puna_config_open(b, "processor_config.json", false);
    json_t *nested = puna_config_get(processor, kind == PUNA_MEDIA_IMAGE ? "image_processor" : "feature_extractor");
    const puna_config settings = json_is_object(nested) ? (puna_config){b, json_incref(nested)}
                                                        : puna_config_open(b, "preprocessor_config.json", true);
    json_decref(processor.json);
    return settings;
}

static void ignore_other_modules(puna_catalog *catalog, const puna_tower_family *family) {
    for (puna_stored *tensor = catalog->tensors; tensor < catalog->tensors + catalog->n_tensors; tensor++) {
        tensor->claimed = true;
        for (size_t i = 0; i < PUNA_COUNT(family->modules) && family->modules[i]; i++)
            tensor->claimed &= !strstr(tensor->name, family->modules[i]);
    }
}

static void translate_config(puna_config model, const puna_tower_family *family) {
    puna_builder *b = model.b;
    memcpy(b->source->recipes, family->recipes, sizeof family->recipes);
    ignore_other_modules(&b->source->catalog, family);
    b->arch = "general";
    puna_set_string(b, "architecture", "clip");
    puna_set_string(b, "type", "mmproj");
    b->arch = "clip";
    puna_set_bool(b, kinds[family->kind].flag, true);
    puna_set_string(b, "projector_type", family->name);

    b->arch = kinds[family->kind].keys;
    const puna_config text = {b, puna_config_get(model, "text_config")};
    const int usual_width = 4096; /* Llama's, which LLaVA's configs leave out */
    puna_config_size(text.json ? text : model, "hidden_size", "projection_dim", usual_width, PUNA_MAX_WIDTH);
    const puna_config preprocessor = open_preprocessor(b, family->kind);
    if (puna_builder_ok(b)) family->configure(model, preprocessor);
    json_decref(preprocessor.json);
}

static const puna_tower_family *find_folder_family(puna_builder *b, puna_media_kind kind) {
    const puna_config model = puna_config_open(b, "config.json", true);
    const puna_tower_family *family = find_family(kind, puna_json_str(puna_config_get(model, "model_type")), true);
    if (family && family->variant) family = family->variant(model);
    if (family) translate_config(model, family);
    json_decref(model.json);
    return family;
}

/* ---- The graph ---- */

static puna_activation read_activation(puna_builder *b, puna_activation usual) {
    const char *arch = b->arch;
    b->arch = "clip";
    const bool is_exact = puna_key_bool(b, "gelu_is_exact", usual == PUNA_ACT_GELU);
    puna_activation act = puna_key_find(b, "gelu_is_exact") ? PUNA_ACT_GPT_OSS : usual; /* which is QuickGELU */
    if (puna_key_bool(b, "use_gelu", false)) act = is_exact ? PUNA_ACT_GELU : PUNA_ACT_GELU_TANH;
    if (puna_key_bool(b, "use_silu", false)) act = PUNA_ACT_SILU;
    b->arch = arch;
    return act;
}

static void read_layers(puna_tower *t, const puna_tower_family *family) {
    puna_builder *b = &t->b;
    puna_hparams *hp = &t->hp;
    hp->n_layer = puna_key_int(b, "block_count", PUNA_REQUIRED, 1, PUNA_MAX_LAYERS);
    hp->n_embd = puna_key_int(b, "embedding_length", PUNA_REQUIRED, 1, PUNA_MAX_TOWER_WIDTH);
    hp->n_head = puna_key_int(b, "attention.head_count", PUNA_REQUIRED, 1, PUNA_MAX_HEADS);
    hp->n_head_kv = puna_key_int(b, "attention.head_count_kv", hp->n_head, 1, hp->n_head);
    hp->head_dim = hp->value_dim = puna_key_int(b, "attention.head_dim", hp->n_embd / hp->n_head, 2, PUNA_MAX_WIDTH);
    if (hp->head_dim < 2 || hp->head_dim % 2 || hp->head_dim > PUNA_MAX_HEAD_SIZE || hp->n_head % hp->n_head_kv)
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "%d heads of size %d on %d keys" PUNA_NOT_IMPLEMENTED, hp->n_head,
                          hp->head_dim, hp->n_head_kv);
    hp->norm = family->norm;
    hp->norm_eps = (float)puna_key_float(b, "attention.layer_norm_epsilon", PUNA_REQUIRED, 0, 1);
    hp->residual_scale = 1;
    t->act = read_activation(b, family->act);
    t->b.source->head_size = (size_t)hp->head_dim;
    t->projector->hidden = hp->n_embd;
}

static puna_status build(puna_projector *p, puna_media_kind kind, const puna_projector_options *options,
                         puna_error *err) {
    puna_tower t = {.b = {.source = p->source, .graph = &p->graph, .err = err}, .projector = p, .options = options};
    puna_builder *b = &t.b;
    b->hp = &t.hp;
    b->quant = options->is_for_export ? puna_type_of(PUNA_F16) : NULL;
    t.top = puna_layer_scope(b, PUNA_NO_LAYER);
    p->source->layer_prefix = kinds[kind].layers;
    p->family = (p->source->is_folder ? find_folder_family : find_gguf_family)(b, kind);
    if (p->family && puna_builder_ok(b)) {
        p->spec = (puna_media_spec){.kind = kind, .projector = p->family->name};
        read_layers(&t, p->family);
        if (puna_builder_ok(b)) p->family->build(&t);
        PUNA_BUILD(b, puna_source_check_all_claimed(p->source, err));
    }
    if (!puna_builder_ok(b)) puna_error_prefix(err, "%s", p->source->path);
    return b->status;
}

puna_status puna_projector_open(const char *path, puna_media_kind kind, const puna_projector_options *options,
                                puna_projector **out, puna_error *err) {
    *out = NULL;
    puna_projector *projector = puna_calloc(1, sizeof *projector);
    if (!projector) return puna_fail_memory(err);
    puna_status status = puna_source_open(path, &projector->source, err);
    if (status == PUNA_OK) status = build(projector, kind, options, err);
    if (status == PUNA_OK && projector->family)
        *out = projector;
    else
        puna_projector_close(projector);
    return status;
}

void puna_projector_close(puna_projector *projector) {
    if (!projector) return;
    puna_free(projector->stages);
    puna_graph_free(&projector->graph);
    puna_source_close(projector->source);
    puna_free(projector);
}

/* ---- Checks ---- */

static bool goes_with(const puna_tower_family *family, const puna_network *network) {
    for (size_t i = 0; i < PUNA_COUNT(family->text_archs) && family->text_archs[i]; i++)
        if (strcmp(family->text_archs[i], network->arch) == 0) return true;
    return !family->text_archs[0] && !network->media.axes && network->is_causal;
}

puna_status puna_projector_check_network(const puna_projector *p, const puna_network *network, puna_error *err) {
    if (!goes_with(p->family, network))
        puna_error_set(err, PUNA_ERR_ARGUMENT, "its type is '%s', and the model is a '%s'", p->family->name,
                       network->arch);
    else if (p->width != network->width)
        puna_error_set(err, PUNA_ERR_ARGUMENT, "its embeddings are %d wide, and the model's %d", p->width,
                       network->width);
    else if (p->parts != 1 + network->media.deep_layers)
        puna_error_set(err, PUNA_ERR_ARGUMENT, "it feeds %d of the model's layers, where the model expects %d",
                       p->parts - 1, network->media.deep_layers);
    else
        return PUNA_OK;
    puna_error_prefix(err, "%s is the projector of another model", p->source->path);
    puna_error_advise(err, "take the mmproj file from the model's own repository");
    return PUNA_ERR_ARGUMENT;
}

static bool has_size_for(const puna_media_spec *spec, const puna_media_item *item) {
    if (item->columns < 1 || item->rows < 1 || item->columns > spec->max_tokens / item->rows) return false;
    if (spec->kind == PUNA_MEDIA_AUDIO) return item->height == spec->mel_bins;
    const int64_t side = (int64_t)spec->patch_size * spec->merge;
    if (spec->image_size && (item->width != spec->image_size || item->height != spec->image_size)) return false;
    return item->columns == item->width / side && item->rows == item->height / side;
}

puna_status puna_projector_check_item(const puna_projector *projector, const puna_media_item *item, puna_error *err) {
    if (has_size_for(&projector->spec, item)) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "the %s of %d x %d was prepared for another model", kinds[item->kind].noun,
                     item->width, item->height);
}

/* ---- Items on their way ---- */

void puna_item_rows_begin(puna_item_rows *state, const puna_media_item *item) {
    puna_free(state->positions);
    puna_free(state->window_ends);
    puna_free(state->order);
    *state = (puna_item_rows){.item = item,
                              .rows = state->rows,
                              .spare = state->spare,
                              .capacity = state->capacity,
                              .spare_capacity = state->spare_capacity};
}

float *puna_item_rows_spare(puna_item_rows *state, size_t n_floats) {
    if (state->spare && n_floats <= state->spare_capacity) return state->spare;
    puna_free(state->spare);
    state->spare_capacity = n_floats;
    return state->spare = puna_malloc(n_floats, sizeof *state->spare);
}

void puna_item_rows_advance(puna_item_rows *state, size_t n_floats) {
    const puna_item_rows before = *state;
    state->rows = before.spare, state->capacity = before.spare_capacity;
    state->spare = before.rows, state->spare_capacity = before.capacity;
    state->n_floats = n_floats;
}

void puna_item_rows_free(puna_item_rows *state) {
    puna_item_rows_begin(state, NULL);
    puna_free(state->rows);
    puna_free(state->spare);
    *state = (puna_item_rows){0};
}
