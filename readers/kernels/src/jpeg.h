/* A decoder for the usual kind of JPEG, which gives libjpeg's pixels for any window of the image.
 *
 * It takes sequential Huffman files of 8 bits and one scan: grey, or YCbCr as 4:4:4, 4:2:2 or 4:2:0. It follows the
 * codes to the end marker even for a small window, so it accepts only files about which libjpeg has no warning.
 *
 * An MCU is the unit of the scan: one 8 x 8 block of each chroma component, and the luma blocks of the same area.
 */
#ifndef FEEDLINE_JPEG_H
#define FEEDLINE_JPEG_H

#include "common.h"

enum { BLOCK_SIDE = 8, BLOCK_SIZE = 64, LAST_COEFFICIENT = 63, MOST_COMPONENTS = 3, MOST_MCU_BLOCKS = 6 };
enum { MARKER = 0xFF, FIRST_RESTART = 0xD0, RESTART_KINDS = 8, END_OF_IMAGE = 0xD9 };
enum { LONGEST_CODE = 16, MOST_SYMBOLS = 256 };

typedef enum { COLOR_RGB, COLOR_BGR, COLOR_GRAY } Color;

typedef struct {
    int top, left, height, width;
} Window;

/* jpeg_header.c */

typedef struct {
    const uint8_t *steps; /* The 64 quantisation steps, in zigzag order. */
    Bytes dc, ac;         /* Huffman tables as in the file: 16 counts, then the symbols. */
} Component;

/* It points into the file. */
typedef struct {
    int height, width, components;
    int across, down; /* Luma blocks in an MCU: 1 or 2. */
    int mcu_rows, mcu_columns;
    int shrink; /* `height` and `width` have been divided by 2 to this power. */
    int restart_interval;
    bool has_exif;
    Component component[MOST_COMPONENTS];
    Bytes scan; /* From the first code to the end of the file. */
} JpegHeader;

bool jpeg_read_header(Bytes file, JpegHeader *header);

/* jpeg_huffman.c */

enum { LOOKUP_BITS = 10, SKIP_BITS = 12, EXTENDED_SIZE = 4096 };
/* The longest symbol, with its value's bits, that `lookup` gives. Three of them fit in one refill of the reader. */
enum { LONGEST_QUICK_SYMBOL = 18 };
/* Advances that stop the loop over a block, and can be told apart afterwards whatever the place was. */
enum { END_OF_BLOCK = 96, NOT_IN_LOOKUP = 192, SKIP_ENDS_BLOCK = 128 };

typedef struct {
    uint8_t bits;    /* Of the code and the value together. */
    uint8_t advance; /* From the last coefficient to this one, in zigzag order. */
    int32_t offset;  /* Added to those bits, it gives the value's place in `JpegDecoder.extended`. */
} Symbol;

/* As many symbols as start with the same SKIP_BITS bits. */
typedef struct {
    uint8_t bits, advance;
} Skip;

typedef struct {
    uint8_t source[LONGEST_CODE + MOST_SYMBOLS]; /* What it was built from: most files share their tables. */
    size_t source_size;
    bool is_ac, has_skips;
    /* Symbols and Skips by the next bits. With an array for each member, one instruction finds and loads it. */
    struct {
        uint8_t bits[1 << LOOKUP_BITS], advance[1 << LOOKUP_BITS];
        uint8_t shift[1 << LOOKUP_BITS]; /* It brings the symbol's bits from the top of 64 to the bottom. */
        int32_t offset[1 << LOOKUP_BITS];
    } lookup;
    struct {
        uint8_t bits[1 << SKIP_BITS], advance[1 << SKIP_BITS];
    } skips;
    /* For each length: the first code that is too large for it, and what turns a code into its symbol's number. */
    int code_limit[LONGEST_CODE + 1], code_to_symbol[LONGEST_CODE + 1];
} Huffman;

bool huffman_build(Huffman *table, Bytes source, bool is_ac);
void huffman_build_skips(Huffman *table);
/* The symbol at the top of `bits`, by the slow way. One of 0 bits if there is none. */
Symbol huffman_search(const Huffman *table, uint64_t bits);
void huffman_fill_extended(int16_t extended[EXTENDED_SIZE]);

