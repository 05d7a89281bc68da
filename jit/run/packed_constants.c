#include "jit/run/packed_constants.h"

#include "jit/host/process.h"

#include <string.h>

int64_t packing_recipe_length(const struct executable *executable) {
    int64_t length = 1;
    for (int64_t s = 0; s < executable->steps.count; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        if (step->prepares)
            length += step->arguments.count + step->scalars.count + step->task_counts.count;
    }
    return length;
}

static int64_t *add_numbers(int64_t *recipe, const struct layout *layout, struct section numbers) {
    return mempcpy(recipe, layout->numbers + numbers.first, (size_t)numbers.count * sizeof *recipe);
}

void packing_write_recipe(const struct layout *layout, void *const *arguments, int64_t *recipe) {
    const struct executable *executable = layout->executable;
    *recipe++ = layout->prepared_bytes;
    for (int64_t s = 0; s < executable->steps.count; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        if (!step->prepares)
            continue;
        for (int64_t i = step->arguments.first; i < step->arguments.first + step->arguments.count;
             i++) {
            int64_t storage = executable->arguments.items[i];
            const struct executable_storage *item = &executable->storages.items[storage];
            *recipe++ = item->steady                     ? (intptr_t)arguments[i]
                        : item->kind == STORAGE_PREPARED ? layout->offsets[storage]
                                                         : 0;
        }
        recipe = add_numbers(add_numbers(recipe, layout, step->scalars), layout, step->task_counts);
    }
}

static size_t recipe_size(const struct layout *layout) {
    return (size_t)packing_recipe_length(layout->executable) * sizeof(int64_t);
}

void packing_find(struct packing **own, struct packing *const *shared, const struct layout *layout,
                  const int64_t *recipe) {
    size_t size = recipe_size(layout);
    if (*own && memcmp((*own)->recipe, recipe, size) == 0)
        return;
    packing_release(*own);
    process_lock();
    *own = *shared && memcmp((*shared)->recipe, recipe, size) == 0 ? *shared : NULL;
    if (*own)
        (*own)->references++;
    process_unlock();
}

struct packing *packing_create(struct context *context, const struct layout *layout,
                               const int64_t *recipe) {
    struct packing *packing = heap_zeroed(context, sizeof *packing + recipe_size(layout));
    packing->references = 1;
    memcpy(packing->recipe, recipe, recipe_size(layout));
    if (scratch_reserve(context, &packing->memory, (size_t)layout->prepared_bytes + HEAP_ALIGNMENT))
        return packing;
    packing_release(packing);
    return NULL;
}

void packing_share(struct packing *packing, struct packing **shared) {
    packing->references++;
    process_lock();
    struct packing *old = *shared;
    *shared = packing;
    process_unlock();
    packing_release(old);
}

void packing_release(struct packing *packing) {
    if (!packing || !was_last_reference(&packing->references))
        return;
    heap_free(packing->memory.bytes);
    heap_free(packing);
}
