/* The module feedline.readers.kernels._native. */
#include "bind.h"
#include "records.h"

static PyObject *bind_choose_instructions(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int vectors;
    if (!PyArg_ParseTuple(arguments, "p", &vectors)) return NULL;
    return PyBool_FromLong(choose_instructions(vectors));
}

static PyMethodDef functions[] = {
    {"choose_instructions", bind_choose_instructions, METH_VARARGS, NULL},
    {"jpeg_sizes", bind_jpeg_sizes, METH_VARARGS, NULL},
    {"decode_jpeg", bind_decode_jpeg, METH_VARARGS, NULL},
    {"render", bind_render, METH_VARARGS, NULL},
    {"look_up", bind_look_up, METH_VARARGS, NULL},
    {"parse_records", bind_parse_records, METH_O, NULL},
    {"read_file", bind_read_file, METH_O, NULL},
    {"slices", bind_slices, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    crc_prepare();
    varints_prepare();
    PyObject *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
