/* Takes one image through the functions on lines. Of a JPEG, it has only the pixels decoded that the output needs. */
#include "render.h"

#if HAVE_AVX2
#define ON_LINE(name, vectors) ((vectors) ? name##_avx2 : name##_portable)
#else
#define ON_LINE(name, vectors) ((void)(vectors), name##_portable)
#endif

enum { LINES_AHEAD = 4 };

/* The pixels that the taps need. */
typedef struct {
    const uint8_t *pixels, *end; /* Nothing may be read from `end` on. */
    ptrdiff_t stride;
    size_t line_bytes;
    int lines;
    uint8_t *spare;
} Part;

/* The CPU does not foresee the jump from one line of a crop to the next, and a stored image is in none of its caches.
 */
static void prefetch_line(const Part *part, int y) {
    for (size_t at = 0; y < part->lines && at < part->line_bytes + CACHE_LINE - 1; at += CACHE_LINE)
        __builtin_prefetch(part->pixels + y * part->stride + MIN(at, part->line_bytes - 1));
}

/* A line that lies too near the end of its memory is copied first. */
static const uint8_t *line_of(const Part *part, int y) {
    const uint8_t *line = part->pixels + y * part->stride;
    if ((size_t)(part->end - line) >= part->line_bytes + LINE_SLACK) return line;
    return memcpy(part->spare, line, part->line_bytes);
}

static bool find_part(Renderer *renderer, const Source *source, Window window, int channels, Part *part) {
    part->line_bytes = (size_t)window.width * channels, part->lines = window.height;
    if (!source->jpeg) {
        const uint8_t *highest_line = source->pixels + MAX(source->stride, 0) * (source->height - 1);
        part->pixels = source->pixels + window.top * source->stride + (size_t)window.left * channels;
        part->end = highest_line + (size_t)source->width * channels, part->stride = source->stride;
        return true;
    }
    const size_t size = part->line_bytes * window.height + LINE_SLACK;
    uint8_t *decoded = scratch_reserve(&renderer->decoded, size);
    if (!decoded) return false;
    part->pixels = decoded, part->end = decoded + size, part->stride = (ptrdiff_t)part->line_bytes;
    const double start = seconds_now();
    const bool sound = jpeg_decode(&renderer->decoder, source->jpeg, window, source->color, decoded);
    renderer->decoding_seconds += seconds_now() - start;
    return sound;
}

/* Keeps the last two source lines that were resized across. Neighbours differ in their lowest bit, which picks one. */
typedef struct {
    int16_t *lines[2];
    int numbers[2];
    size_t stride;
} Resized;

static const int16_t *resized_line(Resized *resized, const Part *part, const Taps *across, int channels, int y) {
    if (resized->numbers[y % 2] != y) {
        prefetch_line(part, y + LINES_AHEAD);
        CHOSEN(resize_across)(line_of(part, y), across, channels, resized->lines[y % 2], resized->stride);
        resized->numbers[y % 2] = y;
    }
    return resized->lines[y % 2];
}

static void interleave(const float *planes, int width, int channels, float *out) {
    for (int channel = 0; channel < channels; channel++)
        for (size_t x = 0; x < (size_t)width; x++) out[x * channels + channel] = *planes++;
}

static size_t whole_vectors(int count) { return ((size_t)count + VECTOR_FLOATS - 1) / VECTOR_FLOATS * VECTOR_FLOATS; }

static bool find_taps(Renderer *renderer, const Axis axes[2], const Output *output, bool resizes, Taps taps[2]) {
    const size_t rows = whole_vectors(output->height), columns = whole_vectors(output->width);
    int32_t *memory = scratch_reserve(&renderer->taps, 2 * (rows + columns) * sizeof *memory);
    if (!memory) return false;
    taps[0].near = memory, taps[0].weights = (int16_t (*)[2])(memory + rows);
    taps[1].near = memory + 2 * rows, taps[1].weights = (int16_t (*)[2])(memory + 2 * rows + columns);
    taps_find(&axes[0], output->height, resizes, true, &taps[0]);
    taps_find(&axes[1], output->width, resizes, false, &taps[1]);
    if (resizes) {
        const int shown = taps[1].end - taps[1].begin;
        for (int at = 0; at < shown; at++) taps[1].near[at] *= output->channels;
        for (size_t at = (size_t)shown; at < whole_vectors(shown); at++)
            taps[1].near[at] = taps[1].weights[at][0] = taps[1].weights[at][1] = 0;
    }
    return true;
}

/* `part.spare` has room for SMOOTH_LINES lines, and `out` for that many more than there are. */
static void smooth_across(Part part, const Spans *across, int channels, uint8_t *out, size_t stride) {
    uint8_t *const spare = part.spare;
    for (int y = 0; y < part.lines; y += SMOOTH_LINES) {
        const uint8_t *some[SMOOTH_LINES];
        for (int line = 0; line < SMOOTH_LINES; line++) {
            part.spare = spare + line * (part.line_bytes + LINE_SLACK);
            some[line] = line_of(&part, MIN(y + line, part.lines - 1));
        }
        CHOSEN(smooth_across)(some, across, channels, out + y * stride, stride);
    }
}

static void smooth_down(const uint8_t *lines, ptrdiff_t stride, const Spans *down, size_t size, uint8_t *out) {
    for (int at = 0; at < down->places; at++, out += size + LINE_SLACK)
        CHOSEN(smooth_down)(lines + down->near[at] * stride, stride, down, at, size, out);
}

