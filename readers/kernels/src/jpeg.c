/* Finds the MCUs that a window of pixels needs, and has them decoded and coloured. */
#include "jpeg.h"

/* Of a smaller image, several scales give one size, and simplejpeg may take another. */
enum { SMALLEST_SHRUNK_SIDE = 32 };

bool jpeg_shrink(JpegHeader *header, int by) {
    if (by == 1) return true;
    if ((by != 2 && by != 4 && by != 8) || header->shrink) return false;
    if (MIN(header->height, header->width) < SMALLEST_SHRUNK_SIDE) return false;
    header->shrink = __builtin_ctz((unsigned)by);
    header->height = (header->height + by - 1) / by, header->width = (header->width + by - 1) / by;
    return true;
}

/* Along one side: the first MCU and their count. Upsampling also needs the samples of the pixels next to the window. */
static void cover(int first, int count, int image_side, int side, int margin, int *first_mcu, int *mcu_count) {
    *first_mcu = MAX(first - margin, 0) / side;
    *mcu_count = MIN(first + count - 1 + margin, image_side - 1) / side + 1 - *first_mcu;
}

bool jpeg_decode(JpegDecoder *decoder, const JpegHeader *header, Window window, Color color, uint8_t *out) {
    if (window.top < 0 || window.height < 1 || window.height > header->height - window.top) return false;
    if (window.left < 0 || window.width < 1 || window.width > header->width - window.left) return false;
    const int mcu_height = block_side(header, 0) * header->down, mcu_width = block_side(header, 0) * header->across;
    const int chroma_height = block_side(header, 1), chroma_width = chroma_height << repeats_chroma(header);
    JpegHeader upsampled = *header;
    upsampled.down = mcu_height / chroma_height, upsampled.across = mcu_width / chroma_width;
    Window mcus;
    cover(window.top, window.height, header->height, mcu_height, upsampled.down - 1, &mcus.top, &mcus.height);
    cover(window.left, window.width, header->width, mcu_width, upsampled.across - 1, &mcus.left, &mcus.width);

    const int components = color == COLOR_GRAY ? 1 : header->components;
    Plane planes[MOST_COMPONENTS];
    size_t starts[MOST_COMPONENTS], size = PLANE_MARGIN;
    for (int c = 0; c < components; c++) {
        const int height = c ? chroma_height : mcu_height, width = c ? chroma_width : mcu_width;
        planes[c] = (Plane){NULL, (size_t)mcus.width * width + PLANE_MARGIN, mcus.top * height, mcus.left * width};
        starts[c] = size;
        size += planes[c].stride * mcus.height * height;
    }
    uint8_t *memory = scratch_reserve(&decoder->planes, size);
    if (!memory) return false;
    for (int c = 0; c < components; c++) planes[c].pixels = memory + starts[c];

    if (!jpeg_read_scan(decoder, header, mcus, components, planes)) return false;
    jpeg_write_color(&upsampled, planes, window, color, out);
    return true;
}

void jpeg_trim(JpegDecoder *decoder, size_t kept) {
    scratch_trim(&decoder->codes, kept);
    scratch_trim(&decoder->planes, kept);
}
