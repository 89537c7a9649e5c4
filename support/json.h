#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"

namespace vlmc {

// Keeps keys in file order, which templates and GPTQ's `dynamic` rules depend on. Looking a key up or adding one is
// linear, so iterate over a large object instead.
using Json = nlohmann::ordered_json;

// Copying and printing a value recurse.
inline constexpr size_t kMaxJsonDepth = 128;

struct JsonLimits {
  size_t depth = kMaxJsonDepth;
  size_t object_keys = SIZE_MAX;
  size_t parts = SIZE_MAX;  // Keys, objects and arrays.
};

// Parses `text`, which may start with a byte-order mark, in linear time. As in Python, a repeated key keeps its first
// place and its last value.
absl::StatusOr<Json> ParseJson(std::string_view text, const JsonLimits& limits = {});
// The error of ParseJson, for readers that stream.
absl::Status JsonSyntaxError(const Json::exception& error);

// One line, in which bytes that are not UTF-8 become U+FFFD.
std::string WriteJson(const Json& value);

// The start of an input's text, short enough for a message.
std::string Excerpt(std::string_view text);

}  // namespace vlmc
