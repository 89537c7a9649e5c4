#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/config.h"
#include "compiler/models/rope.h"

namespace vlmc::models {

// Angles are computed from positions in f32, which counts no further.
inline constexpr int64_t kMaxPositions = 1 << 24;
inline constexpr int64_t kMaxHeadSize = 512;

// A stack of pre-norm layers, each grouped-query attention and then a SwiGLU.
struct Decoder {
  std::vector<std::string> roots = {"model"};  // The module that holds it, in each saved layout.
  int64_t vocab_size;
  int64_t hidden_size;
  int64_t ffn_size;
  int64_t layers;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  int64_t max_positions;
  float norm_epsilon;
  Rope rope;
  std::vector<int64_t> windows;  // For each layer; 0 is endless.
  bool tied_head = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;  // Normalises each head of the queries and keys before rope.
};

// What a family's config class assumes for keys that are left out.
struct DecoderDefaults {
  int64_t max_positions;
  std::optional<int64_t> head_size;  // Or else hidden size / heads.
  Sections sections = Sections::kRuns;
};

// Reads the keys that all families share. The result has no biases, head norms or windows.
absl::StatusOr<Decoder> ReadDecoder(const checkpoint::Config& config, const DecoderDefaults& defaults);

// Gives `sliding_window` to the layers that `layer_types` names or, without that key, to those from `first_layer` on.
absl::Status ReadWindows(const checkpoint::Config& config, int64_t first_layer, Decoder& decoder);

}  // namespace vlmc::models
