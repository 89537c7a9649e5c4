#include <numbers>

#include "codegen/cuda/functor.h"
#include "codegen/cuda/lowering.h"
#include "codegen/cuda/wgmma.h"
#include "plan/ports.h"
#include "support/status.h"

namespace vlmc {
namespace {

template <typename Attention>
AttentionShape ShapeOf(Attention attention, int64_t sequences) {
  const vlm::KvCacheType cache = attention.getCache().getType();
  return {.tokens = vlm::RowBoundOf(attention.getQueries()),
          .sequences = sequences,
          .query_heads = vlm::ColumnsOf(attention.getQueries()) / cache.getHeadSize(),
          .kv_heads = cache.getHeads(),
          .head_size = cache.getHeadSize(),
          .element_bytes = BytesOf(ElementOf(cache.getElementType()))};
}

absl::Status CheckCache(vlm::KvCacheType cache, int64_t head_multiple) {
  if (cache.getHeadSize() % head_multiple != 0 || cache.getHeadSize() < 16 || cache.getHeadSize() > 256) {
    return Invalid("GPU kernels take head sizes from 16 to 256 in multiples of ", head_multiple, ", and this has ",
                   cache.getHeadSize());
  }
  return cache.getPageTokens() == 64 ? absl::OkStatus() : Invalid("GPU kernels take pages of 64 tokens");
}

// What all attention kernels share.
template <typename Attention>
void Describe(Attention attention, KernelBuilder& kernel) {
  const vlm::KvCacheType cache = attention.getCache().getType();
  kernel.Alias("Cache", DeviceType(cache));
  kernel.Set("kQueryHeads", vlm::ColumnsOf(attention.getQueries()) / cache.getHeadSize());
  kernel.Set("kScale", FloatLiteral(attention.getScale().convertToFloat() * std::numbers::log2e_v<float>));
  if constexpr (requires { attention.getWindow(); }) kernel.Set("kWindow", static_cast<int64_t>(attention.getWindow()));
}

absl::Status DefineEpilogue(Lowering lowering, KernelBuilder& kernel) {
  ASSIGN_OR_RETURN(const ColumnPairs pairs, lowering.PairEpilogue());
  mlir::Region& epilogue = lowering.fusion.getEpilogue();
  if (pairs.Key() != PlainPairs(vlm::ColumnsOf(epilogue.getArgument(0))).Key())
    return Invalid("its epilogue must be elementwise");
  return DefineFunctor("Epilogue", epilogue, pairs, kernel);
}

template <typename Attention>
absl::StatusOr<std::vector<std::string>> QueriesAndCache(Lowering lowering, Attention attention, int64_t layer,
                                                         KernelBuilder& kernel) {
  ASSIGN_OR_RETURN(const mlir::Value queries, lowering.StoredInput());
  return std::vector{kernel.Read(queries),
                     kernel.Pointer(lowering.steps.KvLayer(attention.getCache(), layer),
                                    "const " + DeviceType(attention.getCache().getType().getElementType()))};
}

template <typename Attention>
void ConfigureFlash(Attention attention, const AttentionTiling& tiling, KernelBuilder& kernel) {
  const vlm::KvCacheType cache = attention.getCache().getType();
  const std::string element = DeviceType(vlm::ElementTypeOf(attention.getQueries()));
  DefineWgmma("ScoreWgmma", {.element = element, .width = cache.getPageTokens()}, kernel);
  DefineWgmma("OutputWgmma",
              {.element = element, .width = cache.getHeadSize(), .a_in_registers = true, .b_transposed = true}, kernel);
  kernel.Set("kStages", tiling.slots);
}

class PagedLowering {
 public:
  PagedLowering(Lowering lowering, vlm::AttentionOp attention)
      : lowering_(lowering),
        attention_(attention),
        shape_(ShapeOf(attention, vlm::RowBoundOf(attention.getSequences()))) {}

  absl::Status Run() {
    if (lowering_.steps.Limit(ports::kQueryTokens, shape_.tokens) == 1)
      return MostKeys() > kShortContext ? LaunchLong() : LaunchDecode(false);
    // Each kernel skips the other's sequences.
    RETURN_IF_ERROR(LaunchDecode(true));
    const AttentionTiling tiling = TileFlashAttention(shape_, 0);
    KernelBuilder kernel = lowering_.Kernel("attention_prefill");
    ConfigureFlash(attention_, tiling, kernel);
    return LaunchWhole(kernel, "PrefillAttention<Config>", tiling.geometry);
  }

 private:
  // That a query can see.
  int64_t MostKeys() {
    const int64_t pages = vlm::RowBoundOf(attention_.getPages()) / shape_.sequences;
    const int64_t context =
        lowering_.steps.Limit(ports::kContextTokens, pages * attention_.getCache().getType().getPageTokens());
    const auto window = static_cast<int64_t>(attention_.getWindow());
    return window == 0 ? context : std::min(context, window);
  }

