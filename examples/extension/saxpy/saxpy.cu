#include <Python.h>

__global__ void saxpy(const float* x, float* y, long count) {
  long i = blockIdx.x * (long)blockDim.x + threadIdx.x;
  if (i >= count) return;
  float value = x[i];
#pragma unroll
  for (int step = 0; step < 32; ++step) value = sinf(value) * 0.5f + 0.25f;
  y[i] = 0.5f * y[i] + value;
}

static PyObject* run(PyObject*, PyObject* arguments) {
  unsigned long long x, y;
  long count;
  if (!PyArg_ParseTuple(arguments, "KKl", &x, &y, &count)) return nullptr;
  saxpy<<<(count + 255) / 256, 256>>>((const float*)x, (float*)y, count);
  cudaError_t error = cudaGetLastError();
  if (error != cudaSuccess) return PyErr_Format(PyExc_RuntimeError, "%s", cudaGetErrorString(error));
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"run", run, METH_VARARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "saxpy", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_saxpy() { return PyModule_Create(&definition); }
