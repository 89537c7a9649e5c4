#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/config.h"
#include "compiler/models/decoder.h"
#include "compiler/models/tower.h"

namespace vlmc::models {

// A family is one file, declared here and listed in families.cc.
absl::StatusOr<Decoder> ReadLlama(const checkpoint::Config& config);
absl::StatusOr<Decoder> ReadMistral(const checkpoint::Config& config);
absl::StatusOr<Decoder> ReadMixtral(const checkpoint::Config& config);
absl::StatusOr<Decoder> ReadQwen2(const checkpoint::Config& config);
absl::StatusOr<Decoder> ReadQwen3(const checkpoint::Config& config);
absl::StatusOr<Decoder> ReadQwen3Moe(const checkpoint::Config& config);
absl::StatusOr<Decoder> ReadQwen2VlDecoder(const checkpoint::Config& config);
absl::StatusOr<Decoder> ReadQwen3VlDecoder(const checkpoint::Config& config);
absl::StatusOr<Decoder> ReadQwen3VlMoeDecoder(const checkpoint::Config& config);
absl::StatusOr<Decoder> ReadSmolVlmDecoder(const checkpoint::Config& config);
absl::StatusOr<Tower> ReadQwen2VlTower(const checkpoint::Config& config, const Decoder& decoder);
absl::StatusOr<Tower> ReadQwen25VlTower(const checkpoint::Config& config, const Decoder& decoder);
absl::StatusOr<Tower> ReadQwen3VlTower(const checkpoint::Config& config, const Decoder& decoder);
absl::StatusOr<Tower> ReadSmolVlmTower(const checkpoint::Config& config, const Decoder& decoder);

// What Qwen3 shares with Qwen3-VL and their mixtures of experts.
absl::StatusOr<Decoder> ReadQwen3Layers(const checkpoint::Config& config, const DecoderDefaults& defaults);
// Qwen's switch for sliding windows, which its generations share.
absl::Status ReadQwenWindows(const checkpoint::Config& config, Decoder& decoder);

struct Family {
  std::string_view architecture;
  std::string_view model_type;
  absl::StatusOr<Decoder> (*read)(const checkpoint::Config& config);
  absl::StatusOr<Tower> (*read_tower)(const checkpoint::Config& config, const Decoder& decoder) = nullptr;
};

// By `architectures` or, without that key, by `model_type`.
absl::StatusOr<Family> FindFamily(const checkpoint::Config& config);

}  // namespace vlmc::models
