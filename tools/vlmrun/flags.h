#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/engine/loaded_model.h"
#include "runtime/sources/media_source.h"
#include "tools/vlmrun/bench.h"
#include "tools/vlmrun/terminal.h"

namespace vlmc {

inline constexpr char kProgram[] = "vlmrun";

struct Flags {
  std::string plan;
  LoadOptions load;

  // At most one of these. Without any, vlmrun serves.
  std::optional<std::string> prompt;
  std::optional<std::string> prompt_file;
  bool chat = false;
  bool check = false;
  bool bench = false;

  std::vector<MediaFile> media;  // In the order given.
  VisualOptions visual_options;
  ReplyOptions reply;
  BenchOptions bench_options;

  std::string host = "127.0.0.1";
  uint16_t port = 8000;
  std::string api_key;
  std::vector<std::string> served_model_names;
  MediaPolicy media_policy;
};

// Returns the exit code instead if there is nothing more to do: after --help, --version or bad usage.
std::variant<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace vlmc
