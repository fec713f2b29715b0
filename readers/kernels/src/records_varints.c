/* Packed varints: seven bits in each byte, the lowest first, and the top bit set in all but a number's last byte. */
#include "records.h"

static const uint64_t TOP_BITS = 0x8080808080808080, LOW_BITS = 0x0101010101010101;
enum { TENTH_BYTE_SHIFT = 63 };

static size_t count_portable(const uint8_t *at, size_t size) {
    size_t count = 0;
    /* The product sums the eight bytes into its top one. */
    for (; size >= 8; size -= 8, at += 8) count += ((~load64(at) & TOP_BITS) >> 7) * LOW_BITS >> 56;
    for (; size; size--) count += *at++ < 0x80;
    return count;
}

static bool decode_portable(const uint8_t *at, const uint8_t *end, int64_t *out) {
    while (at < end) {
        if (end - at >= 8 && !(load64(at) & TOP_BITS)) {
            for (int byte = 0; byte < 8; byte++) *out++ = *at++;
            continue;
        }
        uint64_t value = 0;
        for (int shift = 0, byte = 0x80; byte & 0x80; shift += 7) {
            byte = *at++; /* The last byte ends a number, so this stays before `end`. */
            if (shift == TENTH_BYTE_SHIFT && byte > 1) return false;
            value |= (uint64_t)(byte & 0x7F) << shift;
        }
        *out++ = (int64_t)value;
    }
    return true;
}

static bool narrow_portable(const uint8_t *at, const uint8_t *end, int32_t *out, size_t count) {
    for (; count; count--) {
        uint64_t value = 0;
        for (int shift = 0, byte = 0x80; byte & 0x80; shift += 7) {
            byte = *at++;
            if (shift == TENTH_BYTE_SHIFT && byte > 1) return false;
            value |= (uint64_t)(byte & 0x7F) << shift;
        }
        if ((int64_t)value < INT32_MIN || (int64_t)value > INT32_MAX) return false;
        *out++ = (int32_t)value;
    }
    return at == end;
}

/* For each set of the places among 8 bytes at which numbers start: where the first 4 bytes of each of them are. */
static uint8_t first_bytes[256][32];

void varints_prepare(void) {
    memset(first_bytes, 0x80, sizeof first_bytes); /* A shuffle gives zero for these. */
    for (int starts = 0; starts < 256; starts++)
        for (int place = 0, filled = 0; place < 8; place++)
            for (int byte = 0; starts >> place & 1 && byte < 4; byte++) first_bytes[starts][filled++] = place + byte;
}

#if HAVE_AVX2
enum { VECTOR_BYTES = 32, WORD_BYTES = 8, VECTOR_WORDS = 4 };

/* A bit for each of 32 bytes that ends a number. */
AVX2 INLINE uint32_t ends_at(const uint8_t *at) {
    return ~(uint32_t)_mm256_movemask_epi8(_mm256_loadu_si256((const __m256i *)at));
}

AVX2 static size_t count_avx2(const uint8_t *at, size_t size) {
    size_t count = 0;
    for (; size >= VECTOR_BYTES; size -= VECTOR_BYTES, at += VECTOR_BYTES) count += (size_t)_mm_popcnt_u32(ends_at(at));
    return count + count_portable(at, size);
}

/* Whether 8 bytes in a row end no number, so that one is longer than a word. */
INLINE bool has_long_number(uint32_t ends) {
    uint32_t run = ~ends;
    run &= run >> 1, run &= run >> 2, run &= run >> 4;
    return run;
}

/* The low 7 bits of each 4 bytes, side by side. PEXT would do it, but is very slow on some CPUs. */
AVX2 INLINE __m256i without_gaps(__m256i bytes) {
    const __m256i sevens = _mm256_and_si256(bytes, _mm256_set1_epi8(0x7F));
    /* Multiplying and adding neighbours closes the gaps: 7 bits become 14, and then 28. */
    const __m256i fourteens = _mm256_maddubs_epi16(_mm256_set1_epi16((int16_t)(1 | 1 << 7 << 8)), sevens);
    return _mm256_madd_epi16(fourteens, _mm256_set1_epi32(1 | 1 << 14 << 16));
}

