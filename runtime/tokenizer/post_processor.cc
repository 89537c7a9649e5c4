#include "runtime/tokenizer/post_processor.h"

#include <optional>
#include <string_view>
#include <utility>

#include "support/status.h"

namespace vlmc::tokenization {
namespace {

absl::Status AppendIds(const Setting& list, int32_t vocabulary_size, std::vector<int32_t>& ids) {
  if (list.IsNull()) return list.Unsupported("a list of ids");
  ASSIGN_OR_RETURN(const std::vector<Setting> items, list.Items());
  for (const Setting& item : items) {
    ASSIGN_OR_RETURN(const int32_t id, item.Id(vocabulary_size));
    ids.push_back(id);
  }
  return absl::OkStatus();
}

absl::StatusOr<PostProcessor> ReadTemplate(const Setting& step, int32_t vocabulary_size) {
  PostProcessor processor;
  int texts = 0;
  ASSIGN_OR_RETURN(const std::vector<Setting> pieces, step["single"].Items());
  for (const Setting& piece : pieces) {
    if (!piece["Sequence"].IsNull()) {
      RETURN_IF_ERROR(piece["Sequence"]["id"].RequireText("A"));
      ++texts;
      continue;
    }
    ASSIGN_OR_RETURN(const std::string_view name, piece["SpecialToken"]["id"].Text());
    RETURN_IF_ERROR(AppendIds(step["special_tokens"][name]["ids"], vocabulary_size,
                              texts == 0 ? processor.before : processor.after));
  }
  if (texts != 1) return step["single"].Unsupported("a template that holds the text once");
  return processor;
}

}  // namespace

absl::StatusOr<PostProcessor> PostProcessor::From(const Setting& stage, int32_t vocabulary_size) {
  std::optional<PostProcessor> processor;
  ASSIGN_OR_RETURN(const std::vector<Setting> steps, stage.Steps("processors"));
  for (const Setting& step : steps) {
    const Setting type = step["type"];
    if (type.Is("ByteLevel")) continue;  // It changes offsets, never ids.
    if (processor || !type.Is("TemplateProcessing")) return type.Unsupported("ByteLevel or one TemplateProcessing");
    ASSIGN_OR_RETURN(processor, ReadTemplate(step, vocabulary_size));
  }
  return std::move(processor).value_or(PostProcessor{});
}

}  // namespace vlmc::tokenization
