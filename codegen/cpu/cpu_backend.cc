#include "codegen/cpu/cpu_backend.h"

#include <cstring>
#include <vector>

#include "codegen/cpu/panel_weight.h"
#include "llvm/ADT/TypeSwitch.h"
#include "plan/host_steps_generated.h"
#include "support/status.h"

namespace vlmc::cpu {
namespace {

using fb::HostKind;
using vlm::ColumnsOf;
using vlm::RowBoundOf;

// The dialect's kinds go into plans as they are, except that the unary ones step over the identity.
static_assert(static_cast<int>(vlm::UnaryKind::gelu) == static_cast<int>(UnaryKind::kIdentity));
static_assert(vlm::getMaxEnumValForUnaryKind() + 1 == static_cast<int>(UnaryKind::kQuickGelu));
static_assert(vlm::getMaxEnumValForBinaryKind() == static_cast<int>(BinaryKind::kMin));
static_assert(vlm::getMaxEnumValForOverlayKind() == static_cast<int>(OverlayKind::kAdd));

UnaryKind KindOf(vlm::UnaryOp op) {
  return static_cast<UnaryKind>(static_cast<int>(op.getKind()) + (op.getKind() < vlm::UnaryKind::gelu ? 0 : 1));
}

Type TypeOfElements(mlir::Value tensor) { return TypeOf(ElementOf(vlm::ElementTypeOf(tensor))); }

template <typename... Users>
bool IsOnlyFirstOperandOf(mlir::Operation* op) {
  return llvm::all_of(op->getUses(), [](mlir::OpOperand& use) {
    return llvm::isa<Users...>(use.getOwner()) && use.getOperandNumber() == 0;
  });
}

// Whether the op's users do its work as they read their operands, which saves a pass over memory.
bool IsFolded(mlir::Operation* op) {
  if (llvm::isa<vlm::DequantizeOp, vlm::JoinRowsOp, vlm::KvScratchOp>(op)) return true;
  if (llvm::isa<vlm::SliceOp>(op)) {
    return llvm::none_of(op->getUsers(), llvm::IsaPred<mlir::func::ReturnOp, vlm::JoinRowsOp>);
  }
  if (llvm::isa<vlm::CastOp>(op)) return !vlm::IsConstant(op->getResult(0)) && IsOnlyFirstOperandOf<vlm::MatmulOp>(op);
  return llvm::isa<vlm::UnaryOp>(op) && op->hasOneUse() && IsOnlyFirstOperandOf<vlm::BinaryOp>(op);
}

template <typename Op>
Op FoldedProducer(mlir::Value tensor) {
  auto op = tensor.getDefiningOp<Op>();
  return op && IsFolded(op) ? op : nullptr;
}

bool IsWeight(mlir::Value tensor) { return vlm::IsConstant(tensor) || tensor.getDefiningOp<vlm::DequantizeOp>(); }

// The buffer that holds a symbol's multiple, by the symbol's own buffer and the factor.
using MultipliedCounts = llvm::DenseMap<std::pair<mlir::Value, int64_t>, mlir::Value>;

// Collects the arguments of one step, in the forms that plan/host_steps.fbs names.
class StepWriter {
 public:
  StepWriter(mlir::Operation* op, StepBuilder& steps, MultipliedCounts& counts)
      : op_(op), steps_(steps), counts_(counts) {}

  template <typename... Numbers>
  StepWriter& Integers(Numbers... numbers) {
    (integers_.push_back(static_cast<int64_t>(numbers)), ...);
    return *this;
  }
  StepWriter& Real(const llvm::APFloat& number) {
    reals_.push_back(number.convertToFloat());
    return *this;
  }
  StepWriter& Dense(mlir::Value tensor) { return Buffer(steps_.BufferOf(tensor)); }
  StepWriter& Scratch(int64_t bytes) { return Buffer(steps_.Scratch(bytes)); }

  StepWriter& Count(mlir::Value tensor) {
    const auto bound = static_cast<int32_t>(RowBoundOf(tensor));
    Integers(bound);
    if (vlm::RowsOf(tensor)) return Buffer(SymbolicCount(tensor));
    const auto pack = [bound](int64_t, std::span<std::byte> out) { std::memcpy(out.data(), &bound, sizeof bound); };
    return Buffer(steps_.Weight({absl::StrCat("count ", bound), sizeof bound, sizeof bound, pack}));
  }

