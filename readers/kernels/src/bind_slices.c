/* Copies many small ranges of a mapped file into bytes objects. */
#include "bind.h"

/* Shuffled ranges are in no cache, so the CPU is told of each one this many ranges early. */
enum { RANGES_AHEAD = 2, MOST_PREFETCHED = 2048 };

/* With the GIL, since each copy is short and needs a new object. */
static PyObject *slices(Bytes file, const int64_t (*ranges)[2], Py_ssize_t count) {
    for (Py_ssize_t row = 0; row < count; row++)
        if (ranges[row][0] < 0 || ranges[row][1] < 0 || ranges[row][1] > (int64_t)file.size - ranges[row][0])
            return PyErr_Format(PyExc_OSError, "a range lies beyond the end of the file");
    PyObject *parts = PyList_New(count);
    for (Py_ssize_t row = 0; parts && row < count; row++) {
        const int64_t *coming = ranges[MIN(row + RANGES_AHEAD, count - 1)];
        for (int64_t at = 0; at < MIN(coming[1], MOST_PREFETCHED); at += CACHE_LINE)
            __builtin_prefetch(file.data + coming[0] + at);
        PyObject *part = PyBytes_FromStringAndSize((const char *)file.data + ranges[row][0], ranges[row][1]);
        if (!part || PyList_SetItem(parts, row, part)) Py_CLEAR(parts);
    }
    return parts;
}

PyObject *bind_slices(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer file;
    PyObject *ranges;
    if (!PyArg_ParseTuple(arguments, "y*S", &file, &ranges)) return NULL;
    PyObject *parts = slices((Bytes){file.buf, (size_t)file.len}, (const int64_t (*)[2])PyBytes_AsString(ranges),
                             PyBytes_Size(ranges) / (Py_ssize_t)sizeof(int64_t[2]));
    PyBuffer_Release(&file);
    return parts;
}
