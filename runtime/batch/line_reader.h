#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace vlmc {

inline constexpr size_t kMaxLineBytes = size_t{128} << 20;

struct Line {
  int64_t number = 0;     // From 1, as an editor counts.
  int64_t offset = 0;     // Of its first byte.
  std::string text;       // Without a byte-order mark, or white space at either end. Never empty.
  bool too_long = false;  // `text` is then its first kMaxLineBytes.
  bool ended = false;     // By a line feed.
};

// Reads a file's lines one at a time, skipping blank ones.
class LineReader {
 public:
  explicit LineReader(std::filesystem::path path) : path_(std::move(path)), file_(path_, std::ios::binary) {}

  // Nothing at the end of the file.
  absl::StatusOr<std::optional<Line>> Next();

 private:
  Line ReadLine();

  std::filesystem::path path_;
  std::ifstream file_;
  std::vector<char> chunk_ = std::vector<char>(1 << 16);
  int64_t lines_ = 0;
  int64_t offset_ = 0;
};

}  // namespace vlmc
