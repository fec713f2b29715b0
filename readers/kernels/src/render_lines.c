/* The work on one line, in plain C. It defines what the vector code must give. */
#include "render.h"

void fill_floats(float *out, int count, float value) {
    for (int at = 0; at < count; at++) out[at] = value;
}

void resize_across_portable(const uint8_t *pixels, const Taps *taps, int channels, int16_t *out, size_t stride) {
    for (int channel = 0; channel < channels; channel++, pixels++, out += stride) {
        for (int at = 0; at < taps->end - taps->begin; at++) {
            const uint8_t *near = pixels + taps->near[at];
            out[at] =
                (int16_t)((near[0] * taps->weights[at][0] + near[channels] * taps->weights[at][1]) >> ACROSS_SHIFT);
        }
    }
}

void interleave_bytes_portable(const float *planes, int width, int channels, uint8_t *out) {
    for (int channel = 0; channel < channels; channel++)
        for (size_t x = 0; x < (size_t)width; x++, planes++)
            out[x * channels + channel] = *planes > 0 ? (uint8_t)MIN(*planes, UINT8_MAX) : 0;
}

/* Fill both ends of a channel's line, and return the place between them. */
static float *padded(const OutLine *line, int channel, float *out) {
    const float fill = line->output->levels[channel].fill;
    out += channel * line->plane;
    fill_floats(out, line->begin, fill);
    fill_floats(out + line->end, line->output->width - line->end, fill);
    return out + line->begin;
}

void write_blended_portable(const OutLine *line, const Blend *blend, float *out) {
    for (int channel = 0; channel < line->output->channels; channel++) {
        const int16_t *upper = blend->upper + channel * blend->stride, *lower = blend->lower + channel * blend->stride;
        const float *table = line->output->levels[channel].table;
        float *shown = padded(line, channel, out);
        for (int at = 0; at < line->end - line->begin; at++) {
            const int quarters = (upper[at] * blend->weights[0] >> 16) + (lower[at] * blend->weights[1] >> 16);
            shown[at] = table[(uint8_t)((quarters + 2) >> 2)];
        }
    }
}

void write_copied_portable(const OutLine *line, const uint8_t *pixels, bool mirrored, float *out) {
    const int channels = line->output->channels, count = line->end - line->begin;
    for (int channel = 0; channel < channels; channel++) {
        const float *table = line->output->levels[channel].table;
        float *shown = padded(line, channel, out);
        for (int at = 0; at < count; at++)
            shown[at] = table[pixels[(mirrored ? count - 1 - at : at) * channels + channel]];
    }
}

#if !HAVE_AVX2
bool levels_allow_vectors(const Levels *levels, int channels) {
    (void)levels, (void)channels;
    return false;
}
#endif
