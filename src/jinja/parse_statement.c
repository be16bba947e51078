/* Statements. Each parser starts after its keyword, and stops before the last `%}`. */
#include <string.h>

#include "jinja/parser.h"

static j_stmt *parse_statements(j_parser *p);

static j_stmt *statement(j_parser *p, j_stmt_kind kind) {
    return J_NEW(p->vm, j_stmt, .kind = kind, .at = p->token.at);
}

static void close_tag(j_parser *p, const char *closer) {
    if (p->token.kind != J_TOKEN_CLOSE) puna_j_unexpected(p, closer);
    puna_j_advance(p);
}

/* From the end of one tag to the keyword of the tag that ends or divides the block. */
static j_stmt *parse_body(j_parser *p) {
    puna_j_accept(p, ":");
    close_tag(p, "'%}'");
    j_enter(p->vm);
    j_stmt *body = parse_statements(p);
    j_leave(p->vm);
    return body;
}

static j_stmt *parse_block(j_parser *p, const char *end) {
    j_stmt *body = parse_body(p);
    puna_j_expect(p, end);
    return body;
}

static j_expr *parse_target(j_parser *p) {
    if (puna_j_accept(p, "(")) {
        j_enter(p->vm);
        j_expr *targets = puna_j_parse_tuple(p, parse_target);
        j_leave(p->vm);
        puna_j_expect(p, ")");
        return targets;
    }
    j_expr *name = puna_j_parse_name(p);
    if (!puna_j_accept(p, ".")) return name;
    j_expr *member = puna_j_node(p, J_EXPR_ATTRIBUTE, name);
    member->constant = puna_j_parse_name(p)->constant;
    return member;
}

static void parse_if(j_parser *p, j_stmt *s) {
    for (;;) {
        s->condition = puna_j_parse_tuple(p, puna_j_parse_expression);
        s->body = parse_body(p);
        if (!puna_j_accept(p, "elif")) break;
        s->otherwise = statement(p, J_STMT_IF);
        s = s->otherwise;
    }
    if (puna_j_accept(p, "else")) s->otherwise = parse_body(p);
    puna_j_expect(p, "endif");
}

static void parse_for(j_parser *p, j_stmt *s) {
    s->target = puna_j_parse_tuple(p, parse_target);
    puna_j_expect(p, "in");
    s->value = puna_j_parse_tuple(p, puna_j_parse_or);
    if (puna_j_accept(p, "if")) s->condition = puna_j_parse_expression(p);
    s->recursive = puna_j_accept(p, "recursive");

    const bool in_loop = p->in_loop;
    p->in_loop = true;
    s->body = parse_body(p);
    p->in_loop = in_loop && !s->recursive;
    if (puna_j_accept(p, "else")) s->otherwise = parse_body(p);
    p->in_loop = in_loop;
    puna_j_expect(p, "endfor");
}

static void parse_jump(j_parser *p, j_stmt *s) {
    if (!p->in_loop) j_syntax_error(p, s->at, "'%s' is outside a loop", s->kind == J_STMT_BREAK ? "break" : "continue");
}

/* A block's text, after its filters. */
static j_expr *parse_capture(j_parser *p, bool starts_with_filter, const char *end) {
    j_expr *capture = puna_j_node(p, J_EXPR_CAPTURE, NULL);
    j_expr *result = starts_with_filter ? puna_j_parse_filter(p, capture) : capture;
    while (puna_j_accept(p, "|")) result = puna_j_parse_filter(p, result);
    capture->body = parse_block(p, end);
    return result;
}

static void parse_set(j_parser *p, j_stmt *s) {
    s->target = puna_j_parse_tuple(p, parse_target);
    s->value =
        puna_j_accept(p, "=") ? puna_j_parse_tuple(p, puna_j_parse_expression) : parse_capture(p, false, "endset");
}

static void parse_filter_block(j_parser *p, j_stmt *s) { s->value = parse_capture(p, true, "endfilter"); }

static void parse_print(j_parser *p, j_stmt *s) {
    s->value = puna_j_parse_expression(p);
    s->may_escape = true;
}

static j_expr *parse_parameter(j_parser *p) {
    j_expr *name = puna_j_parse_name(p);
    if (puna_j_accept(p, "=")) name->operand = puna_j_parse_expression(p);
    return name;
}

static j_expr *parse_signature(j_parser *p, j_value name) {
    j_expr *macro = puna_j_node(p, J_EXPR_MACRO, NULL);
    macro->constant = name;
    if (puna_j_accept(p, "(")) macro->items = puna_j_parse_items(p, parse_parameter, ")");
    return macro;
}

static void parse_macro_body(j_parser *p, j_expr *macro, const char *end) {
    const unsigned uses = p->uses;
    const bool in_loop = p->in_loop;
    p->uses = 0;
    p->in_loop = false;
    macro->body = parse_block(p, end);
    macro->uses = p->uses;
    p->uses |= uses;
    p->in_loop = in_loop;
}

static void parse_macro(j_parser *p, j_stmt *s) {
    s->target = puna_j_parse_name(p);
    if (!puna_j_sees(p, "(")) puna_j_unexpected(p, "'('");
    s->value = parse_signature(p, s->target->constant);
    parse_macro_body(p, s->value, "endmacro");
}

static void parse_call_block(j_parser *p, j_stmt *s) {
    j_expr *caller = puna_j_node(p, J_EXPR_KEYWORD, parse_signature(p, j_word("caller")));
    caller->constant = j_word("caller");
    s->value = puna_j_parse_expression(p);
    if (s->value->kind != J_EXPR_CALL) j_syntax_error(p, s->at, "'call' needs a call, such as name(arguments)");
    caller->next = s->value->items;
    s->value->items = caller;
    parse_macro_body(p, caller->subject, "endcall");
}

