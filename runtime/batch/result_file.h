#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/batch/batch_input.h"
#include "runtime/batch/disk_set.h"

namespace vlmc {

// One line of OpenAI's batch output.
struct BatchResult {
  // `body` is the API's JSON.
  static BatchResult Answer(const LineLabel& label, std::string_view body);
  // For a request that the server would have answered with this error.
  static BatchResult Failure(const LineLabel& label, const absl::Status& error);
  // For a line that holds no request.
  static BatchResult BadLine(const LineLabel& label, const absl::Status& error);

  std::string text;
  bool failed = false;
};

struct ResultCounts {
  int64_t lines = 0;
  int64_t failed = 0;
};

// A job's output, which is also all that it needs to resume. Results are only ever appended.
class ResultFile {
 public:
  // Creates the file, or takes one that holds nothing but results of `input` and drops a torn last line. Any other is
  // refused and left as it was, as is one that another job has open.
  static absl::StatusOr<ResultFile> Open(const std::filesystem::path& path, const BatchInput& input);

  // Whether it had this result when it was opened. It may be called during the others.
  absl::StatusOr<bool> Had(std::string_view id) const { return earlier_.Contains(id); }

  const ResultCounts& counts() const { return counts_; }
  absl::Status Append(const BatchResult& result);
  // Makes what was appended outlast a crash of the machine.
  absl::Status Sync();

 private:
  using File = std::unique_ptr<FILE, int (*)(FILE*)>;

  ResultFile(std::filesystem::path path, File file, DiskSet earlier)
      : path_(std::move(path)), file_(std::move(file)), earlier_(std::move(earlier)) {}

  absl::Status ReadEarlier(const BatchInput& input);
  absl::Status WriteLine(std::string_view text);

  std::filesystem::path path_;
  File file_;
  DiskSet earlier_;
  ResultCounts counts_;
};

}  // namespace vlmc
