#include "capi/cli/commands.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define ABOUT_GRAPH                                                                                \
    "GRAPH is graph text or oneDNN Graph JSON, in a file or a pipe; '-' is standard input."

static const struct command commands[] = {
    {"run", COMMAND_RUN, "GRAPH", 1, 1, "Compile a graph, run it and time it", ABOUT_GRAPH,
     run_command},
    {"compare", COMMAND_COMPARE, "GRAPH [BASELINE]", 1, 2,
     "Run two versions of a graph in turns, and compare values, time and memory",
     "The baseline is the second graph, lacks what --without names, or has --baseline-plan.\n"
     "With none of those, it lacks all that --rules and --plugin add.\n" ABOUT_GRAPH,
     compare_command},
    {"dump", COMMAND_DUMP, "GRAPH", 1, 1, "Show a stage of compiling, from the graph to assembly",
     ABOUT_GRAPH, dump_command},
    {"opt", COMMAND_OPT, "GRAPH", 1, 1, "Run the rewrite passes and print the graph", ABOUT_GRAPH,
     opt_command},
    {"grad", COMMAND_GRAD, "GRAPH", 1, 1, "Differentiate a graph",
     "Gives one joint graph, or with --forward and --backward a pair. X's gradient is "
     "d_X.\n" ABOUT_GRAPH,
     grad_command},
    {"check-rules", COMMAND_CHECK_RULES, "[FILE...]", 0, INT_MAX,
     "Look for counterexamples to rewrite rules and gradients",
     "With no file, checks the built-in ones.", check_rules_command},
    {"cache", COMMAND_CACHE, "list|size|clear", 1, 1, "List, measure or clear the disk cache",
     "Clearing is safe while other processes use the cache.", cache_command},
};

static void print_overview(FILE *stream) {
    fputs("Usage: gradfuse COMMAND [ARGUMENTS]\n\n"
          "A JIT tensor compiler for CPUs.\n\nCommands:\n",
          stream);
    for (int i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-13s%s\n", commands[i].name, commands[i].summary);
    fputs("\n'gradfuse COMMAND --help' lists a command's options, and 'gradfuse --version' gives "
          "the version.\nExit status: 0 done, 1 bad input or a failed check, 2 bad usage.\n",
          stream);
}

static void print_version(void) {
    printf("gradfuse %s\n", jit_version());
    jit_host_info host = {.size = sizeof host};
    require(jit_host_query(&host));
    printf("LLVM: %s\ntarget: %s\nthreads: %d\n", host.llvm_version, host.target,
           (int)host.threads);
}

static const struct command *find_command(const char *name) {
    for (int i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
    }
    stop(EXIT_BAD_USAGE, "there is no command '%s'; see 'gradfuse --help'", name);
}

static enum exit_status dispatch(struct scope *scope, int count, char **arguments) {
    if (count == 0) {
        print_overview(stderr);
        return EXIT_BAD_USAGE;
    }
    const char *name = arguments[0];
    if (strcmp(name, "--version") == 0) {
        print_version();
        return EXIT_DONE;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        if (count > 1)
            print_command_help(find_command(arguments[1]));
        else
            print_overview(stdout);
        return EXIT_DONE;
    }
    const struct command *command = find_command(name);
    struct options options = parse_options(scope, command, count - 1, arguments + 1);
    if (!options.help)
        return command->run(scope, &options);
    print_command_help(command);
    return EXIT_DONE;
}

int main(int count, char **arguments) {
    // A limit on file size then fails a write, which is reported, instead of ending the process.
    signal(SIGXFSZ, SIG_IGN);
    struct scope scope = {0};
    enum exit_status status = dispatch(&scope, count - 1, arguments + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        stop(EXIT_BAD_INPUT, "cannot write to standard output: %s", strerror(errno));
    scope_release(&scope);
    return (int)status;
}
