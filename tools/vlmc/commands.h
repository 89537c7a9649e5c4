#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace vlmc {

struct CompileCommand {
  std::string model;
  std::string output;
  std::vector<std::string> targets;  // None means the local GPU, else the CPU.
  std::string dtype = "auto";
  std::string kv_cache_dtype = "auto";
  std::string emit = "plan";
  std::string load_format = "auto";
  std::string quantization;
  std::optional<std::string> lora;
  std::optional<std::string> revision;
  std::optional<int64_t> max_model_len;
  std::optional<int64_t> max_num_seqs;
  std::optional<int64_t> max_num_batched_tokens;
  std::optional<int64_t> max_pixels;
  bool allow_long_max_model_len = false;
  bool json = false;

  // Refuses flags that cannot go together.
  absl::Status CheckUsage() const;
  absl::Status Run() const;
};

struct InspectCommand {
  std::string plan;
  bool json = false;

  absl::Status Run() const;
};

}  // namespace vlmc
