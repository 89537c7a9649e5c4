#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/tokenizer/setting.h"

namespace vlmc::tokenization {

// How SentencePiece vocabularies spell a space: U+2581.
inline constexpr std::string_view kMetaspace = "▁";

std::string SpacesToMetaspaces(std::string_view text);

// The `normalizer` stage: NFC, or the Prepend and Replace of older SentencePiece conversions.
class Normalizer {
 public:
  static absl::StatusOr<Normalizer> From(const Setting& stage);

  // `text` is valid UTF-8.
  std::string Apply(std::string_view text) const;

 private:
  using Step = std::string (*)(std::string_view);

  std::vector<Step> steps_;
};

}  // namespace vlmc::tokenization
