/* The way in: parsing a source, and rendering it with variables. */
#include <string.h>
#include <utf8proc.h>

#include "jinja/run.h"

typedef struct {
    puna_str source;
    puna_jinja *jinja;
} parse_job;

/* Jinja ends every line in "\n", and drops the end of the last. */
static puna_str normalize_lines(j_vm *vm, puna_str source) {
    char *copy = puna_j_alloc(vm, source.length, 1);
    size_t length = 0;
    for (size_t i = 0; i < source.length; i++) {
        const char c = source.data[i];
        if (c == '\n' && i > 0 && source.data[i - 1] == '\r') continue;
        copy[length++] = (char)(c == '\r' ? '\n' : c);
    }
    return (puna_str){copy, length > 0 && copy[length - 1] == '\n' ? length - 1 : length};
}

static void check_encoding(j_vm *vm) {
    for (vm->at = 0; vm->at < vm->source.length;) {
        int32_t c;
        const utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)vm->source.data + vm->at,
                                                         (utf8proc_ssize_t)(vm->source.length - vm->at), &c);
        if (length < 0) puna_j_fail(vm, "this is not UTF-8; save the template as UTF-8");
        vm->at += (size_t)length;
    }
}

static void parse(j_vm *vm, void *user) {
    const parse_job *job = user;
    job->jinja->source = vm->source = normalize_lines(vm, puna_str_without_bom(job->source));
    check_encoding(vm);
    puna_j_parse(vm, job->jinja);
}

puna_status puna_jinja_parse(puna_str source, puna_jinja **out, puna_error *err) {
    *out = NULL;
    if (source.length > PUNA_JINJA_MAX_SOURCE)
        return puna_fail(err, PUNA_ERR_LIMIT, "the template has %s, and the limit is %s", puna_size(source.length).text,
                         puna_size(PUNA_JINJA_MAX_SOURCE).text);
    puna_jinja *jinja = puna_calloc(1, sizeof *jinja);
    if (!jinja) return puna_fail_memory(err);

    j_vm vm = {
        .err = err, .fault = PUNA_ERR_FORMAT, .max_steps = PUNA_JINJA_MAX_STEPS, .max_depth = PUNA_JINJA_MAX_NESTING};
    const puna_status status = puna_j_protect(&vm, parse, &(parse_job){source, jinja});
    jinja->memory = vm.newest;
    puna_free(vm.out.bytes);
    puna_free(vm.out.origins);
    if (status == PUNA_OK) {
        *out = jinja;
    } else {
        puna_jinja_free(jinja);
    }
    return status;
}

void puna_jinja_free(puna_jinja *jinja) {
    if (!jinja) return;
    puna_j_free_blocks(jinja->memory);
    puna_map_free(&jinja->symbols);
    puna_free(jinja);
}

puna_str puna_jinja_source(const puna_jinja *jinja) { return jinja->source; }

/* Converts only the variables that the template names. */
static void bind_variables(j_vm *vm, const puna_jinja *jinja, const json_t *variables, j_store *store) {
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)variables, name, value) {
        const int32_t symbol = puna_map_get(&jinja->symbols, puna_str_of(name));
        if (symbol >= 0) vm->globals[symbol] = puna_j_from_json(vm, value, store);
    }
}

static void render(j_vm *vm, void *user) {
    const puna_jinja *jinja = user;
    vm->globals = puna_j_alloc(vm, jinja->symbols.count, sizeof *vm->globals);
    memset(vm->globals, 0, jinja->symbols.count * sizeof *vm->globals);
    for (const j_builtin *function = puna_j_functions; function->name; function++) {
        const int32_t symbol = puna_map_get(&jinja->symbols, puna_str_of(function->name));
        if (symbol >= 0) vm->globals[symbol] = puna_j_function(vm, function, j_none());
    }
    bind_variables(vm, jinja, vm->given->defaults, NULL);
    bind_variables(vm, jinja, vm->given->variables, &vm->input);
    puna_j_execute(vm, jinja->body);
    puna_j_write_char(vm, '\0', 0);
}

puna_status puna_jinja_render(const puna_jinja *jinja, const puna_jinja_input *input, puna_jinja_output *out,
                              puna_error *err) {
    j_vm vm = {.err = err,
               .fault = PUNA_ERR_ARGUMENT,
               .source = jinja->source,
               .max_steps = input->max_steps > 0 ? input->max_steps : PUNA_JINJA_MAX_STEPS,
               .max_depth = PUNA_JINJA_MAX_DEPTH,
               .given = input};
    const puna_status status = puna_j_protect(&vm, render, (void *)jinja);
    puna_j_free_blocks(vm.newest);
    *out = (puna_jinja_output){.text = {.data = vm.out.bytes, .length = vm.out.used - 1, .capacity = vm.out.capacity},
                               .origins = vm.out.origins};
    if (status != PUNA_OK) puna_jinja_output_free(out);
    return status;
}

puna_status puna_jinja_output_add(puna_jinja_output *output, puna_str text, uint8_t origin, puna_error *err) {
    const size_t length = output->text.length;
    size_t capacity = length;
    if (!PUNA_RESERVE(output->origins, capacity, length + text.length + 1)) return puna_fail_memory(err);
    memset(output->origins + length, origin, text.length);
    puna_buf_add(&output->text, text.data, text.length);
    return output->text.failed ? puna_fail_memory(err) : PUNA_OK;
}

void puna_jinja_output_free(puna_jinja_output *output) {
    puna_buf_free(&output->text);
    puna_free(output->origins);
    *output = (puna_jinja_output){0};
}
