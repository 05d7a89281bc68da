#include "jit/cache/key.h"

#include "codegen/emit.h"
#include "jit/compile/planning.h"

#include <inttypes.h>
#include <link.h>
#include <string.h>

// NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
#define SEGMENT(object, header) ((const char *)((object)->dlpi_addr + (header)->p_vaddr))

static struct digest build_digest;

static void add_to_build(struct bytes bytes) {
    struct digest both[] = {build_digest, digest_of(bytes)};
    build_digest = digest_of((struct bytes){(const char *)both, sizeof both});
}

static bool add_build_id(const char *notes, size_t size, size_t alignment) {
    size_t mask = alignment == 8 ? 7 : 3;
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= size;) {
        ElfW(Nhdr) note;
        memcpy(&note, notes + at, sizeof note);
        size_t name = at + sizeof note, value = (name + note.n_namesz + mask) & ~mask;
        at = (value + note.n_descsz + mask) & ~mask;
        if (at <= size && note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 &&
            memcmp(notes + name, "GNU", 4) == 0) {
            add_to_build((struct bytes){notes + value, note.n_descsz});
            return true;
        }
    }
    return false;
}

static int identify_object(struct dl_phdr_info *object, size_t size, void *ours) {
    (void)size;
    const ElfW(Phdr) *first = object->dlpi_phdr, *end = first + object->dlpi_phnum;
    bool holds_us = false;
    for (const ElfW(Phdr) *header = first; header < end; header++)
        holds_us |= header->p_type == PT_LOAD &&
                    (uintptr_t)ours - (uintptr_t)SEGMENT(object, header) < header->p_memsz;
    if (!holds_us)
        return 0;
    for (const ElfW(Phdr) *header = first; header < end; header++)
        if (header->p_type == PT_NOTE &&
            add_build_id(SEGMENT(object, header), header->p_memsz, header->p_align))
            return 1;
    // With no build id, the code and the constants stand for the build.
    for (const ElfW(Phdr) *header = first; header < end; header++)
        if (header->p_type == PT_LOAD && (header->p_flags & (PF_R | PF_W)) == PF_R)
            add_to_build((struct bytes){SEGMENT(object, header), header->p_filesz});
    return 1;
}

// At load time, since a later fork() could leave the child with the loader's lock held.
__attribute__((constructor)) static void identify_build(void) {
    dl_iterate_phdr(identify_object, &build_digest);
}

// Keeps a caller's text on its line.
static const char *one_line(struct context *context, const char *text) {
    if (!text || !strpbrk(text, "\n\\"))
        return text ? text : "";
    struct text line = {0};
    for (; *text; text++)
        append(context, &line, *text == '\n' ? "\\n" : *text == '\\' ? "\\\\" : "%c", *text);
    return line.bytes;
}

const char *request_lines(struct context *context, const struct graph *graph,
                          const struct settings *settings) {
    return formatted(context,
                     "rules: %016" PRIx64 "%016" PRIx64 "\ntarget: %s\ndisabled passes: %s\n"
                     "constant packing: %d\nforced plan: %s\n",
                     rules_digest(graph)[0], rules_digest(graph)[1],
                     one_line(context, settings->target), one_line(context, settings->disable),
                     settings->pack_constants, one_line(context, settings->plan));
}

const char *machine_lines(struct context *context, const struct target *target) {
    return formatted(context,
                     "gradfuse build: %016" PRIx64 "%016" PRIx64 "\nLLVM version: %s\n"
                     "CPU: %s %s\nCPU features: %s\n"
                     "tiling: %x %d %d %s %d\n",
                     build_digest.high, build_digest.low, emit_llvm_version(context),
                     target->triple, target->cpu, target->features, target->traits,
                     target->vector_bytes, target->vector_registers, target->tuning->family,
                     target->l2_bytes);
}

const char *differing_lines(struct context *context, const char *ours, const char *theirs) {
    struct text names = {0};
    while (*ours) {
        size_t our_length = strcspn(ours, "\n"), their_length = strcspn(theirs, "\n");
        if (our_length != their_length || memcmp(ours, theirs, our_length) != 0)
            append(context, &names, "%s%.*s", names.length ? ", " : "", (int)strcspn(ours, ":"),
                   ours);
        ours += our_length + (ours[our_length] != '\0');
        theirs += their_length + (theirs[their_length] != '\0');
    }
    return text_string(&names);
}
