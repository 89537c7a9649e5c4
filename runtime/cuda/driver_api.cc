#include "runtime/cuda/driver_api.h"

#include <dlfcn.h>

namespace vlmc {
namespace {

#define VLMC_QUOTE(name) #name

struct LoadedDriver {
  DriverApi api;
  const char* missing = nullptr;

  LoadedDriver() {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) return;
#define VLMC_LOAD(name)                                                              \
  api.name = reinterpret_cast<decltype(api.name)>(dlsym(library, VLMC_QUOTE(name))); \
  if (api.name == nullptr) missing = #name;
    VLMC_DRIVER_FUNCTIONS(VLMC_LOAD)
#undef VLMC_LOAD
  }
};

const LoadedDriver& Loaded() {
  static const LoadedDriver driver;
  return driver;
}

std::string VersionText(int version) { return absl::StrCat(version / 1000, ".", version % 1000 / 10); }

}  // namespace

const DriverApi& Driver() { return Loaded().api; }

absl::Status OpenDriver(int min_version) {
  constexpr std::string_view kRemedy = "run it on a host with an NVIDIA GPU, or compile it again with --target cpu";
  if (Driver().cuDriverGetVersion == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("this host has no NVIDIA driver (libcuda.so.1); ", kRemedy));
  }
  int version = 0;
  RETURN_IF_CUDA_ERROR(cuDriverGetVersion, &version);
  if (version < min_version) {
    return absl::FailedPreconditionError(absl::StrCat("it needs a driver for CUDA ", VersionText(min_version),
                                                      " and this one is for CUDA ", VersionText(version),
                                                      "; upgrade the NVIDIA driver (CUDA 13 needs 580 or later)"));
  }
  if (Loaded().missing != nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("the NVIDIA driver lacks ", Loaded().missing, "; upgrade it"));
  }
  if (const absl::Status status = DriverStatus(Driver().cuInit(0), "cuInit"); !status.ok()) {
    return absl::FailedPreconditionError(absl::StrCat("no GPU is usable (", status.message(), "); ", kRemedy));
  }
  return absl::OkStatus();
}

absl::Status DriverStatus(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* text = nullptr;
  Driver().cuGetErrorString(result, &text);
  return {result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat(call, " failed: ", text != nullptr ? text : "unknown CUDA error")};
}

}  // namespace vlmc
