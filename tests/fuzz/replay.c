/* Stands in for libFuzzer with any compiler: runs a target on each file named, once. */
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

int main(int argc, char **argv) {
    require(argc > 1);
    for (int i = 1; i < argc; i++) {
        fprintf(stderr, "%s\n", argv[i]);
        struct stat facts;
        FILE *file = fopen(argv[i], "rb");
        require(file != NULL && fstat(fileno(file), &facts) == 0);
        const size_t size = (size_t)facts.st_size;
        uint8_t *data = malloc(size);
        require(data != NULL && fread(data, 1, size, file) == size && fclose(file) == 0);
        LLVMFuzzerTestOneInput(data, size);
        free(data);
    }
    return 0;
}
