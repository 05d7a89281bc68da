#include "jit/evaluator/onednn_library.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#if DNNL_VERSION_MAJOR >= 3
#define HOW_TO_INSTALL "`pip install onednn-cpu-gomp`, conda-forge's onednn or Debian's libdnnl3"
#else
#define HOW_TO_INSTALL "Debian's libdnnl2"
#endif

static struct onednn_library library;
static char trouble[512];

// pip and conda put oneDNN in the lib folder of the Python environment that holds this library.
static void *open_in_environment(const char *name, int flags) {
    Dl_info self;
    const char *python = NULL;
    if (dladdr(&library, &self))
        for (const char *at = self.dli_fname; (at = strstr(at, "/lib/python")); at++)
            python = at;
    if (!python)
        return NULL;
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%.*s/lib/%s", (int)(python - self.dli_fname), self.dli_fname,
                   name);
    return dlopen(path, flags);
}

static void *open_library(void) {
    char name[32];
    (void)snprintf(name, sizeof name, "libdnnl.so.%d", DNNL_VERSION_MAJOR);
    void *handle = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    if (handle)
        return handle;
    // Deep binding also passes over a host's allocator, so it is only for when there is a rival.
    bool has_rival = dlsym(RTLD_DEFAULT, "dnnl_version") != NULL;
    int flags = RTLD_NOW | RTLD_LOCAL | (has_rival ? RTLD_DEEPBIND : 0);
    handle = open_in_environment(name, flags);
    return handle ? handle : dlopen(name, flags);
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
        (void)snprintf(
            trouble, sizeof trouble,
            "the evaluator's matmuls need oneDNN %d, which cannot be loaded (%s). Get it "
            "from " HOW_TO_INSTALL ", or use the jit engine, which needs none",
            DNNL_VERSION_MAJOR, dlerror());
}

bool onednn_is_present(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    return !*trouble;
}

const struct onednn_library *onednn_library(struct context *context) {
    return onednn_is_present() ? &library : fail(context, FAILURE_IO, "%s", trouble);
}