  std::string Sequences(KernelBuilder& kernel) {
    return kernel.Pointer(lowering_.steps.BufferOf(attention_.getSequences()), "const ports::SequenceRow");
  }

  absl::StatusOr<std::vector<std::string>> Inputs(KernelBuilder& kernel) {
    Describe(attention_, kernel);
    ASSIGN_OR_RETURN(std::vector<std::string> operands,
                     QueriesAndCache(lowering_, attention_, static_cast<int64_t>(attention_.getLayer()), kernel));
    operands.insert(operands.end(), {Sequences(kernel), kernel.Read(attention_.getPages()),
                                     kernel.RowCount(attention_.getSequences())});
    return operands;
  }

  absl::Status LaunchWhole(KernelBuilder& kernel, std::string_view function, const Geometry& geometry) {
    RETURN_IF_ERROR(DefineEpilogue(lowering_, kernel));
    ASSIGN_OR_RETURN(const std::vector<std::string> operands, Inputs(kernel));
    return kernel.Launch(KernelCall(function, operands), geometry, lowering_.fusion);
  }

  KernelBuilder Decoder(std::string header, const AttentionTiling& tiling) const {
    KernelBuilder kernel = lowering_.Kernel(std::move(header));
    kernel.Set("kSplits", tiling.geometry.cluster);
    kernel.Set("kSlots", tiling.slots);
    return kernel;
  }

  absl::Status LaunchDecode(bool mixed) {
    const AttentionTiling tiling = TileDecodeAttention(shape_, mixed);
    KernelBuilder kernel = Decoder("attention_decode", tiling);
    return LaunchWhole(kernel, "DecodeAttention<Config>::Run", tiling.geometry);
  }

  absl::Status LaunchLong() {
    const LongAttentionTiling tiling = TileLongAttention(shape_);
    const mlir::Value partials = lowering_.steps.Scratch(tiling.scratch_bytes);
    KernelBuilder attend = Decoder("attention_long", tiling.attend);
    attend.Set("kParts", tiling.parts);
    ASSIGN_OR_RETURN(std::vector<std::string> operands, Inputs(attend));
    operands.push_back(attend.Pointer(partials, "void"));
    RETURN_IF_ERROR(
        attend.Launch(KernelCall("LongAttention<Config>::Attend", operands), tiling.attend.geometry, lowering_.fusion));

    KernelBuilder merge = lowering_.Kernel("attention_long");
    merge.Set("kParts", tiling.parts);
    Describe(attention_, merge);
    RETURN_IF_ERROR(DefineEpilogue(lowering_, merge));
    operands = {Sequences(merge), merge.RowCount(attention_.getSequences()), merge.Pointer(partials, "const void")};
    return merge.Launch(KernelCall("LongAttention<Config>::Merge", operands), tiling.merge, lowering_.fusion);
  }

  Lowering lowering_;
  vlm::AttentionOp attention_;
  AttentionShape shape_;
};

}  // namespace

absl::Status LowerAttention(Lowering lowering, vlm::AttentionOp attention) {
  RETURN_IF_ERROR(CheckCache(attention.getCache().getType(), 16));
  return PagedLowering(lowering, attention).Run();
}

absl::Status LowerSpanAttention(Lowering lowering, vlm::SpanAttentionOp attention) {
  RETURN_IF_ERROR(CheckCache(attention.getCache().getType(), 8));
  const AttentionShape shape = ShapeOf(attention, 1);
  const auto longest = static_cast<int64_t>(attention.getLongest());
  const AttentionTiling tiling = TileFlashAttention(shape, longest);
  const int64_t parts = SpanAttentionParts(shape, longest);
  for (int64_t part = 0; part < parts; ++part) {
    KernelBuilder kernel = lowering.Kernel("attention_span");
    Describe(attention, kernel);
    RETURN_IF_ERROR(DefineEpilogue(lowering, kernel));
    ConfigureFlash(attention, tiling, kernel);
    kernel.Flag("kShortSpans", IsShortSpan(longest));
    kernel.Set("kPart", part);
    kernel.Set("kParts", parts);
    ASSIGN_OR_RETURN(std::vector<std::string> operands, QueriesAndCache(lowering, attention, 0, kernel));
    operands.insert(operands.end(), {kernel.Pointer(lowering.steps.BufferOf(attention.getSpans()), "const int2"),
                                     kernel.RowCount(attention.getSpans())});
    RETURN_IF_ERROR(kernel.Launch(KernelCall("SpanAttention<Config>", operands), tiling.geometry, lowering.fusion));
  }
  return absl::OkStatus();
}

}  // namespace vlmc
