/* Reads the segments before the scan. Whatever libjpeg would refuse, warn of or have to guess is declined. */
#include "jpeg.h"

enum {
    BASELINE_FRAME = 0xC0,
    EXTENDED_FRAME = 0xC1,
    HUFFMAN_TABLES = 0xC4,
    START_OF_IMAGE = 0xD8,
    START_OF_SCAN = 0xDA,
    QUANTISATION_TABLES = 0xDB,
    RESTART_INTERVAL = 0xDD,
    JFIF_SEGMENT = 0xE0,
    EXIF_SEGMENT = 0xE1,
    ICC_SEGMENT = 0xE2,
    ADOBE_SEGMENT = 0xEE,
    LAST_APPLICATION_SEGMENT = 0xEF,
    COMMENT = 0xFE,
};
enum { TABLE_SLOTS = 4, LONGEST_SIDE = 65500, SAMPLE_BITS = 8, FEWEST_BITS_IN_BLOCK = 2 };
enum { JFIF_SIZE = 14, JFIF_VERSION_AT = 5, ADOBE_SIZE = 12, ADOBE_TRANSFORM_AT = 11, ADOBE_YCBCR = 1 };
enum { ICC_HEAD_SIZE = 14, ICC_NUMBER_AT = 12, ICC_COUNT_AT = 13 };
/* Sampling factors: across in the high half, down in the low. */
enum { ONE_BY_ONE = 0x11, TWO_BY_ONE = 0x21, TWO_BY_TWO = 0x22 };

/* What the segments so far have defined. */
typedef struct {
    const uint8_t *steps[TABLE_SLOTS];
    Bytes huffman[2][TABLE_SLOTS];
    const uint8_t *components; /* In the frame: an id, sampling factors and a table's slot for each. */
    bool jfif;
    int icc_parts, icc_count;
} Defined;

static int big_endian(const uint8_t *at) { return at[0] << 8 | at[1]; }

static bool starts_with(Bytes segment, const char *name, size_t size) {
    return segment.size >= size && !memcmp(segment.data, name, size);
}

static bool read_quantisation_tables(Bytes segment, Defined *defined) {
    if (segment.size % (1 + BLOCK_SIZE)) return false;
    for (size_t at = 0; at < segment.size; at += 1 + BLOCK_SIZE) {
        const uint8_t slot = segment.data[at], *steps = segment.data + at + 1;
        if (slot >= TABLE_SLOTS || memchr(steps, 0, BLOCK_SIZE)) return false; /* Also steps of 16 bits. */
        defined->steps[slot] = steps;
    }
    return true;
}

static bool read_huffman_tables(Bytes segment, Defined *defined) {
    while (segment.size) {
        if (segment.size < 1 + LONGEST_CODE) return false;
        const int is_ac = segment.data[0] >> 4, slot = segment.data[0] & 15;
        size_t symbols = 0;
        for (int length = 1; length <= LONGEST_CODE; length++) symbols += segment.data[length];
        const size_t size = LONGEST_CODE + symbols;
        if (is_ac > 1 || slot >= TABLE_SLOTS || !symbols || symbols > MOST_SYMBOLS || size >= segment.size)
            return false;
        defined->huffman[is_ac][slot] = (Bytes){segment.data + 1, size};
        segment = (Bytes){segment.data + 1 + size, segment.size - 1 - size};
    }
    return true;
}

static bool read_frame(Bytes segment, Defined *defined, JpegHeader *header) {
    if (defined->components || segment.size < 6 || segment.data[0] != SAMPLE_BITS) return false;
    const int height = big_endian(segment.data + 1), width = big_endian(segment.data + 3), count = segment.data[5];
    if ((count != 1 && count != MOST_COMPONENTS) || segment.size != 6 + 3 * (size_t)count) return false;
    if (!height || !width || height > LONGEST_SIDE || width > LONGEST_SIDE) return false;
    const uint8_t *components = defined->components = segment.data + 6;
    const int luma = components[1];
    if (luma != ONE_BY_ONE && (count == 1 || (luma != TWO_BY_ONE && luma != TWO_BY_TWO))) return false;
    if (count > 1 && (components[4] != ONE_BY_ONE || components[7] != ONE_BY_ONE)) return false;
    if (luma != ONE_BY_ONE && width <= 4) return false; /* libjpeg does not interpolate so few chroma samples. */
    header->height = height, header->width = width, header->components = count;
    header->across = luma >> 4, header->down = luma & 15;
    header->mcu_rows = (height - 1) / (BLOCK_SIDE * header->down) + 1;
    header->mcu_columns = (width - 1) / (BLOCK_SIDE * header->across) + 1;
    return true;
}

