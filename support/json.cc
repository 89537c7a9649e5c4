#include "support/json.h"

#include <stdexcept>

#include "support/status.h"

namespace vlmc {

absl::StatusOr<Json> ParseJson(std::string_view text) {
  const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxJsonDepth) throw std::length_error(absl::StrCat("nested deeper than ", kMaxJsonDepth, " levels"));
    return true;
  };
  try {
    return Json::parse(text, limit_depth);
  } catch (const std::exception& error) {
    return Invalid("not valid JSON: ", error.what());
  }
}

}  // namespace vlmc
