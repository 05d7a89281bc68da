// Stands in for libFuzzer in ordinary builds: gives a target each file that is named.
#include "tests/fuzz/fuzz.h"

#include <sys/stat.h>

int main(int count, char **paths) {
    for (int i = 1; i < count; i++) {
        printf("%s\n", paths[i]);
        fflush(stdout);
        struct stat status;
        FILE *file = stat(paths[i], &status) == 0 ? fopen(paths[i], "rb") : NULL;
        if (!file)
            return 1;
        uint8_t *data = malloc((size_t)status.st_size);
        LLVMFuzzerTestOneInput(data, fread(data, 1, (size_t)status.st_size, file));
        free(data);
        fclose(file);
    }
    return 0;
}
