#include "ir/text/link.h"

#include "ir/suggestion.h"

#include <string.h>

bool guard_place(struct context *context, void (*work)(void *data), void *data) {
    const char *place = context->place;
    bool done = !failed(context) && context_guard(context, work, data);
    context->place = place;
    return done;
}

void declare(struct linker *linker, const char *name) {
    *table_slot(linker->context, &linker->names, name, strlen(name)) = linker;
}

bool is_declared(const struct linker *linker, const char *name) {
    return table_find(&linker->names, name, strlen(name)) != NULL;
}

int parameter_for(const struct callee *callee, const char *keyword, int position) {
    if (!keyword)
        return position < callee->parameter_count ? position : -1;
    for (int i = 0; i < callee->parameter_count; i++)
        if (strcmp(callee->parameters[i].name, keyword) == 0)
            return i;
    return -1;
}

const char *signature_text(struct context *context, const struct callee *callee) {
    struct text text = {0};
    for (int i = 0; i < callee->parameter_count; i++)
        append(context, &text, "%s%s", i ? ", " : "", callee->parameters[i].name);
    return formatted(context, "%s(%s)", callee->name, text_string(&text));
}

// The first argument of `reduce` may name these reducers without quotes. The list is part of the
// format's version, as one more would capture a variable of that name.
static void link_reducer(struct expression *argument) {
    static const char *const reducers[] = {"add", "mul", "min", "max", "fma"};
    for (int i = 0; argument && i < COUNT_OF(reducers); i++)
        if (argument->kind == EXPRESSION_NAME && strcmp(argument->name, reducers[i]) == 0)
            argument->kind = EXPRESSION_TEXT;
}

const struct callee *callee_of(const struct linker *linker, const struct expression *call) {
    return (call->builtin ? builtin_callee : library_callee)(linker->library, call->name);
}

static _Noreturn void reject_keyword(struct context *context, const struct callee *callee,
                                     const struct expression *argument) {
    struct suggestion near = {argument->keyword};
    for (int i = 0; i < callee->parameter_count; i++)
        suggest(&near, callee->parameters[i].name);
    reject_at(context, FAILURE_INVALID, argument->position, "%s has no parameter `%s`%s",
              signature_text(context, callee), argument->keyword, suggestion_text(context, &near));
}

void link_callee(struct linker *linker, struct expression *call) {
    struct context *context = linker->context;
    const struct callee *callee = callee_of(linker, call);
    if (!callee)
        reject_at(context, FAILURE_INVALID, call->position, "%s",
                  unknown_op_text(context, linker->library, call->name));
    struct expression **ordered = NEW(context, struct expression *, callee->parameter_count);
    for (int i = 0; i < call->items.count; i++) {
        struct expression *argument = call->items.items[i];
        if (i > 0 && !argument->keyword && call->items.items[i - 1]->keyword)
            reject_at(context, FAILURE_INVALID, argument->position,
                      "an argument given by position cannot follow one given by name");
        int parameter = parameter_for(callee, argument->keyword, i);
        if (parameter < 0 && argument->keyword)
            reject_keyword(context, callee, argument);
        if (parameter < 0)
            reject_at(context, FAILURE_INVALID, argument->position, "too many arguments for %s",
                      signature_text(context, callee));
        if (ordered[parameter])
            reject_at(context, FAILURE_INVALID, argument->position, "`%s` is given twice",
                      callee->parameters[parameter].name);
        ordered[parameter] = argument;
    }
    if (callee->kind == CALLEE_PRIMITIVE && op_takes_op(callee->op))
        link_reducer(ordered[0]);
    linker->sees_users |=
        callee->kind == CALLEE_FUNCTION &&
        (strcmp(callee->name, "users") == 0 || strcmp(callee->name, "feeds_decision") == 0);
    call->callee = callee;
    call->items = (expression_list){ordered, callee->parameter_count, callee->parameter_count};
}

void reject_missing(struct linker *linker, const struct expression *call, int parameter) {
    reject_at(linker->context, FAILURE_INVALID, call->position, "%s needs its argument `%s`",
              signature_text(linker->context, call->callee),
              call->callee->parameters[parameter].name);
}

static void link_comprehension(struct linker *linker, struct expression *list) {
    link_expression(linker, list->items.items[1]);
    void **slot = table_slot(linker->context, &linker->names, list->name, strlen(list->name));
    void *outer = *slot;
    *slot = linker;
    link_expression(linker, list->items.items[0]);
    if (list->items.items[2])
        link_expression(linker, list->items.items[2]);
    *slot = outer;
}

