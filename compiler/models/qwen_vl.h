#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/config.h"
#include "compiler/models/tower.h"

// What the generations of Qwen-VL share.
namespace vlmc::models {

// Checkpoints have the decoder in either place.
inline std::vector<std::string> QwenVlTextRoots() { return {"model", "model.language_model"}; }

// Reads the tower as Qwen2-VL has it, but for the size of its MLP. `vision` is `vision_config` over the generation's
// defaults, and the keys name the tower's width and its output's.
absl::StatusOr<Tower> ReadQwenTower(const checkpoint::Config& config, const checkpoint::Config& vision,
                                    std::string_view width_key, std::string_view output_key, const Decoder& decoder);

}  // namespace vlmc::models
