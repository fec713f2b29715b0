/* Which source pixels each place of the output needs along one axis, and with what weights. */
#include "render.h"

/* Sums of two such numbers fit in an int, and floats count this far exactly. */
enum { LARGEST_SIDE = 1 << 24 };

bool axis_is_sound(const Axis *axis, int source_size) {
    const bool part = axis->start >= 0 && axis->length > 0 && axis->length <= source_size - axis->start;
    const bool shown = axis->low >= 0 && axis->low <= LARGEST_SIDE && axis->high >= -LARGEST_SIDE;
    const bool placed = axis->origin >= -LARGEST_SIDE && axis->origin <= LARGEST_SIDE;
    return source_size <= LARGEST_SIDE && part && axis->scaled > 0 && axis->scaled <= LARGEST_SIDE && shown &&
           axis->high <= axis->scaled && placed && (axis->step == 1 || axis->step == -1);
}

/* To the nearest, and ties to even: a float this large has no bits for a fraction. */
INLINE int16_t rounded(float weight) { return (int16_t)((weight + 0x1.8p23f) - 0x1.8p23f); }

/* The arithmetic is OpenCV's, down to which numbers are floats. Across, it gives an edge pixel the whole weight.
 * Down, it takes the edge line twice, which rounds differently: `near` is then -1 or the last line. */
INLINE void weigh(const Axis *axis, bool is_down, int begin, int count, int32_t *near, int16_t (*weights)[2]) {
    const double scale = 1.0 / ((double)axis->scaled / axis->length);
    const int origin = axis->origin, step = axis->step, last = axis->length - 1;
    for (int at = 0; at < count; at++) {
        const float position = (float)((origin + step * (begin + at) + 0.5) * scale - 0.5);
        const int whole = (int)position - (position < 0);
        const bool at_edge = (!is_down) & ((whole < 0) | (whole >= last));
        const float fraction = (position - (float)whole) * (float)!at_edge;
        near[at] = CLAMP(whole, -is_down, last);
        weights[at][0] = rounded((1.0f - fraction) * WEIGHT_ONE);
        weights[at][1] = rounded(fraction * WEIGHT_ONE);
    }
}

static void weigh_portable(const Axis *axis, bool is_down, const Taps *taps) {
    weigh(axis, is_down, taps->begin, taps->end - taps->begin, taps->near, taps->weights);
}

#if HAVE_AVX2
AVX2 static void weigh_avx2(const Axis *axis, bool is_down, const Taps *taps) {
    weigh(axis, is_down, taps->begin, taps->end - taps->begin, taps->near, taps->weights);
}
#endif

void taps_find(const Axis *axis, int size, bool resizes, bool is_down, Taps *taps) {
    const bool forward = axis->step > 0;
    taps->begin = CLAMP(forward ? axis->low - axis->origin : axis->origin - axis->high + 1, 0, size);
    taps->end = CLAMP(forward ? axis->high - axis->origin : axis->origin - axis->low + 1, taps->begin, size);
    const int places = taps->end - taps->begin;
    if (!places || !resizes) {
        taps->first = axis->start + (forward ? axis->origin + taps->begin : axis->origin - (taps->end - 1));
        taps->count = places;
        return;
    }
    CHOSEN(weigh)(axis, is_down, taps);
    const int lowest = MAX(taps->near[forward ? 0 : places - 1], 0);
    const int highest = MIN(taps->near[forward ? places - 1 : 0] + 1, axis->length - 1);
    for (int at = 0; at < places; at++) taps->near[at] -= lowest;
    taps->first = axis->start + lowest, taps->count = highest - lowest + 1;
}
