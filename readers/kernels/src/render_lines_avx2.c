/* The work on one line, eight places at a time. A line's last vector overlaps the one before it.
 *
 * Each function is compiled a second time for three channels, which unrolls its loops and fixes its shuffles.
 */
#include "render.h"

#if HAVE_AVX2
typedef struct {
    __m256 fine, coarse, shift;
} Terms;

AVX2 INLINE Terms terms_of(const Levels *levels) {
    return (Terms){_mm256_set1_ps(levels->fine), _mm256_set1_ps(levels->coarse), _mm256_set1_ps(levels->shift)};
}

AVX2 INLINE __m256 levelled(__m256i bytes, Terms terms) {
    const __m256 values = _mm256_cvtepi32_ps(bytes);
    return _mm256_fmadd_ps(values, terms.fine, _mm256_fmadd_ps(values, terms.coarse, terms.shift));
}

AVX2 static bool computes_the_table(const Levels *levels) {
    float computed[LEVELS];
    for (int first = 0; first < LEVELS; first += VECTOR_FLOATS) {
        const __m256i bytes = _mm256_add_epi32(_mm256_set1_epi32(first), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        _mm256_storeu_ps(computed + first, levelled(bytes, terms_of(levels)));
    }
    return !memcmp(computed, levels->table, sizeof computed);
}

bool levels_allow_vectors(const Levels *levels, int channels) {
    for (int channel = 0; channel < channels; channel++)
        if (!use_avx2 || !computes_the_table(&levels[channel])) return false;
    return true;
}

/* The 8 bytes at taps 0 and 1, and in the upper half at taps 4 and 5. Broadcasts and blends leave the unit that
 * shuffles free, and a gather is slow on many CPUs. */
AVX2 INLINE __m256i four_taps(const uint8_t *pixels, const int32_t *near) {
#define TAP(number) _mm256_set1_epi64x((int64_t)load64(pixels + near[number]))
    return _mm256_blend_epi32(_mm256_blend_epi32(TAP(0), TAP(1), 0x0C), _mm256_blend_epi32(TAP(4), TAP(5), 0xC0), 0xF0);
#undef TAP
}

/* For taps 0 and 1 of `four_taps`: the two pixels' values as 16 bits, of this channel and then of the next. */
AVX2 INLINE __m256i two_channels(__m256i taps, char channel, char channels) {
    const char a = channel, b = (char)(channel + channels);
    const __m128i order = _mm_set_epi8(-1, (char)(b + 9), -1, (char)(a + 9), -1, (char)(b + 1), -1, (char)(a + 1), -1,
                                       (char)(b + 8), -1, (char)(a + 8), -1, b, -1, a);
    return _mm256_shuffle_epi8(taps, _mm256_broadcastsi128_si256(order));
}

AVX2 INLINE void resize_across(const uint8_t *pixels, const Taps *taps, int channels, int16_t *out, size_t stride) {
    const int32_t *near = taps->near;
    int16_t (*weights)[2] = taps->weights;
    for (int at = 0, count = taps->end - taps->begin; at < count; at += VECTOR_FLOATS) {
        const __m256i first = four_taps(pixels, near + at), second = four_taps(pixels, near + at + 2);
        const __m256i weight = _mm256_loadu_si256((const __m256i *)weights[at]);
#pragma GCC unroll 2
        for (int channel = 0; channel < channels; channel += 2) {
            const __m256i a = two_channels(first, (char)channel, (char)channels);
            const __m256i b = two_channels(second, (char)channel, (char)channels);
            const bool both = channel + 1 < channels;
            const __m256i own = _mm256_srai_epi32(_mm256_madd_epi16(_mm256_unpacklo_epi64(a, b), weight), ACROSS_SHIFT);
            const __m256i next =
                _mm256_srai_epi32(_mm256_madd_epi16(_mm256_unpackhi_epi64(a, b), weight), ACROSS_SHIFT);
            const __m256i packed = _mm256_permute4x64_epi64(_mm256_packs_epi32(own, both ? next : own), 0xD8);
            _mm_storeu_si128((__m128i *)(out + channel * stride + at), _mm256_castsi256_si128(packed));
            if (both)
                _mm_storeu_si128((__m128i *)(out + (channel + 1) * stride + at), _mm256_extracti128_si256(packed, 1));
        }
    }
}

AVX2 void resize_across_avx2(const uint8_t *pixels, const Taps *taps, int channels, int16_t *out, size_t stride) {
    if (channels == 3)
        resize_across(pixels, taps, 3, out, stride);
    else
        resize_across(pixels, taps, channels, out, stride);
}

AVX2 void interleave_bytes_avx2(const float *planes, int width, int channels, uint8_t *out) {
    if (channels != 3 || width < VECTOR_FLOATS) {
        interleave_bytes_portable(planes, width, channels, out);
        return;
    }
    const __m256i order = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, 0, 0, 0, 0));
    const ptrdiff_t last = width - VECTOR_FLOATS;
    for (ptrdiff_t at = 0;; at = MIN(at + VECTOR_FLOATS, last)) {
#define PLANE(channel) _mm256_cvttps_epi32(_mm256_loadu_ps(planes + (channel) * (size_t)width + at))
        const __m256i apart =
            _mm256_packus_epi16(_mm256_packs_epi32(PLANE(0), PLANE(1)), _mm256_packs_epi32(PLANE(2), PLANE(2)));
#undef PLANE
        const __m256i pixels =
            _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(apart, order), _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0));
        _mm_storeu_si128((__m128i *)(out + 3 * at), _mm256_castsi256_si128(pixels));
        _mm_storel_epi64((__m128i *)(out + 3 * at + 16), _mm256_extracti128_si256(pixels, 1));
        if (at == last) return;
    }
}

