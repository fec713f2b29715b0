/* Decoded planes into lines of RGB or BGR, with libjpeg's smooth upsampling and its fixed-point colours.
 *
 * An upsampled chroma value is 3/4 of the nearest sample and 1/4 of the next nearest, in each halved direction.
 */
#include "jpeg.h"

/* The factors of YCbCr, times ONE. */
enum { ONE = 1 << 16, RED_CR = 91881, GREEN_CB = -22554, GREEN_CR = -46802, BLUE_CB = 116130, NEUTRAL = 128 };

/* One line of the output. Its pointers are to the same even column of the image, from which `x` is counted. */
typedef struct {
    const uint8_t *luma, *near[2], *far[2]; /* Without halving downwards, `far` is `near`. */
    bool halved;                            /* Across. */
    int rounding[2];                        /* In sixteenths, for even and odd columns. */
    int red_at;                             /* 0, or 2 for BGR. */
} Line;

INLINE int chroma_at(const Line *line, int which, int x) {
    const uint8_t *near = line->near[which], *far = line->far[which];
    if (!line->halved) return near[x] - NEUTRAL;
    const int own = x / 2, other = x % 2 ? own + 1 : own - 1;
    return ((3 * (3 * near[own] + far[own]) + 3 * near[other] + far[other] + line->rounding[x % 2]) >> 4) - NEUTRAL;
}

static void write_line_portable(const Line *line, int x, int end, uint8_t *out) {
    for (; x < end; x++, out += 3) {
        const int luma = line->luma[x], cb = chroma_at(line, 0, x), cr = chroma_at(line, 1, x);
        const int red = luma + ((RED_CR * cr + ONE / 2) >> 16), blue = luma + ((BLUE_CB * cb + ONE / 2) >> 16);
        const int green = luma + ((GREEN_CB * cb + GREEN_CR * cr + ONE / 2) >> 16);
        out[line->red_at] = (uint8_t)CLAMP(red, 0, UINT8_MAX);
        out[1] = (uint8_t)CLAMP(green, 0, UINT8_MAX);
        out[2 - line->red_at] = (uint8_t)CLAMP(blue, 0, UINT8_MAX);
    }
}

#if HAVE_AVX2
enum { VECTOR_PIXELS = 16 };

AVX2 INLINE __m256i widened(const uint8_t *at) { return _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)at)); }

/* For 16 columns from an even one: their nearest and next nearest samples, side by side. */
AVX2 INLINE __m256i neighbours(const uint8_t *own) {
    const __m256i order = _mm256_setr_epi8(1, 0, 1, 2, 2, 1, 2, 3, 3, 2, 3, 4, 4, 3, 4, 5, /* */
                                           5, 4, 5, 6, 6, 5, 6, 7, 7, 6, 7, 8, 8, 7, 8, 9);
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(own - 1))), order);
}

AVX2 INLINE __m256i chroma_vector(const Line *line, int which, int x) {
    if (!line->halved) return _mm256_sub_epi16(widened(line->near[which] + x), _mm256_set1_epi16(NEUTRAL));
    const __m256i near = _mm256_maddubs_epi16(neighbours(line->near[which] + x / 2), _mm256_set1_epi16(9 | 3 << 8));
    const __m256i far = _mm256_maddubs_epi16(neighbours(line->far[which] + x / 2), _mm256_set1_epi16(3 | 1 << 8));
    const __m256i rounding = _mm256_set1_epi32(line->rounding[0] | line->rounding[1] << 16);
    const __m256i offset = _mm256_sub_epi16(rounding, _mm256_set1_epi16(16 * NEUTRAL));
    return _mm256_srai_epi16(_mm256_add_epi16(_mm256_add_epi16(near, far), offset), 4);
}

AVX2 INLINE __m256i green_part(__m256i cb_and_cr) {
    const __m256i factors = _mm256_set1_epi32((uint16_t)GREEN_CB | (GREEN_CR + ONE) << 16);
    return _mm256_srai_epi32(_mm256_add_epi32(_mm256_madd_epi16(cb_and_cr, factors), _mm256_set1_epi32(ONE / 2)), 16);
}

/* Either half has 8 pixels, which become 16 bytes and 8 more. */
AVX2 INLINE void store_interleaved(__m256i first, __m256i second, __m256i third, uint8_t *out) {
#define PICK(bytes, ...) _mm256_shuffle_epi8(bytes, _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__))
    const __m256i two = _mm256_packus_epi16(first, second), one = _mm256_packus_epi16(third, third);
    const __m256i head = _mm256_or_si256(PICK(two, 0, 8, -1, 1, 9, -1, 2, 10, -1, 3, 11, -1, 4, 12, -1, 5),
                                         PICK(one, -1, -1, 0, -1, -1, 1, -1, -1, 2, -1, -1, 3, -1, -1, 4, -1));
    const __m256i tail = _mm256_or_si256(PICK(two, 13, -1, 6, 14, -1, 7, 15, -1, 0, 0, 0, 0, 0, 0, 0, 0),
                                         PICK(one, -1, 5, -1, -1, 6, -1, -1, 7, 0, 0, 0, 0, 0, 0, 0, 0));
#undef PICK
    _mm_storeu_si128((__m128i *)out, _mm256_castsi256_si128(head));
    _mm_storeu_si64(out + 16, _mm256_castsi256_si128(tail));
    _mm_storeu_si128((__m128i *)(out + 24), _mm256_extracti128_si256(head, 1));
    _mm_storeu_si64(out + 40, _mm256_extracti128_si256(tail, 1));
}

