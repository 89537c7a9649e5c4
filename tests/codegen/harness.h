#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "compiler/driver.h"
#include "plan/plan_file.h"
#include "runtime/device/device.h"
#include "tests/folder.h"

namespace vlmc::test {

// Compiles hand-written IR. Each `vlm.weight` gets random values, the same on every call.
absl::Status CompileText(const std::string& mlir, const CompileOptions& options, const std::filesystem::path& output);

// Gives each tensor of dynamic rows that has no symbol this one, which keeps hand-written IR short.
std::string WithRows(const std::string& mlir, std::string_view symbol);

// One job on a module with a single function.
struct Call {
  std::map<std::string, int> sizes;  // The limits to meet, which are also inputs.
  std::map<std::string, std::string> inputs;
  std::map<std::string, size_t> output_bytes;

  template <typename T>
  void Set(const std::string& name, const std::vector<T>& values) {
    inputs[name] = AsText(std::as_bytes(std::span(values)));
  }
};

// A module, compiled and loaded.
class Runner {
 public:
  Runner(const std::string& mlir, const CompileOptions& options, int64_t kv_pages = 0);

  const fb::Program& program() const { return plan_->program(); }

  template <typename T>
  std::vector<T> Run(const Call& call, const std::string& output) {
    const std::string bytes = RunForBytes(call, output);
    std::vector<T> values(bytes.size() / sizeof(T));
    std::ranges::copy(bytes, reinterpret_cast<char*>(values.data()));
    return values;
  }

 private:
  std::string RunForBytes(const Call& call, const std::string& output);

  Folder folder_;
  std::unique_ptr<PlanFile> plan_;
  std::unique_ptr<Device> device_;
};

// Standard normal values that bf16 holds exactly, so that rounding inputs is no source of error.
std::vector<float> Noise(size_t count, std::mt19937& random);

// A GPU result passes through at most three roundings to 16 bits (an input, a weight and its scale, or softmax weights
// and the result), each uniform within 2^-8 of the value. That is 2^-8 RMS in all, relative to a row; 2^-7 leaves room
// for short rows and for epilogues that multiply two such values.
testing::AssertionResult RowsAgree(std::span<const float> actual, std::span<const float> expected, int64_t columns);

inline const CompileOptions kReference = {.target = "cpu", .dtype = "f32"};
inline const CompileOptions kGpu = {.target = "sm_90"};

// Tests that run kernels.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override;
};

}  // namespace vlmc::test
