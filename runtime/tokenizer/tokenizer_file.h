#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"
#include "runtime/tokenizer/string_list.h"

namespace vlmc::tokenization {

// `model.vocab` and `model.merges`, which are nearly all of a file, in file order.
struct BpeLists {
  StringList tokens;
  std::vector<int32_t> ids;  // One for each of `tokens`.
  StringList merge_parts;    // Two for each merge.
};

struct TokenizerFile {
  BpeLists lists;
  std::shared_ptr<const nlohmann::json> settings;  // The whole file, with the two lists left empty.
};

absl::StatusOr<TokenizerFile> ParseTokenizerFile(std::string_view json);

}  // namespace vlmc::tokenization
