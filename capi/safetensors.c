// Mapping a .safetensors file, and handing out its tensors where they lie.
#include "ir/safetensors.h"

#include "capi/file.h"
#include "capi/status.h"
#include "ir/heap.h"
#include "jit/host/memory.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct jit_safetensors {
    struct context context; // holds all but the mapping
    const char *path;
    char *mapping;
    size_t size;
    struct safetensors header;
    void **data; // of each tensor
};

// The mapping is private, so a program may update a tensor in place and leave the file as it is.
static jit_status map_file(int descriptor, const char *path, jit_safetensors *file) {
    struct stat facts;
    if (fstat(descriptor, &facts) != 0)
        return refuse_unreadable(path);
    if (!S_ISREG(facts.st_mode))
        return refuse(JIT_ERROR_IO, "%s: cannot map it; expected an ordinary file", path);
    if (facts.st_size == 0)
        return JIT_OK;
    void *mapping = mmap(NULL, (size_t)facts.st_size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
    if (mapping == MAP_FAILED)
        return refuse_unreadable(path);
    file->mapping = mapping;
    file->size = (size_t)facts.st_size;
    return JIT_OK;
}

// The format does not promise alignment, though its usual writers give it.
static void *aligned_data(jit_safetensors *file, const struct stored_tensor *tensor) {
    char *data = file->mapping + tensor->offset;
    size_t alignment = (size_t)(dtype_table[tensor->dtype].bits + 7) / 8;
    if (tensor->obstacle || tensor->offset % alignment == 0)
        return data;
    return tensor->size ? memcpy(allocate_aligned(&file->context, tensor->size), data, tensor->size)
                        : NULL;
}

static void read_header(struct context *context, void *data) {
    jit_safetensors *file = data;
    context->place = file->path = duplicate_text(context, file->path);
    if (!read_safetensors(context, file->mapping, file->size, &file->header))
        return;
    file->data = NEW(context, void *, file->header.tensors.count);
    for (int i = 0; i < file->header.tensors.count; i++)
        file->data[i] = aligned_data(file, &file->header.tensors.items[i]);
}

static jit_status fill_handle(jit_safetensors *file) {
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return refuse_unreadable(file->path);
    jit_status status = map_file(descriptor, file->path, file);
    close(descriptor);
    return status == JIT_OK ? run_guarded_in(&file->context, read_header, file) : status;
}

jit_status jit_safetensors_open(const char *path, jit_safetensors **file) {
    REQUIRE(path);
    REQUIRE(file);
    jit_safetensors *opened = heap_allocate(sizeof *opened);
    if (!opened)
        return refuse(JIT_ERROR_MEMORY, "%s: out of memory", path);
    *opened = (jit_safetensors){.path = path};
    jit_status status = fill_handle(opened);
    if (status == JIT_OK)
        *file = opened;
    else
        jit_safetensors_release(opened);
    return status;
}

void jit_safetensors_release(jit_safetensors *file) {
    if (!file)
        return;
    if (file->mapping)
        munmap(file->mapping, file->size);
    context_release(&file->context);
    heap_free(file);
}

const char *jit_safetensors_name(const jit_safetensors *file, int index) {
    return file && index >= 0 && index < file->header.tensors.count
               ? file->header.tensors.items[index].name
               : NULL;
}

jit_status jit_safetensors_tensor(const jit_safetensors *file, const char *name,
                                  jit_tensor *tensor) {
    REQUIRE(file);
    REQUIRE(name);
    REQUIRE(tensor);
    const struct stored_tensor *stored = table_find(&file->header.by_name, name, strlen(name));
    if (!stored)
        return refuse(JIT_ERROR_INVALID, "%s: there is no tensor '%.200s'", file->path, name);
    if (stored->obstacle)
        return refuse(JIT_ERROR_UNSUPPORTED, "%s: tensor '%.200s' cannot be read: %s", file->path,
                      name, stored->obstacle);
    *tensor = (jit_tensor){file->data[stored - file->header.tensors.items],
                           (jit_dtype)stored->dtype, stored->rank, stored->shape};
    return JIT_OK;
}
