#include "compiler/hub/cache.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "support/file.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc {
namespace {

namespace fs = std::filesystem;

// Never Unavailable, whatever errno is, so that a full disk is not retried as a network failure would be.
absl::Status CacheError(const fs::path& path, const std::error_code& cause = {errno, std::generic_category()}) {
  return absl::FailedPreconditionError(absl::StrCat("cannot write ", path.string(), ": ", cause.message(),
                                                    "; HF_HUB_CACHE chooses another folder for downloads"));
}

absl::StatusOr<int> OpenToWrite(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) return CacheError(path, error);
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return CacheError(path);
  return descriptor;
}

// Completes `partial` from where an earlier try or run left off.
absl::Status Resume(const Repository& repository, const RemoteFile& file, const fs::path& partial,
                    absl::FunctionRef<void(int64_t)> progress) {
  ASSIGN_OR_RETURN(const int descriptor, OpenToWrite(partial));
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  int64_t have = std::clamp<int64_t>(lseek(descriptor, 0, SEEK_END), 0, file.bytes);
  const auto store = [&](int64_t offset, std::string_view piece) {
    if (offset + std::ssize(piece) > file.bytes) {
      return Invalid("the hub sent more than the ", file.bytes, " bytes that it announced; check HF_ENDPOINT");
    }
    while (!piece.empty()) {
      const ssize_t written = pwrite(descriptor, piece.data(), piece.size(), offset);
      if (written < 0) return CacheError(partial);
      piece.remove_prefix(written);
      offset += written;
    }
    have = std::max(have, offset);
    progress(have);
    return absl::OkStatus();
  };
  while (have < file.bytes) {
    // A try that gets further is no failure, so a long download outlasts any number of broken connections.
    RETURN_IF_ERROR(WithRetries([&] {
      const int64_t before = have;
      absl::Status status = repository.Read(file, have, store);
      if (status.ok() && have < file.bytes) {
        status = absl::UnavailableError(absl::StrCat("the hub sent ", have, " of ", file.bytes, " bytes; try again"));
      }
      return absl::IsUnavailable(status) && have > before ? absl::OkStatus() : status;
    }));
  }
  if (ftruncate(descriptor, file.bytes) != 0 || fdatasync(descriptor) != 0) return CacheError(partial);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Sha256(const fs::path& path) {
  ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(file->bytes().data()), file->bytes().size(), digest.data());
  return absl::BytesToHexString(AsText(std::as_bytes(std::span(digest))));
}

absl::Status Download(const Repository& repository, const RemoteFile& file, const fs::path& blob,
                      absl::FunctionRef<void(int64_t)> progress) {
  const fs::path partial = blob.string() + ".incomplete";
  RETURN_IF_ERROR(Resume(repository, file, partial, progress));
  if (IsHex(file.etag, size_t{2} * SHA256_DIGEST_LENGTH)) {
    ASSIGN_OR_RETURN(const std::string found, Sha256(partial));
    if (found != file.etag) {
      unlink(partial.c_str());
      return absl::DataLossError(absl::StrCat("the download has SHA-256 ", found, ", but the hub lists ", file.etag,
                                              "; it was discarded, so try again"));
    }
  }
  return rename(partial.c_str(), blob.c_str()) == 0 ? absl::OkStatus() : CacheError(blob);
}

}  // namespace

ModelCache::ModelCache(const fs::path& root, std::string_view id)
    : folder_(root / absl::StrCat("models--", absl::StrReplaceAll(id, {{"/", "--"}}))),
      locks_(root / ".locks" / folder_.filename()) {}

std::optional<std::string> ModelCache::FindCommit(const std::string& revision) const {
  if (IsCommit(revision)) return revision;
  std::string commit = ReadFile(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  return IsCommit(commit) ? std::optional(commit) : std::nullopt;
}

absl::Status ModelCache::RecordCommit(const std::string& revision, const std::string& commit) const {
  // Writing only on a change lets a complete cache be read-only.
  return FindCommit(revision) == commit ? absl::OkStatus() : WriteFile(folder_ / "refs" / revision, commit);
}

absl::Status ModelCache::Add(const Repository& repository, const std::string& commit, const RemoteFile& file,
                             absl::FunctionRef<void(int64_t)> progress) const {
  ASSIGN_OR_RETURN(const int lock, OpenToWrite(locks_ / (file.etag + ".lock")));
  const absl::Cleanup unlocker = [lock] { close(lock); };
  if (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    Log("Waiting for another download of ", file.name);
    flock(lock, LOCK_EX);
  }

  const fs::path blob = folder_ / "blobs" / file.etag;
  std::error_code error;
  if (std::cmp_not_equal(fs::file_size(blob, error), file.bytes)) {
    RETURN_IF_ERROR(Download(repository, file, blob, progress));
  }
  progress(file.bytes);

  const fs::path link = Snapshot(commit) / file.name;
  if (fs::exists(link, error)) return absl::OkStatus();
  fs::remove(link, error);  // A dangling link.
  fs::create_directories(link.parent_path(), error);
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  return error ? CacheError(link, error) : absl::OkStatus();
}

}  // namespace vlmc
