/* The inverse DCT, with the results of libjpeg's accurate integer method.
 *
 * That method rounds only after each of its two passes, so a pass is a product with one matrix of integers. Output
 * 7 - n has the same even terms as output n, and the odd ones with the other sign.
 */
#include "jpeg.h"

/* Inputs are multiplied and added in these pairs: 0 and 4, 2 and 6, 1 and 3, 5 and 7. This is each one's place. */
static const uint8_t PAIRED[BLOCK_SIDE] = {0, 4, 2, 5, 1, 6, 3, 7};
/* For outputs 0 to 3, the factor of each input, in the paired order. */
static const int16_t MATRIX[4][BLOCK_SIDE] = {
    {8192, 8192, 10703, 4433, 11363, 9633, 6437, 2260},
    {8192, -8192, 4433, -10704, 9633, -2259, -11362, -6436},
    {8192, -8192, -4433, 10704, 6437, -11362, 2261, 9633},
    {8192, 8192, -10703, -4433, 2260, -6436, 9633, -11363},
};
/* Row and column, as two octal digits, of each coefficient in the file's order. */
static const uint8_t ZIGZAG[BLOCK_SIZE] = {
    000, 001, 010, 020, 011, 002, 003, 012, 021, 030, 040, 031, 022, 013, 004, 005, 014, 023, 032, 041, 050, 060,
    051, 042, 033, 024, 015, 006, 007, 016, 025, 034, 043, 052, 061, 070, 071, 062, 053, 044, 035, 026, 017, 027,
    036, 045, 054, 063, 072, 073, 064, 055, 046, 037, 047, 056, 065, 074, 075, 066, 057, 067, 076, 077,
};

int block_place(int zigzag) { return place_of(PAIRED[ZIGZAG[zigzag] >> 3], PAIRED[ZIGZAG[zigzag] & 7]); }

void quantiser_build(Quantiser *quantiser, const uint8_t *steps) {
    for (int zigzag = 0; zigzag < BLOCK_SIZE; zigzag++) quantiser->steps[block_place(zigzag)] = steps[zigzag];
    /* Floats, because compilers can divide a vector of them. The quotient is never near enough to round up. */
    for (int at = 0; at < BLOCK_SIZE; at++)
        quantiser->largest[at] = (int16_t)((COEFFICIENT_BOUND - 1.0f) / quantiser->steps[at]);
}

INLINE bool pass_portable(const int in[BLOCK_SIDE], int out[BLOCK_SIDE], int shift, int bound) {
    int magnitudes = 0;
    for (int n = 0; n < 4; n++) {
        int even = 1 << (shift - 1), odd = 0;
        for (int k = 0; k < 4; k++) even += MATRIX[n][k] * in[k], odd += MATRIX[n][4 + k] * in[4 + k];
        out[n] = (even + odd) >> shift, out[7 - n] = (even - odd) >> shift;
        magnitudes |= abs(out[n]) | abs(out[7 - n]);
    }
    return magnitudes < bound;
}

bool idct_portable(Block *block, const Quantiser *quantiser, uint8_t *out, size_t stride) {
    int middle[BLOCK_SIDE][BLOCK_SIDE], in[BLOCK_SIDE], result[BLOCK_SIDE];
    for (int column = 0; column < BLOCK_SIDE; column++) {
        for (int row = 0; row < BLOCK_SIDE; row++) {
            const int at = place_of(row, column);
            if (abs(block->values[at]) > quantiser->largest[at]) return false;
            in[row] = block->values[at] * quantiser->steps[at];
        }
        if (!pass_portable(in, result, FIRST_SHIFT, FIRST_PASS_BOUND)) return false;
        for (int row = 0; row < BLOCK_SIDE; row++) middle[row][column] = result[row];
    }
    for (int row = 0; row < BLOCK_SIDE; row++, out += stride) {
        if (!pass_portable(middle[row], result, SECOND_SHIFT, PIXEL_BOUND)) return false;
        for (int column = 0; column < BLOCK_SIDE; column++)
            out[column] = (uint8_t)CLAMP(result[column] + MID_GREY, 0, UINT8_MAX);
    }
    memset(block->values, 0, BLOCK_SIZE * sizeof *block->values);
    return true;
}

#if HAVE_AVX2
AVX2 INLINE __m256i times(const __m256i pairs[4], int output, int pair) {
    return _mm256_madd_epi16(pairs[pair], _mm256_set1_epi32((int)load32((const uint8_t *)&MATRIX[output][2 * pair])));
}

/* Eight transforms at once. `out[n]` gets outputs 2n and 2n + 1, as 16 bits: four of each in either half. Returns
 * bits that are set only if the bound was reached. */
