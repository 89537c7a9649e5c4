#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/batch/disk_set.h"
#include "runtime/batch/line_reader.h"
#include "runtime/server/api_call.h"
#include "support/json.h"

namespace vlmc {

inline constexpr std::string_view kResultIdPrefix = "batch_req_";

// Names a line by its number and its text, so that a result shows what it answers.
std::string ResultIdOf(const Line& line);

// What a result says of its line.
struct LineLabel {
  int64_t number;
  std::string id;
  std::optional<std::string> custom_id;
};

struct BatchRequest {
  Endpoint endpoint;
  Json body;
};

struct BatchLine {
  LineLabel label;
  absl::StatusOr<BatchRequest> request;
};

// Reads the requests of an input file in order. Its errors are the file's; a line's own is in its `request`.
class BatchInput {
 public:
  static absl::StatusOr<BatchInput> Open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  // Those that were not blank when it was opened.
  int64_t lines() const { return lines_; }
  absl::StatusOr<DiskSet> ResultIds() const;

  // Nothing after the last.
  absl::StatusOr<std::optional<BatchLine>> Next();

 private:
  BatchInput(const std::filesystem::path& path, int64_t lines, DiskSet custom_ids)
      : path_(path), lines_(lines), unread_(lines), reader_(path), custom_ids_(std::move(custom_ids)) {}

  absl::StatusOr<Line> CountedLine(LineReader& reader) const;

  std::filesystem::path path_;
  int64_t lines_;
  int64_t unread_;
  LineReader reader_;
  DiskSet custom_ids_;
};

}  // namespace vlmc
