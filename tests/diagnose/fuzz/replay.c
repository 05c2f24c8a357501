/* In place of libFuzzer: runs each seed, then copies of it that are cut short and have bytes
 * changed, the same ones every time. */
#include "fuzz.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_SEED = 1 << 17,
    ROUNDS = 30,
};

static bool replay(const char *path)
{
    static uint8_t seed[LARGEST_SEED], input[LARGEST_SEED];
    FILE *file = fopen(path, "rb");
    size_t size = file ? fread(seed, 1, sizeof(seed), file) : 0;
    if (file)
        fclose(file);
    if (!size)
        return false;
    for (size_t round = 0; round < ROUNDS; round++) {
        memcpy(input, seed, size);
        for (size_t change = 0; change < round % 4; change++)
            input[random() % size] = seed[random() % size];
        LLVMFuzzerTestOneInput(input, round % 5 == 4 ? random() % size : size);
    }
    return true;
}

int main(int argc, char **argv)
{
    bool good = argc > 1;
    for (int i = 1; good && i < argc; i++)
        good = replay(argv[i]);
    if (!good)
        fputs("name the seeds, which must not be empty\n", stderr);
    return good ? 0 : 2;
}
