/* Named rules, free text and triggers. */
#include "grammar/builder.h"

#include "tokenizer/utf8.h"

puna_grammar_builder *puna_grammar_begin(const puna_tokenizer *tokenizer, const puna_reporter *reporter) {
    puna_grammar_builder *builder = puna_calloc(1, sizeof *builder);
    if (!builder) return NULL;
    builder->tokenizer = tokenizer;
    builder->reporter = reporter;
    if (puna_exprs_init(&builder->exprs)) return builder;
    puna_exprs_free(&builder->exprs);
    puna_free(builder);
    return NULL;
}

/* ---- Rules ---- */

puna_expr puna_builder_rule(puna_grammar_builder *builder, puna_str name, size_t line) {
    puna_exprs *x = &builder->exprs;
    const int32_t known = puna_map_get(&builder->rule_names, name);
    if (known >= 0) return builder->rules[known].node;
    const puna_expr node = puna_expr_rule(x, (uint32_t)builder->n_rules);
    if (!node) return PUNA_NOTHING;
    name.data = puna_arena_text(&builder->arena, name.data, name.length);
    if (!name.data || !PUNA_RESERVE(builder->rules, builder->rule_capacity, builder->n_rules + 1) ||
        !puna_map_set(&builder->rule_names, name, (int32_t)builder->n_rules))
        return puna_exprs_fail_memory(x);
    builder->rules[builder->n_rules++] = (puna_rule){.name = name, .node = node, .line = line};
    return node;
}

void puna_builder_define(puna_grammar_builder *builder, puna_str name, puna_expr body, bool from_schema) {
    const puna_expr named = puna_builder_rule(builder, name, 0);
    if (!named) return;
    puna_node *node = &builder->exprs.nodes[named];
    node->b = body;
    node->c = !from_schema; /* root ::= line root is a way to ask for endless text */
    builder->rules[node->a].defined = true;
    builder->rules[node->a].from_schema = from_schema;
}

/* ---- Tokens in text ---- */

static puna_tokens tokenize(puna_grammar_builder *builder, puna_str text) {
    puna_tokens tokens = {0};
    const puna_text source = {.text = text, .flags = PUNA_PARSE_SPECIAL};
    if (builder->tokenizer && puna_exprs_spend(&builder->exprs, 16 + 2 * text.length) &&
        puna_tokenizer_encode(builder->tokenizer, &source, &tokens, &builder->exprs.error) != PUNA_OK)
        tokens.count = 0;
    return tokens;
}

puna_token puna_builder_token(puna_grammar_builder *builder, puna_str text) {
    const puna_tokens tokens = tokenize(builder, text);
    const bool single =
        tokens.count == 1 && puna_str_equal(puna_tokenizer_piece(builder->tokenizer, *tokens.ids), text);
    const puna_token token = single ? *tokens.ids : -1;
    puna_free(tokens.ids);
    return token;
}

puna_symbol puna_builder_symbol(const puna_grammar_builder *builder, puna_token token) {
    return puna_token_symbol(token, puna_tokenizer_is_control(builder->tokenizer, token));
}

/* Gives the expression for the text so far and one more part of it. `token` is -1 if the part is not a control token.
 */
typedef puna_expr (*part_folder)(puna_grammar_builder *builder, puna_expr so_far, puna_str part, puna_token token);

static puna_expr fold_parts(puna_grammar_builder *builder, puna_str text, puna_expr so_far, part_folder fold) {
    const puna_tokens tokens = tokenize(builder, text);
    size_t done = 0;
    for (size_t i = 0; i < tokens.count; i++) {
        if (!puna_tokenizer_is_control(builder->tokenizer, tokens.ids[i])) continue;
        const puna_str spelling = puna_tokenizer_piece(builder->tokenizer, tokens.ids[i]);
        const size_t start = spelling.length ? puna_str_find(text, spelling, done) : SIZE_MAX;
        if (start == SIZE_MAX) continue; /* the token for unknown text */
        so_far = fold(builder, fold(builder, so_far, puna_str_part(text, done, start), -1), spelling, tokens.ids[i]);
        done = start + spelling.length;
    }
    puna_free(tokens.ids);
    return fold(builder, so_far, puna_str_part(text, done, text.length), -1);
}

