// Resolving the names in syntax trees, and checking them. An error abandons the work.
#pragma once

#include "ir/text/lexer.h"

struct linker {
    struct context *context;
    const struct library *library;
    struct table names; // that are bound so far
    bool open;          // any name will do, as it is looked up when it is evaluated
    bool sees_users;    // is set by a call of users() or feeds_decision()
};

// context_guard(), after which the context's place is what it was.
bool guard_place(struct context *context, void (*work)(void *data), void *data);

// Any added definition may hide a built-in one. With `may_hide`, it may hide an added one of the
// library's parents too.
void library_add_definition(struct context *context, struct library *library,
                            struct definition *definition, bool may_hide);
void library_add_rule(struct context *context, struct library *library, struct rule *rule);

void declare(struct linker *linker, const char *name);
bool is_declared(const struct linker *linker, const char *name);

// The parameter that an argument is for, given its keyword or else its position; or -1.
int parameter_for(const struct callee *callee, const char *keyword, int position);
// Such as "softmax(x, axis)".
const char *signature_text(struct context *context, const struct callee *callee);

// The message for a name that no callee of `library` has.
const char *unknown_op_text(struct context *context, const struct library *library,
                            const char *name);
// What a call names, or NULL.
const struct callee *callee_of(const struct linker *linker, const struct expression *call);
// Finds a call's callee and puts its arguments in the parameters' order, without linking those.
void link_callee(struct linker *linker, struct expression *call);
_Noreturn void reject_missing(struct linker *linker, const struct expression *call, int parameter);
void link_expression(struct linker *linker, struct expression *expression);
void link_type(struct linker *linker, const struct type_syntax *type);
void link_statement(struct linker *linker, const struct syntax_statement *statement,
                    bool may_return);
void link_samples(struct linker *linker, sample_list samples);
void link_definition(struct context *context, const struct library *library,
                     const struct definition *definition);
void link_gradient(struct context *context, const struct library *library,
                   struct gradient *gradient);
void link_rule(struct context *context, const struct library *library, struct rule *rule);

// Rejects a rule or gradient that an earlier one of the library leaves nothing to match.
void reject_shadowed(struct context *context, const struct library *library);