/* `with a = 1, b = 2` assigns as `a, b = 1, 2` does. */
static void parse_with(j_parser *p, j_stmt *s) {
    s->target = puna_j_node(p, J_EXPR_TUPLE, NULL);
    s->value = puna_j_node(p, J_EXPR_TUPLE, NULL);
    j_expr **target = &s->target->items, **value = &s->value->items;
    for (; p->token.kind != J_TOKEN_CLOSE; target = &(*target)->next, value = &(*value)->next) {
        if (target != &s->target->items) puna_j_expect(p, ",");
        *target = puna_j_parse_tuple(p, parse_target);
        puna_j_expect(p, "=");
        *value = puna_j_parse_expression(p);
    }
    s->body = parse_block(p, "endwith");
}

/* It marks the assistant's text for training. */
static void parse_generation(j_parser *p, j_stmt *s) { s->body = parse_block(p, "endgeneration"); }

/* With no inheritance, a block is only its body. */
static void parse_named_block(j_parser *p, j_stmt *s) {
    const int32_t name = puna_j_parse_name(p)->symbol;
    puna_j_accept(p, "scoped");
    s->body = parse_block(p, "endblock");
    if (p->token.kind == J_TOKEN_NAME && puna_j_symbol(p, p->token.spelling) == name) puna_j_advance(p);
}

static void parse_autoescape(j_parser *p, j_stmt *s) {
    s->condition = puna_j_parse_expression(p);
    s->body = parse_block(p, "endautoescape");
}

static j_stmt *parse_statement(j_parser *p) {
    static const struct {
        const char *keyword;
        j_stmt_kind kind;
        void (*parse)(j_parser *p, j_stmt *s);
    } statements[] = {
        {"if", J_STMT_IF, parse_if},
        {"for", J_STMT_FOR, parse_for},
        {"break", J_STMT_BREAK, parse_jump},
        {"continue", J_STMT_CONTINUE, parse_jump},
        {"set", J_STMT_SET, parse_set},
        {"macro", J_STMT_SET, parse_macro},
        {"call", J_STMT_OUTPUT, parse_call_block},
        {"filter", J_STMT_OUTPUT, parse_filter_block},
        {"print", J_STMT_OUTPUT, parse_print},
        {"with", J_STMT_SCOPE, parse_with},
        {"generation", J_STMT_SCOPE, parse_generation},
        {"block", J_STMT_SCOPE, parse_named_block},
        {"autoescape", J_STMT_AUTOESCAPE, parse_autoescape},
    };
    for (size_t i = 0; i < PUNA_COUNT(statements); i++) {
        if (!puna_j_sees(p, statements[i].keyword)) continue;
        j_stmt *s = statement(p, statements[i].kind);
        puna_j_advance(p);
        statements[i].parse(p, s);
        close_tag(p, "'%}'");
        return s;
    }
    if (puna_j_sees(p, "include") || puna_j_sees(p, "import") || puna_j_sees(p, "from") || puna_j_sees(p, "extends"))
        j_syntax_error(p, p->token.at, "a chat template cannot load another file");
    puna_j_unexpected(p, "a statement");
}

static bool ends_block(const j_parser *p) {
    return puna_j_sees(p, "else") || puna_j_sees(p, "elif") ||
           (p->token.kind == J_TOKEN_NAME && puna_str_starts(p->token.spelling, "end"));
}

static j_stmt *parse_text(j_parser *p, const j_token *text) {
    j_expr *value = J_NEW(p->vm, j_expr, .kind = J_EXPR_CONSTANT, .at = text->at, .constant = text->value);
    return J_NEW(p->vm, j_stmt, .kind = J_STMT_OUTPUT, .at = text->at, .value = value);
}

static j_stmt *parse_output(j_parser *p) {
    j_stmt *s = statement(p, J_STMT_OUTPUT);
    s->value = puna_j_parse_tuple(p, puna_j_parse_expression);
    s->may_escape = true;
    close_tag(p, "'}}'");
    return s;
}

static j_stmt *parse_statements(j_parser *p) {
    j_stmt *first = NULL, **tail = &first;
    while (p->token.kind != J_TOKEN_END) {
        const j_token token = puna_j_advance(p);
        if (token.kind == J_TOKEN_OPEN_STATEMENT) {
            if (ends_block(p)) break;
            *tail = parse_statement(p);
        } else if (token.kind == J_TOKEN_OPEN_OUTPUT) {
            *tail = parse_output(p);
        } else if (token.value.text.length > 0) {
            *tail = parse_text(p, &token);
        }
        if (*tail) tail = &(*tail)->next;
    }
    return first;
}

void puna_j_parse(j_vm *vm, puna_jinja *jinja) {
    static const char *const special[J_SPECIAL_SYMBOLS] = {"loop", "caller", "varargs", "kwargs"};
    j_parser p = {.vm = vm, .lexer = {.vm = vm}, .symbols = &jinja->symbols};
    for (size_t i = 0; i < J_SPECIAL_SYMBOLS; i++) puna_j_symbol(&p, puna_str_of(special[i]));
    p.ahead = puna_j_lex(&p.lexer);
    puna_j_advance(&p);
    jinja->body = parse_statements(&p);
    if (p.token.kind != J_TOKEN_END)
        j_syntax_error(&p, p.token.at, "'%.*s' belongs to no open block", PUNA_STR_ARG(p.token.spelling));
}
