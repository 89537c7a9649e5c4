// A libcuda.so.1 that describes a GPU and runs nothing, for testing what vlmrun refuses. The environment gives
// STAND_IN_CUDA_VERSION (13000), STAND_IN_GPUS (1), STAND_IN_SM (90) and STAND_IN_FREE_MIB (80000).
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

int Setting(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoi(text);
}

template <typename T>
CUresult Answer(T* out, T value) {
  *out = value;
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
CUresult cuDriverGetVersion(int* version) { return Answer(version, Setting("STAND_IN_CUDA_VERSION", 13000)); }
CUresult cuInit(unsigned) { return Setting("STAND_IN_GPUS", 1) > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return Answer(device, ordinal); }
CUresult cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return Answer<CUcontext>(context, nullptr); }

CUresult cuGetErrorString(CUresult error, const char** text) {
  return Answer<const char*>(text, error == CUDA_ERROR_NO_DEVICE ? "no device" : "the stand-in runs nothing");
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::snprintf(name, size, "Stand-in");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const int sm = Setting("STAND_IN_SM", 90);
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return Answer(value, sm / 10);
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return Answer(value, sm % 10);
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *total = size_t{80} << 30;
  return Answer(free, static_cast<size_t>(Setting("STAND_IN_FREE_MIB", 80000)) << 20);
}
// NOLINTEND(readability-identifier-naming)
