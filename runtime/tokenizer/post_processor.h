#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/tokenizer/setting.h"

namespace vlmc::tokenization {

// The `post_processor` stage: the special tokens that go around a single text.
struct PostProcessor {
  // Every id must be below `vocabulary_size`.
  static absl::StatusOr<PostProcessor> From(const Setting& stage, int32_t vocabulary_size);

  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

}  // namespace vlmc::tokenization
