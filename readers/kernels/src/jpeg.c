/* Finds the MCUs that a window of pixels needs, and has them decoded and coloured. */
#include "jpeg.h"

/* Along one side: the first MCU and their count. Upsampling also needs the samples of the pixels next to the window. */
static void cover(int first, int count, int image_side, int blocks, int *first_mcu, int *mcu_count) {
    const int margin = blocks - 1, side = BLOCK_SIDE * blocks;
    *first_mcu = MAX(first - margin, 0) / side;
    *mcu_count = MIN(first + count - 1 + margin, image_side - 1) / side + 1 - *first_mcu;
}

bool jpeg_decode(JpegDecoder *decoder, const JpegHeader *header, Window window, Color color, uint8_t *out) {
    if (window.top < 0 || window.height < 1 || window.height > header->height - window.top) return false;
    if (window.left < 0 || window.width < 1 || window.width > header->width - window.left) return false;
    Window mcus;
    cover(window.top, window.height, header->height, header->down, &mcus.top, &mcus.height);
    cover(window.left, window.width, header->width, header->across, &mcus.left, &mcus.width);

    const int components = color == COLOR_GRAY ? 1 : header->components;
    Plane planes[MOST_COMPONENTS];
    size_t starts[MOST_COMPONENTS], size = PLANE_MARGIN;
    for (int c = 0; c < components; c++) {
        const int height = BLOCK_SIDE * (c ? 1 : header->down), width = BLOCK_SIDE * (c ? 1 : header->across);
        planes[c] = (Plane){NULL, (size_t)mcus.width * width + PLANE_MARGIN, mcus.top * height, mcus.left * width};
        starts[c] = size;
        size += planes[c].stride * mcus.height * height;
    }
    uint8_t *memory = scratch_reserve(&decoder->planes, size);
    if (!memory) return false;
    for (int c = 0; c < components; c++) planes[c].pixels = memory + starts[c];

    if (!jpeg_read_scan(decoder, header, mcus, components, planes)) return false;
    jpeg_write_color(header, planes, window, color, out);
    return true;
}

void jpeg_trim(JpegDecoder *decoder, size_t kept) {
    scratch_trim(&decoder->codes, kept);
    scratch_trim(&decoder->planes, kept);
}