static puna_expr append_part(puna_grammar_builder *builder, puna_expr so_far, puna_str part, puna_token token) {
    puna_exprs *x = &builder->exprs;
    const puna_expr whole = token < 0 ? PUNA_NOTHING : puna_expr_token(x, puna_builder_symbol(builder, token), false);
    return puna_expr_seq(x, so_far, puna_expr_alt(x, puna_expr_text(x, part), whole));
}

static puna_expr consume_part(puna_grammar_builder *builder, puna_expr so_far, puna_str part, puna_token token) {
    puna_exprs *x = &builder->exprs;
    const puna_expr whole = token < 0 ? PUNA_NOTHING : puna_expr_derive(x, so_far, puna_builder_symbol(builder, token));
    return puna_expr_alt(x, puna_expr_derive_text(x, so_far, part), whole);
}

puna_expr puna_builder_literal(puna_grammar_builder *builder, puna_str text) {
    return text.length ? fold_parts(builder, text, PUNA_EMPTY, append_part) : PUNA_EMPTY;
}

/* ---- Free text ---- */

static puna_expr any_marker(puna_grammar_builder *builder, const puna_str *markers, size_t count) {
    puna_exprs *x = &builder->exprs;
    const size_t start = x->n_stack;
    for (size_t i = 0; i < count; i++)
        puna_expr_push(x, markers[i].length ? puna_builder_literal(builder, markers[i])
                                            : puna_exprs_fail(x, PUNA_ERR_ARGUMENT, "a grammar's marker is empty"));
    return puna_expr_pop_alt(x, start);
}

static puna_expr text_without(puna_exprs *x, puna_expr markers) {
    return puna_expr_not(x, PUNA_SEQ(x, PUNA_ANYTHING, markers, PUNA_ANYTHING));
}

/* Ends in `last`, with none of the markers ending earlier. */
static puna_expr text_until(puna_exprs *x, puna_expr last, puna_expr markers) {
    const puna_expr goes_past = PUNA_SEQ(x, PUNA_ANYTHING, markers, puna_expr_not(x, PUNA_EMPTY));
    return puna_expr_both(x, puna_expr_seq(x, PUNA_ANYTHING, last), puna_expr_not(x, goes_past));
}

void puna_grammar_add_until(puna_grammar_builder *builder, const char *rule, const puna_str *markers, size_t count) {
    if (!builder) return;
    const puna_expr any = any_marker(builder, markers, count);
    puna_builder_define(builder, puna_str_of(rule), text_until(&builder->exprs, any, any), false);
}

puna_expr puna_builder_without(puna_grammar_builder *builder, const puna_str *markers, size_t count) {
    return text_without(&builder->exprs, any_marker(builder, markers, count));
}

void puna_grammar_add_without(puna_grammar_builder *builder, const char *rule, const puna_str *markers, size_t count) {
    if (builder) puna_builder_define(builder, puna_str_of(rule), puna_builder_without(builder, markers, count), false);
}

void puna_grammar_add_trigger(puna_grammar_builder *builder, puna_str trigger) {
    if (!builder) return;
    trigger.data = puna_arena_text(&builder->arena, trigger.data, trigger.length);
    if (trigger.data && PUNA_RESERVE(builder->triggers, builder->trigger_capacity, builder->n_triggers + 1))
        builder->triggers[builder->n_triggers++] = trigger;
    else
        (void)puna_exprs_fail_memory(&builder->exprs);
}

static puna_expr make_lazy(puna_grammar_builder *builder, puna_expr root) {
    puna_exprs *x = &builder->exprs;
    const puna_expr any = any_marker(builder, builder->triggers, builder->n_triggers);
    puna_expr lazy = text_without(x, any);
    for (size_t i = 0; i < builder->n_triggers; i++) {
        const puna_str trigger = builder->triggers[i];
        const puna_expr rest =
            puna_expr_alt(x, fold_parts(builder, trigger, root, consume_part),
                          consume_part(builder, root, trigger, puna_builder_token(builder, trigger)));
        if (!rest)
            return puna_exprs_fail(x, PUNA_ERR_FORMAT, "the grammar cannot start with its trigger '%.*s'",
                                   PUNA_STR_ARG(trigger));
        lazy =
            puna_expr_alt(x, lazy, puna_expr_seq(x, text_until(x, puna_builder_literal(builder, trigger), any), rest));
    }
    return lazy;
}