/* Fill both ends of the line. Whole vectors reach into the part between them, so that has to be written afterwards. */
AVX2 INLINE void pad(OutLine line, Output output, int channels, float *out) {
#define FILL(at) \
    for (int channel = 0; channel < channels; channel++) \
    _mm256_storeu_ps(out + channel * line.plane + (at), _mm256_set1_ps(output.levels[channel].fill))
    for (int at = 0; at < line.begin; at += VECTOR_FLOATS) FILL(at);
    if (line.end == output.width) return;
    for (int at = line.end; at < output.width - VECTOR_FLOATS; at += VECTOR_FLOATS) FILL(at);
    FILL(output.width - VECTOR_FLOATS);
#undef FILL
}

AVX2 INLINE void write_blended(OutLine line, Blend blend, int channels, float *out) {
    const Output output = *line.output;
    const __m128i upper_weight = _mm_set1_epi16(blend.weights[0]), lower_weight = _mm_set1_epi16(blend.weights[1]);
    const __m128i rounded_quarter = _mm_set1_epi16(1 << 13); /* mulhrs divides by 1 << 15. */
    const ptrdiff_t last = line.end - line.begin - VECTOR_FLOATS;
    Terms terms[MOST_CHANNELS];
    for (int channel = 0; channel < channels; channel++) terms[channel] = terms_of(&output.levels[channel]);
    pad(line, output, channels, out);
    for (ptrdiff_t at = 0;; at = MIN(at + VECTOR_FLOATS, last)) {
        for (int channel = 0; channel < channels; channel++) {
            const __m128i upper = _mm_loadu_si128((const __m128i *)(blend.upper + channel * blend.stride + at));
            const __m128i lower = _mm_loadu_si128((const __m128i *)(blend.lower + channel * blend.stride + at));
            const __m128i sum =
                _mm_add_epi16(_mm_mulhi_epi16(upper, upper_weight), _mm_mulhi_epi16(lower, lower_weight));
            const __m256i bytes = _mm256_cvtepu16_epi32(_mm_mulhrs_epi16(sum, rounded_quarter));
            _mm256_storeu_ps(out + line.begin + channel * line.plane + at, levelled(bytes, terms[channel]));
        }
        if (at == last) return;
    }
}

AVX2 void write_blended_avx2(const OutLine *line, const Blend *blend, float *out) {
    if (line->output->channels == 3)
        write_blended(*line, *blend, 3, out);
    else
        write_blended(*line, *blend, line->output->channels, out);
}

/* Either half of a vector is loaded with four pixels. One shuffle picks a channel, widens it and mirrors it. */
AVX2 INLINE void write_copied(OutLine line, const uint8_t *pixels, bool mirrored, int channels, float *out) {
    const Output output = *line.output;
    const ptrdiff_t last = line.end - line.begin - VECTOR_FLOATS, step = mirrored ? -channels : channels;
    const uint8_t *low = pixels + (mirrored ? (last + 4) * channels : 0), *high = low + 4 * step;
    const __m128i forward = _mm_setr_epi32(0, channels, 2 * channels, 3 * channels);
    const __m256i offsets = _mm256_broadcastsi128_si256(mirrored ? _mm_shuffle_epi32(forward, 0x1B) : forward);
    Terms terms[MOST_CHANNELS];
    __m256i orders[MOST_CHANNELS];
    for (int channel = 0; channel < channels; channel++) {
        terms[channel] = terms_of(&output.levels[channel]);
        orders[channel] = _mm256_add_epi32(offsets, _mm256_set1_epi32(~UINT8_MAX + channel)); /* Zeros above it. */
    }
    pad(line, output, channels, out);
    for (ptrdiff_t at = 0;; at = MIN(at + VECTOR_FLOATS, last)) {
        const __m256i four = _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)(low + at * step)));
        const __m256i eight = _mm256_inserti128_si256(four, _mm_loadu_si128((const __m128i *)(high + at * step)), 1);
        for (int channel = 0; channel < channels; channel++) {
            const __m256i bytes = _mm256_shuffle_epi8(eight, orders[channel]);
            _mm256_storeu_ps(out + line.begin + channel * line.plane + at, levelled(bytes, terms[channel]));
        }
        if (at == last) return;
    }
}

AVX2 void write_copied_avx2(const OutLine *line, const uint8_t *pixels, bool mirrored, float *out) {
    if (line->output->channels == 3)
        write_copied(*line, pixels, mirrored, 3, out);
    else
        write_copied(*line, pixels, mirrored, line->output->channels, out);
}
#endif