AVX2 INLINE __m256i pass_avx2(const __m256i pairs[4], __m256i out[4], int shift, int bound) {
    __m256i wide[BLOCK_SIDE], magnitudes = _mm256_setzero_si256();
#pragma GCC unroll 4
    for (int n = 0; n < 4; n++) {
        /* In the even terms, rows 2 and 3 of the matrix repeat rows 1 and 0, the second pair with the other sign. */
        const int like = n < 2 ? n : 3 - n;
        const __m256i base = _mm256_add_epi32(times(pairs, like, 0), _mm256_set1_epi32(1 << (shift - 1)));
        const __m256i turn = times(pairs, like, 1);
        const __m256i even = n < 2 ? _mm256_add_epi32(base, turn) : _mm256_sub_epi32(base, turn);
        const __m256i odd = _mm256_add_epi32(times(pairs, n, 2), times(pairs, n, 3));
        wide[n] = _mm256_srai_epi32(_mm256_add_epi32(even, odd), shift);
        wide[7 - n] = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), shift);
    }
#pragma GCC unroll 4
    for (int n = 0; n < 4; n++) {
        out[n] = _mm256_packs_epi32(wide[2 * n], wide[2 * n + 1]);
        magnitudes = _mm256_or_si256(magnitudes, _mm256_abs_epi16(out[n]));
    }
    return _mm256_and_si256(magnitudes, _mm256_set1_epi16((int16_t)-bound));
}

#define PICK_PAIRS(a, b, which) \
    _mm256_castps_si256(_mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), which))

AVX2 INLINE void store_two_lines(uint8_t *out, size_t stride, __m128i lines) {
    _mm_storeu_si64(out, lines);
    _mm_storeu_si64(out + stride, _mm_unpackhi_epi64(lines, lines));
}

AVX2 bool idct_avx2(Block *block, const Quantiser *quantiser, uint8_t *out, size_t stride) {
    __m256i pairs[4], rows[4], columns[4], excess = _mm256_setzero_si256();
#pragma GCC unroll 4
    for (int n = 0; n < 4; n++) {
        const __m256i values = _mm256_loadu_si256((const __m256i *)block->values + n);
        const __m256i largest = _mm256_loadu_si256((const __m256i *)quantiser->largest + n);
        _mm256_storeu_si256((__m256i *)block->values + n, _mm256_setzero_si256());
        excess = _mm256_or_si256(excess, _mm256_subs_epu16(_mm256_abs_epi16(values), largest));
        pairs[n] = _mm256_mullo_epi16(values, _mm256_loadu_si256((const __m256i *)quantiser->steps + n));
    }
    excess = _mm256_or_si256(excess, pass_avx2(pairs, rows, FIRST_SHIFT, FIRST_PASS_BOUND));

    /* The columns are in the paired order already, so the transpose moves whole pairs. */
#pragma GCC unroll 2
    for (int n = 0; n < 2; n++) {
        const __m256i upper = n ? PICK_PAIRS(rows[0], rows[1], 0xDD) : PICK_PAIRS(rows[0], rows[1], 0x88);
        const __m256i lower = n ? PICK_PAIRS(rows[2], rows[3], 0xDD) : PICK_PAIRS(rows[2], rows[3], 0x88);
        pairs[n] = _mm256_permute2x128_si256(upper, lower, 0x20);
        pairs[2 + n] = _mm256_permute2x128_si256(upper, lower, 0x31);
    }
    excess = _mm256_or_si256(excess, pass_avx2(pairs, columns, SECOND_SHIFT, PIXEL_BOUND));

    /* Packing with a sign clamps the pixels, and flipping the top bit adds MID_GREY. Each half is then a quarter of
     * the block, column by column. */
    const __m256i transpose =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    const __m256i top_bits = _mm256_set1_epi8(INT8_MIN);
    const __m256i left = _mm256_shuffle_epi8(_mm256_packs_epi16(columns[0], columns[1]), transpose);
    const __m256i right = _mm256_shuffle_epi8(_mm256_packs_epi16(columns[2], columns[3]), transpose);
    const __m256i lines_0145 = _mm256_xor_si256(_mm256_unpacklo_epi32(left, right), top_bits);
    const __m256i lines_2367 = _mm256_xor_si256(_mm256_unpackhi_epi32(left, right), top_bits);
    store_two_lines(out, stride, _mm256_castsi256_si128(lines_0145));
    store_two_lines(out + 2 * stride, stride, _mm256_castsi256_si128(lines_2367));
    store_two_lines(out + 4 * stride, stride, _mm256_extracti128_si256(lines_0145, 1));
    store_two_lines(out + 6 * stride, stride, _mm256_extracti128_si256(lines_2367, 1));
    return _mm256_testz_si256(excess, excess);
}
#endif
