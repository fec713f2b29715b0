/* The inverse DCT to 4 x 4, 2 x 2 or 1 x 1 pixels, with the results of libjpeg's decoding at a reduced scale.
 *
 * Each factor is the sum of those that the pixels which it stands for have in the full transform. The passes and their
 * bounds are as in jpeg_idct.c.
 */
#include "jpeg.h"

enum { MOST_SIDE = 4, FIRST_FACTOR = 16384 };

/* In the paired order: outputs 0 and 1 of four, and output 0 of two. For that, the even terms count twice. */
static const int16_t MATRIX[3][BLOCK_SIDE] = {
    {FIRST_FACTOR, 0, 15137, -6270, 20995, 7373, -4926, -4176},
    {FIRST_FACTOR, 0, -15137, 6270, 8697, -17799, 11893, -1730},
    {FIRST_FACTOR, 0, 0, 0, 29692, -10426, 6967, -5906},
};

INLINE const int16_t *factors_of(int side, int output) { return MATRIX[side == 2 ? 2 : output]; }
INLINE int more_bits(int side) { return side == 2 ? 2 : 1; }

static bool single_pixel(Block *block, const Quantiser *quantiser, uint8_t *out) {
    const int value = block->values[0], pixel = (value * quantiser->steps[0] + 4) >> 3;
    memset(block->values, 0, BLOCK_SIZE * sizeof *block->values);
    *out = (uint8_t)CLAMP(pixel + MID_GREY, 0, UINT8_MAX);
    return abs(value) <= quantiser->largest[0];
}

static bool pass_portable(const int in[BLOCK_SIDE], int out[MOST_SIDE], int side, int shift, int bound) {
    int magnitudes = 0;
    shift += more_bits(side);
    for (int n = 0; n < side / 2; n++) {
        int even = 0, odd = 0;
        for (int k = 0; k < 4; k++)
            even += factors_of(side, n)[k] * in[k], odd += factors_of(side, n)[4 + k] * in[4 + k];
        even = even * more_bits(side) + (1 << (shift - 1));
        out[n] = (even + odd) >> shift, out[side - 1 - n] = (even - odd) >> shift;
        magnitudes |= abs(out[n]) | abs(out[side - 1 - n]);
    }
    return magnitudes < bound;
}

bool idct_reduced_portable(Block *block, const Quantiser *quantiser, int side, uint8_t *out, size_t stride) {
    if (side == 1) return single_pixel(block, quantiser, out);
    int middle[MOST_SIDE][BLOCK_SIDE], in[BLOCK_SIDE], result[MOST_SIDE];
    for (int column = 0; column < BLOCK_SIDE; column++) {
        for (int row = 0; row < BLOCK_SIDE; row++) {
            const int at = place_of(row, column);
            if (abs(block->values[at]) > quantiser->largest[at]) return false;
            in[row] = block->values[at] * quantiser->steps[at];
        }
        if (!pass_portable(in, result, side, FIRST_SHIFT, FIRST_PASS_BOUND)) return false;
        for (int row = 0; row < side; row++) middle[row][column] = result[row];
    }
    for (int row = 0; row < side; row++, out += stride) {
        if (!pass_portable(middle[row], result, side, SECOND_SHIFT, PIXEL_BOUND)) return false;
        for (int column = 0; column < side; column++)
            out[column] = (uint8_t)CLAMP(result[column] + MID_GREY, 0, UINT8_MAX);
    }
    memset(block->values, 0, BLOCK_SIZE * sizeof *block->values);
    return true;
}

#if HAVE_AVX2
AVX2 INLINE __m256i times(const __m256i pairs[4], const int16_t *factors, int pair) {
    return _mm256_madd_epi16(pairs[pair], _mm256_set1_epi32((int)load32((const uint8_t *)(factors + 2 * pair))));
}

