#include "compiler/checkpoint/name_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

PCRE2_SPTR UnitsOf(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string MessageOf(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

}  // namespace

absl::StatusOr<NamePattern> NamePattern::Compile(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(UnitsOf(pattern), pattern.size(), PCRE2_ANCHORED, &error, &offset, nullptr);
  if (code == nullptr) return Invalid("`", pattern, "` is not a regular expression: ", MessageOf(error));
  return NamePattern(pattern, {code, pcre2_code_free});
}

absl::StatusOr<bool> NamePattern::Matches(std::string_view name) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  const int result = pcre2_match(code_.get(), UnitsOf(name), name.size(), 0, 0, match.get(), nullptr);
  if (result >= 0 || result == PCRE2_ERROR_NOMATCH) return result >= 0;
  return Invalid("the quantization pattern `", pattern_, "` cannot be tried on ", name, ": ", MessageOf(result));
}

}  // namespace vlmc::checkpoint
