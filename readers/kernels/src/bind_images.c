/* The JPEG decoder and the renderer, for Python. */
#include "bind.h"
#include "render.h"

/* Scratch memory above this size is given back after each call. */
enum { KEPT_BYTES = 16 << 20, LARGEST_OUTPUT_SIDE = 1 << 24 };

/* One renderer is kept, with its tables. A second thread meanwhile gets a new one. There may be no GIL. */
static Renderer *spare;

static Renderer *take_renderer(void) {
    Renderer *renderer = __atomic_exchange_n(&spare, NULL, __ATOMIC_ACQ_REL);
    if (!renderer && !(renderer = calloc(1, sizeof *renderer))) PyErr_NoMemory();
    return renderer;
}

static void return_renderer(Renderer *renderer) {
    renderer_trim(renderer, KEPT_BYTES);
    Renderer *other = __atomic_exchange_n(&spare, renderer, __ATOMIC_ACQ_REL);
    if (other) renderer_trim(other, 0), free(other);
}

static bool fits(bool condition) {
    if (!condition) PyErr_SetString(PyExc_ValueError, "the arguments of a kernel do not fit together");
    return condition;
}

/* Whether a buffer is an array of `count` items of this size that are made of 4-byte numbers. */
static bool holds(const Py_buffer *buffer, size_t count, size_t item_size) {
    size_t size;
    return !__builtin_mul_overflow(count, item_size, &size) && (size_t)buffer->len == size &&
           (uintptr_t)buffer->buf % sizeof(int32_t) == 0;
}

PyObject *bind_jpeg_sizes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *files;
    Py_buffer out;
    if (!PyArg_ParseTuple(arguments, "O!w*", &PyTuple_Type, &files, &out)) return NULL;
    int32_t (*sizes)[3] = out.buf;
    const bool sound = fits(holds(&out, (size_t)PyTuple_Size(files), sizeof *sizes));
    /* With the GIL, since a header takes less time than handing that over. */
    for (Py_ssize_t row = 0; sound && row < PyTuple_Size(files); row++) {
        JpegHeader header;
        if (!jpeg_read_header(bytes_of(PyTuple_GetItem(files, row)), &header)) header = (JpegHeader){0};
        sizes[row][0] = header.height, sizes[row][1] = header.width, sizes[row][2] = header.has_exif;
    }
    PyBuffer_Release(&out);
    return sound ? new_none() : NULL;
}

PyObject *bind_decode_jpeg(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *file, *result = NULL;
    Py_buffer out;
    Window window;
    int color, shrink;
    if (!PyArg_ParseTuple(arguments, "Sii(iiii)w*", &file, &color, &shrink, &window.top, &window.left, &window.height,
                          &window.width, &out))
        return NULL;
    const size_t size = (size_t)MAX(window.height, 0) * (size_t)MAX(window.width, 0) * color_channels((Color)color);
    Renderer *renderer;
    if (fits(color >= COLOR_RGB && color <= COLOR_GRAY && (size_t)out.len == size) && (renderer = take_renderer())) {
        const Bytes bytes = bytes_of(file);
        JpegHeader header;
        PyThreadState *thread = PyEval_SaveThread();
        const bool done = jpeg_read_header(bytes, &header) && jpeg_shrink(&header, shrink) &&
                          jpeg_decode(&renderer->decoder, &header, window, (Color)color, out.buf);
        PyEval_RestoreThread(thread);
        return_renderer(renderer);
        result = PyBool_FromLong(done);
    }
    PyBuffer_Release(&out);
    return result;
}

/* One row's image. With neither a file nor pixels, the row is declined. */
typedef struct {
    Bytes file;
    int shrink;
    Source source;
    Py_buffer view;
} Input;

/* The image in a buffer of bytes whose last three axes are height, width and channels, if its pixels lie together. */
static Source source_in(const Py_buffer *view, int axes, int channels) {
    if (view->ndim != axes || strcmp(view->format, "B")) return (Source){0};
    const Py_ssize_t *shape = view->shape + axes - 3, *strides = view->strides + axes - 3;
    if (shape[0] < 1 || shape[0] > INT32_MAX || shape[1] < 1 || shape[1] > INT32_MAX) return (Source){0};
    if (shape[2] != channels || (shape[1] > 1 && strides[1] != channels) || (channels > 1 && strides[2] != 1))
        return (Source){0};
    return (Source){.pixels = view->buf, .height = (int)shape[0], .width = (int)shape[1], .stride = strides[0]};
}