AVX2 INLINE bool reduced(Block *block, const Quantiser *quantiser, int side, uint8_t *out, size_t stride) {
    const int first = FIRST_SHIFT + more_bits(side), second = SECOND_SHIFT + more_bits(side), last = side - 1;
    __m256i pairs[4], wide[MOST_SIDE], excess = _mm256_setzero_si256();
#pragma GCC unroll 4
    for (int n = 0; n < 4; n++) {
        const __m256i values = _mm256_loadu_si256((const __m256i *)block->values + n);
        const __m256i largest = _mm256_loadu_si256((const __m256i *)quantiser->largest + n);
        _mm256_storeu_si256((__m256i *)block->values + n, _mm256_setzero_si256());
        excess = _mm256_or_si256(excess, _mm256_subs_epu16(_mm256_abs_epi16(values), largest));
        pairs[n] = _mm256_mullo_epi16(values, _mm256_loadu_si256((const __m256i *)quantiser->steps + n));
    }
    for (int n = 0; n < side / 2; n++) {
        const int16_t *factors = factors_of(side, n);
        const __m256i base = times(pairs, factors, 0);
        const __m256i even = _mm256_add_epi32(_mm256_add_epi32(base, side == 2 ? base : times(pairs, factors, 1)),
                                              _mm256_set1_epi32(1 << (first - 1)));
        const __m256i odd = _mm256_add_epi32(times(pairs, factors, 2), times(pairs, factors, 3));
        wide[n] = _mm256_srai_epi32(_mm256_add_epi32(even, odd), first);
        wide[last - n] = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), first);
    }
    /* Two rows in each: their even inputs in the lower half, and the odd ones in the upper. */
    const __m256i upper = _mm256_packs_epi32(wide[0], wide[1]), lower = _mm256_packs_epi32(wide[last - 1], wide[last]);
    const __m256i magnitudes = _mm256_or_si256(_mm256_abs_epi16(upper), _mm256_abs_epi16(lower));
    excess = _mm256_or_si256(excess, _mm256_and_si256(magnitudes, _mm256_set1_epi16(-FIRST_PASS_BOUND)));

    __m128i columns[MOST_SIDE];
    for (int n = 0; n < side / 2; n++) {
        const __m128i both = _mm_loadu_si128((const __m128i *)factors_of(side, n));
        const __m256i factors = _mm256_permute4x64_epi64(_mm256_zextsi128_si256(both), 0x50);
        const __m256i sums = _mm256_hadd_epi32(_mm256_madd_epi16(upper, factors), _mm256_madd_epi16(lower, factors));
        const __m128i odd = _mm256_extracti128_si256(sums, 1);
        const __m128i even = _mm_add_epi32(_mm_slli_epi32(_mm256_castsi256_si128(sums), more_bits(side) - 1),
                                           _mm_set1_epi32(1 << (second - 1)));
        columns[n] = _mm_srai_epi32(_mm_add_epi32(even, odd), second);
        columns[last - n] = _mm_srai_epi32(_mm_sub_epi32(even, odd), second);
    }
    const __m128i left = _mm_packs_epi32(columns[0], columns[1]);
    const __m128i right = _mm_packs_epi32(columns[last - 1], columns[last]);
    const __m128i transpose = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    uint8_t pixels[MOST_SIDE][MOST_SIDE];
    _mm_storeu_si128((__m128i *)pixels,
                     _mm_xor_si128(_mm_shuffle_epi8(_mm_packs_epi16(left, right), transpose), _mm_set1_epi8(INT8_MIN)));
    for (int row = 0; row < side; row++) memcpy(out + row * stride, pixels[row], (size_t)side);
    return _mm256_testz_si256(excess, excess) &&
           _mm_testz_si128(_mm_or_si128(_mm_abs_epi16(left), _mm_abs_epi16(right)), _mm_set1_epi16(-PIXEL_BOUND));
}

AVX2 bool idct_reduced_avx2(Block *block, const Quantiser *quantiser, int side, uint8_t *out, size_t stride) {
    if (side == 1) return single_pixel(block, quantiser, out);
    return side == 2 ? reduced(block, quantiser, 2, out, stride) : reduced(block, quantiser, 4, out, stride);
}
#endif
