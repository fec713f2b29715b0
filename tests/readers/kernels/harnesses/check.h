/* What the harnesses share. They are run by ../fuzzing.py. */
#include <stdio.h>

#include "common.h"

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), abort()

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
