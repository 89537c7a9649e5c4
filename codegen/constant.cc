#include "codegen/constant.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "dialects/vlm.h"
#include "plan/header.h"

namespace vlmc {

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
    key_ = absl::StrCat(NameOf(element_), "(");
    for (const mlir::Value operand : value.getDefiningOp()->getOperands()) {
      if (!parts_.empty()) key_ += ", ";
      key_ += parts_.emplace_back(operand, source).key();
    }
    key_ += ")";
  }
}

void Constant::ReadRows(int64_t first, int64_t count, std::span<std::byte> out) const {
  if (source_ != nullptr) return source_->ReadRows(key_, first, count, out.first(count * row_bytes()));
  std::ranges::copy(literal_, out.begin());
  for (const Constant& part : parts_) {
    const int64_t taken = std::clamp<int64_t>(part.rows() - first, 0, count);
    if (taken > 0 && part.element() == element_) {
      part.ReadRows(first, taken, out);
    } else if (taken > 0) {
      std::vector<std::byte> stored(taken * part.row_bytes());
      part.ReadRows(first, taken, stored);
      ConvertFloats(part.element(), stored, element_, out);
    }
    out = out.subspan(taken * row_bytes());
    count -= taken;
    first = std::max<int64_t>(0, first - part.rows());
  }
}

}  // namespace vlmc
