#include "compiler/models/text_graph.h"

#include <algorithm>
#include <cmath>

#include "compiler/models/blocks.h"
#include "plan/ports.h"
#include "plan/sampling.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc::models {
namespace {

using mlir::Value;

constexpr int64_t kPageTokens = 64;
constexpr int64_t kPositionAxes = 3;
constexpr int64_t kDynamic = mlir::ShapedType::kDynamic;

template <typename Record>
constexpr int64_t kWordsOf = sizeof(Record) / sizeof(int32_t);

// What the attention of every layer reads.
struct Batch {
  Value rope_table;
  Value slots;
  Value sequences;
  Value pages;
  Value cache;
};

class TextGraph {
 public:
  TextGraph(const Decoder& decoder, const JobLimits& limits, checkpoint::Checkpoint& checkpoint,
            checkpoint::WeightTable& weights, mlir::ModuleOp module)
      : decoder_(decoder),
        limits_(limits),
        checkpoint_(checkpoint),
        module_(module),
        builder_(module.getContext()),
        blocks_(builder_, checkpoint, weights) {}

  absl::Status AddForward() {
    BeginEntry(ports::kForward, {{ports::kNumTokens, limits_.tokens},
                                 {ports::kNumSequences, limits_.sequences},
                                 {ports::kNumPages, limits_.sequences * CeilDiv(limits_.context_length, kPageTokens)},
                                 {ports::kQueryTokens, limits_.tokens}});
    const Value ids = Input(ports::kTokenIds, ports::kNumTokens, {kDynamic});
    const Value positions = Input(ports::kPositions, ports::kNumTokens, {kDynamic, kPositionAxes});
    Batch batch;
    batch.slots = Input(ports::kKvSlots, ports::kNumTokens, {kDynamic});
    batch.sequences = Input(ports::kSequences, ports::kNumSequences, {kDynamic, kWordsOf<ports::SequenceRow>});
    batch.pages = Input(ports::kPages, ports::kNumPages, {kDynamic});
    const Value samples =
        Argument(Words({limits_.sequences, kWordsOf<ports::Sample>}), vlm::kOutputAttr, ports::kSamples);
    batch.cache = Argument(builder_.getType<vlm::KvCacheType>(decoder_.layers, decoder_.kv_heads, decoder_.head_size,
                                                              kPageTokens, builder_.getF32Type()));

    const std::string embed = "model.embed_tokens";
    const Value tokens = blocks_.Emit<vlm::FeedTokensOp>(embed, Words({kDynamic}), ids, samples);
    ASSIGN_OR_RETURN(const Value table, EmbeddingTable());
    Value hidden = blocks_.Emit<vlm::GatherOp>(embed, blocks_.Activations(decoder_.hidden_size), table, tokens);
    batch.rope_table = RopeTable(positions);
    for (int64_t layer = 0; layer < decoder_.layers; ++layer) {
      ASSIGN_OR_RETURN(hidden, Layer(layer, hidden, batch));
    }
    EndEntry(hidden, ports::kHidden);
    return absl::OkStatus();
  }

  absl::Status AddLogits() {
    BeginEntry(ports::kLogits, {{ports::kNumTokens, limits_.tokens}, {ports::kNumRows, limits_.sequences}});
    const Value hidden = EarlierOutput(ports::kHidden, ports::kNumTokens, decoder_.hidden_size);
    const Value rows = Input(ports::kLogitRows, ports::kNumRows, {kDynamic});
    const Value picked =
        blocks_.Emit<vlm::GatherOp>("model.norm", blocks_.Activations(decoder_.hidden_size), hidden, rows);
    ASSIGN_OR_RETURN(const Value normed, Norm("model.norm", picked));
    ASSIGN_OR_RETURN(const Value logits, Head(normed));
    EndEntry(logits, ports::kLogits);
    return absl::OkStatus();
  }

