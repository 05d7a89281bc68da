#include "capi/status.h"
#include "codegen/emit.h"
#include "codegen/target.h"
#include "jit/host/process.h"
#include "jit/host/threads.h"

#include <stdio.h>

static const char *lasting_llvm_version(struct context *context) {
    static char kept[32];
    const char *version = emit_llvm_version(context);
    process_lock();
    if (!*kept)
        (void)snprintf(kept, sizeof kept, "%s", version);
    process_unlock();
    return kept;
}

static void describe_host(struct context *context, void *data) {
    struct target target;
    if (target_find(context, NULL, true, &target))
        *(jit_host_info *)data = (jit_host_info){.llvm_version = lasting_llvm_version(context),
                                                 .target = target.name,
                                                 .threads = threads_allowed()};
}

jit_status jit_host_query(jit_host_info *info) {
    REQUIRE(info);
    jit_host_info ours;
    jit_status status = run_guarded(describe_host, &ours);
    return status == JIT_OK ? WRITE_SIZED(jit_host_info, info, &ours) : status;
}
