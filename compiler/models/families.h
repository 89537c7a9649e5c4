#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/config.h"
#include "compiler/models/decoder.h"

namespace vlmc::models {

// A family is one file, declared here and listed in families.cc.
absl::StatusOr<Decoder> ReadLlama(const checkpoint::Config& config);
absl::StatusOr<Decoder> ReadMistral(const checkpoint::Config& config);
absl::StatusOr<Decoder> ReadQwen2(const checkpoint::Config& config);
absl::StatusOr<Decoder> ReadQwen3(const checkpoint::Config& config);

// Qwen's switch for sliding windows, which its generations share.
absl::Status ReadQwenWindows(const checkpoint::Config& config, Decoder& decoder);

struct Family {
  std::string_view architecture;
  std::string_view model_type;
  absl::StatusOr<Decoder> (*read)(const checkpoint::Config& config);
};

// By `architectures` or, without that key, by `model_type`.
absl::StatusOr<Family> FindFamily(const checkpoint::Config& config);

}  // namespace vlmc::models
