/* The resize that smooths what it shrinks, along one axis into bytes and then the other.
 * transforms/image/smooth.py defines it. */
#include "render.h"

enum { ONE = 1 << SMOOTH_BITS, HALF = ONE / 2, GROUP = 4, LOW_BITS = 11, VECTOR_BYTES = 32 };

INLINE double height_at(Filter filter, double x) {
    x = x < 0 ? -x : x;
    if (filter == FILTER_TRIANGLE) return x < 1 ? 1 - x : 0;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

bool spans_find(Scratch *memory, const Axis *axis, Filter filter, int first, int places, Spans *spans) {
    const double scale = (double)axis->length / axis->scaled, stretch = MAX(scale, 1), shrink = 1 / stretch;
    const double reach = (filter == FILTER_CUBIC ? 2 : 1) * stretch;
    const size_t most = ((size_t)(2 * reach) + 2 + GROUP) / GROUP * GROUP, weights = 2 * most * (size_t)places;
    double *heights =
        scratch_reserve(memory, most * sizeof *heights + (size_t)places * 2 * sizeof(int32_t) + weights * 2);
    if (!heights) return false;
    int32_t *near = (int32_t *)(heights + most), *counts = near + places;
    *spans = (Spans){.places = places, .most = most, .near = near, .counts = counts};
    int16_t *weight = spans->weights = memset(counts + places, 0, weights * 2);
    for (int at = 0; at < places; at++, weight += 2 * most) {
        const double centre = (first + at + 0.5) * scale;
        const int low = MAX((int)(centre - reach + 0.5), 0), high = MIN((int)(centre + reach + 0.5), axis->length);
        double total = 0;
        for (int x = low; x < high; x++) total += heights[x - low] = height_at(filter, (x - centre + 0.5) * shrink);
        for (int k = 0; k < high - low; k++) {
            const int whole = (int)(heights[k] / total * ONE + (heights[k] < 0 ? -0.5 : 0.5));
            weight[k] = (int16_t)(whole & ((1 << LOW_BITS) - 1)), weight[most + k] = (int16_t)(whole >> LOW_BITS);
        }
        if (!at) spans->first = low;
        near[at] = low - spans->first, counts[at] = high - low, spans->count = high - spans->first;
    }
    spans->first += axis->start;
    return true;
}

INLINE int weight_of(const Spans *spans, size_t at, int k) {
    const int16_t *low = spans->weights + 2 * at * spans->most + k;
    return *low + low[spans->most] * (1 << LOW_BITS);
}

INLINE uint8_t byte_of(int sum) { return (uint8_t)CLAMP(sum >> SMOOTH_BITS, 0, UINT8_MAX); }

void smooth_across_portable(const uint8_t *const lines[SMOOTH_LINES], const Spans *spans, int channels, uint8_t *out,
                            size_t stride) {
    for (int line = 0; line < SMOOTH_LINES; line++, out += stride) {
        for (size_t at = 0; at < (size_t)spans->places; at++) {
            const uint8_t *pixels = lines[line] + (size_t)spans->near[at] * channels;
            for (int channel = 0; channel < channels; channel++) {
                int sum = HALF;
                for (int k = 0; k < spans->counts[at]; k++)
                    sum += pixels[k * channels + channel] * weight_of(spans, at, k);
                out[at * channels + channel] = byte_of(sum);
            }
        }
    }
}

void smooth_down_portable(const uint8_t *lines, ptrdiff_t stride, const Spans *spans, int place, size_t size,
                          uint8_t *out) {
    for (size_t at = 0; at < size; at++) {
        int sum = HALF;
        for (int k = 0; k < spans->counts[place]; k++)
            sum += (lines + k * stride)[at] * weight_of(spans, (size_t)place, k);
        out[at] = byte_of(sum);
    }
}

#if HAVE_AVX2
/* Adds pairs of 16-bit values times two weights. Those have too many bits for one multiplication. */
AVX2 INLINE __m256i weighed(__m256i sum, __m256i pairs, const int16_t *weights, size_t most) {
    const __m256i low = _mm256_set1_epi32((int32_t)load32((const uint8_t *)weights));
    const __m256i high = _mm256_set1_epi32((int32_t)load32((const uint8_t *)(weights + most)));
    return _mm256_add_epi32(_mm256_add_epi32(sum, _mm256_madd_epi16(pairs, low)),
                            _mm256_slli_epi32(_mm256_madd_epi16(pairs, high), LOW_BITS));
}

/* For each of four channels, its values in this pixel and the next, as 16 bits. */
AVX2 INLINE __m256i pair_order(int pixel, int channels) {
    const __m128i first = _mm_add_epi32(_mm_setr_epi32(0, 1, 2, 3), _mm_set1_epi32(pixel * channels));
    const __m128i second = _mm_slli_epi32(_mm_add_epi32(first, _mm_set1_epi32(channels)), 16);
    return _mm256_broadcastsi128_si256(_mm_or_si128(_mm_or_si128(first, second), _mm_set1_epi16(INT16_MIN)));
}

/* Each half of a vector has one line. A pixel is stored as four bytes, and the next overwrites those too many. */
AVX2 void smooth_across_avx2(const uint8_t *const lines[SMOOTH_LINES], const Spans *given, int channels, uint8_t *out,
                             size_t stride) {
    const Spans spans = *given;
    const uint8_t *const a = lines[0], *const b = lines[1], *const c = lines[2], *const d = lines[3];
    const __m256i front = pair_order(0, channels), back = pair_order(2, channels);
    const int16_t *weights = spans.weights;
    for (int at = 0; at < spans.places; at++, weights += 2 * spans.most, out += channels) {
        __m256i upper = _mm256_set1_epi32(HALF), lower = upper;
        size_t x = (size_t)spans.near[at] * channels;
        for (int k = 0; k < spans.counts[at]; k += GROUP, x += GROUP * channels) {
#define ADD(sum, low, high) \
    do { \
        const __m256i four = _mm256_loadu2_m128i((const __m128i *)(high + x), (const __m128i *)(low + x)); \
        sum = weighed(sum, _mm256_shuffle_epi8(four, front), weights + k, spans.most); \
        sum = weighed(sum, _mm256_shuffle_epi8(four, back), weights + k + 2, spans.most); \
    } while (0)
            ADD(upper, a, b);
            ADD(lower, c, d);
#undef ADD
        }
        const __m256i words =
            _mm256_packs_epi32(_mm256_srai_epi32(upper, SMOOTH_BITS), _mm256_srai_epi32(lower, SMOOTH_BITS));
        const __m256i bytes = _mm256_packus_epi16(words, words);
        const int32_t pixels[] = {_mm256_extract_epi32(bytes, 0), _mm256_extract_epi32(bytes, 4),
                                  _mm256_extract_epi32(bytes, 1), _mm256_extract_epi32(bytes, 5)};
        for (int line = 0; line < SMOOTH_LINES; line++) memcpy(out + line * stride, &pixels[line], sizeof *pixels);
    }
}

AVX2 void smooth_down_avx2(const uint8_t *lines, ptrdiff_t stride, const Spans *spans, int place, size_t size,
                           uint8_t *out) {
    if (size < VECTOR_BYTES) {
        smooth_down_portable(lines, stride, spans, place, size, out);
        return;
    }
    const size_t most = spans->most, last = size - VECTOR_BYTES;
    const int16_t *weights = spans->weights + 2 * most * (size_t)place;
    const int count = spans->counts[place];
    const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(HALF);
    for (size_t at = 0;; at = MIN(at + VECTOR_BYTES, last)) {
        __m256i sums[] = {half, half, half, half};
        for (int k = 0; k < count; k += 2) {
            const __m256i upper = _mm256_loadu_si256((const __m256i *)(lines + k * stride + at));
            const __m256i lower = _mm256_loadu_si256((const __m256i *)(lines + MIN(k + 1, count - 1) * stride + at));
            const __m256i low = _mm256_unpacklo_epi8(upper, lower), high = _mm256_unpackhi_epi8(upper, lower);
            const __m256i pairs[] = {_mm256_unpacklo_epi8(low, zero), _mm256_unpackhi_epi8(low, zero),
                                     _mm256_unpacklo_epi8(high, zero), _mm256_unpackhi_epi8(high, zero)};
            for (int part = 0; part < 4; part++) sums[part] = weighed(sums[part], pairs[part], weights + k, most);
        }
        for (int part = 0; part < 4; part++) sums[part] = _mm256_srai_epi32(sums[part], SMOOTH_BITS);
        _mm256_storeu_si256((__m256i *)(out + at), _mm256_packus_epi16(_mm256_packs_epi32(sums[0], sums[1]),
                                                                       _mm256_packs_epi32(sums[2], sums[3])));
        if (at == last) return;
    }
}
#endif
