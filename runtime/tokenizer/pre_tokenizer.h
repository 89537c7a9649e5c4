#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/tokenizer/setting.h"

namespace vlmc::tokenization {

// The `pre_tokenizer` stage: cuts text into words, which no token spans, and spells them as the vocabulary does.
class PreTokenizer {
 public:
  using WordSink = absl::FunctionRef<void(std::string_view word)>;

  static absl::StatusOr<PreTokenizer> From(const Setting& stage);

  // `text` is valid UTF-8 and not empty. `starts_input` is false if an added token came before it.
  absl::Status Split(std::string_view text, bool starts_input, WordSink sink) const;

 private:
  // Returns the first stretch of a text to be cut out, or the empty view at its end.
  using Finder = std::function<absl::StatusOr<std::string_view>(std::string_view)>;
  enum class Spelling : uint8_t { kUnchanged, kByteLevel, kMetaspace };

  absl::Status AddStep(const Setting& step);
  absl::Status AddPattern(std::string_view pattern);
  absl::Status AddMetaspace(const Setting& step);
  static absl::Status Cut(std::span<const Finder> finders, std::string_view text, WordSink sink);

  std::vector<Finder> finders_;
  Spelling spelling_ = Spelling::kUnchanged;
  bool metaspace_at_start_ = false;
  bool metaspace_after_added_token_ = false;
};

}  // namespace vlmc::tokenization
