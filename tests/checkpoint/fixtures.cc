#include "tests/checkpoint/fixtures.h"

#include <algorithm>
#include <functional>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "support/fp8.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

int64_t CountOf(const Shape& shape) { return std::ranges::fold_left(shape, 1, std::multiplies()); }

}  // namespace

RawTensor Words(Shape shape, const std::vector<uint32_t>& words) { return Raw("I32", std::move(shape), words); }

RawTensor Halves(const Shape& shape) { return Raw("F16", shape, std::vector<uint16_t>(CountOf(shape), 0x3800)); }

RawTensor Singles(Shape shape, const std::vector<float>& values) { return Raw("F32", std::move(shape), values); }

RawTensor Fp8Ones(const Shape& shape) { return Raw("F8_E4M3", shape, std::vector<uint8_t>(CountOf(shape), 0x38)); }

std::string Framed(std::string_view header, std::string_view data) {
  const uint64_t length = header.size();
  return absl::StrCat(std::string_view(reinterpret_cast<const char*>(&length), sizeof length), header, data);
}

std::string Safetensors(const RawTensors& tensors) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    absl::StrAppend(&header, ",\"", name, R"(":{"dtype":")", tensor.dtype, R"(","shape":[)",
                    absl::StrJoin(tensor.shape, ","), R"(],"data_offsets":[)", data.size(), ",",
                    data.size() + tensor.bytes.size(), "]}");
    data += tensor.bytes;
  }
  header += header.size() % 2 == 0 ? "}" : "} ";
  return Framed(header, data);
}

Config Settings(const Folder& folder, std::string_view settings) {
  folder.Write("config.json", absl::StrCat(R"({"quantization_config": {)", settings, "}}"));
  return Config::Load(folder.path() / "config.json").value();
}

absl::StatusOr<Matrix> Read(std::string_view settings, const RawTensors& tensors, int64_t outputs, int64_t inputs) {
  const Folder folder;
  folder.Write("model.safetensors", Safetensors(tensors));
  ASSIGN_OR_RETURN(const auto checkpoint, OpenStored(folder.path(), Settings(folder, settings)));
  ASSIGN_OR_RETURN(Matrix matrix, checkpoint->MatrixOf({"m", outputs, inputs}));
  RETURN_IF_ERROR(checkpoint->CheckAllUsed());
  return matrix;
}

std::vector<float> Dequantized(const Matrix& matrix) {
  const Groups& groups = matrix.groups.value();
  const std::vector<uint8_t> values = AllRows(matrix.values);
  const std::vector<uint8_t> zeros = groups.zeros ? AllRows(*groups.zeros) : std::vector<uint8_t>();
  const std::vector<float> scales = AllRows<float>(Widened(groups.scales));
  const int64_t inputs = matrix.values.shape[1];
  std::vector<float> weights;
  for (int64_t index = 0; index < std::ssize(values); ++index) {
    const int64_t group = index / inputs * groups.scales.shape[1] + index % inputs / groups.size;
    const float value = groups.zeros ? static_cast<float>(values[index] - zeros[group]) : FromFp8(values[index]);
    weights.push_back(value * scales[group]);
  }
  return weights;
}

}  // namespace vlmc::checkpoint
