#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace vlmc {

// The oldest driver that runs what NVRTC 13 emits, as cuDriverGetVersion reports it.
inline constexpr uint32_t kMinCudaVersion = 13000;

enum class KernelForm : uint8_t { kCubin, kPtx };

// Compiles a kernel for sm_90a against the embedded headers, through a cache in $VLMC_CACHE_DIR. Thread-safe.
absl::StatusOr<std::string> CompileKernel(const std::string& name, const std::string& source, KernelForm form);

}  // namespace vlmc
