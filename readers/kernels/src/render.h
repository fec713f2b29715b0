/* Crops, resizes, flips, pads and normalises an image in one pass, from bytes to the floats or bytes of a batch.
 *
 * The plain resize is OpenCV's bilinear one for bytes: across with weights in 2048ths, then down, with its roundings.
 */
#ifndef FEEDLINE_RENDER_H
#define FEEDLINE_RENDER_H

#include "jpeg.h"

enum { MOST_CHANNELS = 4, LEVELS = 256, WEIGHT_ONE = 2048, ACROSS_SHIFT = 4, VECTOR_FLOATS = 8 };
/* The functions on lines may read this many bytes after a line's last pixel. */
enum { LINE_SLACK = 16 };

/* The source's pixels from `start` on, `length` of them, are resized to `scaled`. Place p of the output shows the
 * scaled pixel `origin + step * p` if that lies from `low` to before `high`, and otherwise the fill. */
typedef struct {
    int32_t start, length, scaled, low, high, origin, step;
} Axis;

/* One channel's floats. The table defines them. Mostly `v * fine + (v * coarse + shift)` gives the same. */
typedef struct {
    float fine, coarse, shift, fill, table[LEVELS];
} Levels;

typedef enum { FILTER_PLAIN, FILTER_TRIANGLE, FILTER_CUBIC } Filter;

/* What is the same for all the images. */
typedef struct {
    int height, width, channels;
    bool channels_first;
    bool bytes; /* The levels are whole numbers, and are written as bytes, with the channels last. */
    Filter filter;
    const Levels *levels;
    bool vectors; /* What `levels_allow_vectors` says. */
} Output;

/* Lines of pixels with interleaved channels. Either `pixels` or `jpeg` is set. */
typedef struct {
    const uint8_t *pixels;
    int height, width;
    ptrdiff_t stride;
    const JpegHeader *jpeg;
    Color color;
} Source;

/* All zeros is a new one. It serves one thread at a time. */
typedef struct {
    JpegDecoder decoder;
    Scratch decoded, taps, lines, spans[2], smoothed;
    double decoding_seconds;
} Renderer;

/* render.c */

bool render(Renderer *renderer, const Source *source, const Axis axes[2], const Output *output, void *out);
void renderer_trim(Renderer *renderer, size_t kept);

/* render_taps.c */

/* The output's places from `begin` to before `end` show the image along one axis. */
typedef struct {
    int begin, end;
    int first, count; /* The source's pixels that they need. */
    /* For each of those places: a source pixel, counted from `first`, and the weights of it and of the next. */
    int32_t *near;
    int16_t (*weights)[2];
} Taps;

bool axis_is_sound(const Axis *axis, int source_size);
/* Fills in `taps`, whose arrays have room for `size` places. Without `resizes` they are left alone. */
void taps_find(const Axis *axis, int size, bool resizes, bool is_down, Taps *taps);

/* render_smooth.c */

/* Lines are smoothed across this many at a time. The lines that are written need LINE_SLACK too. */
enum { SMOOTH_BITS = 22, SMOOTH_LINES = 4 };

typedef struct {
    int places, first, count; /* The scaled pixels, and the source's pixels that they need. */
    /* For each place: a source pixel, counted from `first`, and how many it takes. Its weights are `most` low parts
     * and then as many high parts, each ending in zeros. */
    int32_t *near, *counts;
    int16_t *weights;
    size_t most;
} Spans;

/* For `places` scaled pixels from `first` on. */
bool spans_find(Scratch *memory, const Axis *axis, Filter filter, int first, int places, Spans *spans);
void smooth_across_portable(const uint8_t *const lines[SMOOTH_LINES], const Spans *spans, int channels, uint8_t *out,
                            size_t stride);
void smooth_across_avx2(const uint8_t *const lines[SMOOTH_LINES], const Spans *spans, int channels, uint8_t *out,
                        size_t stride);
/* `lines` starts at the place's first line. */
void smooth_down_portable(const uint8_t *lines, ptrdiff_t stride, const Spans *spans, int place, size_t size,
                          uint8_t *out);
void smooth_down_avx2(const uint8_t *lines, ptrdiff_t stride, const Spans *spans, int place, size_t size, uint8_t *out);

/* render_table.c */

/* Maps every `step`-th byte through a table of LEVELS. `out` may be `in`. */
void look_up_portable(const uint8_t *in, size_t size, size_t step, const uint8_t *table, uint8_t *out);
void look_up_avx2(const uint8_t *in, size_t size, size_t step, const uint8_t *table, uint8_t *out);

/* render_lines.c and render_lines_avx2.c */

/* One line of the output, with the channels apart. The AVX2 functions need VECTOR_FLOATS places that show pixels. */
typedef struct {
    const Output *output;
    int begin, end;
    size_t plane; /* Floats from one channel to the next. */
} OutLine;

/* Source lines that have been resized across: for each channel, `stride` numbers. */
typedef struct {
    const int16_t *upper, *lower;
    size_t stride;
    int16_t weights[2];
} Blend;

bool levels_allow_vectors(const Levels *levels, int channels);
void fill_floats(float *out, int count, float value);
/* `near` is in bytes here. Both arrays go on to a whole number of vectors. */
void resize_across_portable(const uint8_t *pixels, const Taps *taps, int channels, int16_t *out, size_t stride);
void resize_across_avx2(const uint8_t *pixels, const Taps *taps, int channels, int16_t *out, size_t stride);
void interleave_bytes_portable(const float *planes, int width, int channels, uint8_t *out);
void interleave_bytes_avx2(const float *planes, int width, int channels, uint8_t *out);
void write_blended_portable(const OutLine *line, const Blend *blend, float *out);
void write_blended_avx2(const OutLine *line, const Blend *blend, float *out);
void write_copied_portable(const OutLine *line, const uint8_t *pixels, bool mirrored, float *out);
void write_copied_avx2(const OutLine *line, const uint8_t *pixels, bool mirrored, float *out);

#endif
