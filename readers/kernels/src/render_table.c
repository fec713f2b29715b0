/* Looks bytes up in a table, several times as fast as OpenCV does. */
#include "render.h"

void look_up_portable(const uint8_t *in, size_t size, size_t step, const uint8_t *table, uint8_t *out) {
#pragma GCC unroll 8
    for (size_t at = 0; at < size; at += step) out[at] = table[in[at]];
}

#if HAVE_AVX2
/* A shuffle looks up 16 entries, and gives 0 for a negative byte. So subtracting 16 each time leaves a byte in all the
 * rows up to its own, which hold the differences between the table's rows. The upper half has its sign flipped. */
AVX2 void look_up_avx2(const uint8_t *in, size_t size, size_t step, const uint8_t *table, uint8_t *out) {
    enum { ROW = 16, HALF_ROWS = 8 };
    __m256i rows[2 * HALF_ROWS];
    for (int n = 0; n < 2 * HALF_ROWS; n++) {
        const __m128i *row = (const __m128i *)(table + ROW * n);
        const __m128i before = n % HALF_ROWS ? _mm_loadu_si128(row - 1) : _mm_setzero_si128();
        rows[n] = _mm256_broadcastsi128_si256(_mm_xor_si128(_mm_loadu_si128(row), before));
    }
    size_t at = 0;
    for (; step == 1 && at + sizeof *rows <= size; at += sizeof *rows) {
        const __m256i bytes = _mm256_loadu_si256((const __m256i *)(in + at));
        __m256i places = _mm256_and_si256(bytes, _mm256_set1_epi8(INT8_MAX)), low = _mm256_setzero_si256(), high = low;
#pragma GCC unroll 8
        for (int n = 0; n < HALF_ROWS; n++, places = _mm256_sub_epi8(places, _mm256_set1_epi8(ROW))) {
            low = _mm256_xor_si256(low, _mm256_shuffle_epi8(rows[n], places));
            high = _mm256_xor_si256(high, _mm256_shuffle_epi8(rows[HALF_ROWS + n], places));
        }
        _mm256_storeu_si256((__m256i *)(out + at), _mm256_blendv_epi8(low, high, bytes));
    }
    look_up_portable(in + at, size - at, step, table, out + at);
}
#endif
