#include "support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "absl/cleanup/cleanup.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr size_t kMaxReadBytes = size_t{256} << 20;

absl::Status SystemError(std::string_view action, const std::filesystem::path& path) {
  const int cause = errno;
  return absl::ErrnoToStatus(cause, absl::StrCat(path.string(), ": cannot ", action));
}

std::filesystem::path TemporaryName(const std::filesystem::path& path) {
  static std::atomic<int> serial;
  return absl::StrCat(path.string(), ".", getpid(), "-", serial++, ".tmp");
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), &std::fclose);
  if (!file) return SystemError("open", path);
  std::string text;
  std::array<char, 1 << 16> block;
  while (!std::feof(file.get())) {
    const size_t size = std::fread(block.data(), 1, block.size(), file.get());
    if (std::ferror(file.get())) return SystemError("read", path);
    if (text.size() + size > kMaxReadBytes) {
      return Invalid(path.string(), ": is larger than the limit of ", HumanBytes(kMaxReadBytes));
    }
    text.append(block.data(), size);
  }
  return text;
}

absl::StatusOr<std::unique_ptr<MappedFile>> MappedFile::Open(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return SystemError("open", path);
  std::unique_ptr<MappedFile> file(new MappedFile(descriptor));
  struct stat info{};
  if (fstat(descriptor, &info) != 0) return SystemError("read", path);
  if (!S_ISREG(info.st_mode)) return Invalid(path.string(), ": expected a file");
  if (info.st_size == 0) return file;
  void* address = mmap(nullptr, info.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) return SystemError("map", path);
  file->bytes_ = Bytes(static_cast<const std::byte*>(address), info.st_size);
  return file;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
  close(descriptor_);
}

absl::Status MappedFile::ReadAt(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t size = pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (size < 0) return absl::ErrnoToStatus(errno, "cannot read");
    if (size == 0) return absl::DataLossError("the file shrank while it was being read");
    out = out.subspan(size);
    offset += size;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<AtomicFile>> AtomicFile::Create(const std::filesystem::path& path) {
  std::error_code ignored;  // `open` reports a folder that could not be made.
  if (!path.has_filename() ||
      (std::filesystem::exists(path, ignored) && !std::filesystem::is_regular_file(path, ignored))) {
    return Invalid(path.string(), ": is not a regular file; name a file to write");
  }
  std::filesystem::create_directories(path.parent_path(), ignored);
  // A file with no name goes with the process, however that ends. NFS and a few other file systems have no such files.
  std::filesystem::path temporary;
  int descriptor = open((path.parent_path() / ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  if (descriptor < 0) {
    temporary = TemporaryName(path);
    descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  }
  if (descriptor < 0) return SystemError("create", path);
  return std::unique_ptr<AtomicFile>(new AtomicFile(path, std::move(temporary), descriptor));
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status AtomicFile::WriteAt(uint64_t offset, Bytes bytes) const {
  while (!bytes.empty()) {
    const ssize_t size = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (size < 0) return SystemError("write", path_);
    bytes = bytes.subspan(size);
    offset += size;
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Commit() {
  if (fdatasync(descriptor_) != 0) return SystemError("write", path_);
  // A link cannot replace a file, so it takes a temporary name first. Signals wait until that name is gone.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  const absl::Cleanup unblock = [&before] { pthread_sigmask(SIG_SETMASK, &before, nullptr); };
  if (temporary_.empty()) {
    temporary_ = TemporaryName(path_);
    const std::string self = absl::StrCat("/proc/self/fd/", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return SystemError("write", path_);
    }
  }
  if (rename(temporary_.c_str(), path_.c_str()) != 0) return SystemError("write", path_);
  temporary_.clear();
  return absl::OkStatus();
}

absl::Status WriteFile(const std::filesystem::path& path, std::string_view text) {
  ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path));
  RETURN_IF_ERROR(file->WriteAt(0, AsBytes(text)));
  return file->Commit();
}

}  // namespace vlmc
