// The numbered constraints of dialects/vlm_ops.td. Shapes compare without their encodings, which `vlm-infer-shapes`
// sets and checks.

#include "dialects/vlm.h"
#include "plan/ports.h"
#include "plan/sampling.h"
#include "support/math.h"

namespace vlmc::vlm {
namespace {

constexpr int64_t kPositionAxes = 3;
constexpr int64_t kSpanEnds = 2;
template <typename Record>
constexpr int64_t kWords = sizeof(Record) / sizeof(int32_t);

llvm::ArrayRef<int64_t> ShapeOf(mlir::Value value) { return TensorTypeOf(value).getShape(); }

bool HasShape(mlir::Value value, std::initializer_list<int64_t> shape) { return llvm::equal(ShapeOf(value), shape); }

bool Divides(int64_t part, int64_t whole) { return part > 0 && whole > 0 && whole % part == 0; }

mlir::InFlightDiagnostic Violates(mlir::Operation* op, int constraint) {
  return op->emitOpError("violates C") << constraint << ": ";
}

// That the result has the shape of the first operand.
mlir::LogicalResult VerifySameShape(mlir::Operation* op, int constraint) {
  const mlir::Value input = op->getOperand(0);
  const mlir::Value result = op->getResult(0);
  if (ShapeOf(input) == ShapeOf(result)) return mlir::success();
  return Violates(op, constraint) << "the result must have the shape of " << input.getType() << ", but is "
                                  << result.getType();
}

mlir::LogicalResult VerifyColumns(mlir::Operation* op, int constraint, llvm::StringRef name, mlir::Value value,
                                  int64_t columns) {
  if (ColumnsOf(value) == columns) return mlir::success();
  return Violates(op, constraint) << name << " must have " << columns << " columns, but is " << value.getType();
}

mlir::LogicalResult VerifyLayer(mlir::Operation* op, int constraint, int64_t layer, KvCacheType cache) {
  if (layer >= 0 && layer < cache.getLayers()) return mlir::success();
  return Violates(op, constraint) << "the cache has " << cache.getLayers() << " layers, but layer is " << layer;
}

bool HoldsOneAnchor(mlir::Block& block) {
  mlir::Operation* op = block.back().getPrevNode();
  if (!llvm::isa_and_nonnull<MatmulOp, AttentionOp, SpanAttentionOp>(op)) return false;
  mlir::Value input = op->getOperand(0);
  for (mlir::Operation& other : llvm::make_range(block.begin(), op->getIterator())) {
    if (!llvm::isa<MatmulOp>(op) || !llvm::isa<RoundToFp8Op, DequantizeOp>(other) ||
        !llvm::is_contained(op->getOperands(), other.getResult(0))) {
      return false;
    }
    if (llvm::isa<RoundToFp8Op>(other)) input = other.getOperand(0);
  }
  return llvm::equal(block.getArguments(), mlir::ValueRange(input)) &&
         llvm::equal(block.back().getOperands(), op->getResults());
}

}  // namespace

mlir::LogicalResult WeightOp::verify() {
  if (getType().hasStaticShape() && (getType().getRank() == 1 || getType().getRank() == 2)) return mlir::success();
  return Violates(*this, 1) << "a weight must be a static vector or matrix, but is " << getType();
}

mlir::LogicalResult ConcatOp::verify() {
  if (getParts().empty() || !llvm::all_of(getParts(), IsConstant)) {
    return Violates(*this, 1) << "it needs one or more parts, all constant";
  }
  int64_t rows = 0;
  for (const mlir::Value part : getParts()) {
    if (getType().getRank() != 2 || ShapeOf(part).size() != 2 || ColumnsOf(part) != ColumnsOf(getResult()) ||
        ElementTypeOf(part) != getType().getElementType()) {
      return Violates(*this, 2) << "each part must be a matrix with the columns and element type of " << getType()
                                << ", but one is " << part.getType();
    }
    if (ShapeOf(part).front() % getStacked() != 0) {
      return Violates(*this, 3) << part.getType() << " is not a stack of " << getStacked() << " matrices";
    }
    rows += ShapeOf(part).front();
  }
  if (rows == getType().getDimSize(0)) return mlir::success();
  return Violates(*this, 2) << "the parts have " << rows << " rows, but the result is " << getType();
}

mlir::LogicalResult PadOp::verify() {
  if (IsConstant(getInput()) && llvm::all_of_zip(ShapeOf(getInput()), getType().getShape(), std::less_equal())) {
    return mlir::success();
  }
  return Violates(*this, 1) << "input must be a constant that fits in " << getType() << ", but is "
                            << getInput().getType();
}

mlir::LogicalResult DequantizeOp::verify() {
  if (!llvm::all_of(getOperands(), IsConstant)) return Violates(*this, 1) << "the operands must be constant";
  const int64_t rows = ShapeOf(getValues()).front();
  const int64_t groups = CeilDiv(ColumnsOf(getValues()), getGroupSizeAttr().getInt());
  for (const mlir::Value per_group : getOperands().drop_front()) {
    if (HasShape(per_group, {rows, groups})) continue;
    return Violates(*this, 2) << "scales and zeros must be " << rows << "x" << groups << ", but one is "
                              << per_group.getType();
  }
  if (IsFp8(getValues()) == static_cast<bool>(getZeros())) {
    return Violates(*this, 2) << "integers must have zeros, and FP8 must not";
  }
  if (getZeros() && ElementTypeOf(getZeros()) != ElementTypeOf(getValues())) {
    return Violates(*this, 2) << "zeros must be " << ElementTypeOf(getValues()) << " like the values, but are "
                              << ElementTypeOf(getZeros());
  }
  return VerifySameShape(*this, 3);
}

mlir::LogicalResult QuantizeOp::verify() {
  if (!IsConstant(getScales()) || !(getExperts() || Divides(ColumnsOf(getScales()), ColumnsOf(getInput())))) {
    return Violates(*this, 1) << "scales must be a constant whose size divides the columns of " << getInput().getType()
                              << ", but is " << getScales().getType();
  }
  return VerifySameShape(*this, 2);
}

mlir::LogicalResult RoundToFp8Op::verify() { return VerifySameShape(*this, 1); }

mlir::LogicalResult MatmulOp::verify() {
  auto dequantize = getWeights().getDefiningOp<DequantizeOp>();
  if (!IsConstant(getWeights()) && !dequantize) {
    return Violates(*this, 1) << "the weights must be constant or dequantized";
  }
  const int64_t outputs = ColumnsOf(getResult());
  const int64_t stored = ShapeOf(getWeights()).front();
  if (ColumnsOf(getInput()) != ColumnsOf(getWeights()) || ShapeOf(getResult()).front() != ShapeOf(getInput()).front() ||
      !(getExperts() ? Divides(outputs, stored) : outputs == stored)) {
    return Violates(*this, 2) << "expected [rows, K] and [N, K] to give [rows, N], but " << getInput().getType()
                              << " and " << getWeights().getType() << " give " << getType();
  }
  if (TakesFp8(*this) && !(dequantize && IsFp8(dequantize.getValues()))) {
    return Violates(*this, 3) << "an FP8 input needs FP8 weights";
  }
  return mlir::success();
}

mlir::LogicalResult RouteOp::verify() {
  const int64_t choices = ColumnsOf(getRows());
  if (choices >= 1 && choices <= ColumnsOf(getLogits()) && ColumnsOf(getWeights()) == choices) return mlir::success();
  return Violates(*this, 1) << "rows and weights must have one width, from 1 to that of " << getLogits().getType()
                            << ", but are " << getRows().getType() << " and " << getWeights().getType();
}

mlir::LogicalResult CastOp::verify() { return VerifySameShape(*this, 1); }

mlir::LogicalResult UnaryOp::verify() { return VerifySameShape(*this, 1); }

mlir::LogicalResult BinaryOp::verify() {
  if (ShapeOf(getRhs()) != ShapeOf(getLhs()) && !(HasShape(getRhs(), {ColumnsOf(getLhs())}) && IsConstant(getRhs()))) {
    return Violates(*this, 1) << "rhs must have the shape of " << getLhs().getType()
                              << " or be a constant with one entry a column, but is " << getRhs().getType();
  }
  return VerifySameShape(*this, 2);
}

mlir::LogicalResult SliceOp::verify() {
  const int64_t offset = getOffsetAttr().getInt();
  const int64_t columns = ColumnsOf(getResult());
  const int64_t available = ColumnsOf(getInput());
  if (offset >= 0 && offset <= available && columns >= 0 && columns <= available - offset) return mlir::success();
  return Violates(*this, 1) << getType() << " at offset " << offset << " does not lie inside " << getInput().getType();
}

mlir::LogicalResult PermuteColumnsOp::verify() {
  const int64_t entries = ColumnsOf(getOrder());
  const int64_t columns = ColumnsOf(getInput());
  if (!IsConstant(getOrder()) || !(getExperts() ? Divides(columns, entries) : entries == columns)) {
    return Violates(*this, 1) << "order must be a constant with one entry for each column of " << getInput().getType()
                              << ", but is " << getOrder().getType();
  }
  return VerifySameShape(*this, 2);
}

mlir::LogicalResult GatherOp::verify() {
  return VerifyColumns(*this, 1, "the result", getResult(), ColumnsOf(getSource()));
}

mlir::LogicalResult OverlayOp::verify() {
  if (IsConstant(getSource())) return Violates(*this, 1) << "source must not be constant";
  if (mlir::failed(VerifyColumns(*this, 1, "source", getSource(), ColumnsOf(getInput())))) return mlir::failure();
  return VerifySameShape(*this, 1);
}

mlir::LogicalResult BlendRowsOp::verify() {
  if (mlir::failed(VerifyColumns(*this, 1, "the result", getResult(), ColumnsOf(getTable())))) return mlir::failure();
  if (ShapeOf(getIndices()) == ShapeOf(getWeights())) return mlir::success();
  return Violates(*this, 2) << "indices and weights must have one shape, but are " << getIndices().getType() << " and "
                            << getWeights().getType();
}

mlir::LogicalResult JoinRowsOp::verify() {
  if (Divides(ColumnsOf(getInput()), ColumnsOf(getResult()))) return mlir::success();
  return Violates(*this, 1) << "the result must have a multiple of the columns of " << getInput().getType()
                            << ", but is " << getType();
}

mlir::LogicalResult RmsNormOp::verify() {
  if (!IsConstant(getGain()) || !Divides(ColumnsOf(getGain()), ColumnsOf(getInput()))) {
    return Violates(*this, 1) << "gain must be a constant whose size divides the columns of " << getInput().getType()
                              << ", but is " << getGain().getType();
  }
  return VerifySameShape(*this, 2);
}

mlir::LogicalResult LayerNormOp::verify() {
  if (!IsConstant(getGain()) || ColumnsOf(getGain()) != ColumnsOf(getInput())) {
    return Violates(*this, 1) << "gain must be a constant with one entry for each column of " << getInput().getType()
                              << ", but is " << getGain().getType();
  }
  return VerifySameShape(*this, 2);
}

mlir::LogicalResult RopeTableOp::verify() {
  if (mlir::failed(VerifyColumns(*this, 1, "positions", getPositions(), kPositionAxes))) return mlir::failure();
  if (!IsConstant(getFrequencies()) || !IsConstant(getAxes()) || ShapeOf(getFrequencies()) != ShapeOf(getAxes())) {
    return Violates(*this, 2) << "frequencies and axes must be constants of one size, but are "
                              << getFrequencies().getType() << " and " << getAxes().getType();
  }
  return VerifyColumns(*this, 2, "the result", getResult(), 2 * ColumnsOf(getAxes()));
}

mlir::LogicalResult RopeOp::verify() {
  const int64_t head = ColumnsOf(getTable());
  if (head % 2 != 0 || !Divides(head, ColumnsOf(getInput()))) {
    return Violates(*this, 1) << "the table's columns must be even and divide those of " << getInput().getType()
                              << ", but it is " << getTable().getType();
  }
  return VerifySameShape(*this, 2);
}

mlir::LogicalResult KvScratchOp::verify() {
  if (getType().getLayers() == 1) return mlir::success();
  return Violates(*this, 1) << "the cache must have one layer, but has " << getType().getLayers();
}

mlir::LogicalResult KvWriteOp::verify() {
  const KvCacheType cache = getCache().getType();
  if (mlir::failed(VerifyColumns(*this, 1, "input", getInput(), cache.getHeads() * cache.getHeadSize()))) {
    return mlir::failure();
  }
  if (IsFp8(getInput()) != IsFp8(cache.getElementType())) {
    return Violates(*this, 1) << "input must be in FP8 if and only if the cache is, but is " << getInput().getType();
  }
  return VerifyLayer(*this, 2, getLayerAttr().getInt(), cache);
}

mlir::LogicalResult AttentionOp::verify() {
  const KvCacheType cache = getCache().getType();
  if (!Divides(cache.getHeads() * cache.getHeadSize(), ColumnsOf(getQueries()))) {
    return Violates(*this, 1) << "the queries must have a multiple of " << cache.getHeads() << " heads of size "
                              << cache.getHeadSize() << ", but are " << getQueries().getType();
  }
  return mlir::success(
      mlir::succeeded(VerifySameShape(*this, 1)) &&
      mlir::succeeded(VerifyLayer(*this, 2, getLayerAttr().getInt(), cache)) &&
      mlir::succeeded(VerifyColumns(*this, 3, "sequences", getSequences(), kWords<ports::SequenceRow>)));
}

mlir::LogicalResult SpanAttentionOp::verify() {
  const KvCacheType cache = getCache().getType();
  return mlir::success(
      mlir::succeeded(VerifyColumns(*this, 1, "the queries", getQueries(), cache.getHeads() * cache.getHeadSize())) &&
      mlir::succeeded(VerifySameShape(*this, 1)) &&
      mlir::succeeded(VerifyColumns(*this, 2, "spans", getSpans(), kSpanEnds)));
}

mlir::LogicalResult SampleOp::verify() {
  return mlir::success(
      mlir::succeeded(VerifyColumns(*this, 1, "settings", getSettings(), kWords<ports::SamplingRow>)) &&
      mlir::succeeded(VerifyColumns(*this, 1, "adjustments", getAdjustments(), kWords<ports::Adjustment>)) &&
      mlir::succeeded(VerifyColumns(*this, 1, "the result", getResult(), kWords<ports::Sample>)) &&
      mlir::succeeded(
          VerifyColumns(*this, 2, "masks", getMasks(), ports::MaskWords(static_cast<int>(ColumnsOf(getLogits()))))));
}

mlir::LogicalResult FusionOp::verifyRegions() {
  if (getPrologue().empty() != getAnchor().empty()) {
    return Violates(*this, 1) << "it needs both a prologue and an anchor, or neither";
  }
  if (!getAnchor().empty() && !HoldsOneAnchor(getAnchor().front())) {
    return Violates(*this, 2) << "the anchor must yield one vlm.matmul, perhaps after its vlm.dequantize, or one "
                                 "attention op, of its argument";
  }
  mlir::TypeRange yielded;
  for (mlir::Region& region : getOperation()->getRegions()) {
    if (region.empty()) continue;
    if (!llvm::equal(region.getArgumentTypes(), yielded)) {
      return Violates(*this, 3) << "a region takes (" << region.getArgumentTypes() << "), but is given (" << yielded
                                << ")";
    }
    yielded = region.front().back().getOperandTypes();
  }
  if (llvm::equal(getResultTypes(), yielded)) return mlir::success();
  return Violates(*this, 3) << "the results are (" << getResultTypes() << "), but the epilogue yields (" << yielded
                            << ")";
}

}  // namespace vlmc::vlm