/* Resizes the part that is shown into the renderer's memory, and renders that. */
static bool render_smoothly(Renderer *renderer, const Source *source, const Axis axes[2], const Taps shown[2],
                            const Output *output, void *out) {
    Spans spans[2];
    Axis copied[2];
    for (int which = 0; which < 2; which++) {
        const Axis *axis = &axes[which];
        const int first = shown[which].first - axis->start, places = shown[which].count;
        if (!spans_find(&renderer->spans[which], axis, output->filter, first, places, &spans[which])) return false;
        const int origin = axis->step > 0 ? -shown[which].begin : shown[which].end - 1;
        copied[which] = (Axis){0, places, places, 0, places, origin, axis->step};
    }
    const Spans *down = &spans[0], *across = &spans[1];
    Part part;
    const Window window = {down->first, across->first, down->count, across->count};
    if (!find_part(renderer, source, window, output->channels, &part)) return false;

    /* Pillow's order, which shows in the rounding. */
    const bool down_first = axes[0].length - axes[0].scaled > MAX(0, 2 * (axes[1].length - axes[1].scaled));
    const size_t size = (size_t)across->places * output->channels, stride = size + LINE_SLACK;
    const size_t wide = part.line_bytes + LINE_SLACK, result = ((size_t)down->places + SMOOTH_LINES) * stride;
    const size_t between = down_first ? down->places * wide : ((size_t)down->count + SMOOTH_LINES) * stride;
    uint8_t *smoothed = scratch_reserve(&renderer->smoothed, result + between + SMOOTH_LINES * wide);
    if (!smoothed) return false;
    uint8_t *half = smoothed + result;
    part.spare = half + between;
    if (down_first) {
        smooth_down(part.pixels, part.stride, down, part.line_bytes, half);
        part = (Part){half, half + between, (ptrdiff_t)wide, part.line_bytes, down->places, part.spare};
        smooth_across(part, across, output->channels, smoothed, stride);
    } else {
        smooth_across(part, across, output->channels, half, stride);
        smooth_down(half, (ptrdiff_t)stride, down, size, smoothed);
    }
    const Source resized = {.pixels = smoothed, .height = down->places, .width = across->places, .stride = stride};
    return render(renderer, &resized, copied, output, out);
}

bool render(Renderer *renderer, const Source *source, const Axis axes[2], const Output *output, void *out) {
    if (!axis_is_sound(&axes[0], source->height) || !axis_is_sound(&axes[1], source->width)) return false;
    const bool resizes = axes[0].length != axes[0].scaled || axes[1].length != axes[1].scaled;
    const int channels = output->channels, width = output->width;
    Taps taps[2];
    const bool smooths = resizes && output->filter != FILTER_PLAIN;
    if (!find_taps(renderer, axes, output, resizes && !smooths, taps)) return false;
    const Taps *down = &taps[0], *across = &taps[1];
    const bool blank = !down->count || !across->count; /* A JPEG has to be checked even then. */
    if (smooths && !blank) return render_smoothly(renderer, source, axes, taps, output, out);
    const Window window =
        blank ? (Window){0, 0, 1, 1} : (Window){down->first, across->first, down->count, across->count};
    Part part;
    if (!find_part(renderer, source, window, channels, &part)) return false;

    const size_t stride = whole_vectors(width), line_size = stride * channels;
    const size_t size = line_size * (sizeof(float) + 2 * sizeof(int16_t)) + part.line_bytes + LINE_SLACK;
    float *planes = scratch_reserve(&renderer->lines, size);
    if (!planes) return false;
    int16_t *lines = (int16_t *)(planes + line_size);
    Resized resized = {{lines, lines + line_size}, {-1, -1}, stride};
    part.spare = (uint8_t *)(lines + 2 * line_size);

    const OutLine line = {output, across->begin, across->end,
                          (size_t)width * (output->channels_first ? output->height : 1)};
    const bool vectors = output->vectors && line.end - line.begin >= VECTOR_FLOATS;
    for (int y = 0; y < output->height; y++) {
        float *floats = output->channels_first ? (float *)out + (size_t)y * width : planes;
        const int at = y - down->begin;
        if (blank || y < down->begin || y >= down->end) {
            for (int channel = 0; channel < channels; channel++)
                fill_floats(floats + channel * line.plane, width, output->levels[channel].fill);
        } else if (resizes) {
            Blend blend = {NULL, NULL, stride, {down->weights[at][0], down->weights[at][1]}};
            blend.upper = resized_line(&resized, &part, across, channels, MAX(down->near[at], 0));
            blend.lower = resized_line(&resized, &part, across, channels, MIN(down->near[at] + 1, down->count - 1));
            ON_LINE(write_blended, vectors)(&line, &blend, floats);
        } else {
            const uint8_t *pixels = line_of(&part, axes[0].step > 0 ? at : down->count - 1 - at);
            ON_LINE(write_copied, vectors)(&line, pixels, axes[1].step < 0, floats);
        }
        if (output->bytes)
            CHOSEN(interleave_bytes)(planes, width, channels, (uint8_t *)out + (size_t)y * width * channels);
        else if (!output->channels_first)
            interleave(planes, width, channels, (float *)out + (size_t)y * width * channels);
    }
    return true;
}

void renderer_trim(Renderer *renderer, size_t kept) {
    jpeg_trim(&renderer->decoder, kept);
    scratch_trim(&renderer->decoded, kept);
    scratch_trim(&renderer->taps, kept);
    scratch_trim(&renderer->lines, kept);
    scratch_trim(&renderer->spans[0], kept);
    scratch_trim(&renderer->spans[1], kept);
    scratch_trim(&renderer->smoothed, kept);
}