  StepWriter& Matrix(mlir::Value tensor, int64_t first_column = 0) {
    while (auto slice = FoldedProducer<vlm::SliceOp>(tensor)) {
      first_column += static_cast<int64_t>(slice.getOffset());
      tensor = slice.getInput();
    }
    const int64_t stride = vlm::TensorTypeOf(tensor).getRank() == 1 ? 0 : ColumnsOf(tensor);
    return Dense(tensor).Integers(TypeOfElements(tensor), stride, first_column);
  }

  // Does nothing for an op that has no experts.
  StepWriter& Experts(mlir::Value experts, int64_t count) { return experts ? Dense(experts).Integers(count) : *this; }

  WeightLayout Weight(mlir::Value tensor, int64_t stacked = 1) {
    auto dequantize = tensor.getDefiningOp<vlm::DequantizeOp>();
    PanelWeight weight{.values = steps_.ConstantOf(dequantize ? dequantize.getValues() : tensor), .stacked = stacked};
    if (dequantize) {
      weight.quantization = {.scales = steps_.ConstantOf(dequantize.getScales()),
                             .group_size = static_cast<int64_t>(dequantize.getGroupSize())};
      if (dequantize.getZeros()) weight.quantization->zeros = steps_.ConstantOf(dequantize.getZeros());
    }
    const WeightLayout layout = weight.Layout();
    Buffer(steps_.Weight(weight.Packed()));
    Integers(layout.type, layout.rows, layout.columns, layout.group_size, layout.scale_type);
    return layout;
  }

  StepWriter& Cache(mlir::TypedValue<vlm::KvCacheType> value, uint64_t layer) {
    const vlm::KvCacheType cache = value.getType();
    Integers(TypeOf(ElementOf(cache.getElementType())), cache.getHeads(), cache.getHeadSize(), cache.getPageTokens());
    return Buffer(steps_.KvLayer(value, static_cast<int64_t>(layer)));
  }

  void Emit(HostKind kind) {
    plan::HostOp::create(steps_.builder(), op_->getLoc(), fb::EnumNameHostKind(kind), op_->getName().stripDialect(),
                         buffers_, integers_, reals_);
  }

 private:
  StepWriter& Buffer(mlir::Value buffer) {
    buffers_.push_back(buffer);
    return *this;
  }

  // The first step to need a multiple of a symbol is preceded by one that computes it.
  mlir::Value SymbolicCount(mlir::Value tensor) {
    const mlir::Value symbol = steps_.RowCountOf(tensor);
    const int64_t times = vlm::RowsOf(tensor).getTimes();
    if (times == 1) return symbol;
    mlir::Value& product = counts_[{symbol, times}];
    if (!product) {
      product = steps_.Scratch(sizeof(int32_t));
      StepWriter step(op_, steps_, counts_);
      step.Buffer(symbol).Integers(vlm::TokenBoundOf(tensor), times).Buffer(product).Emit(HostKind::MultiplyCount);
    }
    return product;
  }

