#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/config.h"
#include "compiler/models/rope.h"

namespace vlmc::models {

// Angles are computed from positions in f32, which counts no further.
inline constexpr int64_t kMaxPositions = 1 << 24;
inline constexpr int64_t kMaxHeadSize = 512;

// The modules of a layer's experts are BLOCK.experts.N.GATE and so on, and their router is BLOCK.gate.
struct ExpertNames {
  std::string block = "mlp";
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

// SwiGLUs of which a router picks a few for each token.
struct Mixture {
  std::vector<int64_t> layers;  // Those that have experts: none in a dense model.
  int64_t experts = 0;
  int64_t experts_per_token = 0;
  int64_t ffn_size = 0;
  bool renormalize = true;  // The weights of a token's experts add up to 1.
  ExpertNames names;
};

// A stack of pre-norm layers, each grouped-query attention and then a SwiGLU or a mixture of them.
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
  Mixture mixture;
  bool fp8_cache = false;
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

// Gives experts to every layer.
absl::Status ReadMixture(const checkpoint::Config& config, std::string_view ffn_key, int64_t default_experts,
                         Decoder& decoder);

}  // namespace vlmc::models