static bool read_scan_header(Bytes segment, const Defined *defined, JpegHeader *header) {
    const int count = header->components;
    if (!defined->components || segment.size != 4 + 2 * (size_t)count || segment.data[0] != count) return false;
    /* Without JFIF, libjpeg tells the colour space by the ids, and only 1, 2, 3 are sure to mean YCbCr. */
    const int first_id = defined->jfif ? defined->components[0] : 1;
    for (int c = 0; c < count; c++) {
        const uint8_t *in_frame = defined->components + 3 * c, *in_scan = segment.data + 1 + 2 * c;
        const int dc = in_scan[1] >> 4, ac = in_scan[1] & 15, steps = in_frame[2];
        if (in_frame[0] != first_id + c || in_scan[0] != in_frame[0]) return false;
        if (dc >= TABLE_SLOTS || ac >= TABLE_SLOTS || steps >= TABLE_SLOTS) return false;
        const Component component = {defined->steps[steps], defined->huffman[0][dc], defined->huffman[1][ac]};
        if (!component.steps || !component.dc.data || !component.ac.data) return false;
        header->component[c] = component;
    }
    const uint8_t *range = segment.data + 1 + 2 * count;
    return range[0] == 0 && range[1] == LAST_COEFFICIENT && range[2] == 0 && defined->icc_parts == defined->icc_count;
}

static bool read_application_segment(int kind, Bytes segment, Defined *defined, JpegHeader *header) {
    if (kind == JFIF_SEGMENT && starts_with(segment, "JFIF", sizeof "JFIF"))
        return defined->jfif = segment.size >= JFIF_SIZE && segment.data[JFIF_VERSION_AT] == 1;
    if (kind == ADOBE_SEGMENT && starts_with(segment, "Adobe", strlen("Adobe")))
        return segment.size >= ADOBE_SIZE && segment.data[ADOBE_TRANSFORM_AT] == ADOBE_YCBCR;
    if (kind == ICC_SEGMENT && starts_with(segment, "ICC_PROFILE", sizeof "ICC_PROFILE")) {
        /* libjpeg warns unless the parts of a colour profile are all there. */
        if (segment.size <= ICC_HEAD_SIZE) return false;
        if (!defined->icc_parts) defined->icc_count = segment.data[ICC_COUNT_AT];
        return segment.data[ICC_NUMBER_AT] == ++defined->icc_parts && segment.data[ICC_COUNT_AT] == defined->icc_count;
    }
    header->has_exif |= kind == EXIF_SEGMENT;
    return true;
}

static bool read_segment(int kind, Bytes segment, Defined *defined, JpegHeader *header) {
    switch (kind) {
    case BASELINE_FRAME:
    case EXTENDED_FRAME:
        return read_frame(segment, defined, header);
    case HUFFMAN_TABLES:
        return read_huffman_tables(segment, defined);
    case QUANTISATION_TABLES:
        return read_quantisation_tables(segment, defined);
    case START_OF_SCAN:
        return read_scan_header(segment, defined, header);
    case RESTART_INTERVAL:
        if (segment.size != 2) return false;
        header->restart_interval = big_endian(segment.data);
        return true;
    case COMMENT:
        return true;
    default:
        return kind >= JFIF_SEGMENT && kind <= LAST_APPLICATION_SEGMENT &&
               read_application_segment(kind, segment, defined, header);
    }
}

bool jpeg_read_header(Bytes file, JpegHeader *header) {
    Defined defined = {0};
    *header = (JpegHeader){0};
    if (file.size < 2 || file.data[0] != MARKER || file.data[1] != START_OF_IMAGE) return false;
    size_t at = 2;
    for (int kind = 0; kind != START_OF_SCAN;) {
        if (file.size - at < 4 || file.data[at] != MARKER) return false;
        kind = file.data[at + 1];
        const size_t size = (size_t)big_endian(file.data + at + 2); /* It counts its own two bytes. */
        if (size < 2 || size > file.size - at - 2) return false;
        if (!read_segment(kind, (Bytes){file.data + at + 4, size - 2}, &defined, header)) return false;
        at += 2 + size;
    }
    header->scan = (Bytes){file.data + at, file.size - at};
    /* A size that the file is too short for must not get any memory. */
    const int mcu_blocks = header->across * header->down + header->components - 1;
    return (size_t)header->mcu_rows * header->mcu_columns * mcu_blocks * FEWEST_BITS_IN_BLOCK <= 8 * header->scan.size;
}