  mlir::Operation* op_;
  StepBuilder& steps_;
  MultipliedCounts& counts_;
  std::vector<mlir::Value> buffers_;
  std::vector<int64_t> integers_;
  std::vector<float> reals_;
};

void Write(vlm::CastOp op, StepWriter& step) {
  step.Count(op).Integers(ColumnsOf(op)).Matrix(op.getInput()).Matrix(op).Emit(HostKind::Copy);
}

void Write(vlm::SliceOp op, StepWriter& step) {
  step.Count(op).Integers(ColumnsOf(op)).Matrix(op.getInput(), static_cast<int64_t>(op.getOffset()));
  step.Matrix(op).Emit(HostKind::Copy);
}

void Write(vlm::UnaryOp op, StepWriter& step) {
  step.Count(op).Integers(ColumnsOf(op), KindOf(op)).Matrix(op.getInput()).Dense(op).Emit(HostKind::Unary);
}

void Write(vlm::BinaryOp op, StepWriter& step) {
  step.Count(op).Integers(ColumnsOf(op), op.getKind());
  if (auto unary = FoldedProducer<vlm::UnaryOp>(op.getLhs())) {
    step.Integers(KindOf(unary)).Matrix(unary.getInput());
  } else {
    step.Integers(UnaryKind::kIdentity).Matrix(op.getLhs());
  }
  step.Matrix(op.getRhs()).Dense(op).Emit(HostKind::Binary);
}

void Write(vlm::PermuteColumnsOp op, StepWriter& step) {
  step.Count(op).Experts(op.getExperts(), ColumnsOf(op.getOrder()) / ColumnsOf(op));
  step.Integers(ColumnsOf(op)).Matrix(op.getInput()).Dense(op.getOrder());
  step.Matrix(op).Emit(op.getExperts() ? HostKind::ExpertPermuteColumns : HostKind::PermuteColumns);
}

void Write(vlm::QuantizeOp op, StepWriter& step) {
  const int64_t scales = ColumnsOf(op.getScales());
  step.Count(op).Experts(op.getExperts(), scales).Integers(ColumnsOf(op)).Matrix(op.getInput());
  step.Integers(op.getExperts() ? 1 : scales).Dense(op.getScales());
  step.Dense(op).Emit(op.getExperts() ? HostKind::ExpertQuantize : HostKind::Quantize);
}

void Write(vlm::RoundToFp8Op op, StepWriter& step) {
  step.Count(op).Integers(ColumnsOf(op), std::min(op.getGroupSizeAttr().getInt(), ColumnsOf(op)));
  step.Matrix(op.getInput()).Dense(op).Emit(HostKind::RoundToFp8);
}

void Write(vlm::RouteOp op, StepWriter& step) {
  step.Count(op.getLogits()).Integers(ColumnsOf(op.getLogits()), ColumnsOf(op.getRows()), op.getRenormalize());
  step.Matrix(op.getLogits()).Dense(op.getTokens()).Dense(op.getExperts()).Dense(op.getRows());
  step.Dense(op.getWeights()).Emit(HostKind::Route);
}

// A table is stored as a matmul's weights are, so a tied embedding and head share one copy.
void Write(vlm::GatherOp op, StepWriter& step) {
  const bool from_weight = IsWeight(op.getSource());
  step.Count(op);
  if (from_weight) {
    step.Weight(op.getSource());
  } else {
    step.Integers(ColumnsOf(op), RowBoundOf(op.getSource())).Matrix(op.getSource());
  }
  step.Dense(op.getIndices()).Dense(op).Emit(from_weight ? HostKind::GatherWeight : HostKind::Gather);
}

void Write(vlm::OverlayOp op, StepWriter& step) {
  step.Count(op).Integers(ColumnsOf(op), op.getKind()).Matrix(op.getInput()).Integers(RowBoundOf(op.getSource()));
  step.Matrix(op.getSource()).Dense(op.getIndices()).Dense(op).Emit(HostKind::Overlay);
}

void Write(vlm::BlendRowsOp op, StepWriter& step) {
  step.Count(op).Integers(ColumnsOf(op), RowBoundOf(op.getTable())).Matrix(op.getTable());
  step.Integers(ColumnsOf(op.getIndices())).Dense(op.getIndices()).Matrix(op.getWeights());
  step.Dense(op).Emit(HostKind::BlendRows);
}

void Write(vlm::FeedTokensOp op, StepWriter& step) {
  step.Count(op).Integers(RowBoundOf(op.getSamples()), ColumnsOf(op.getSamples()));
  step.Dense(op.getIds()).Dense(op.getSamples()).Dense(op).Emit(HostKind::FeedTokens);
}

void Write(vlm::RmsNormOp op, StepWriter& step) {
  step.Count(op).Integers(ColumnsOf(op), ColumnsOf(op.getGain())).Real(op.getEpsilon());
  step.Matrix(op.getInput()).Matrix(op.getGain()).Dense(op).Emit(HostKind::RmsNorm);
}

void Write(vlm::LayerNormOp op, StepWriter& step) {
  step.Count(op).Integers(ColumnsOf(op)).Real(op.getEpsilon());
  step.Matrix(op.getInput()).Matrix(op.getGain()).Dense(op).Emit(HostKind::LayerNorm);
}

void Write(vlm::RopeTableOp op, StepWriter& step) {
  step.Count(op).Integers(ColumnsOf(op.getFrequencies())).Real(op.getScale()).Dense(op.getPositions());
  step.Matrix(op.getFrequencies()).Dense(op.getAxes()).Dense(op).Emit(HostKind::RopeTable);
}

void Write(vlm::RopeOp op, StepWriter& step) {
  step.Count(op).Integers(ColumnsOf(op), ColumnsOf(op.getTable()));
  step.Matrix(op.getInput()).Matrix(op.getTable()).Dense(op).Emit(HostKind::Rope);
}

void Write(vlm::KvWriteOp op, StepWriter& step) {
  step.Count(op.getInput()).Cache(op.getCache(), op.getLayer()).Integers(op.getPlane());
  step.Matrix(op.getInput()).Dense(op.getSlots()).Emit(HostKind::KvWrite);
}

void Write(vlm::AttentionOp op, StepWriter& step) {
  const vlm::KvCacheType cache = op.getCache().getType();
  step.Count(op).Cache(op.getCache(), op.getLayer()).Integers(ColumnsOf(op) / cache.getHeadSize(), op.getWindow());
  step.Real(op.getScale()).Matrix(op.getQueries()).Count(op.getSequences()).Dense(op.getSequences());
  step.Integers(RowBoundOf(op.getPages())).Dense(op.getPages()).Dense(op).Emit(HostKind::Attention);
}

void Write(vlm::SpanAttentionOp op, StepWriter& step) {
  step.Count(op).Cache(op.getCache(), 0).Real(op.getScale()).Matrix(op.getQueries());
  step.Dense(op.getSpans()).Dense(op).Emit(HostKind::SpanAttention);
}

void Write(vlm::SampleOp op, StepWriter& step) {
  step.Count(op).Integers(ColumnsOf(op.getLogits())).Matrix(op.getLogits()).Dense(op.getSettings());
  step.Integers(RowBoundOf(op.getAdjustments())).Dense(op.getAdjustments()).Dense(op.getMasks());
  step.Dense(op).Emit(HostKind::Sample);
}

void WriteMatmul(vlm::MatmulOp op, StepWriter& step, bool may_round_to_int8) {
  step.Count(op).Experts(op.getExperts(), op.getStacked());
  const WeightLayout layout = step.Weight(op.getWeights(), op.getStacked());
  Rounding rounding = Rounding::kNone;
  if (TypeOfElements(op.getInput()) == Type::kF16) rounding = Rounding::kF16;
  if (TypeOfElements(op.getInput()) == Type::kBf16) rounding = Rounding::kBf16;
  if (may_round_to_int8 && layout.type == Type::kU4) rounding = Rounding::kInt8;
  auto cast = FoldedProducer<vlm::CastOp>(op.getInput());
  step.Integers(rounding).Matrix(cast ? mlir::Value(cast.getInput()) : op.getInput());
  step.Scratch(RowBoundOf(op) * layout.ScratchRowBytes());
  step.Dense(op).Emit(op.getExperts() ? HostKind::ExpertMatmul : HostKind::Matmul);
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Element dtype) : dtype_(dtype) {}

