#pragma once

#include <cuda.h>

#include "absl/status/statusor.h"
#include "support/status.h"

namespace vlmc {

// cuda.h maps several of these names to versioned symbols, which the expansion of this list follows.
// clang-format off
#define VLMC_DRIVER_FUNCTIONS(X) \
  X(cuCtxSetCurrent) X(cuCtxSynchronize) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDeviceGetName) \
  X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxRetain) X(cuDriverGetVersion) X(cuEventCreate) X(cuEventDestroy) \
  X(cuEventRecord) X(cuEventSynchronize) X(cuFuncSetAttribute) X(cuGetErrorString) X(cuGraphDestroy) \
  X(cuGraphExecDestroy) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuInit) X(cuLaunchKernelEx) X(cuMemAlloc) \
  X(cuMemAllocHost) X(cuMemFree) X(cuMemFreeHost) X(cuMemGetInfo) X(cuMemcpyDtoDAsync) X(cuMemcpyDtoHAsync) \
  X(cuMemcpyHtoDAsync) X(cuMemsetD8Async) X(cuModuleGetFunction) X(cuModuleLoadData) X(cuModuleUnload) \
  X(cuStreamBeginCapture) X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamEndCapture) X(cuStreamSynchronize) \
  X(cuTensorMapEncodeTiled)
// clang-format on

// The CUDA driver, opened at run time so that vlmrun also starts on hosts without one.
struct DriverApi {
#define VLMC_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  VLMC_DRIVER_FUNCTIONS(VLMC_DECLARE)
#undef VLMC_DECLARE
};

// Opens and initialises the driver, refusing one older than `min_version` (13000 is CUDA 13.0).
absl::Status OpenDriver(int min_version);
// Valid once OpenDriver has succeeded.
const DriverApi& Driver();

absl::Status DriverStatus(CUresult result, const char* call);

#define RETURN_IF_CUDA_ERROR(function, ...) RETURN_IF_ERROR(DriverStatus(Driver().function(__VA_ARGS__), #function))

// Owns a driver object, which `Release`, a member of DriverApi, destroys.
template <typename Handle, auto Release>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Owned& operator=(Owned&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Owned() {
    if (handle_) (Driver().*Release)(handle_);
  }

  Handle get() const { return handle_; }
  Handle* out() { return &handle_; }

 private:
  Handle handle_{};
};

using GpuMemory = Owned<CUdeviceptr, &DriverApi::cuMemFree>;
using PinnedMemory = Owned<void*, &DriverApi::cuMemFreeHost>;
using Stream = Owned<CUstream, &DriverApi::cuStreamDestroy>;

}  // namespace vlmc
