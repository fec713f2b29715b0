/* Goes through all the MCUs of a scan, and decodes those in a window. */
#include "jpeg_bits.h"

/* A coefficient takes less than 4 bytes, and the reader loads up to 16 ahead. */
enum { OVERRUN = MOST_MCU_BLOCKS * BLOCK_SIZE * 4 + 16 };
/* With fewer blocks outside the window, building the tables to skip them costs more than it saves. */
enum { FEWEST_SKIPPED_BLOCKS = 1000 };

/* One of the blocks of an MCU. */
typedef struct {
    int component, side;
    bool repeats;
    const Huffman *dc, *ac;
    const Quantiser *quantiser;
    uint8_t *out;                /* Its pixels in the window's first MCU, or NULL if they are not wanted. */
    size_t stride, across, down; /* Bytes to the next line, and to the same block of the neighbouring MCUs. */
} Slot;

/* Copy the codes up to the next marker, which must be this one, without the zero that follows each 0xFF in them.
 * Returns the end of the copy, or NULL. */
static uint8_t *unstuff(Bytes *scan, int marker, uint8_t *out) {
    for (;;) {
        const uint8_t *found = memchr(scan->data, MARKER, scan->size);
        if (!found || (size_t)(found - scan->data) + 2 > scan->size) return NULL;
        const size_t plain = (size_t)(found - scan->data);
        memcpy(out, scan->data, plain);
        out += plain;
        *scan = (Bytes){found + 2, scan->size - plain - 2};
        if (found[1]) return found[1] == marker ? out : NULL;
        *out++ = MARKER;
    }
}

typedef struct {
    const JpegDecoder *decoder;
    Slot slots[MOST_MCU_BLOCKS];
    int slot_count, mcu_columns;
    Window window;
} Scan;

/* Read `count` MCUs from number `first` on. Their codes must end within the last of the bytes. */
INLINE bool read_mcus(const Scan *scan, Bytes codes, int first, int count) {
    const JpegDecoder *decoder = scan->decoder;
    const Window window = scan->window;
    BitReader reader = {0, 0, codes.data};
    Block blocks[MOST_MCU_BLOCKS] = {0}, unwanted;
    int dc[MOST_COMPONENTS] = {0}, row = first / scan->mcu_columns, column = first % scan->mcu_columns;
    size_t bits_read = 0;
    for (; count; count--) {
        const unsigned down = (unsigned)(row - window.top), across = (unsigned)(column - window.left);
        const bool inside = down < (unsigned)window.height && across < (unsigned)window.width;
        for (int number = 0; number < scan->slot_count; number++) {
            const Slot *slot = &scan->slots[number];
            if (!read_dc(&reader, slot->dc, decoder, &dc[slot->component])) return false;
            if (inside && slot->out) {
                blocks[number].values[0] = (int16_t)dc[slot->component];
                if (!read_ac(&reader, slot->ac, decoder, 0, &blocks[number])) return false;
            } else {
                const size_t last = slot->ac->has_skips ? skip_ac(&reader, slot->ac) : 0;
                if (last != END_OF_BLOCK && !read_ac(&reader, slot->ac, decoder, last, &unwanted)) return false;
            }
        }
        bits_read = 8 * (size_t)(reader.next - codes.data) - reader.count;
        if (bits_read > 8 * codes.size) return false;
        /* Only now, since a vector load would have to wait for the small stores just before it. */
        for (int number = 0; inside && number < scan->slot_count && scan->slots[number].out; number++) {
            const Slot *slot = &scan->slots[number];
            uint8_t *out = slot->out + down * slot->down + across * slot->across;
            if (slot->side == BLOCK_SIDE) {
                if (!CHOSEN(idct)(&blocks[number], slot->quantiser, out, slot->stride)) return false;
            } else {
                if (!CHOSEN(idct_reduced)(&blocks[number], slot->quantiser, slot->side, out, slot->stride))
                    return false;
                if (slot->repeats) out[1] = out[0];
            }
        }
        if (++column == scan->mcu_columns) column = 0, row++;
    }
    return bits_read + 8 > 8 * codes.size;
}

