#include "jit/compile.h"

#include "codegen/emit.h"
#include "jit/compile/assemble.h"
#include "jit/host/float_mode.h"
#include "jit/host/memory.h"
#include "jit/host/process.h"
#include "jit/host/threads.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A kernel that no cache has.
struct miss {
    const struct step *step;
    int kernel;
    struct key key;
};

// A codegen unit of such a kernel. Each has a context of its own, so that threads can emit at once.
struct emission {
    struct context context;
    const struct target *target;
    const struct miss *miss;
    struct codegen_unit unit;
    const char *symbol;
    struct text object;
};

struct compilation {
    struct context context;
    const struct compile_job *job;
    double clock;
    struct target target;
    const char *machine;
    struct kernel_set kernel_set;

    // For each distinct kernel.
    struct bytes *keys, *archives;
    const struct code **reused; // held until the result holds them too

    LIST(struct miss) misses;
    LIST(struct emission) emissions;

    struct compiled *result;
};

struct compiled *compiled_retain(struct compiled *compiled) {
    compiled->references++;
    return compiled;
}

void compiled_release(struct compiled *compiled) {
    if (!compiled || !was_last_reference(&compiled->references))
        return;
    loader_release(compiled->loader, compiled->codes, compiled->executable.kernels.count);
    snapshot_release(compiled->snapshot);
    heap_free(compiled);
}

// One block holds the struct, the executable, the two arrays and the request, in that order.
static struct compiled *compiled_create(struct context *context, const struct compile_job *job,
                                        struct bytes block, size_t kernel_count) {
    size_t head = (sizeof(struct compiled) + HEAP_ALIGNMENT - 1) & -(size_t)HEAP_ALIGNMENT;
    size_t request_size = strlen(job->request) + 1;
    struct compiled *compiled =
        heap_zeroed(context, head + block.size + 2 * kernel_count * sizeof(void *) + request_size);
    char *copy = memcpy((char *)compiled + head, block.data, block.size);
    executable_read((struct bytes){copy, block.size}, &compiled->executable);
    compiled->references = 1;
    compiled->snapshot = snapshot_retain(job->snapshot);
    compiled->loader = job->loader;
    compiled->codes = (const struct code **)(copy + block.size);
    compiled->entries = (kernel_entry *)(compiled->codes + kernel_count);
    compiled->request =
        memcpy((void *)(compiled->entries + kernel_count), job->request, request_size);
    return compiled;
}

static bool load(struct compilation *compilation, struct bytes block) {
    struct context *context = &compilation->context;
    const struct canonical_form *form = &compilation->job->snapshot->form;
    struct executable executable;
    if (!executable_read(block, &executable) || executable.input_count != form->inputs.count ||
        executable.output_count != form->outputs.count ||
        executable.symbol_count != form->symbols.count)
        return fail(context, FAILURE_INTERNAL, "the executable is malformed");
    struct compiled *result = compilation->result =
        compiled_create(context, compilation->job, block, (size_t)executable.kernels.count);
    for (int64_t i = 0; i < executable.kernels.count; i++) {
        const struct executable_kernel *kernel = &executable.kernels.items[i];
        result->codes[i] =
            loader_obtain(context, result->loader, executable_bytes(&executable, kernel->key),
                          executable_bytes(&executable, kernel->archive));
        if (!result->codes[i])
            return false;
        result->entries[i] = (kernel_entry)result->codes[i]->entry; // NOLINT(*-no-int-to-ptr)
    }
    return true;
}

static bool load_from_disk(struct compilation *compilation, const struct key *key) {
    struct context *context = &compilation->context;
    const struct compile_job *job = compilation->job;
    struct bytes block = disk_find(context, job->disk, ENTRY_PROGRAM, key, &job->settings->logger);
    lap(&compilation->clock, &job->outcome->lookup_ms);
    if (!block.data || failed(context))
        return false;
    bool loaded = load(compilation, block);
    lap(&compilation->clock, &job->outcome->load_ms);
    if (!loaded && context->failure == FAILURE_INTERNAL) {
        log_message(&job->settings->logger, LOG_WARNING, "ignoring a cache entry in %s: %s",
                    job->disk->folder, context->message);
        context_recover(context);
        compiled_release(compilation->result);
        compilation->result = NULL;
    }
    return loaded;
}

