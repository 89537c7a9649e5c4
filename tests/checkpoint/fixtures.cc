#include "tests/checkpoint/fixtures.h"

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "hwy/base.h"

namespace vlmc::checkpoint {

RawTensor Words(Shape shape, const std::vector<uint32_t>& words) { return Raw("I32", std::move(shape), words); }

RawTensor Halves(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return Raw("F16", shape, std::vector<uint16_t>(count, 0x3800));
}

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

std::vector<float> Dequantized(const Matrix& matrix) {
  const Groups& groups = matrix.groups.value();
  const std::vector<uint8_t> values = AllRows(matrix.values);
  const std::vector<uint8_t> zeros = AllRows(groups.zeros.value());
  const std::vector<hwy::float16_t> scales = AllRows<hwy::float16_t>(groups.scales);
  const int64_t inputs = matrix.values.shape[1];
  std::vector<float> weights;
  for (int64_t index = 0; index < std::ssize(values); ++index) {
    const int64_t group = index / inputs * groups.scales.shape[1] + index % inputs / groups.size;
    weights.push_back(static_cast<float>(values[index] - zeros[group]) * hwy::F32FromF16(scales[group]));
  }
  return weights;
}

}  // namespace vlmc::checkpoint
