#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

struct pcre2_real_code_8;

namespace vlmc::checkpoint {

// A regular expression that picks modules, as Python's `re.match` does: it is anchored at the start alone.
class NamePattern {
 public:
  static absl::StatusOr<NamePattern> Compile(std::string_view pattern);

  // An error if the pattern backtracks without end.
  absl::StatusOr<bool> Matches(std::string_view name) const;

 private:
  NamePattern(std::string_view pattern, std::shared_ptr<pcre2_real_code_8> code)
      : pattern_(pattern), code_(std::move(code)) {}

  std::string pattern_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace vlmc::checkpoint
