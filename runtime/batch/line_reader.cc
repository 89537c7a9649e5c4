#include "runtime/batch/line_reader.h"

#include <cerrno>

#include "absl/strings/ascii.h"
#include "support/status.h"

namespace vlmc {

Line LineReader::ReadLine() {
  Line line = {.number = ++lines_, .offset = offset_};
  while (true) {
    file_.getline(chunk_.data(), std::ssize(chunk_));
    offset_ += file_.gcount();
    line.ended = file_.good();
    const size_t size = file_.gcount() - (line.ended ? 1 : 0);
    const size_t room = kMaxLineBytes - line.text.size();
    line.text.append(chunk_.data(), std::min(size, room));
    line.too_long |= size > room;
    if (file_.rdstate() != std::ios::failbit) return line;
    file_.clear();  // The chunk was full.
  }
}

absl::StatusOr<std::optional<Line>> LineReader::Next() {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  while (!file_.eof()) {
    if (!file_.good()) break;
    Line line = ReadLine();
    if (line.number == 1 && (line.text.starts_with("\xFF\xFE") || line.text.starts_with("\xFE\xFF"))) {
      return Invalid(path_.string(), " is UTF-16; save it as UTF-8");
    }
    // Files that were joined have marks in the middle.
    if (line.text.starts_with(kByteOrderMark)) line.text.erase(0, kByteOrderMark.size());
    absl::StripAsciiWhitespace(&line.text);
    if (!line.text.empty() && !file_.bad()) return line;
  }
  if (file_.eof() && !file_.bad()) return std::nullopt;
  return absl::ErrnoToStatus(errno == 0 ? EIO : errno, "cannot read " + path_.string());
}

}  // namespace vlmc
