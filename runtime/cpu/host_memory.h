#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/device/device.h"

namespace vlmc::cpu {

// The machine's memory, or less if a control group of this process says so. `root` holds proc/ and sys/.
absl::StatusOr<DeviceMemory> ReadHostMemory(const std::filesystem::path& root = "/");

struct Unmap {
  size_t bytes;
  void operator()(std::byte* data) const;
};
using Reservation = std::unique_ptr<std::byte, Unmap>;

// Zeroed, page-aligned addresses that take memory only once they are touched. `purpose` is for the error.
absl::StatusOr<Reservation> Reserve(uint64_t bytes, std::string_view purpose);

}  // namespace vlmc::cpu
