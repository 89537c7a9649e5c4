#include "runtime/tokenizer/pre_tokenizer.h"

#include <string>
#include <utility>

#include "runtime/tokenizer/byte_level.h"
#include "runtime/tokenizer/normalizer.h"
#include "runtime/tokenizer/regex.h"
#include "runtime/tokenizer/utf8.h"
#include "support/status.h"

namespace vlmc::tokenization {
namespace {

// What `use_regex` means in a ByteLevel step; files do not spell it out.
constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

std::string_view FindDigit(std::string_view text) {
  while (!text.empty()) {
    const Character character = FirstCharacter(text);
    const utf8proc_category_t category = utf8proc_category(character.code);
    if (category == UTF8PROC_CATEGORY_ND || category == UTF8PROC_CATEGORY_NL || category == UTF8PROC_CATEGORY_NO) {
      return text.substr(0, character.size);
    }
    text.remove_prefix(character.size);
  }
  return text;
}

}  // namespace

absl::StatusOr<PreTokenizer> PreTokenizer::From(const Setting& stage) {
  PreTokenizer pre_tokenizer;
  ASSIGN_OR_RETURN(const std::vector<Setting> steps, stage.Steps("pretokenizers"));
  for (const Setting& step : steps) RETURN_IF_ERROR(pre_tokenizer.AddStep(step));
  return pre_tokenizer;
}

absl::Status PreTokenizer::AddStep(const Setting& step) {
  const Setting type = step["type"];
  if (spelling_ != Spelling::kUnchanged) return type.Unsupported("a sequence that ends at ByteLevel or Metaspace");
  if (type.Is("Split")) {
    RETURN_IF_ERROR(step["behavior"].RequireText("Isolated"));
    RETURN_IF_ERROR(step["invert"].RequireFlag(false, /*if_null=*/false));
    const Setting pattern = step["pattern"]["Regex"];
    ASSIGN_OR_RETURN(const std::string_view text, pattern.Text());
    return InContext(pattern.path(), AddPattern(text));
  }
  if (type.Is("Digits")) {
    finders_.emplace_back(FindDigit);
    return step["individual_digits"].RequireFlag(true, /*if_null=*/false);
  }
  if (type.Is("ByteLevel")) {
    spelling_ = Spelling::kByteLevel;
    RETURN_IF_ERROR(step["add_prefix_space"].RequireFlag(false, /*if_null=*/true));
    ASSIGN_OR_RETURN(const bool use_regex, step["use_regex"].Flag(/*if_null=*/true));
    return use_regex ? AddPattern(kGpt2Pattern) : absl::OkStatus();
  }
  if (type.Is("Metaspace") && finders_.empty()) return AddMetaspace(step);
  return type.Unsupported("Split, Digits, ByteLevel or a lone Metaspace");
}

absl::Status PreTokenizer::AddPattern(std::string_view pattern) {
  ASSIGN_OR_RETURN(Regex regex, Regex::Compile(pattern));
  finders_.emplace_back([regex = std::move(regex)](std::string_view text) { return regex.Find(text); });
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddMetaspace(const Setting& step) {
  spelling_ = Spelling::kMetaspace;
  RETURN_IF_ERROR(step["replacement"].RequireText(kMetaspace));
  RETURN_IF_ERROR(step["split"].RequireFlag(false, /*if_null=*/true));
  const Setting scheme = step["prepend_scheme"];
  if (scheme.Is("never")) return absl::OkStatus();
  metaspace_at_start_ = true;
  metaspace_after_added_token_ = scheme.IsNull() || scheme.Is("always");
  if (!metaspace_after_added_token_ && !scheme.Is("first")) return scheme.Unsupported("first, always or never");
  return step["add_prefix_space"].RequireFlag(true, /*if_null=*/true);
}

absl::Status PreTokenizer::Cut(std::span<const Finder> finders, std::string_view text, WordSink sink) {
  if (finders.empty()) {
    sink(text);
    return absl::OkStatus();
  }
  while (!text.empty()) {
    ASSIGN_OR_RETURN(const std::string_view match, finders.front()(text));
    const std::string_view before = text.substr(0, match.data() - text.data());
    if (!before.empty()) RETURN_IF_ERROR(Cut(finders.subspan(1), before, sink));
    if (!match.empty()) RETURN_IF_ERROR(Cut(finders.subspan(1), match, sink));
    text.remove_prefix(before.size() + match.size());
  }
  return absl::OkStatus();
}

absl::Status PreTokenizer::Split(std::string_view text, bool starts_input, WordSink sink) const {
  if (spelling_ == Spelling::kUnchanged) return Cut(finders_, text, sink);
  std::string spelled;
  if (spelling_ == Spelling::kMetaspace) {
    spelled = SpacesToMetaspaces(text);
    const bool prepend = starts_input ? metaspace_at_start_ : metaspace_after_added_token_;
    if (prepend && !spelled.starts_with(kMetaspace)) spelled.insert(0, kMetaspace);
    sink(spelled);
    return absl::OkStatus();
  }
  return Cut(finders_, text, [&](std::string_view word) {
    spelled.clear();
    AppendByteLevelSpelling(word, spelled);
    sink(spelled);
  });
}

}  // namespace vlmc::tokenization
