#pragma once

#include <cstdint>
#include <cstdio>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace vlmc {

// Writes one line to stderr.
template <typename... Parts>
void Log(const Parts&... parts) {
  std::fputs(absl::StrCat(parts..., "\n").c_str(), stderr);
}

// "1.5 GiB", for messages.
inline std::string HumanBytes(uint64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (bytes >= 1U << 30) return absl::StrFormat("%.2f GiB", value / (1U << 30));
  if (bytes >= 1U << 20) return absl::StrFormat("%.1f MiB", value / (1U << 20));
  return absl::StrFormat("%.1f KiB", value / (1U << 10));
}

}  // namespace vlmc