  void AddSample() {
    constexpr int64_t kLeastAdjustments = 1 << 20;
    BeginEntry(ports::kSample, {{ports::kNumRows, limits_.sequences},
                                {ports::kNumAdjustments, std::max(decoder_.vocab_size, kLeastAdjustments)}});
    const Value logits = EarlierOutput(ports::kLogits, ports::kNumRows, decoder_.vocab_size);
    const Value settings = Input(ports::kSampling, ports::kNumRows, {kDynamic, kWordsOf<ports::SamplingRow>});
    const Value adjustments =
        Input(ports::kAdjustments, ports::kNumAdjustments, {kDynamic, kWordsOf<ports::Adjustment>});
    EndEntry(blocks_.Emit<vlm::SampleOp>(ports::kSample, Words({kDynamic, kWordsOf<ports::Sample>}), logits, settings,
                                         adjustments),
             ports::kSamples);
  }

 private:
  absl::StatusOr<Value> EmbeddingTable() {
    return blocks_.Parameter("model.embed_tokens.weight", {decoder_.vocab_size, decoder_.hidden_size},
                             checkpoint::Role::kMatrix);
  }

  Value RopeTable(Value positions) {
    const std::string name = "model.rotary_emb";
    const Value frequencies = blocks_.Constant(name, builder_.getF32Type(), decoder_.rope.frequencies);
    const Value axes = blocks_.Constant(name, builder_.getI32Type(), decoder_.rope.axes);
    return blocks_.Emit<vlm::RopeTableOp>(name, blocks_.Activations(decoder_.head_size), positions, frequencies, axes,
                                          builder_.getF32FloatAttr(1));
  }

  absl::StatusOr<Value> Norm(const std::string& name, Value input) {
    return blocks_.RmsNorm(name, input, decoder_.hidden_size, decoder_.norm_epsilon);
  }

  absl::StatusOr<Value> Layer(int64_t layer, Value hidden, const Batch& batch) {
    const std::string name = absl::StrCat("model.layers.", layer);
    ASSIGN_OR_RETURN(Value normed, Norm(name + ".input_layernorm", hidden));
    ASSIGN_OR_RETURN(const Value attended, Attention(name + ".self_attn", layer, normed, batch));
    hidden = blocks_.Add(name, hidden, attended);
    ASSIGN_OR_RETURN(normed, Norm(name + ".post_attention_layernorm", hidden));
    ASSIGN_OR_RETURN(const Value mixed, blocks_.SwiGlu(name + ".mlp", normed, decoder_.ffn_size, decoder_.mlp_bias));
    return blocks_.Add(name, hidden, mixed);
  }

  absl::StatusOr<Value> Attention(const std::string& name, int64_t layer, Value input, const Batch& batch) {
    const int64_t size = decoder_.head_size;
    const bool bias = decoder_.qkv_bias;
    ASSIGN_OR_RETURN(Value queries, blocks_.Linear(name + ".q_proj", input, decoder_.heads * size, bias));
    ASSIGN_OR_RETURN(Value keys, blocks_.Linear(name + ".k_proj", input, decoder_.kv_heads * size, bias));
    ASSIGN_OR_RETURN(const Value values, blocks_.Linear(name + ".v_proj", input, decoder_.kv_heads * size, bias));
    if (decoder_.head_norms) {
      ASSIGN_OR_RETURN(queries, blocks_.RmsNorm(name + ".q_norm", queries, size, decoder_.norm_epsilon));
      ASSIGN_OR_RETURN(keys, blocks_.RmsNorm(name + ".k_norm", keys, size, decoder_.norm_epsilon));
    }
    queries = blocks_.Emit<vlm::RopeOp>(name, queries.getType(), queries, batch.rope_table);
    keys = blocks_.Emit<vlm::RopeOp>(name, keys.getType(), keys, batch.rope_table);

    Value cache = batch.cache;
    cache = blocks_.Emit<vlm::KvWriteOp>(name, cache.getType(), vlm::Plane::key, cache, keys, batch.slots, layer);
    cache = blocks_.Emit<vlm::KvWriteOp>(name, cache.getType(), vlm::Plane::value, cache, values, batch.slots, layer);
    const llvm::APFloat scale(static_cast<float>(1 / std::sqrt(size)));
    const int64_t window = decoder_.windows[layer] < limits_.context_length ? decoder_.windows[layer] : 0;
    const Value attended = blocks_.Emit<vlm::AttentionOp>(name, queries.getType(), queries, cache, batch.sequences,
                                                          batch.pages, layer, scale, window);
    return blocks_.Linear(name + ".o_proj", attended, decoder_.hidden_size, decoder_.output_bias);
  }