/* ---- Finished grammars ---- */

static puna_expr link_rules(puna_grammar_builder *builder) {
    puna_exprs *x = &builder->exprs;
    const int32_t root = puna_map_get(&builder->rule_names, puna_str_of("root"));
    if (!puna_exprs_ok(x) || root < 0 || !builder->rules[root].defined)
        return puna_exprs_fail(x, PUNA_ERR_FORMAT, "the grammar has no rule named 'root', where matching starts");
    for (const puna_rule *rule = builder->rules; rule < builder->rules + builder->n_rules; rule++)
        if (!rule->defined)
            return puna_exprs_fail(x, PUNA_ERR_FORMAT, "grammar, line %zu: rule '%.*s' is not defined", rule->line,
                                   PUNA_STR_ARG(rule->name));

    const puna_expr recursive = puna_exprs_settle(x);
    if (recursive)
        return puna_exprs_fail(x, PUNA_ERR_FORMAT,
                               "grammar: rule '%.*s' is left-recursive: it can reach itself before matching any text; "
                               "write the repetition with * or +",
                               PUNA_STR_ARG(builder->rules[x->nodes[recursive].a].name));
    for (const puna_rule *rule = builder->rules; rule < builder->rules + builder->n_rules; rule++)
        if (rule->from_schema && x->nodes[rule->node].dead)
            return puna_exprs_fail(x, PUNA_ERR_FORMAT, "JSON schema: no value can satisfy it");
    return builder->n_triggers ? make_lazy(builder, builder->rules[root].node) : builder->rules[root].node;
}

puna_status puna_grammar_finish(puna_grammar_builder *builder, puna_grammar **out, puna_error *err) {
    *out = NULL;
    if (!builder) return puna_fail_memory(err);
    puna_exprs *x = &builder->exprs;
    const puna_expr root = link_rules(builder);
    puna_exprs_collect(x, x->n_nodes, root); /* frees the derivatives */
    if (puna_exprs_ok(x) && !(*out = puna_malloc(1, sizeof **out))) (void)puna_exprs_fail_memory(x);
    const puna_status status = puna_exprs_status(x, err);
    if (*out)
        **out = (puna_grammar){*x, root};
    else
        puna_exprs_free(x);
    puna_map_free(&builder->rule_names);
    puna_free(builder->rules);
    puna_free(builder->triggers);
    puna_arena_free(&builder->arena);
    puna_free(builder);
    return status;
}

void puna_grammar_free(puna_grammar *grammar) {
    if (!grammar) return;
    puna_exprs_free(&grammar->exprs);
    puna_free(grammar);
}

puna_status puna_grammar_from_gbnf(puna_str gbnf, const puna_tokenizer *tokenizer, puna_grammar **out,
                                   puna_error *err) {
    puna_grammar_builder *builder = puna_grammar_begin(tokenizer, NULL);
    puna_grammar_add_gbnf(builder, gbnf);
    return puna_grammar_finish(builder, out, err);
}

puna_status puna_grammar_from_schema(const json_t *schema, const puna_reporter *reporter, puna_grammar **out,
                                     puna_error *err) {
    puna_grammar_builder *builder = puna_grammar_begin(NULL, reporter);
    puna_grammar_add_schema(builder, "root", (puna_schema_source){.schema = schema});
    return puna_grammar_finish(builder, out, err);
}

puna_status puna_grammar_accepts(const puna_grammar *grammar, puna_str text, bool *accepted, puna_error *err) {
    puna_exprs x;
    puna_expr rest = puna_exprs_copy(&x, &grammar->exprs) ? grammar->root : puna_exprs_fail_memory(&x);
    for (size_t i = 0, n_kept = x.n_nodes; i < text.length && rest; i++) {
        x.steps = 0;
        rest = puna_expr_derive(&x, rest, (uint8_t)text.data[i]);
        if (!puna_exprs_crowded(&x, n_kept)) continue;
        rest = puna_exprs_collect(&x, grammar->exprs.n_nodes, rest);
        n_kept = x.n_nodes;
    }
    *accepted = rest && x.nodes[rest].nullable;
    const puna_status status = puna_exprs_status(&x, err);
    puna_exprs_free(&x);
    return status;
}
