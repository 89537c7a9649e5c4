#include "tests/codegen/harness.h"

#include <bit>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <regex>
#include <stdexcept>

#include "codegen/element.h"
#include "dialects/vlm.h"
#include "mlir/Parser/Parser.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cuda_device.h"
#include "support/fp8.h"
#include "support/status.h"

namespace vlmc::test {
namespace {

// GoogleTest reports the exception and goes on to the next test.
void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

template <typename T>
T Require(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

class RandomWeights final : public WeightSource {
 public:
  explicit RandomWeights(mlir::ModuleOp module) {
    std::seed_seq seed = {1};
    std::mt19937 random(seed);
    module.walk([&](vlm::WeightOp weight) {
      if (!tensors_.contains(weight.getKey().str())) tensors_[weight.getKey().str()] = Make(weight, random);
    });
  }

  void ReadRows(std::string_view key, int64_t first, int64_t count, std::span<std::byte> out) const override {
    const Tensor& tensor = tensors_.at(std::string(key));
    std::ranges::copy(std::span(tensor.bytes).subspan(first * tensor.row_bytes, count * tensor.row_bytes), out.begin());
  }

 private:
  struct Tensor {
    int64_t row_bytes;
    std::vector<std::byte> bytes;
  };

  static Tensor Make(vlm::WeightOp weight, std::mt19937& random) {
    const Element element = ElementOf(vlm::ElementTypeOf(weight));
    const int64_t count = vlm::TensorTypeOf(weight).getNumElements();
    Tensor tensor = {vlm::ColumnsOf(weight) * BytesOf(element), std::vector<std::byte>(count * BytesOf(element))};
    if (element == Element::kU4 || element == Element::kU8) {
      for (std::byte& value : tensor.bytes)
        value = static_cast<std::byte>(random() % (element == Element::kU4 ? 16 : 256));
    } else if (element == Element::kF8) {
      std::ranges::transform(Noise(count, random), tensor.bytes.begin(),
                             [](float value) { return std::byte{ToFp8(8 * value)}; });
    } else if (element == Element::kI32) {
      const std::span order(reinterpret_cast<int32_t*>(tensor.bytes.data()), count);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, random);
    } else {
      std::vector<float> values = Noise(count, random);
      // Keeps products near 1, where activation functions bend.
      const float scale = weight.getKey() == "scales"                ? 0x1p-7F
                          : vlm::TensorTypeOf(weight).getRank() == 2 ? 0x1p-4F
                                                                     : 1;
      for (float& value : values) value *= scale;
      ConvertFloats(Element::kF32, std::as_bytes(std::span(values)), element, tensor.bytes);
    }
    return tensor;
  }

  std::map<std::string, Tensor> tensors_;
};

}  // namespace

absl::Status CompileText(const std::string& mlir, const CompileOptions& options, const std::filesystem::path& output) {
  mlir::MLIRContext context;
  context.loadDialect<vlm::VlmDialect, mlir::func::FuncDialect>();
  ImportedModel model = {.module = mlir::parseSourceString<mlir::ModuleOp>(mlir, &context)};
  if (!model.module) return Invalid("the test's IR does not parse");
  model.weights = std::make_unique<RandomWeights>(*model.module);
  return Compile(model, options, output);
}

std::string WithRows(const std::string& mlir, std::string_view symbol) {
  return std::regex_replace(mlir, std::regex(R"((tensor<\?[^,>]*)>)"),
                            absl::StrCat("$1, #vlm.rows<\"", symbol, "\">>"));
}

Runner::Runner(const std::string& mlir, const CompileOptions& options, int64_t kv_pages) {
  Require(CompileText(mlir, options, folder_.path() / "test.plan"));
  plan_ = Require(PlanFile::Open(folder_.path() / "test.plan"));
  device_ = Require(options.target == "cpu" ? OpenCpuDevice(*plan_, 0) : OpenCudaDevice(*plan_));
  Require(device_->Load(kv_pages));
}

std::string Runner::RunForBytes(const Call& call, const std::string& output) {
  const auto& entries = *program().entries();
  const auto entry = std::find_if(entries.begin(), entries.end(), [&](const fb::Entry* bucket) {
    return std::ranges::all_of(call.sizes, [&](const auto& size) {
      return LimitOf(*bucket, size.first).value_or(size.second) >= size.second;
    });
  });
  if (entry == entries.end()) throw std::runtime_error("no bucket takes the call");
  Job job = {.entries = {static_cast<int>(entry - entries.begin())}, .reads = {{output, call.output_bytes.at(output)}}};
  for (const auto& [name, size] : call.sizes) job.inputs.push_back({name, std::as_bytes(std::span(&size, 1))});
  for (const auto& [name, bytes] : call.inputs) job.inputs.push_back({name, AsBytes(bytes)});
  Require(device_->Submit(job));
  return std::string(AsText(Require(device_->Wait()).front()));
}

std::vector<float> Noise(size_t count, std::mt19937& random) {
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = std::bit_cast<float>(std::bit_cast<uint32_t>(normal(random)) & 0xFFFF0000);
  return values;
}

testing::AssertionResult RowsAgree(std::span<const float> actual, std::span<const float> expected, int64_t columns) {
  if (actual.empty() || actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (int64_t row = 0; row * columns < std::ssize(expected); ++row) {
    double error = 0;
    double size = 0;
    for (int64_t index = row * columns; index < (row + 1) * columns; ++index) {
      error += std::pow(actual[index] - expected[index], 2);
      size += std::pow(expected[index], 2);
    }
    if (const double relative = std::sqrt(error / size); std::isnan(relative) || relative > 0x1p-7) {
      return testing::AssertionFailure() << "row " << row << " is off by " << relative << " of its RMS; it starts with "
                                         << actual[row * columns] << " for " << expected[row * columns];
    }
  }
  return testing::AssertionSuccess();
}

void GpuTest::SetUp() {
  if (LocalGpuTarget() != "sm_90") GTEST_SKIP() << "needs an sm_90 GPU";
}

}  // namespace vlmc::test
