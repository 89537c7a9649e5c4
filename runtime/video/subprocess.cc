#include "runtime/video/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr int kCheckMilliseconds = 20;
constexpr size_t kMaxErrorBytes = 4096;
constexpr pid_t kNoProgram = -1;
constexpr int kPipeBytes = 1 << 20;

absl::Status SystemError(std::string_view action, int cause = errno) {
  return absl::InternalError(absl::StrCat("cannot ", action, ": ", std::generic_category().message(cause)));
}

struct Pipe {
  Descriptor reader;
  Descriptor writer;

  absl::Status Open() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return SystemError("make a pipe");
    reader.Reset(ends[0]);
    writer.Reset(ends[1]);
    return absl::OkStatus();
  }

  // Closes the reader at the end of the stream.
  std::string_view Read(std::string& buffer) {
    const ssize_t size = read(reader.get(), buffer.data(), buffer.size());
    if (size > 0) return {buffer.data(), static_cast<size_t>(size)};
    if (size == 0 || errno != EINTR) reader.Reset();
    return {};
  }
};

// `streams` become the child's standard input, output and error.
absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& arguments, const std::array<int, 3>& streams) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  };
  for (int i = 0; i < 3; ++i) posix_spawn_file_actions_adddup2(&actions, streams[i], i);
  // A client's socket that the child inherited would stay open for as long as it runs.
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    int number = 0;
    if (absl::SimpleAtoi(entry.path().filename().string(), &number) && number > STDERR_FILENO) {
      posix_spawn_file_actions_addclose(&actions, number);
    }
  }
  // In a group of its own, it outlasts the Ctrl-C that asks the server to finish its requests.
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::vector<char*> pointers(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) pointers[i] = const_cast<char*>(arguments[i].c_str());
  pid_t child = 0;
  const int cause = posix_spawnp(&child, pointers[0], &actions, &attributes, pointers.data(), environ);
  if (cause == 0) return child;
  if (cause == ENOENT || cause == EACCES) return kNoProgram;
  return SystemError(absl::StrCat("run ", arguments[0]), cause);
}

}  // namespace

void Descriptor::Reset(int number) {
  if (number_ >= 0) close(number_);
  number_ = number;
}

absl::Status OpenMemoryFile(Bytes content, Descriptor& file) {
  file.Reset(memfd_create("input", MFD_CLOEXEC));
  if (file.get() < 0) return SystemError("make a file in memory");
  for (size_t offset = 0; offset < content.size();) {
    const ssize_t size = pwrite(file.get(), &content[offset], content.size() - offset, static_cast<off_t>(offset));
    if (size < 0) return SystemError("write a file in memory");
    offset += size;
  }
  return absl::OkStatus();
}

absl::StatusOr<Exit> RunCommand(const std::vector<std::string>& arguments, const Descriptor& input,
                                absl::FunctionRef<absl::Status()> check, OutputSink output) {
  RETURN_IF_ERROR(check());
  Pipe out;
  Pipe errors;
  RETURN_IF_ERROR(out.Open());
  RETURN_IF_ERROR(errors.Open());
  fcntl(out.reader.get(), F_SETPIPE_SZ, kPipeBytes);
  ASSIGN_OR_RETURN(const pid_t child, Spawn(arguments, {input.get(), out.writer.get(), errors.writer.get()}));
  if (child == kNoProgram) return Exit{.found = false};
  absl::Cleanup stop = [child] {
    kill(-child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  };
  out.writer.Reset();
  errors.writer.Reset();

  Exit result;
  std::string buffer(kPipeBytes, '\0');
  while (true) {
    RETURN_IF_ERROR(check());
    if (out.reader.get() < 0 && errors.reader.get() < 0) {
      int status = 0;
      if (waitpid(child, &status, WNOHANG) != 0) {
        std::move(stop).Cancel();
        result.success = status == 0;
        return result;
      }
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      continue;
    }
    std::array<pollfd, 2> waits{{{out.reader.get(), POLLIN, 0}, {errors.reader.get(), POLLIN, 0}}};
    if (poll(waits.data(), waits.size(), kCheckMilliseconds) <= 0) continue;
    if (waits[0].revents != 0) RETURN_IF_ERROR(output(out.Read(buffer)));
    if (waits[1].revents != 0) result.errors += errors.Read(buffer).substr(0, kMaxErrorBytes - result.errors.size());
  }
}

}  // namespace vlmc