/* Four words that each start with a number, into those numbers. */
AVX2 INLINE __m256i numbers_in(__m256i words) {
    const __m256i ends = _mm256_andnot_si256(words, _mm256_set1_epi8(INT8_MIN));
    const __m256i through_first_end = _mm256_xor_si256(ends, _mm256_add_epi64(ends, _mm256_set1_epi64x(-1)));
    const __m256i halves = without_gaps(_mm256_and_si256(words, through_first_end));
    const __m256i low = _mm256_and_si256(halves, _mm256_set1_epi64x(UINT32_MAX));
    return _mm256_or_si256(low, _mm256_slli_epi64(_mm256_srli_epi64(halves, 32), 28));
}

AVX2 INLINE void widen(const uint8_t *at, int64_t *out) {
    for (int byte = 0; byte < VECTOR_BYTES; byte += VECTOR_WORDS) {
        const __m128i four = _mm_cvtsi32_si128((int)load32(at + byte));
        _mm256_storeu_si256((__m256i *)(out + byte), _mm256_cvtepu8_epi64(four));
    }
}

/* The first loop only copies a word from the start of each number, and the second turns the words into numbers. */
AVX2 static bool decode_avx2(const uint8_t *at, const uint8_t *end, int64_t *out) {
    int64_t *first = out, *raw_end = out; /* Numbers of one byte are their own words, and need no second loop. */
    while (end - at >= VECTOR_BYTES) {
        uint32_t ends = ends_at(at);
        if (ends == UINT32_MAX) {
            widen(at, out);
            at += VECTOR_BYTES, out += VECTOR_BYTES;
            continue;
        }
        if (end - at < VECTOR_BYTES + WORD_BYTES || has_long_number(ends)) break;
        size_t start = 0;
        for (; ends; ends &= ends - 1) {
            *out++ = (int64_t)load64(at + start);
            start = _tzcnt_u32(ends) + 1;
        }
        at += start, raw_end = out;
    }
    for (; raw_end - first >= VECTOR_WORDS; first += VECTOR_WORDS)
        _mm256_storeu_si256((__m256i *)first, numbers_in(_mm256_loadu_si256((const __m256i *)first)));
    for (; first < raw_end; first++) *first = _mm256_extract_epi64(numbers_in(_mm256_set1_epi64x(*first)), 0);
    return decode_portable(at, end, out);
}

/* It steps by 8 bytes wherever the numbers end, so that no step waits for the one before. */
AVX2 static bool narrow_avx2(const uint8_t *first, const uint8_t *end, int32_t *out, size_t count) {
    const __m256i top_bits = _mm256_set1_epi8(INT8_MIN);
    __m256i too_long = _mm256_setzero_si256();
    const uint8_t *at = first;
    size_t done = 0;
    for (unsigned begins = 1; end - at >= 2 * WORD_BYTES && count - done >= WORD_BYTES; at += WORD_BYTES) {
        const __m128i bytes = _mm_loadu_si128((const __m128i *)at);
        const unsigned starts = (~(unsigned)_mm_movemask_epi8(bytes) & 0xFF) << 1 | begins;
        const __m256i places = _mm256_loadu_si256((const __m256i *)first_bytes[starts & 0xFF]);
        const __m256i words = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytes), places);
        const __m256i ends = _mm256_andnot_si256(words, top_bits);
        too_long = _mm256_or_si256(too_long, _mm256_cmpeq_epi32(ends, _mm256_setzero_si256()));
        const __m256i through_first_end = _mm256_xor_si256(ends, _mm256_add_epi32(ends, _mm256_set1_epi32(-1)));
        _mm256_storeu_si256((__m256i *)(out + done), without_gaps(_mm256_and_si256(words, through_first_end)));
        done += (size_t)_mm_popcnt_u32(starts & 0xFF), begins = starts >> 8;
    }
    if (!_mm256_testz_si256(too_long, too_long)) return narrow_portable(first, end, out, count);
    while (at > first && at[-1] & 0x80) at++; /* The rest of a number that is done. */
    return narrow_portable(at, end, out + done, count - done);
}
#endif

size_t varints_count(Bytes packed) { return CHOSEN(count)(packed.data, packed.size); }

bool varints_decode(Bytes packed, int64_t *out) { return CHOSEN(decode)(packed.data, packed.data + packed.size, out); }

bool varints_narrow(Bytes packed, int32_t *restrict out, size_t count) {
    if (packed.size != count) return CHOSEN(narrow)(packed.data, packed.data + packed.size, out, count);
    for (size_t at = 0; at < count; at++) out[at] = packed.data[at];
    return true;
}
