#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"

struct pcre2_real_code_8;

namespace vlmc::tokenization {

// A pattern in the syntax of Oniguruma, the engine behind tokenizer.json, run by PCRE2. Thread-safe.
class Regex {
 public:
  // Refuses what the two engines would read differently, and patterns that can match nothing.
  static absl::StatusOr<Regex> Compile(std::string_view pattern);

  // The first match in `text`, which must be valid UTF-8; without one, the empty view at its end.
  absl::StatusOr<std::string_view> Find(std::string_view text) const;

 private:
  std::shared_ptr<const pcre2_real_code_8> code_;
};

}  // namespace vlmc::tokenization