void link_expression(struct linker *linker, struct expression *expression) {
    bool named = expression->kind == EXPRESSION_NAME || expression->kind == EXPRESSION_REGION;
    if (named && !linker->open && !is_declared(linker, expression->name)) {
        struct suggestion near = {expression->name};
        suggest_keys(&near, &linker->names);
        reject_at(linker->context, FAILURE_INVALID, expression->position, "unknown name `%s`%s",
                  expression->name, suggestion_text(linker->context, &near));
    }
    if (expression->kind == EXPRESSION_COMPREHENSION) {
        link_comprehension(linker, expression);
        return;
    }
    expression->library = linker->library;
    if (expression->kind == EXPRESSION_CALL)
        link_callee(linker, expression);
    for (int i = 0; i < expression->items.count; i++) {
        if (expression->items.items[i])
            link_expression(linker, expression->items.items[i]);
        else if (!expression->callee->parameters[i].fallback)
            reject_missing(linker, expression, i);
    }
}

void link_type(struct linker *linker, const struct type_syntax *type) {
    link_expression(linker, type->shape);
    if (type->strides)
        link_expression(linker, type->strides);
}

void link_statement(struct linker *linker, const struct syntax_statement *statement,
                    bool may_return) {
    if (statement->kind == SYNTAX_RETURN && !may_return)
        reject_at(linker->context, FAILURE_INVALID, statement->position,
                  "`return` belongs in a definition");
    link_expression(linker, statement->value);
    for (int i = 0; i < statement->message.count; i++)
        link_expression(linker, statement->message.items[i]);
    for (int i = 0; i < statement->names.count && !linker->open; i++)
        declare(linker, statement->names.items[i]);
    for (int i = 0; i < statement->then.count; i++)
        link_statement(linker, &statement->then.items[i], may_return);
    for (int i = 0; i < statement->otherwise.count; i++)
        link_statement(linker, &statement->otherwise.items[i], may_return);
}

void link_samples(struct linker *linker, sample_list samples) {
    linker->open = true;
    for (int i = 0; i < samples.count; i++) {
        for (int j = 0; j < samples.items[i].items.count; j++) {
            const struct sample_item *item = &samples.items[i].items.items[j];
            if (item->type)
                link_type(linker, item->type);
            else
                link_expression(linker, item->value);
        }
    }
}

static bool always_returns(syntax_block body) {
    if (body.count == 0)
        return false;
    const struct syntax_statement *last = &body.items[body.count - 1];
    return last->kind == SYNTAX_RETURN ||
           (always_returns(last->then) && always_returns(last->otherwise));
}

void link_definition(struct context *context, const struct library *library,
                     const struct definition *definition) {
    struct linker linker = {.context = context, .library = library};
    const struct callee *callee = &definition->callee;
    // Defaults see no names, so that a printed call can leave them out.
    for (int i = 0; i < callee->parameter_count; i++)
        if (callee->parameters[i].fallback)
            link_expression(&linker, (struct expression *)callee->parameters[i].fallback);
    for (int i = 0; i < callee->parameter_count; i++)
        declare(&linker, callee->parameters[i].name);
    for (int i = 0; i < definition->body.count; i++)
        link_statement(&linker, &definition->body.items[i], true);
    if (!always_returns(definition->body))
        reject_at(context, FAILURE_INVALID, definition->position,
                  "`%s` can end without a result; expected a final `return`", callee->name);
}

void link_gradient(struct context *context, const struct library *library,
                   struct gradient *gradient) {
    struct linker linker = {.context = context, .library = library};
    struct expression *call = gradient->call;
    if (call->kind == EXPRESSION_CALL)
        link_callee(&linker, call);
    if (call->kind != EXPRESSION_CALL || !callee_gives_node(call->callee))
        reject_at(context, FAILURE_INVALID, call->position,
                  "expected a call of a primitive, or of a definition that is not inline");
    for (int i = 0; i < call->items.count; i++) {
        struct expression *argument = call->items.items[i];
        if (!argument && !call->callee->parameters[i].fallback)
            reject_missing(&linker, call, i);
        else if (argument && argument->kind != EXPRESSION_NAME)
            link_expression(&linker, argument);
        else if (argument && strcmp(argument->name, "_") != 0 &&
                 is_declared(&linker, argument->name))
            reject_at(context, FAILURE_INVALID, argument->position, "`%s` names two arguments",
                      argument->name);
        else if (argument)
            declare(&linker, argument->name);
    }
    declare(&linker, gradient->result);
    declare(&linker, formatted(context, "d%s", gradient->result));
    for (int i = 0; i < gradient->body.count; i++)
        link_statement(&linker, &gradient->body.items[i], false);
    bool gives_any = false;
    for (int i = 0; i < call->items.count; i++)
        if (call->items.items[i] && call->items.items[i]->kind == EXPRESSION_NAME)
            gives_any |=
                is_declared(&linker, formatted(context, "d%s", call->items.items[i]->name));
    if (!gives_any)
        reject_at(context, FAILURE_INVALID, gradient->position,
                  "this gives no gradient; expected a binding such as `dx = ...` for an argument "
                  "`x`, or `dx = none`");
    link_samples(&linker, gradient->samples);
}
