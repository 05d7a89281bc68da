#include "jit/cache/entry.h"

#include <stdio.h>
#include <string.h>

struct header {
    struct digest checksum; // of all that follows it
    char magic[16];
    uint64_t value_size, subject_size, circumstances_size;
    char label[136];
};

_Static_assert(sizeof(struct header) == ENTRY_HEADER_BYTES, "the value is aligned");

static const char magic[16] = "gradfuse cache 1";

static struct digest checksum_of(struct bytes file) {
    return digest_of(
        (struct bytes){file.data + sizeof(struct digest), file.size - sizeof(struct digest)});
}

struct bytes entry_write(struct context *context, const struct entry *entry) {
    struct header header = {.value_size = entry->value.size,
                            .subject_size = entry->key.subject.size,
                            .circumstances_size = strlen(entry->key.circumstances) + 1};
    memcpy(header.magic, magic, sizeof magic);
    (void)snprintf(header.label, sizeof header.label, "%s", entry->label);
    size_t size =
        sizeof header + header.value_size + header.subject_size + header.circumstances_size;
    char *file = allocate(context, size, 1), *end = mempcpy(file, &header, sizeof header);
    end = mempcpy(end, entry->value.data, header.value_size);
    end = mempcpy(end, entry->key.subject.data, header.subject_size);
    memcpy(end, entry->key.circumstances, header.circumstances_size);
    header.checksum = checksum_of((struct bytes){file, size});
    memcpy(file, &header.checksum, sizeof header.checksum);
    return (struct bytes){file, size};
}

const char *entry_label(struct bytes header) {
    if (header.size < sizeof(struct header) ||
        memcmp(header.data + offsetof(struct header, magic), magic, sizeof magic) != 0 ||
        header.data[sizeof(struct header) - 1] != '\0')
        return NULL;
    return header.data + offsetof(struct header, label);
}

bool entry_read(struct bytes file, struct entry *entry) {
    const char *label = entry_label(file);
    if (!label)
        return false;
    struct header header;
    memcpy(&header, file.data, sizeof header);
    size_t rest = file.size - sizeof header;
    if (header.value_size > rest || header.subject_size >= rest - header.value_size ||
        header.circumstances_size != rest - header.value_size - header.subject_size ||
        file.data[file.size - 1] != '\0')
        return false;
    const char *value = file.data + sizeof header, *subject = value + header.value_size;
    *entry = (struct entry){label,
                            {subject + header.subject_size, {subject, header.subject_size}},
                            {value, header.value_size}};
    return true;
}

bool entry_is_intact(struct bytes file) {
    struct digest checksum = checksum_of(file);
    return memcmp(file.data, &checksum, sizeof checksum) == 0;
}
