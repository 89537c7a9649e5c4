#include "runtime/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "support/status.h"

namespace vlmc::tokenization {
namespace {

std::string ErrorText(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// The escape, repeat count, group opening or single byte that `pattern` starts with.
std::string_view FirstElement(std::string_view pattern, bool in_class) {
  const auto through = [&](std::string_view last) {
    return pattern.substr(0, std::min(pattern.find_first_of(last), pattern.size()) + 1);
  };
  if (pattern.starts_with("\\p{") || pattern.starts_with("\\P{")) return through("}");
  if (pattern.starts_with('\\') || (in_class && pattern.starts_with("&&"))) return pattern.substr(0, 2);
  if (!in_class && pattern.starts_with("(?")) return through(":=!)");
  if (!in_class && (pattern.starts_with("}+") || pattern.starts_with("}?"))) return pattern.substr(0, 2);
  return pattern.substr(0, 1);
}

// Allows no anchor and no lookbehind either, so the text before a search never matters.
bool MeansTheSameInBothEngines(std::string_view element, bool in_class) {
  if (element.size() == 1) return in_class ? element != "[" : element != "^" && element != "$";
  if (element.starts_with("\\p{") || element.starts_with("\\P{")) {
    // Not scripts, which PCRE2 widens to their extensions; a general category has one or two letters.
    return element.size() <= std::string_view("\\p{Lu}").size() || element.ends_with("{Alphabetic}");
  }
  if (element[0] == '\\') return absl::ascii_ispunct(element[1]) || absl::StrContains("sSdDrntf", element[1]);
  return element == "(?:" || element == "(?i:" || element == "(?=" || element == "(?!";
}

absl::StatusOr<std::string> ToPcre2(std::string_view pattern) {
  std::string out;
  bool in_class = false;
  while (!pattern.empty()) {
    const std::string_view element = FirstElement(pattern, in_class);
    pattern.remove_prefix(element.size());
    if (!MeansTheSameInBothEngines(element, in_class)) return Invalid("`", element, "` is not supported in a pattern");
    if (element == "[" || element == "]") in_class = element == "[";
    // PCRE2's \s also takes U+180E, which Unicode no longer counts as a space.
    if (element == "\\s") {
      out += "\\p{White_Space}";
    } else if (element == "\\S") {
      out += "\\P{White_Space}";
    } else {
      out += element;
    }
  }
  return out;
}

// What one thread needs to run any pattern.
class MatchState {
 public:
  MatchState() {
    // The usual patterns backtrack once over a run of spaces or capitals, which may be as long as the text.
    pcre2_set_match_limit(context_.get(), 1U << 30);
  }

  pcre2_match_data* data() const { return data_.get(); }
  pcre2_match_context* context() const { return context_.get(); }

 private:
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data_{pcre2_match_data_create(1, nullptr),
                                                                            pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context_{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

absl::StatusOr<Regex> Regex::Compile(std::string_view pattern) {
  ASSIGN_OR_RETURN(const std::string source, ToPcre2(pattern));
  int error = 0;
  size_t error_offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_NO_AUTO_CAPTURE, &error, &error_offset, nullptr);
  if (code == nullptr) return Invalid("not a valid pattern: ", ErrorText(error));
  Regex regex;
  regex.code_.reset(code, pcre2_code_free);
  uint32_t matches_empty = 0;
  pcre2_pattern_info(code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) return Invalid("a pattern that matches the empty string is not supported");
  // Where executable memory is forbidden this fails, and pcre2_match interprets the pattern.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return regex;
}

absl::StatusOr<std::string_view> Regex::Find(std::string_view text) const {
  thread_local const MatchState state;
  const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                                 PCRE2_NO_UTF_CHECK, state.data(), state.context());
  if (result == PCRE2_ERROR_NOMATCH) return text.substr(text.size());
  if (result < 0) return Invalid("the tokenizer's pattern cannot split this text: ", ErrorText(result));
  const size_t* bounds = pcre2_get_ovector_pointer(state.data());
  return text.substr(bounds[0], bounds[1] - bounds[0]);
}

}  // namespace vlmc::tokenization
