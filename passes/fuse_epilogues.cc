// Moves the ops that consume a matmul into its epilogue: bias, rope and KV write, SwiGLU, residual add.
//
//   %both = vlm.fusion ... epilogue(%sum) { yield %sum }
//   %y = mul (silu (slice %both)), (slice %both)
// becomes
//   %y = vlm.fusion ... epilogue(%sum) { yield mul (silu (slice %sum)), (slice %sum) }
//
// A GPU thread holds two columns of the accumulator, and the weights are laid out so that they are the two it needs.
// One layout serves every bucket, so nothing here may depend on a row bound.

#include <optional>

#include "llvm/ADT/TypeSwitch.h"
#include "passes/fusion.h"
#include "passes/pass_base.h"
#include "passes/passes.h"

namespace vlmc {
namespace {

constexpr size_t kColumnsOfThread = 2;

// What column `c` of a value reads: accumulator column `c + offset` for each offset and, after a rope, that column's
// partner in its head. An outer value has no offsets.
struct Footprint {
  llvm::SmallVector<int64_t, kColumnsOfThread> offsets;
  int64_t rotated_head = 0;  // The head size, or 0 if it is not rotated.

  bool operator==(const Footprint&) const = default;
};

std::optional<Footprint> Combined(Footprint left, const Footprint& right) {
  if (left.offsets.empty()) return right;
  if (right.offsets.empty() || left == right) return left;
  if (left.rotated_head != 0 || right.rotated_head != 0) return std::nullopt;
  for (const int64_t offset : right.offsets) {
    if (!llvm::is_contained(left.offsets, offset)) left.offsets.push_back(offset);
  }
  if (left.offsets.size() > kColumnsOfThread) return std::nullopt;
  return left;
}

std::optional<Footprint> Sliced(Footprint input, int64_t start) {
  if (input.rotated_head != 0) return std::nullopt;
  for (int64_t& offset : input.offsets) offset += start;
  return input;
}

std::optional<Footprint> Rotated(Footprint input, int64_t head) {
  if (input.offsets.size() != 1 || input.rotated_head != 0) return std::nullopt;
  input.rotated_head = head;
  return input;
}

class EpilogueRules {
 public:
  explicit EpilogueRules(mlir::Value accumulator) { footprints_[accumulator] = {.offsets = {0}}; }

  bool Admit(mlir::Operation* op) {
    const std::optional<Footprint> footprint = FootprintOf(op);
    // With no offsets it is the write of an outer value, tied to this fusion by the cache alone.
    if (!footprint || footprint->offsets.empty()) return false;
    footprints_[op->getResult(0)] = *footprint;
    return true;
  }

 private:
  // Nothing if the op cannot run in this epilogue.
  std::optional<Footprint> FootprintOf(mlir::Operation* op) const {
    const auto of = [&](mlir::Value value) { return footprints_.lookup(value); };
    return llvm::TypeSwitch<mlir::Operation*, std::optional<Footprint>>(op)
        .Case<vlm::UnaryOp, vlm::CastOp, vlm::QuantizeOp, vlm::OverlayOp, vlm::KvWriteOp>(
            [&](auto each) { return of(each.getInput()); })
        .Case([&](vlm::BinaryOp binary) { return Combined(of(binary.getLhs()), of(binary.getRhs())); })
        .Case([&](vlm::SliceOp slice) { return Sliced(of(slice.getInput()), slice.getOffsetAttr().getInt()); })
        .Case([&](vlm::RopeOp rope) { return Rotated(of(rope.getInput()), vlm::ColumnsOf(rope.getTable())); })
        .Default([](mlir::Operation*) { return std::nullopt; });
  }

  llvm::DenseMap<mlir::Value, Footprint> footprints_;
};

bool PassesThrough(mlir::Block& epilogue) {
  return llvm::hasSingleElement(epilogue) && llvm::equal(epilogue.back().getOperands(), epilogue.getArguments());
}

struct FuseEpiloguesPass : PassBase<FuseEpiloguesPass> {
  static constexpr llvm::StringLiteral kName = "vlm-fuse-epilogues";
  static constexpr llvm::StringLiteral kSummary = "Move the consumers of each matmul into its epilogue";

  static mlir::LogicalResult Run(mlir::func::FuncOp function) {
    for (vlm::FusionOp fusion : MatmulFusions(function)) {
      if (!PassesThrough(fusion.getEpilogue().front())) continue;
      EpilogueRules rules(fusion.getResult(0));
      GrowEpilogue(fusion, [&](mlir::Operation* op) { return rules.Admit(op); });
    }
    return mlir::success();
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateFuseEpiloguesPass() { return std::make_unique<FuseEpiloguesPass>(); }

}  // namespace vlmc
