/* The functions that Python sees. ../_native.pyi describes them.
 *
 * Each checks its arguments against one another, so that no mistake in Python can make a kernel leave its memory.
 * Then it lets go of the GIL for the work.
 */
#ifndef FEEDLINE_BIND_H
#define FEEDLINE_BIND_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "common.h"

PyObject *bind_jpeg_sizes(PyObject *module, PyObject *arguments);
PyObject *bind_decode_jpeg(PyObject *module, PyObject *arguments);
PyObject *bind_render(PyObject *module, PyObject *arguments);
PyObject *bind_look_up(PyObject *module, PyObject *arguments);
PyObject *bind_parse_records(PyObject *module, PyObject *records);
PyObject *bind_read_file(PyObject *module, PyObject *path);
PyObject *bind_slices(PyObject *module, PyObject *arguments);

/* The content of a bytes object, which cannot change. For any other object, `data` is NULL. */
INLINE Bytes bytes_of(PyObject *object) {
    if (!PyBytes_CheckExact(object)) return (Bytes){0};
    return (Bytes){(const uint8_t *)PyBytes_AsString(object), (size_t)PyBytes_Size(object)};
}

/* Not Py_RETURN_NONE, which newer headers compile to something that is wrong on Python 3.11. */
INLINE PyObject *new_none(void) { return Py_BuildValue(""); }

#endif
