#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/batch/batch_job.h"
#include "runtime/engine/loaded_model.h"
#include "runtime/server/api.h"
#include "tools/vlmrun/bench.h"
#include "tools/vlmrun/terminal.h"

namespace vlmc {

inline constexpr char kProgram[] = "vlmrun";

struct Flags {
  std::string plan;
  LoadOptions load;
  ApiOptions api;

  // At most one of these. Without any, vlmrun serves.
  std::optional<std::string> prompt;
  std::optional<std::string> prompt_file;
  bool chat = false;
  bool check = false;
  bool bench = false;
  std::optional<BatchFiles> batch;

  std::vector<MediaFile> media;  // In the order given.

  ReplyOptions reply;
  BenchOptions bench_options;

  std::string host = "127.0.0.1";
  uint16_t port = 8000;
  ServerOptions server;
};

// Returns the exit code instead if there is nothing more to do: after --help, --version or bad usage.
std::variant<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace vlmc
