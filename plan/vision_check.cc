#include "plan/vision_check.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "plan/plan_file.h"
#include "plan/ports.h"

namespace vlmc {
namespace {

// Far above any model, and low enough that products of sizes cannot wrap.
constexpr int64_t kMaxSide = 1 << 10;
constexpr int64_t kMaxRows = 1 << 24;

bool Within(int64_t value, int64_t least, int64_t most) { return least <= value && value <= most; }

bool SettingsFit(const fb::VisionModel& vision, int64_t vocab_size) {
  const auto is_side = [](int64_t side) { return Within(side, 1, kMaxSide); };
  const auto is_token = [&](int64_t id) { return Within(id, -1, vocab_size - 1); };
  return std::ranges::all_of(std::array{vision.patch_size(), vision.patch_frames(), vision.merge_size()}, is_side) &&
         std::ranges::all_of(std::array{vision.image_token_id(), vision.video_token_id(), vision.start_token_id(),
                                        vision.end_token_id()},
                             is_token) &&
         vision.results() > 0 && Within(vision.pool_rows(), 1, kMaxRows) &&
         vision.resampling() <= fb::Resampling::MAX && vision.video_time() <= fb::VideoTime::MAX;
}

// The most tokens of one job, or 0 if the tower has no bucket, or one that is not of whole tokens.
int64_t JobTokens(const fb::Program& program, int64_t token_patches) {
  int64_t most = 0;
  for (const fb::Entry* entry : *program.entries()) {
    if (entry->name()->string_view() != ports::kVision) continue;
    const int64_t tokens = LimitOf(*entry, ports::kNumVisualTokens).value_or(0);
    if (!Within(tokens, 1, kMaxRows / token_patches) || LimitOf(*entry, ports::kNumPatches) != tokens * token_patches) {
      return 0;
    }
    most = std::max(most, tokens);
  }
  return most;
}

}  // namespace

bool VisionFits(const fb::Program& program) {
  const fb::VisionModel& vision = *program.text()->vision();
  if (!SettingsFit(vision, program.text()->vocab_size())) return false;
  const int64_t token_patches = int64_t{vision.merge_size()} * vision.merge_size();
  const int64_t tokens = JobTokens(program, token_patches);
  if (!Within(tokens, 1, vision.pool_rows())) return false;

  absl::flat_hash_map<std::string_view, int64_t> bytes;
  for (const fb::Port* port : *program.ports())
    bytes[port->name()->string_view()] = static_cast<int64_t>(port->bytes());
  const auto bytes_of = [&](std::string_view port) { return bytes.contains(port) ? bytes.at(port) : 0; };
  const int64_t patch_bytes = int64_t{3} * vision.patch_frames() * vision.patch_size() * vision.patch_size();
  if (bytes_of(ports::kPixels) != tokens * token_patches * patch_bytes ||
      bytes.contains(ports::kWindowSpans) != (vision.window_tokens() > 0) ||
      bytes.contains(ports::kTableRows) != (vision.table_side() > 0)) {
    return false;
  }
  for (int result = 0; result < vision.results(); ++result) {
    const int64_t row_bytes = bytes_of(absl::StrCat(ports::kVisualPrefix, result)) / tokens;
    const int64_t pool_bytes = bytes_of(absl::StrCat(ports::kVisualPoolPrefix, result));
    if (row_bytes == 0 || pool_bytes % row_bytes != 0 || pool_bytes / row_bytes != vision.pool_rows()) return false;
  }
  return !bytes.contains(absl::StrCat(ports::kVisualPoolPrefix, vision.results()));
}

}  // namespace vlmc