  absl::Status Lower(mlir::Operation* op, StepBuilder& steps) override {
    if (IsFolded(op)) return absl::OkStatus();
    StepWriter step(op, steps, counts_);
    return llvm::TypeSwitch<mlir::Operation*, absl::Status>(op)
        .Case([&](vlm::MatmulOp matmul) {
          WriteMatmul(matmul, step, dtype_ != Element::kF32);
          return absl::OkStatus();
        })
        .Case<vlm::CastOp, vlm::SliceOp, vlm::UnaryOp, vlm::BinaryOp, vlm::PermuteColumnsOp, vlm::GatherOp,
              vlm::FeedTokensOp, vlm::RmsNormOp, vlm::RopeTableOp, vlm::RopeOp, vlm::KvWriteOp, vlm::AttentionOp,
              vlm::OverlayOp, vlm::BlendRowsOp, vlm::LayerNormOp, vlm::SpanAttentionOp, vlm::SampleOp, vlm::QuantizeOp,
              vlm::RoundToFp8Op, vlm::RouteOp>([&](auto typed) {
          Write(typed, step);
          return absl::OkStatus();
        })
        .Default([](mlir::Operation* other) {
          return Invalid("the cpu target has no step for ", other->getName().getStringRef().str(),
                         "; use the ops of the vlm dialect, outside fusions");
        });
  }

 private:
  Element dtype_;
  MultipliedCounts counts_;
};

}  // namespace
}  // namespace vlmc::cpu

namespace vlmc {

std::unique_ptr<Backend> MakeCpuBackend(Element dtype) { return std::make_unique<cpu::CpuBackend>(dtype); }

}  // namespace vlmc
