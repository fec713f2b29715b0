/* See common.h. */
#define _POSIX_C_SOURCE 200809L
#include "common.h"

#include <time.h>

#if HAVE_AVX2
#include <cpuid.h>

/* Asks the CPU itself, since __builtin_cpu_supports would link to the compiler's library. */
static bool has_avx2(void) {
    const unsigned basic = bit_FMA | bit_SSE4_2 | bit_POPCNT | bit_OSXSAVE | bit_AVX;
    const unsigned extended = bit_AVX2 | bit_BMI | bit_BMI2;
    const unsigned vector_registers = 6; /* In XCR0: the system saves both halves of them. */
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basic) != basic) return false;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if ((a & vector_registers) != vector_registers) return false;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & extended) == extended;
}
#else
static bool has_avx2(void) { return false; }
#endif

bool use_avx2;

bool choose_instructions(bool vectors) { return use_avx2 = vectors && has_avx2(); }

double seconds_now(void) {
#ifdef _WIN32
    return (double)clock() / CLOCKS_PER_SEC; /* There it is the time on the wall. */
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
#endif
}

void *scratch_reserve(Scratch *scratch, size_t size) {
    if (size > scratch->size || !scratch->data) {
        free(scratch->data);
        scratch->data = malloc(MAX(size, 1));
        scratch->size = scratch->data ? size : 0;
    }
    return scratch->data;
}

void scratch_trim(Scratch *scratch, size_t kept) {
    if (scratch->size > kept || !kept) {
        free(scratch->data);
        *scratch = (Scratch){0};
    }
}
