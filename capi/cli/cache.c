#include "capi/cli/commands.h"
#include "capi/cli/json.h"
#include "capi/cli/load.h"
#include "capi/cli/report.h"

#include <inttypes.h>
#include <string.h>

static const char *list_entries(struct scope *scope, jit_cache *cache) {
    char *text = NULL;
    require(jit_cache_list(cache, &text));
    return scope_text(scope, text);
}

// `list` is NULL, or has a line for each entry.
static json_t *cache_json(struct scope *scope, const jit_cache_info *info, const char *list) {
    json_t *report = json_object();
    set_json(report, "directory", text_json(info->directory));
    set_json(report, "entries", json_integer((json_int_t)info->disk_entries));
    set_json(report, "bytes", json_integer((json_int_t)info->disk_bytes));
    if (!list)
        return report;
    json_t *lines = json_array();
    for (char *rest = scope_format(scope, "%s", list); rest && *rest;)
        append_json(lines, text_json(strsep(&rest, "\n")));
    set_json(report, "list", lines);
    return report;
}

enum exit_status cache_command(struct scope *scope, const struct options *options) {
    const char *action = options->operands.items[0];
    bool list = strcmp(action, "list") == 0, clear = strcmp(action, "clear") == 0;
    if (!list && !clear && strcmp(action, "size") != 0)
        stop(EXIT_BAD_USAGE, "cache expects list, size or clear, not '%s'", action);

    jit_cache *cache = open_cache(scope, options);
    jit_cache_info info = {.size = sizeof info};
    require(jit_cache_query(cache, &info));
    if (clear)
        require(jit_cache_clear(cache));

    if (options->json)
        print_json(cache_json(scope, &info, list ? list_entries(scope, cache) : NULL));
    else if (list)
        fputs(list_entries(scope, cache), stdout);
    else
        printf("%s%" PRIu64 " %s (%s) %s %s\n", clear ? "Removed " : "", info.disk_entries,
               info.disk_entries == 1 ? "entry" : "entries",
               size_text(scope, (double)info.disk_bytes), clear ? "from" : "in",
               info.directory ? info.directory : "no folder");
    return EXIT_DONE;
}
