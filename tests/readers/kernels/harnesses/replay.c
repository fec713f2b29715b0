/* Stands in for libFuzzer where there is no Clang. Each input on stdin is a 32-bit size and then its bytes. */
#include "check.h"

int main(void) {
    uint32_t size, count = 0;
    for (; fread(&size, sizeof size, 1, stdin); count++) {
        uint8_t *data = malloc(size);
        CHECK(fread(data, 1, size, stdin) == size);
        LLVMFuzzerTestOneInput(data, size);
        free(data);
    }
    printf("%u inputs\n", count);
    return 0;
}
