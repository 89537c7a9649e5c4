#include "runtime/batch/result_file.h"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <utility>

#include "absl/strings/strip.h"
#include "runtime/server/api_error.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr std::string_view kLineStart = R"({"id":")";

absl::Status CannotWrite(const std::filesystem::path& path) {
  return absl::ErrnoToStatus(errno, "cannot write " + path.string());
}

// The arguments are JSON.
std::string ResultText(const LineLabel& label, std::string_view response, std::string_view error) {
  return absl::StrCat(kLineStart, label.id, R"(","custom_id":)", label.custom_id ? WriteJson(*label.custom_id) : "null",
                      R"(,"response":)", response, R"(,"error":)", error, "}");
}

std::string Response(const LineLabel& label, int status, std::string_view body) {
  return absl::StrCat(R"({"status_code":)", status, R"(,"request_id":")", label.id, R"(","body":)", body, "}");
}

std::string Error(const LineLabel& label, std::string_view code, const absl::Status& error) {
  return WriteJson({{"code", code}, {"message", error.message()}, {"line", label.number}});
}

// What a line of an existing file is.
struct Earlier {
  std::optional<std::string> id;
  bool failed = false;
  bool torn = false;
};

Earlier Recognize(const Line& line) {
  Earlier earlier;
  if (const absl::StatusOr<Json> result = ParseJson(line.too_long ? "" : line.text); result.ok()) {
    if (!result->contains("id") || !result->at("id").is_string() || !result->contains("response")) return {};
    return {.id = result->at("id").get<std::string>(), .failed = !result->value("error", Json()).is_null()};
  }
  if (line.ended && !line.too_long) return {};
  // After a crash, a file may end in zeros.
  const std::string_view text = std::string_view(line.text).substr(0, line.text.find('\0'));
  const std::string start = absl::StrCat(kLineStart, kResultIdPrefix);
  if (!text.starts_with(start) && !start.starts_with(text)) return {};
  if (line.text.find_first_not_of('\0', text.size()) != std::string::npos) return {};
  if (text.empty() && line.offset == 0) return {};
  earlier.torn = !line.ended;
  if (const size_t end = text.find('"', start.size()); end != std::string_view::npos) {
    earlier.id = text.substr(kLineStart.size(), end - kLineStart.size());
  }
  return earlier;
}

}  // namespace

BatchResult BatchResult::Answer(const LineLabel& label, std::string_view body) {
  return {.text = ResultText(label, Response(label, 200, body), "null"), .failed = false};
}

BatchResult BatchResult::Failure(const LineLabel& label, const absl::Status& error) {
  const int status = HttpStatusOf(error);
  return {.text = ResultText(label, Response(label, status, ErrorBody(status, error)),
                             Error(label, status < 500 ? "invalid_request" : "server_error", error)),
          .failed = true};
}

BatchResult BatchResult::BadLine(const LineLabel& label, const absl::Status& error) {
  return {.text = ResultText(label, "null", Error(label, "invalid_line", error)), .failed = true};
}

absl::StatusOr<ResultFile> ResultFile::Open(const std::filesystem::path& path, const BatchInput& input) {
  File file(std::fopen(path.c_str(), "ae"), std::fclose);
  if (file == nullptr) return CannotWrite(path);
  // Some network file systems have no locks, which is no reason to refuse.
  if (flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return Invalid("another job is writing ", path.string(), "; wait for it, or choose another -o");
  }
  ASSIGN_OR_RETURN(DiskSet earlier, DiskSet::Create(input.lines()));
  ResultFile results(path, std::move(file), std::move(earlier));
  RETURN_IF_ERROR(results.ReadEarlier(input));
  return results;
}

absl::Status ResultFile::ReadEarlier(const BatchInput& input) {
  LineReader reader(path_);
  ASSIGN_OR_RETURN(std::optional<Line> line, reader.Next());
  if (!line) return absl::OkStatus();
  ASSIGN_OR_RETURN(const DiskSet ids, input.ResultIds());
  while (line) {
    const Earlier earlier = Recognize(*line);
    ASSIGN_OR_RETURN(const bool belongs, earlier.id ? ids.Contains(*earlier.id) : earlier.torn);
    if (!belongs) {
      return Invalid(path_.string(), " exists, and its line ", line->number, " is no result of a line of ",
                     input.path().string(), "; choose another -o, or delete the file or that line");
    }
    if (earlier.torn || !earlier.id) {
      return ftruncate(fileno(file_.get()), line->offset) == 0 ? absl::OkStatus() : CannotWrite(path_);
    }
    ASSIGN_OR_RETURN(const bool is_new, earlier_.Insert(*earlier.id));
    counts_.lines += is_new ? 1 : 0;
    counts_.failed += is_new && earlier.failed ? 1 : 0;
    if (!line->ended) return WriteLine("");
    ASSIGN_OR_RETURN(line, reader.Next());
  }
  return absl::OkStatus();
}

absl::Status ResultFile::WriteLine(std::string_view text) {
  const bool written = std::fwrite(text.data(), 1, text.size(), file_.get()) == text.size() &&
                       std::fputc('\n', file_.get()) != EOF && std::fflush(file_.get()) == 0;
  return written ? absl::OkStatus() : CannotWrite(path_);
}

absl::Status ResultFile::Append(const BatchResult& result) {
  RETURN_IF_ERROR(WriteLine(result.text));
  ++counts_.lines;
  counts_.failed += result.failed ? 1 : 0;
  return absl::OkStatus();
}

absl::Status ResultFile::Sync() { return fdatasync(fileno(file_.get())) == 0 ? absl::OkStatus() : CannotWrite(path_); }

}  // namespace vlmc