static void explain_miss(struct compilation *compilation, const struct key *key) {
    const struct compile_job *job = compilation->job;
    if (!log_wants(&job->settings->logger, LOG_INFO))
        return;
    const char *differences = job->memory_near_miss;
    if (!differences)
        differences = disk_near_miss(&compilation->context, job->disk, key);
    if (differences)
        log_message(&job->settings->logger, LOG_INFO,
                    "cache miss: the graph is cached, but with other %s", differences);
    else
        log_message(&job->settings->logger, LOG_INFO,
                    "cache miss: no program %s has this graph's ops, types, shapes and strides",
                    job->disk->folder ? "in memory or on disk" : "in memory");
}

// Looks in memory and then on disk, and otherwise queues the kernel to be emitted.
static void find_kernel(struct compilation *compilation, int i) {
    struct context *context = &compilation->context;
    const struct compile_job *job = compilation->job;
    const struct kernel_set *kernel_set = &compilation->kernel_set;
    struct bytes text = string_bytes(kernel_set->texts.items[i]);
    struct key key = {compilation->machine, text, digest_of(text)};
    compilation->keys[i] = string_bytes(formatted(context, "%s%s", key.circumstances, text.data));
    compilation->reused[i] =
        loader_obtain(context, job->loader, compilation->keys[i], (struct bytes){0});
    compilation->archives[i] = compilation->reused[i] ? compilation->reused[i]->archive
                                                      : disk_find(context, job->disk, ENTRY_KERNEL,
                                                                  &key, &job->settings->logger);
    if (!compilation->archives[i].data)
        PUSH(context, compilation->misses,
             (struct miss){&kernel_set->schedule->steps.items[kernel_set->first_steps.items[i]], i,
                           key});
}

static void emit(void *data) {
    struct emission *emission = data;
    emit_kernel(&emission->context, emission->target, emission->miss->step->kernel,
                emission->symbol, emission->unit, EMIT_OBJECT, &emission->object);
}

static void emit_one(int index, void *emissions) {
    struct emission *emission = (struct emission *)emissions + index;
    process_use_library(&emission->context, emit, emission);
}

// The largest go first, so that no thread is left with one at the end.
static int compare_misses(const void *left, const void *right) {
    const struct miss *a = left, *b = right;
    if (a->key.subject.size != b->key.subject.size)
        return a->key.subject.size > b->key.subject.size ? -1 : 1;
    return a->kernel - b->kernel;
}

// A kernel gets a unit for each thread's share of the work that it is, as judged by its text.
static void list_emissions(struct compilation *compilation) {
    struct context *context = &compilation->context;
    struct miss *misses = compilation->misses.items;
    qsort(misses, (size_t)compilation->misses.count, sizeof *misses, compare_misses);
    double share = 0, threads = threads_allowed();
    for (int i = 0; i < compilation->misses.count; i++)
        share += (double)misses[i].key.subject.size / threads;
    for (int i = 0; i < compilation->misses.count; i++) {
        double wanted = round((double)misses[i].key.subject.size / share);
        int count = (int)fmax(fmin(wanted, emit_unit_limit(context, misses[i].step->kernel)), 1);
        const char *symbol = loader_symbol(context, compilation->keys[misses[i].kernel]);
        for (int index = 0; index < count; index++)
            PUSH(context, compilation->emissions,
                 (struct emission){.target = &compilation->target,
                                   .miss = &misses[i],
                                   .unit = {index, count},
                                   .symbol = symbol});
    }
}

static void emit_misses(struct compilation *compilation) {
    struct context *context = &compilation->context;
    list_emissions(compilation);
    struct emission *emissions = compilation->emissions.items;
    int count = compilation->emissions.count;
    threads_share(count, emit_one, emissions);
    struct text *archives = NEW(context, struct text, compilation->kernel_set.texts.count);
    for (int i = 0; i < count && inherit_error(context, &emissions[i].context); i++) {
        int kernel = emissions[i].miss->kernel;
        struct text object = emissions[i].object, *archive = &archives[kernel];
        loader_archive(context, archive, (struct bytes){object.bytes, object.length});
        compilation->archives[kernel] = (struct bytes){archive->bytes, archive->length};
    }
}

static bool obtain_archives(struct compilation *compilation) {
    struct context *context = &compilation->context;
    int count = compilation->kernel_set.texts.count;
    compilation->keys = NEW(context, struct bytes, count);
    compilation->archives = NEW(context, struct bytes, count);
    compilation->reused = NEW(context, const struct code *, count);
    for (int i = 0; i < count && !failed(context); i++)
        find_kernel(compilation, i);
    int missing = compilation->misses.count;
    if (missing > 0 && !failed(context))
        emit_misses(compilation);
    compilation->job->outcome->kernels_compiled = missing;
    compilation->job->outcome->kernels_reused =
        compilation->kernel_set.schedule->steps.count - missing;
    return !failed(context);
}

