#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/engine/request.h"
#include "support/json.h"
#include "support/status.h"

namespace vlmc {

// Handlers and templates look keys up one by one, so a body's shape has limits.
inline constexpr JsonLimits kBodyLimits = {.depth = 64, .object_keys = 4096, .parts = 1 << 16};
// Not counting data: URLs, which cost far less than other text to read.
inline constexpr size_t kMaxBodyTextBytes = 16 << 20;

// Parses a request's body, which must be an object.
absl::StatusOr<Json> ParseBody(std::string_view text);

// "must be `wanted`, not" and what it is.
absl::Status Mismatch(std::string_view wanted, const Json& value);

// Each refuses a value of another type, or one that does not fit.
absl::Status ReadValue(const Json& value, bool& out);
absl::Status ReadValue(const Json& value, int32_t& out);
absl::Status ReadValue(const Json& value, int64_t& out);
absl::Status ReadValue(const Json& value, uint64_t& out);  // Takes a negative integer's bits.
absl::Status ReadValue(const Json& value, float& out);
absl::Status ReadValue(const Json& value, double& out);
absl::Status ReadValue(const Json& value, std::string& out);

template <typename T>
absl::Status ReadValue(const Json& value, std::optional<T>& out) {
  return ReadValue(value, out.emplace());
}

template <typename T>
absl::Status ReadValue(const Json& value, std::vector<T>& out) {
  if (!value.is_array()) return Mismatch("an array", value);
  out.resize(value.size());
  for (size_t index = 0; index < out.size(); ++index) {
    const absl::Status status = ReadValue(value[index], out[index]);
    if (!status.ok()) return InContext(absl::StrCat("item ", index), status);
  }
  return absl::OkStatus();
}

// Takes the fields of an object one by one, so that those left over can be refused. A null field is an absent one.
class FieldReader {
 public:
  explicit FieldReader(Json object) : object_(std::move(object)) {}

  // Null if it is absent.
  Json Take(std::string_view name);

  // Leaves `out` alone if it is absent. A failure is kept for Finish.
  template <typename T>
  void Read(std::string_view name, T& out) {
    if (const Json value = Take(name); !value.is_null()) status_.Update(InField(name, ReadValue(value, out)));
  }

  // If the field is there, it must be an object, all of whose own fields `read` takes.
  absl::Status ReadObject(std::string_view name, absl::FunctionRef<absl::Status(FieldReader&)> read);

  // The first failure of Read.
  const absl::Status& status() const { return status_; }
  // That, or else the first field that was not taken.
  absl::Status Finish() const;

 private:
  Json object_;
  absl::Status status_;
};

}  // namespace vlmc
