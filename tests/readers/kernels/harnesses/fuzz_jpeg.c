/* Decodes a file whole, and then a window of it in three ways. They must all agree. */
#include "check.h"
#include "jpeg.h"

enum { MOST_PIXELS_DECODED_WHOLE = 1 << 16, LARGEST_WINDOW_SIDE = 48 };

static JpegDecoder decoder;

/* Memory is of the exact size each time, so that the sanitizer sees any step beyond it. */
static uint8_t *decoded(const JpegHeader *header, Window window, Color color, bool vectors) {
    uint8_t *out = malloc((size_t)window.height * window.width * color_channels(color));
    choose_instructions(vectors);
    const bool done = jpeg_decode(&decoder, header, window, color, out);
    jpeg_trim(&decoder, 0);
    if (!done) free(out);
    return done ? out : NULL;
}

static int draw(uint64_t *state, int count) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (int)((*state >> 33) % (uint64_t)count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    JpegHeader header;
    if (!jpeg_read_header((Bytes){data, size}, &header)) return 0;
    uint64_t state = 0;
    for (size_t at = 0; at < size; at += 1 + size / 64) state = state * 31 + data[at];
    const Color color = (Color)draw(&state, 3);
    Window window = {.top = draw(&state, header.height), .left = draw(&state, header.width)};
    const int room_down = header.height - window.top, room_across = header.width - window.left;
    window.height = 1 + draw(&state, MIN(room_down, LARGEST_WINDOW_SIDE));
    window.width = 1 + draw(&state, MIN(room_across, LARGEST_WINDOW_SIDE));
    const size_t channels = (size_t)color_channels(color), line = window.width * channels;

    for (int c = 0; c < MOST_COMPONENTS; c++) decoder.ac[c].has_skips = false;
    const bool small = (size_t)header.height * header.width <= MOST_PIXELS_DECODED_WHOLE;
    uint8_t *whole = small ? decoded(&header, (Window){0, 0, header.height, header.width}, color, true) : NULL;
    uint8_t *part = decoded(&header, window, color, true), *portable = decoded(&header, window, color, false);
    /* The decoder itself builds these only for larger files than a fuzzer likes. */
    for (int c = 0; c < MOST_COMPONENTS; c++)
        if (decoder.ac[c].source_size && !decoder.ac[c].has_skips) huffman_build_skips(&decoder.ac[c]);
    uint8_t *skipped = decoded(&header, window, color, true);

    CHECK(!part == !portable && !part == !skipped && (part || !whole));
    if (part) CHECK(!memcmp(part, portable, line * window.height) && !memcmp(part, skipped, line * window.height));
    for (size_t y = 0; whole && y < (size_t)window.height; y++)
        CHECK(!memcmp(part + y * line, whole + ((window.top + y) * header.width + window.left) * channels, line));
    free(whole), free(part), free(portable), free(skipped);
    return 0;
}