static bool open_inputs(PyObject *images, Py_ssize_t count, int channels, Input *inputs) {
    if (!PyTuple_Check(images)) {
        const Py_buffer *stack = &inputs[0].view;
        if (PyObject_GetBuffer(images, &inputs[0].view, PyBUF_RECORDS_RO)) return false;
        if (!fits(stack->ndim == 4 && stack->shape[0] == count)) return false;
        const Source first = source_in(stack, 4, channels);
        for (Py_ssize_t row = 0; first.pixels && row < count; row++)
            inputs[row].source = first, inputs[row].source.pixels += row * stack->strides[0];
        return true;
    }
    if (!fits(PyTuple_Size(images) == count)) return false;
    for (Py_ssize_t row = 0; row < count; row++) {
        PyObject *image = PyTuple_GetItem(images, row);
        inputs[row].shrink = 1;
        if (PyTuple_CheckExact(image) && !PyArg_ParseTuple(image, "Si", &image, &inputs[row].shrink)) return false;
        if (image == Py_None || (inputs[row].file = bytes_of(image)).data) continue;
        if (PyObject_GetBuffer(image, &inputs[row].view, PyBUF_RECORDS_RO)) return false;
        inputs[row].source = source_in(&inputs[row].view, 3, channels);
    }
    return true;
}

static bool render_input(Renderer *renderer, const Input *input, Color color, const Axis axes[2], const Output *output,
                         void *out) {
    if (!input->file.data) return input->source.pixels && render(renderer, &input->source, axes, output, out);
    JpegHeader header;
    if (color_channels(color) != output->channels || !jpeg_read_header(input->file, &header)) return false;
    if (!jpeg_shrink(&header, input->shrink)) return false;
    const Source source = {.height = header.height, .width = header.width, .jpeg = &header, .color = color};
    return render(renderer, &source, axes, output, out);
}

PyObject *bind_render(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *images, *result = NULL;
    Py_buffer axes, levels, out, done;
    Output output = {0};
    int color, filter, channels_first, bytes;
    if (!PyArg_ParseTuple(arguments, "Oiiy*y*(iii)ppw*w*", &images, &color, &filter, &axes, &levels, &output.height,
                          &output.width, &output.channels, &channels_first, &bytes, &out, &done))
        return NULL;
    const size_t count = (size_t)done.len;
    const size_t size =
        (size_t)output.height * (size_t)output.width * (size_t)output.channels * (bytes ? 1 : sizeof(float));
    const bool sound =
        fits(count && color >= COLOR_RGB && color <= COLOR_GRAY && filter >= FILTER_PLAIN && filter <= FILTER_CUBIC &&
             !(bytes && channels_first) && output.channels >= 1 && output.channels <= MOST_CHANNELS &&
             MIN(output.height, output.width) >= 1 && MAX(output.height, output.width) <= LARGEST_OUTPUT_SIDE &&
             holds(&axes, count, 2 * sizeof(Axis)) && holds(&levels, (size_t)output.channels, sizeof(Levels)) &&
             holds(&out, count, size));
    Input *inputs = sound ? calloc(count, sizeof *inputs) : NULL;
    Renderer *renderer;
    if (sound && !inputs) PyErr_NoMemory();
    if (inputs && open_inputs(images, done.len, output.channels, inputs) && (renderer = take_renderer())) {
        PyThreadState *thread = PyEval_SaveThread();
        output.channels_first = channels_first, output.levels = levels.buf;
        output.bytes = bytes, output.filter = (Filter)filter;
        output.vectors = levels_allow_vectors(output.levels, output.channels);
        renderer->decoding_seconds = 0;
        for (size_t row = 0; row < count; row++)
            ((uint8_t *)done.buf)[row] = render_input(renderer, &inputs[row], (Color)color, (Axis *)axes.buf + 2 * row,
                                                      &output, (uint8_t *)out.buf + row * size);
        PyEval_RestoreThread(thread);
        result = PyFloat_FromDouble(renderer->decoding_seconds);
        return_renderer(renderer);
    }
    for (size_t row = 0; inputs && row < count; row++)
        if (inputs[row].view.obj) PyBuffer_Release(&inputs[row].view);
    free(inputs);
    PyBuffer_Release(&axes), PyBuffer_Release(&levels), PyBuffer_Release(&out), PyBuffer_Release(&done);
    return result;
}

PyObject *bind_look_up(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer in, table, out;
    int step;
    if (!PyArg_ParseTuple(arguments, "y*iy*w*", &in, &step, &table, &out)) return NULL;
    const bool sound = fits(step > 0 && table.len == LEVELS && in.len == out.len);
    PyThreadState *thread = PyEval_SaveThread();
    if (sound) CHOSEN(look_up)(in.buf, (size_t)in.len, (size_t)step, table.buf, out.buf);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&in), PyBuffer_Release(&table), PyBuffer_Release(&out);
    return sound ? new_none() : NULL;
}