static bool read_mcus_portable(const Scan *scan, Bytes codes, int first, int count) {
    return read_mcus(scan, codes, first, count);
}

#if HAVE_AVX2
/* The gain is from BMI2, whose shifts take their count from any register. */
AVX2 static bool read_mcus_avx2(const Scan *scan, Bytes codes, int first, int count) {
    return read_mcus(scan, codes, first, count);
}
#endif

static bool build_tables(JpegDecoder *decoder, const JpegHeader *header, int component, bool skips, Slot *slot) {
    const Component *tables = &header->component[component];
    /* The two chroma components mostly share their tables, and one copy of them takes less of the cache. */
    if (component && tables->dc.data == tables[-1].dc.data && tables->ac.data == tables[-1].ac.data) return true;
    Huffman *dc = &decoder->dc[component], *ac = &decoder->ac[component];
    if (!huffman_build(dc, tables->dc, false) || !huffman_build(ac, tables->ac, true)) return false;
    if (skips && !ac->has_skips) huffman_build_skips(ac);
    slot->dc = dc, slot->ac = ac;
    return true;
}

static void prepare(JpegDecoder *decoder) {
    huffman_fill_extended(decoder->extended);
    for (int zigzag = 0; zigzag < (int)sizeof decoder->places; zigzag++)
        decoder->places[zigzag] = (uint8_t)(zigzag < BLOCK_SIZE ? block_place(zigzag) : BLOCK_SIZE);
    decoder->ready = true;
}

bool jpeg_read_scan(JpegDecoder *decoder, const JpegHeader *header, Window mcus, int components, const Plane *planes) {
    if (!decoder->ready) prepare(decoder);
    const int total = header->mcu_rows * header->mcu_columns, unwanted = total - mcus.height * mcus.width;
    const bool skips = unwanted * (header->across * header->down + header->components - 1) >= FEWEST_SKIPPED_BLOCKS;
    Scan scan = {.decoder = decoder, .mcu_columns = header->mcu_columns, .window = mcus};
    Quantiser quantisers[MOST_COMPONENTS];
    Slot slot = {0};
    for (int c = 0; c < header->components; c++) {
        if (!build_tables(decoder, header, c, skips, &slot)) return false;
        quantiser_build(&quantisers[c], header->component[c].steps);
        slot.component = c, slot.quantiser = &quantisers[c], slot.stride = c < components ? planes[c].stride : 0;
        const size_t side = (size_t)(slot.side = block_side(header, c));
        const size_t height = side * (c ? 1 : header->down), width = side * (c ? 1 : header->across);
        slot.repeats = c && repeats_chroma(header);
        slot.down = height * slot.stride, slot.across = width << slot.repeats;
        for (size_t top = 0; top < height; top += side) {
            for (size_t left = 0; left < width; left += side) {
                slot.out = c < components ? planes[c].pixels + top * slot.stride + left : NULL;
                scan.slots[scan.slot_count++] = slot;
            }
        }
    }

    Bytes rest = header->scan;
    uint8_t *codes = scratch_reserve(&decoder->codes, rest.size + OVERRUN);
    if (!codes) return false;
    const int interval = header->restart_interval ? header->restart_interval : total;
    for (int first = 0, restarts = 0; first < total; first += interval, restarts++) {
        const int marker = first + interval >= total ? END_OF_IMAGE : FIRST_RESTART + restarts % RESTART_KINDS;
        uint8_t *end = unstuff(&rest, marker, codes);
        if (!end) return false;
        memset(end, 0, OVERRUN);
        const Bytes unstuffed = {codes, (size_t)(end - codes)};
        if (!CHOSEN(read_mcus)(&scan, unstuffed, first, MIN(interval, total - first))) return false;
    }
    return true;
}
