#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "support/file.h"

namespace vlmc {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { Reset(); }

  int get() const { return number_; }
  void Reset(int number = -1);

 private:
  int number_ = -1;
};

// Makes `file` a seekable file in memory, with a copy of `content`.
absl::Status OpenMemoryFile(Bytes content, Descriptor& file);

struct Exit {
  bool found = true;  // Whether the program is on PATH.
  bool success = false;
  std::string errors;  // The start of its standard error.
};

using OutputSink = absl::FunctionRef<absl::Status(std::string_view)>;

// Runs a program from PATH to its end, handing `output` its standard output in pieces, and calling `check` many times a
// second. An error from either kills it. No process is left on return.
absl::StatusOr<Exit> RunCommand(const std::vector<std::string>& arguments, const Descriptor& input,
                                absl::FunctionRef<absl::Status()> check, OutputSink output);

}  // namespace vlmc
