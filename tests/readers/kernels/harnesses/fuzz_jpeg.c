/* Decodes a file whole, and then a window of it in three ways. They must all agree. Then it renders that window. */
#include "check.h"
#include "render.h"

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

/* With any filter, size, flip and padding, as bytes or floats. Both sets of instructions must give the same. */
static void check_rendering(const Source *source, Window window, int channels, uint64_t *state) {
    static Renderer renderer;
    static Levels levels[MOST_CHANNELS];
    for (int at = 0; at < MOST_CHANNELS * LEVELS; at++)
        levels[at / LEVELS].coarse = 1, levels[at / LEVELS].table[at % LEVELS] = (float)(at % LEVELS);
    Output output = {.height = 1 + draw(state, 24), .width = 1 + draw(state, 40), .channels = channels, .levels = levels};
    output.filter = (Filter)draw(state, 3), output.bytes = draw(state, 2);
    Axis axes[2] = {{.start = window.top, .length = window.height}, {.start = window.left, .length = window.width}};
    for (Axis *axis = axes; axis < axes + 2; axis++) {
        axis->high = axis->scaled = 1 + draw(state, 40), axis->step = draw(state, 2) ? 1 : -1;
        axis->origin = (axis->step > 0 ? 0 : axis->scaled - 1) + draw(state, 9) - 4;
    }
    const size_t size = (size_t)output.height * output.width * channels * (output.bytes ? 1 : sizeof(float));
    uint8_t *out[2];
    bool done[2];
    for (int vectors = 0; vectors < 2; vectors++) {
        choose_instructions(vectors);
        output.vectors = levels_allow_vectors(levels, channels);
        done[vectors] = render(&renderer, source, axes, &output, out[vectors] = malloc(size));
        renderer_trim(&renderer, 0);
    }
    CHECK(done[0] == done[1] && (!done[0] || !memcmp(out[0], out[1], size)));
    if (done[0]) {
        const size_t step = 1 + (size_t)draw(state, 3);
        uint8_t table[LEVELS];
        for (int at = 0; at < LEVELS; at++) table[at] = (uint8_t)draw(state, LEVELS);
        look_up_portable(out[0], size, step, table, out[0]);
        CHOSEN(look_up)(out[1], size, step, table, out[1]);
        CHECK(!memcmp(out[0], out[1], size));
    }
    free(out[0]), free(out[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    JpegHeader header;
    if (!jpeg_read_header((Bytes){data, size}, &header)) return 0;
    uint64_t state = 0;
    for (size_t at = 0; at < size; at += 1 + size / 64) state = state * 31 + data[at];
    const Color color = (Color)draw(&state, 3);
    (void)jpeg_shrink(&header, 1 << draw(&state, 4));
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
    const Source file = {.height = header.height, .width = header.width, .jpeg = &header, .color = color};
    const Source pixels = {.pixels = part, .height = window.height, .width = window.width, .stride = (ptrdiff_t)line};
    if (part) check_rendering(&pixels, (Window){0, 0, window.height, window.width}, (int)channels, &state);
    if (part) check_rendering(&file, window, (int)channels, &state);
    free(whole), free(part), free(portable), free(skipped);
    return 0;
}
