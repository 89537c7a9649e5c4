#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/config.h"
#include "compiler/models/decoder.h"
#include "compiler/models/rope.h"
#include "dialects/vlm.h"
#include "plan/vision_generated.h"

namespace vlmc::models {

inline constexpr int64_t kChannels = 3;
inline constexpr int64_t kMaxTileEdge = 4096;

// Two linear modules around an activation.
struct MlpNames {
  std::string up;
  std::string down;
};

// The modules of a tower, below its root.
struct TowerNames {
  std::vector<std::string> roots;  // The module that holds it, in each saved layout.
  std::string patch_embedding;
  std::string position_table;
  std::string blocks;

  // Below a block.
  std::string attention_norm;
  std::vector<std::string> qkv;  // One module for all three, or one for each.
  std::string attention_output;
  std::string mlp_norm;
  std::optional<MlpNames> mlp;  // Or else a SwiGLU named "mlp".

  std::string merger;
  std::string tap_mergers;  // A list, with an entry for each tap.
  // Below a merger.
  std::string merger_norm;
  MlpNames merger_mlp;  // Without `up`, it is `down` alone, with no bias.
};

// What turns a byte of a pixel into the tower's input: (byte * rescale - mean) / deviation.
struct Normalization {
  double rescale = 1.0 / 255;
  std::array<double, kChannels> mean = {0.5, 0.5, 0.5};
  std::array<double, kChannels> deviation = {0.5, 0.5, 0.5};

  bool operator==(const Normalization&) const = default;
};

// A vision transformer: a patch embedding, pre-norm blocks with biases, and a merger that makes tokens of patches.
struct Tower {
  TowerNames names;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t ffn_size = 0;
  int64_t output_size = 0;
  std::vector<bool> windowed;  // For each block, whether it attends inside windows.
  std::vector<int64_t> taps;   // Ascending blocks whose outputs are merged too, and added after the first text layers.
  std::optional<Rope> rope;
  vlm::UnaryKind activation = vlm::UnaryKind::silu;
  float norm_epsilon = 1e-6F;
  bool rms_norms = false;
  bool patch_bias = false;
  bool flat_patches = false;  // The patch embedding is a convolution without a time axis.

  // A family sets these as its released models have them, and ReadPreprocessing applies the checkpoint's own.
  fb::VisionModelT settings;
  Normalization normalization;
  int64_t job_tokens = 0;  // The most of one job.

  int64_t token_patches() const { return int64_t{settings.merge_size} * settings.merge_size; }
};

// The keys of `vision_config` that families spell differently.
struct TowerKeys {
  std::string_view width;
  std::string_view heads;
  std::string_view blocks;
  std::string_view merge_size;
};

// Reads the sizes that all families have. The result has no MLP size, rope, windows or table.
absl::StatusOr<Tower> ReadTower(const checkpoint::Config& vision, const TowerKeys& keys, const Decoder& decoder);

absl::StatusOr<int64_t> ReadTowerFfnSize(const checkpoint::Config& vision);
absl::StatusOr<int32_t> ReadTokenId(const checkpoint::Config& config, std::string_view key, const Decoder& decoder);

}  // namespace vlmc::models