static const char *program_label(struct compilation *compilation) {
    const struct schedule *schedule = compilation->kernel_set.schedule;
    struct text label = {0};
    append(&compilation->context, &label, "%s, %d kernel%s", compilation->target.name,
           schedule->steps.count, schedule->steps.count == 1 ? "" : "s");
    for (int i = 0; i < schedule->steps.count && i < 6; i++)
        append(&compilation->context, &label, "%s %s", i ? "," : ":",
               i < 5 ? schedule->steps.items[i].name : "...");
    return label.bytes;
}

static void store(struct compilation *compilation, const struct key *key, struct bytes block) {
    struct context *context = &compilation->context;
    const struct compile_job *job = compilation->job;
    uint64_t stored = block.size + key->subject.size;
    for (int i = 0; i < compilation->misses.count; i++) {
        const struct miss *miss = &compilation->misses.items[i];
        struct entry entry = {
            formatted(context, "%s: %s", compilation->target.name, miss->step->name), miss->key,
            compilation->archives[miss->kernel]};
        disk_store(context, job->disk, ENTRY_KERNEL, &entry, &job->settings->logger);
        stored += entry.value.size + compilation->keys[miss->kernel].size;
    }
    disk_store(context, job->disk, ENTRY_PROGRAM,
               &(struct entry){program_label(compilation), *key, block}, &job->settings->logger);
    disk_trim(context, job->disk, stored);
}

static void compile_afresh(struct compilation *compilation, const struct key *key) {
    struct context *context = &compilation->context;
    const struct compile_job *job = compilation->job;
    struct kernel_set *kernel_set = &compilation->kernel_set;
    struct planning planning = {0};
    if (!planning_rewrite(context, job->snapshot->graph, job->settings, &planning))
        return;
    lap(&compilation->clock, &job->outcome->rewrite_ms);
    if (!planning_group(&planning) ||
        !kernel_set_create(planning.plan, &compilation->target, job->settings, kernel_set))
        return;
    lap(&compilation->clock, &job->outcome->schedule_ms);
    if (!obtain_archives(compilation))
        return;
    lap(&compilation->clock, &job->outcome->emit_ms);
    struct bytes block = assemble_executable(context, &planning, kernel_set, &job->snapshot->form,
                                             job->snapshot->graph->symbols.count, compilation->keys,
                                             compilation->archives);
    if (load(compilation, block) && job->disk->folder)
        store(compilation, key, block);
    lap(&compilation->clock, &job->outcome->load_ms);
}

static void compile_guarded(void *data) {
    struct compilation *compilation = data;
    struct context *context = &compilation->context;
    const struct compile_job *job = compilation->job;
    if (!choose_target(context, job->settings->target, true, &compilation->target))
        return;
    compilation->machine = machine_lines(context, &compilation->target);
    struct key key = {formatted(context, "%s%s", job->request, compilation->machine),
                      job->snapshot->form.bytes, job->snapshot->form.digest};
    job->outcome->origin = load_from_disk(compilation, &key) ? ORIGIN_DISK : ORIGIN_MISS;
    if (job->outcome->origin == ORIGIN_DISK || failed(context))
        return;
    explain_miss(compilation, &key);
    lap(&compilation->clock, &job->outcome->lookup_ms);
    compile_afresh(compilation, &key);
}

static struct compiled *compile_for_host(struct context *context, const struct compile_job *job) {
    struct compilation compilation = {.job = job, .clock = process_milliseconds()};
    uint64_t hosts_mode = float_mode();
    float_mode_set(FLOAT_MODE_PLAIN);
    bool done = work_within(context, &compilation.context, compile_guarded, &compilation);
    float_mode_set(hosts_mode);
    if (!done) {
        compiled_release(compilation.result);
        compilation.result = NULL;
    }
    if (compilation.reused)
        loader_release(job->loader, compilation.reused, compilation.kernel_set.texts.count);
    for (int i = 0; i < compilation.emissions.count; i++)
        context_release(&compilation.emissions.items[i].context);
    context_release(&compilation.context);
    return compilation.result;
}

static bool uses_amx(const struct executable *executable) {
    for (int64_t i = 0; i < executable->steps.count; i++)
        if (executable->steps.items[i].uses_amx)
            return true;
    return false;
}

struct compiled *compile_or_load(struct context *context, const struct compile_job *job) {
    struct compiled *compiled = compile_for_host(context, job);
    if (!compiled || !uses_amx(&compiled->executable) || target_request_amx())
        return compiled;
    compiled_release(compiled);
    return compile_for_host(context, job);
}