/* The factors do not fit in 16 bits, so ONE is taken out of each, and the chroma is added or subtracted instead. */
AVX2 INLINE void write_vector(const Line *line, int x, uint8_t *out) {
    const __m256i luma = widened(line->luma + x), cb = chroma_vector(line, 0, x), cr = chroma_vector(line, 1, x);
    /* mulhrs rounds a product and divides it by ONE / 2. Red's factor is odd, so it is halved in a second step. */
    const __m256i twice_red = _mm256_mulhi_epi16(_mm256_add_epi16(cr, cr), _mm256_set1_epi16(RED_CR - ONE));
    const __m256i more_red = _mm256_mulhrs_epi16(twice_red, _mm256_set1_epi16(ONE / 4));
    const __m256i more_blue = _mm256_mulhrs_epi16(cb, _mm256_set1_epi16((BLUE_CB - ONE) / 2));
    const __m256i more_green =
        _mm256_packs_epi32(green_part(_mm256_unpacklo_epi16(cb, cr)), green_part(_mm256_unpackhi_epi16(cb, cr)));
    const __m256i red = _mm256_add_epi16(_mm256_add_epi16(luma, cr), more_red);
    const __m256i green = _mm256_add_epi16(_mm256_sub_epi16(luma, cr), more_green);
    const __m256i blue = _mm256_add_epi16(_mm256_add_epi16(luma, cb), more_blue);
    store_interleaved(line->red_at ? blue : red, green, line->red_at ? red : blue, out);
}

AVX2 static void write_line_avx2(const Line *shared, int x, int end, uint8_t *out) {
    const Line line = *shared; /* A copy, which the stores cannot be changing. */
    if (x % 2) write_line_portable(shared, x, x + 1, out), x++, out += 3;
    for (; x + VECTOR_PIXELS <= end; x += VECTOR_PIXELS, out += 3 * VECTOR_PIXELS) write_vector(&line, x, out);
    if (x < end) {
        uint8_t last[3 * VECTOR_PIXELS];
        write_vector(&line, x, last);
        memcpy(out, last, 3 * (size_t)(end - x));
    }
}
#endif

static uint8_t *plane_line(const Plane *plane, int y) {
    return plane->pixels + (size_t)(y - plane->top) * plane->stride;
}

/* Beyond the image's sides the edge samples repeat, in place of those that only fill up the last block. */
static void repeat_edges(const JpegHeader *header, const Plane *plane, Window window, int y) {
    uint8_t *samples = plane_line(plane, y);
    const int end = (header->width + 1) / 2 - plane->left;
    if (window.left == 0) samples[-1] = samples[0];
    if (window.left + window.width == header->width) samples[end] = samples[end - 1];
}

void jpeg_write_color(const JpegHeader *header, const Plane *planes, Window window, Color color, uint8_t *out) {
    const bool halved = header->across == 2, halved_down = header->down == 2;
    const int x = window.left - planes[0].left, last_chroma_line = (header->height - 1) / header->down;
    Line line = {.halved = halved, .rounding = {halved_down ? 8 : 4, halved_down ? 7 : 8}};
    line.red_at = color == COLOR_BGR ? 2 : 0;
    for (int y = window.top; y < window.top + window.height; y++) {
        line.luma = plane_line(&planes[0], y);
        if (color == COLOR_GRAY) {
            memcpy(out, line.luma + x, (size_t)window.width);
        } else if (header->components == 1) {
            for (int at = 0; at < window.width; at++) memset(out + 3 * at, line.luma[x + at], 3);
        } else {
            const int near = halved_down ? y / 2 : y;
            const int far = halved_down ? CLAMP(y % 2 ? near + 1 : near - 1, 0, last_chroma_line) : near;
            for (int which = 0; which < 2; which++) {
                const Plane *plane = &planes[1 + which];
                if (halved) repeat_edges(header, plane, window, near), repeat_edges(header, plane, window, far);
                line.near[which] = plane_line(plane, near), line.far[which] = plane_line(plane, far);
            }
            CHOSEN(write_line)(&line, x, x + window.width, out);
        }
        out += (size_t)window.width * color_channels(color);
    }
}
