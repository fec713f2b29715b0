/* What all the kernels share: the choice of instructions, unaligned loads, and scratch memory.
 *
 * Only the files named bind_*.c and module.c know Python. The rest is plain C11 for GCC and Clang, which needs nothing
 * but the C library. A kernel that returns false has declined: its output means nothing, and a library takes over.
 */
#ifndef FEEDLINE_COMMON_H
#define FEEDLINE_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if !defined(__BYTE_ORDER__) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || __SIZEOF_POINTER__ != 8
#error "The kernels need GCC or Clang and a little-endian 64-bit machine. feedline works without them."
#endif

/* On Windows, GCC does not align the stack for 32-byte vectors. Clang, which zig is, does. */
#if defined(__x86_64__) && (!defined(_WIN32) || defined(__clang__))
#define HAVE_AVX2 1
#include <immintrin.h>
/* Marks a function that may be called only if `use_avx2`. zig needs crc32 named, which Clang knows from 14 on. */
#if defined(__clang__) && __clang_major__ >= 14
#define AVX2 __attribute__((target("avx2,fma,bmi,bmi2,popcnt,sse4.2,crc32")))
#else
#define AVX2 __attribute__((target("avx2,fma,bmi,bmi2,popcnt,sse4.2")))
#endif
/* The function NAME_avx2 or NAME_portable. The two give the same bits. */
#define CHOSEN(name) (use_avx2 ? name##_avx2 : name##_portable)
#else
#define HAVE_AVX2 0
#define CHOSEN(name) name##_portable
#endif

/* Inlined into an AVX2 function, plain C is compiled a second time, with those instructions. */
#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(value, least, most) MIN(MAX(value, least), most)

enum { CACHE_LINE = 64 };

extern bool use_avx2;
/* Use AVX2 if it is wanted and this CPU has it. Returns `use_avx2`. */
bool choose_instructions(bool vectors);

/* For differences only. */
double seconds_now(void);

typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

INLINE uint32_t load32(const uint8_t *at) {
    uint32_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

INLINE uint64_t load64(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

/* Memory that is kept from one image to the next. All zeros is an empty one. */
typedef struct {
    void *data;
    size_t size;
} Scratch;

/* At least `size` bytes of no particular content, or NULL. */
void *scratch_reserve(Scratch *scratch, size_t size);
/* Free the memory if it is more than `kept` bytes. */
void scratch_trim(Scratch *scratch, size_t kept);

#endif
