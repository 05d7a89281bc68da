#include "jit/evaluator/onednn_library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static struct onednn_library library;
static char trouble[512];

static void *open_library(void) {
    char name[32];
    (void)snprintf(name, sizeof name, "libdnnl.so.%d", DNNL_VERSION_MAJOR);
    void *handle = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    if (handle)
        return handle;
    // Deep binding also passes over a host's allocator, so it is only for when there is a rival.
    bool has_rival = dlsym(RTLD_DEFAULT, "dnnl_version") != NULL;
    return dlopen(name, RTLD_NOW | RTLD_LOCAL | (has_rival ? RTLD_DEEPBIND : 0));
}

static void set_up(void) {
    void *handle = open_library();
    bool found = handle != NULL;
#define FUNCTION(name)                                                                             \
    library.name = found ? (__typeof__(library.name))dlsym(handle, "dnnl_" #name) : NULL;          \
    found = library.name != NULL;
    ONEDNN_FUNCTIONS(FUNCTION)
#undef FUNCTION
    if (!found)
        (void)snprintf(trouble, sizeof trouble, "cannot load oneDNN: %s", dlerror());
}

const struct onednn_library *onednn_library(struct context *context) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    return *trouble ? fail(context, FAILURE_IO, "%s", trouble) : &library;
}
