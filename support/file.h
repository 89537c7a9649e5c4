#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace vlmc {

using Bytes = std::span<const std::byte>;

inline Bytes AsBytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view AsText(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

// Reads a whole file or pipe, of up to 256 MiB.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// A read-only mapping of a whole file.
class MappedFile {
 public:
  static absl::StatusOr<std::unique_ptr<MappedFile>> Open(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  Bytes bytes() const { return bytes_; }
  // Copies a range out without touching the mapping, which saves a page fault for each page. Thread-safe.
  absl::Status ReadAt(uint64_t offset, std::span<std::byte> out) const;

 private:
  explicit MappedFile(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
  Bytes bytes_;
};

// A file that appears under its name, whole, on Commit. Until then an earlier file there stays as it was.
class AtomicFile {
 public:
  static absl::StatusOr<std::unique_ptr<AtomicFile>> Create(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Thread-safe.
  absl::Status WriteAt(uint64_t offset, Bytes bytes) const;
  absl::Status Commit();

 private:
  AtomicFile(std::filesystem::path path, std::filesystem::path temporary, int descriptor)
      : path_(std::move(path)), temporary_(std::move(temporary)), descriptor_(descriptor) {}

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_;
};

absl::Status WriteFile(const std::filesystem::path& path, std::string_view text);

}  // namespace vlmc
