#pragma once

// What vlmrun and its kernels accept, and so what vlmc may write into a plan.
namespace vlmc {

inline constexpr int kMinContext = 2;           // A token of prompt and a token of output.
inline constexpr int kMaxExpertsPerToken = 32;  // A lane of a warp keeps each.
inline constexpr float kMaxTemperature = 100;
inline constexpr float kMinRepetitionPenalty = 0.01F;
inline constexpr float kMaxRepetitionPenalty = 100;

}  // namespace vlmc