/* jpeg_idct.c */

enum { FIRST_SHIFT = 11, SECOND_SHIFT = 18, MID_GREY = 128 };
/* Bounds, all powers of two, on a coefficient, a result of the first pass and a pixel. Real images stay far below.
 * Above them libjpeg's plain and vector code wrap and saturate in different ways. */
enum { COEFFICIENT_BOUND = 2048, FIRST_PASS_BOUND = 8192, PIXEL_BOUND = 512 };

/* Rows and columns are both in the paired order, and each pair of rows is interleaved, as the first pass needs it. */
INLINE int place_of(int row, int column) { return row / 2 * 2 * BLOCK_SIDE + 2 * column + row % 2; }

/* Coefficients lie as `block_place` says. Stores that mean nothing go to the spare ones after them. */
typedef struct {
    int16_t values[BLOCK_SIZE + 16];
} Block;

typedef struct {
    int16_t steps[BLOCK_SIZE], largest[BLOCK_SIZE];
} Quantiser;

/* Where in a Block the coefficient of this zigzag number lies. */
int block_place(int zigzag);
void quantiser_build(Quantiser *quantiser, const uint8_t *steps);
/* Write 8 x 8 pixels, and clear the block. False if numbers get so large that builds of libjpeg disagree. */
bool idct_portable(Block *block, const Quantiser *quantiser, uint8_t *out, size_t stride);
bool idct_avx2(Block *block, const Quantiser *quantiser, uint8_t *out, size_t stride);

/* jpeg_reduced.c */

/* The same for `side` x `side` pixels: 1, 2 or 4. */
bool idct_reduced_portable(Block *block, const Quantiser *quantiser, int side, uint8_t *out, size_t stride);
bool idct_reduced_avx2(Block *block, const Quantiser *quantiser, int side, uint8_t *out, size_t stride);

/* The pixels along a side of this component's blocks. As in libjpeg, chroma of 4:2:0 is shrunk less, and not upsampled.
 */
INLINE int block_side(const JpegHeader *header, int component) {
    return BLOCK_SIDE >> (header->shrink - (component && header->shrink && header->down == 2));
}

/* Whether each chroma block of 4:2:2 is one pixel, which is then written twice. */
INLINE bool repeats_chroma(const JpegHeader *header) { return block_side(header, 1) == 1 && header->across == 2; }

/* jpeg_scan.c */

/* The decoded part of one component. Each line has spare bytes before and after it. */
typedef struct {
    uint8_t *pixels;
    size_t stride;
    int top, left; /* Of `pixels`, in the component. */
} Plane;

/* All zeros is a new one. It serves one thread at a time. */
typedef struct {
    bool ready;
    int16_t extended[EXTENDED_SIZE];
    uint8_t places[256]; /* `block_place`, for every number that a sum of advances can reach. */
    Huffman dc[MOST_COMPONENTS], ac[MOST_COMPONENTS];
    Scratch codes, planes;
} JpegDecoder;

/* Check the whole scan, and decode the first `components` planes within a window that is counted in MCUs. */
bool jpeg_read_scan(JpegDecoder *decoder, const JpegHeader *header, Window mcus, int components, const Plane *planes);

/* jpeg_color.c */

/* `jpeg_write_color` may read this many bytes before and after the pixels that it needs in a plane's line. */
enum { PLANE_MARGIN = 32 };
void jpeg_write_color(const JpegHeader *header, const Plane *planes, Window window, Color color, uint8_t *out);

/* jpeg.c */

INLINE int color_channels(Color color) { return color == COLOR_GRAY ? 1 : 3; }
/* Have the image decoded at 1 / `by` of its size, rounded up: 1, 2, 4 or 8. */
bool jpeg_shrink(JpegHeader *header, int by);
/* Write the window's pixels to `out`, which holds height x width x channels bytes. */
bool jpeg_decode(JpegDecoder *decoder, const JpegHeader *header, Window window, Color color, uint8_t *out);
void jpeg_trim(JpegDecoder *decoder, size_t kept);

#endif
