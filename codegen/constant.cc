#include "codegen/constant.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "dialects/vlm.h"
#include "plan/header.h"

namespace vlmc {
namespace {

// Moves dense rows apart in place, and ends each with zeros.
void SpreadRows(int64_t rows, int64_t narrow_bytes, int64_t wide_bytes, std::byte* data) {
  for (int64_t row = rows - 1; row >= 0; --row) {
    std::memmove(data + row * wide_bytes, data + row * narrow_bytes, narrow_bytes);
    std::memset(data + row * wide_bytes + narrow_bytes, 0, wide_bytes - narrow_bytes);
  }
}

}  // namespace

Constant::Constant(mlir::Value value, const WeightSource& source)
    : rows_(vlm::TensorTypeOf(value).getRank() == 1 ? 1 : vlm::RowBoundOf(value)),
      columns_(vlm::ColumnsOf(value)),
      element_(ElementOf(vlm::ElementTypeOf(value))) {
  if (auto weight = value.getDefiningOp<vlm::WeightOp>()) {
    key_ = weight.getKey().str();
    source_ = &source;
  } else if (auto constant = value.getDefiningOp<vlm::ConstantOp>()) {
    const auto elements = llvm::cast<mlir::DenseElementsAttr>(constant.getValue());
    const Bytes stored = std::as_bytes(std::span(elements.getRawData()));
    // A splat stores its value once.
    while (std::ssize(literal_) < row_bytes()) literal_.insert(literal_.end(), stored.begin(), stored.end());
    key_ = absl::StrCat("constant ", absl::Hex(Checksum(literal_)));
  } else {
    key_ = value.getDefiningOp<vlm::PadOp>() ? absl::StrCat(rows_, "x", columns_, "(")
                                             : absl::StrCat(NameOf(element_), "(");
    for (const mlir::Value operand : value.getDefiningOp()->getOperands()) {
      if (!parts_.empty()) key_ += ", ";
      key_ += parts_.emplace_back(operand, source).key();
    }
    if (auto concat = value.getDefiningOp<vlm::ConcatOp>()) stacked_ = static_cast<int64_t>(concat.getStacked());
    key_ += stacked_ == 1 ? ")" : absl::StrCat(") in ", stacked_);
  }
}

void Constant::ReadRows(int64_t first, int64_t count, std::span<std::byte> out) const {
  if (source_ != nullptr) return source_->ReadRows(key_, first, count, out.first(count * row_bytes()));
  std::ranges::copy(literal_, out.begin());
  if (parts_.empty()) return;
  const int64_t matrix_rows = rows_ / stacked_;
  for (int64_t row = first, taken = 0; row < first + count; row += taken) {
    taken = std::min(first + count - row, matrix_rows - row % matrix_rows);
    ReadParts(row / matrix_rows, row % matrix_rows, taken, out.subspan((row - first) * row_bytes()));
  }
}

void Constant::ReadParts(int64_t matrix, int64_t first, int64_t count, std::span<std::byte> out) const {
  for (const Constant& part : parts_) {
    const int64_t part_rows = part.rows() / stacked_;
    const int64_t taken = std::clamp<int64_t>(part_rows - first, 0, count);
    if (taken > 0 && part.element() == element_) {
      part.ReadRows(matrix * part_rows + first, taken, out);
    } else if (taken > 0) {
      std::vector<std::byte> stored(taken * part.row_bytes());
      part.ReadRows(matrix * part_rows + first, taken, stored);
      ConvertFloats(part.element(), stored, element_, out);
    }
    if (part.columns() < columns_) SpreadRows(taken, part.columns() * BytesOf(element_), row_bytes(), out.data());
    out = out.subspan(taken * row_bytes());
    count -= taken;
    first = std::max<int64_t>(0, first - part_rows);
  }
  std::ranges::fill(out.first(count * row_bytes()), std::byte{0});  // The rows that padding adds.
}

}  // namespace vlmc
