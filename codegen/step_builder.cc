#include "codegen/step_builder.h"

#include "support/math.h"
#include "support/status.h"

namespace vlmc {
namespace {

// Shares the arithmetic of `source` among the steps that follow `before`, or all of them if that is null.
void NoteFlops(mlir::Operation& source, mlir::Block& block, mlir::Operation* before) {
  llvm::SmallVector<mlir::Operation*> steps;
  for (mlir::Operation* op = block.back().getPrevNode(); op != before; op = op->getPrevNode()) {
    if (!llvm::isa<plan::BufferOp>(op)) steps.push_back(op);
  }
  const auto note = [&](llvm::StringRef name, int64_t flops) {
    for (mlir::Operation* step : steps) {
      step->setAttr(name, mlir::Builder(step).getI64IntegerAttr(CeilDiv(flops, std::ssize(steps))));
    }
  };
  source.walk([&](mlir::Operation* op) {
    if (!llvm::isa<vlm::MatmulOp, vlm::AttentionOp, vlm::SpanAttentionOp>(op)) return;
    const int64_t rows = vlm::RowBoundOf(op->getOperand(0));
    const int64_t columns = vlm::ColumnsOf(op->getOperand(0));
    if (llvm::isa<vlm::MatmulOp>(op))
      return note(plan::kFlopsAttr, 2 * rows * columns * vlm::ColumnsOf(op->getResult(0)));
    auto spans = llvm::dyn_cast<vlm::SpanAttentionOp>(op);
    if (!spans || spans.getLongest() == 0) return note(plan::kPairFlopsAttr, 4 * columns);
    note(plan::kFlopsAttr, 4 * rows * columns * static_cast<int64_t>(spans.getLongest()));
  });
}

}  // namespace

int64_t WeightTable::Place(PackedWeight weight) {
  const auto [place, is_new] = offsets_.try_emplace(weight.key, bytes_);
  if (is_new) {
    bytes_ += RoundUp(weight.bytes, plan::kBufferAlignment);
    weights_.push_back(std::move(weight));
  }
  return place->second;
}

int64_t PageBytes(vlm::KvCacheType cache) {
  return cache.getLayers() * 2 * cache.getHeads() * cache.getPageTokens() * cache.getHeadSize() *
         BytesOf(ElementOf(cache.getElementType()));
}

StepBuilder::StepBuilder(mlir::func::FuncOp source, mlir::func::FuncOp lowered, const WeightSource& values,
                         WeightTable& weights)
    : source_(source), builder_(lowered.front().getTerminator()), values_(values), weights_(weights) {}

mlir::Value StepBuilder::Declare(plan::Space space, llvm::StringRef label, int64_t bytes, int64_t offset) {
  return plan::BufferOp::create(builder_, source_.getLoc(), builder_.getType<plan::BufferType>(), space, label, bytes,
                                offset);
}

mlir::Value StepBuilder::BufferOf(mlir::Value tensor) {
  if (auto join = tensor.getDefiningOp<vlm::JoinRowsOp>()) return BufferOf(join.getInput());
  mlir::Value& buffer = buffers_[tensor];
  if (buffer) return buffer;
  if (vlm::IsConstant(tensor)) return buffer = Weight(PlainLayout(ConstantOf(tensor)));

  const int64_t columns = vlm::TensorTypeOf(tensor).getRank() == 1 ? 1 : vlm::ColumnsOf(tensor);
  const int64_t bytes = vlm::RowBoundOf(tensor) * columns * BytesOf(ElementOf(vlm::ElementTypeOf(tensor)));
  mlir::StringAttr output;
  if (const auto argument = llvm::dyn_cast<mlir::BlockArgument>(tensor)) {
    if (const auto input = source_.getArgAttrOfType<mlir::StringAttr>(argument.getArgNumber(), vlm::kInputAttr)) {
      return buffer = Declare(plan::Space::input, input, bytes);
    }
    output = source_.getArgAttrOfType<mlir::StringAttr>(argument.getArgNumber(), vlm::kOutputAttr);
  }
  for (mlir::OpOperand& use : tensor.getUses()) {
    if (llvm::isa<mlir::func::ReturnOp>(use.getOwner())) {
      output = source_.getResultAttrOfType<mlir::StringAttr>(use.getOperandNumber(), vlm::kOutputAttr);
    }
  }
  return buffer = output ? Declare(plan::Space::output, output, bytes) : Scratch(bytes);
}

mlir::Value StepBuilder::RowCountOf(mlir::Value tensor) {
  const llvm::StringRef symbol = vlm::RowsOf(tensor).getSymbol();
  mlir::Value& buffer = row_counts_[symbol];
  if (!buffer) buffer = Declare(plan::Space::input, symbol, sizeof(int32_t));
  return buffer;
}

mlir::Value StepBuilder::KvLayer(mlir::Value cache, int64_t layer) {
  if (auto write = cache.getDefiningOp<vlm::KvWriteOp>()) return KvLayer(write.getCache(), layer);
  if (auto fusion = cache.getDefiningOp<vlm::FusionOp>()) {
    const unsigned index = llvm::cast<mlir::OpResult>(cache).getResultNumber();
    return KvLayer(fusion.getEpilogue().front().getTerminator()->getOperand(index), layer);
  }
  const auto type = llvm::cast<vlm::KvCacheType>(cache.getType());
  const int64_t bytes = PageBytes(type) / type.getLayers();
  auto scratch = cache.getDefiningOp<vlm::KvScratchOp>();
  if (!scratch) return Declare(plan::Space::kv_cache, "", bytes, layer * bytes);
  mlir::Value& buffer = buffers_[cache];
  if (!buffer) buffer = Scratch(CeilDiv(vlm::RowBoundOf(scratch.getSlots()), type.getPageTokens()) * bytes);
  return buffer;
}

mlir::Value StepBuilder::Scratch(int64_t bytes) { return Declare(plan::Space::arena, "", bytes); }

mlir::Value StepBuilder::Weight(PackedWeight weight) {
  const std::string key = weight.key;
  const int64_t bytes = weight.bytes;
  return Declare(plan::Space::weights, key, bytes, weights_.Place(std::move(weight)));
}

int64_t StepBuilder::Limit(llvm::StringRef name, int64_t otherwise) const {
  const auto limit = source_->getAttrOfType<mlir::DictionaryAttr>(vlm::kLimitsAttr).getAs<mlir::IntegerAttr>(name);
  return limit ? limit.getInt() : otherwise;
}

absl::Status LowerToPlan(mlir::ModuleOp module, Backend& backend, const WeightSource& values, WeightTable& weights) {
  module.getContext()->loadDialect<plan::PlanDialect>();
  for (mlir::func::FuncOp source : llvm::make_early_inc_range(module.getOps<mlir::func::FuncOp>())) {
    mlir::OpBuilder builder(source);
    auto lowered =
        mlir::func::FuncOp::create(builder, source.getLoc(), source.getName(), builder.getFunctionType({}, {}));
    lowered->setDiscardableAttrs(source->getDiscardableAttrDictionary());
    builder.setInsertionPointToStart(lowered.addEntryBlock());
    mlir::func::ReturnOp::create(builder, source.getLoc());

    StepBuilder steps(source, lowered, values, weights);
    for (mlir::Operation& op : source.front().without_terminator()) {
      if (op.getNumResults() == 1 && vlm::IsConstant(op.getResult(0))) continue;
      mlir::Operation* before = lowered.front().back().getPrevNode();
      RETURN_IF_ERROR(backend.Lower(&op, steps));
      NoteFlops(op, lowered.front(), before);
    }
    source.erase();
  }
  return absl::OkStatus();
}

}  // namespace vlmc
