#include "runtime/batch/batch_input.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "runtime/server/json_body.h"
#include "support/digest.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc {
namespace {

absl::StatusOr<BatchRequest> ReadRequest(const Line& line, std::optional<std::string>& custom_id) {
  if (line.too_long) return Invalid("the line is longer than the limit of ", HumanBytes(kMaxLineBytes));
  ASSIGN_OR_RETURN(Json object, ParseBody(line.text));
  FieldReader fields(std::move(object));
  const Json id = fields.Take("custom_id");
  if (id.is_null()) return InvalidField("custom_id", "is missing; give each line a string of its own");
  if (!id.is_string()) return InField("custom_id", Mismatch("a string", id));
  custom_id = id.get<std::string>();

  if (const Json method = fields.Take("method"); !method.is_null() && method != "POST") {
    return InField("method", Mismatch("POST", method));
  }
  const Json url = fields.Take("url");
  const bool is_chat = url == "/v1/chat/completions";
  if (!is_chat && url != "/v1/completions") {
    return InField("url", Mismatch("/v1/chat/completions or /v1/completions", url));
  }
  Json body = fields.Take("body");
  if (!body.is_object()) return InField("body", Mismatch("an object", body));
  return BatchRequest{.endpoint = is_chat ? Endpoint::kChat : Endpoint::kCompletions, .body = std::move(body)};
}

}  // namespace

std::string ResultIdOf(const Line& line) {
  const Digest digest = DigestOf(AsBytes(line.text));
  return absl::StrCat(kResultIdPrefix, line.number, "_",
                      absl::BytesToHexString(AsText(std::as_bytes(std::span(digest).first(12)))));
}

absl::StatusOr<BatchInput> BatchInput::Open(const std::filesystem::path& path) {
  LineReader reader(path);
  for (int64_t lines = 0;; ++lines) {
    ASSIGN_OR_RETURN(const std::optional<Line> line, reader.Next());
    if (line) continue;
    ASSIGN_OR_RETURN(DiskSet custom_ids, DiskSet::Create(lines));
    return BatchInput(path, lines, std::move(custom_ids));
  }
}

absl::StatusOr<Line> BatchInput::CountedLine(LineReader& reader) const {
  ASSIGN_OR_RETURN(std::optional<Line> line, reader.Next());
  if (!line) return Invalid(path_.string(), " became shorter while it was being read");
  return *std::move(line);
}

absl::StatusOr<DiskSet> BatchInput::ResultIds() const {
  ASSIGN_OR_RETURN(DiskSet ids, DiskSet::Create(lines_));
  LineReader reader(path_);
  for (int64_t index = 0; index < lines_; ++index) {
    ASSIGN_OR_RETURN(const Line line, CountedLine(reader));
    RETURN_IF_ERROR(ids.Insert(ResultIdOf(line)).status());
  }
  return ids;
}

absl::StatusOr<std::optional<BatchLine>> BatchInput::Next() {
  if (unread_ == 0) return std::nullopt;
  --unread_;
  ASSIGN_OR_RETURN(const Line line, CountedLine(reader_));
  LineLabel label = {.number = line.number, .id = ResultIdOf(line)};
  absl::StatusOr<BatchRequest> request = ReadRequest(line, label.custom_id);
  BatchLine read = {.label = std::move(label), .request = std::move(request)};
  if (!read.label.custom_id) return read;
  ASSIGN_OR_RETURN(const bool is_new, custom_ids_.Insert(*read.label.custom_id));
  if (!is_new) read.request = InvalidField("custom_id", "an earlier line has the same one; give each line its own");
  return read;
}

}  // namespace vlmc
