// What each command does. main.c names and describes them.
#pragma once

#include "capi/cli/options.h"

enum exit_status run_command(struct scope *scope, const struct options *options);
enum exit_status compare_command(struct scope *scope, const struct options *options);
enum exit_status dump_command(struct scope *scope, const struct options *options);
enum exit_status opt_command(struct scope *scope, const struct options *options);
enum exit_status grad_command(struct scope *scope, const struct options *options);
enum exit_status check_rules_command(struct scope *scope, const struct options *options);
enum exit_status cache_command(struct scope *scope, const struct options *options);
