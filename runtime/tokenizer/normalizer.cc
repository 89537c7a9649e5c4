#include "runtime/tokenizer/normalizer.h"

#include "absl/strings/str_replace.h"
#include "runtime/tokenizer/utf8.h"
#include "support/status.h"

namespace vlmc::tokenization {

std::string SpacesToMetaspaces(std::string_view text) { return absl::StrReplaceAll(text, {{" ", kMetaspace}}); }

absl::StatusOr<Normalizer> Normalizer::From(const Setting& stage) {
  Normalizer normalizer;
  ASSIGN_OR_RETURN(const std::vector<Setting> steps, stage.Steps("normalizers"));
  for (const Setting& step : steps) {
    const Setting type = step["type"];
    if (type.Is("NFC")) {
      normalizer.steps_.push_back(ToNfc);
    } else if (type.Is("Prepend")) {
      RETURN_IF_ERROR(step["prepend"].RequireText(kMetaspace));
      normalizer.steps_.push_back([](std::string_view text) { return absl::StrCat(kMetaspace, text); });
    } else if (type.Is("Replace")) {
      RETURN_IF_ERROR(step["pattern"]["String"].RequireText(" "));
      RETURN_IF_ERROR(step["content"].RequireText(kMetaspace));
      normalizer.steps_.push_back(SpacesToMetaspaces);
    } else {
      return type.Unsupported("NFC, Prepend or Replace");
    }
  }
  return normalizer;
}

std::string Normalizer::Apply(std::string_view text) const {
  std::string normalized(text);
  for (const Step step : steps_) normalized = step(normalized);
  return normalized;
}

}  // namespace vlmc::tokenization