  absl::StatusOr<Value> Head(Value input) {
    const checkpoint::Module head{"lm_head", decoder_.vocab_size, decoder_.hidden_size};
    if (!decoder_.tied_head || checkpoint_.HasOwnMatrix(head)) {
      return blocks_.Linear(head.name, input, head.outputs, /*bias=*/false);
    }
    ASSIGN_OR_RETURN(const Value table, EmbeddingTable());
    return blocks_.Emit<vlm::MatmulOp>(head.name, blocks_.Activations(head.outputs), input, table);
  }

  void BeginEntry(const char* name, std::initializer_list<std::pair<const char*, int64_t>> limits) {
    builder_.setInsertionPointToEnd(module_.getBody());
    entry_ = builder_.create<mlir::func::FuncOp>(blocks_.At(name), name, builder_.getFunctionType({}, {}));
    mlir::NamedAttrList bounds;
    for (const auto& [symbol, most] : limits) bounds.append(symbol, builder_.getI64IntegerAttr(most));
    entry_->setAttr(vlm::kLimitsAttr, bounds.getDictionary(builder_.getContext()));
    builder_.setInsertionPointToEnd(entry_.addEntryBlock());
  }

  void EndEntry(Value result, const char* port) {
    builder_.create<mlir::func::ReturnOp>(entry_.getLoc(), result);
    entry_.setType(builder_.getFunctionType(entry_.getArgumentTypes(), result.getType()));
    entry_.setResultAttr(0, vlm::kOutputAttr, builder_.getStringAttr(port));
  }

  Value Argument(mlir::Type type) {
    const unsigned index = entry_.getNumArguments();
    // This fails only for a function type that cannot take the argument, and `func.func` takes any.
    (void)entry_.insertArgument(index, type, builder_.getDictionaryAttr({}), entry_.getLoc());
    return entry_.getArgument(index);
  }

  Value Argument(mlir::Type type, llvm::StringRef direction, const char* port) {
    const Value argument = Argument(type);
    entry_.setArgAttr(entry_.getNumArguments() - 1, direction, builder_.getStringAttr(port));
    return argument;
  }

  Value Input(const char* port, const char* rows, llvm::ArrayRef<int64_t> shape) {
    return Argument(Words(shape).cloneWithEncoding(Rows(rows)), vlm::kInputAttr, port);
  }

  Value EarlierOutput(const char* port, const char* rows, int64_t columns) {
    return Argument(blocks_.Activations(columns).cloneWithEncoding(Rows(rows)), vlm::kOutputAttr, port);
  }

  mlir::RankedTensorType Words(llvm::ArrayRef<int64_t> shape) {
    return mlir::RankedTensorType::get(shape, builder_.getI32Type());
  }

  vlm::RowsAttr Rows(llvm::StringRef symbol) { return builder_.getAttr<vlm::RowsAttr>(symbol, 0); }

  const Decoder& decoder_;
  JobLimits limits_;
  const checkpoint::Checkpoint& checkpoint_;
  mlir::ModuleOp module_;
  mlir::OpBuilder builder_;
  Blocks blocks_;
  mlir::func::FuncOp entry_;
};

}  // namespace

absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> BuildTextGraph(const Decoder& decoder, const JobLimits& limits,
                                                                 checkpoint::Checkpoint& checkpoint,
                                                                 checkpoint::WeightTable& weights,
                                                                 mlir::MLIRContext& context) {
  context.loadDialect<vlm::VlmDialect, mlir::func::FuncDialect>();
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  TextGraph graph(decoder, limits, checkpoint, weights, *module);
  RETURN_IF_ERROR(graph.AddForward());
  RETURN_IF_ERROR(graph.AddLogits());
  graph.AddSample();
  return module;
}

}  // namespace vlmc::models
