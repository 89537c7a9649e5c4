#include "compiler/models/text_graph.h"

#include <algorithm>
#include <cmath>

#include "compiler/models/blocks.h"
#include "compiler/models/entry.h"
#include "compiler/models/mixture.h"
#include "plan/ports.h"
#include "plan/sampling.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc::models {
namespace {

using mlir::Value;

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

struct Heads {
  Value queries;
  Value keys;
  Value values;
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
        blocks_(builder_, checkpoint, weights, {.roots = decoder.roots}) {}

  absl::Status AddForward() {
    Entry entry(builder_, module_, ports::kForward,
                {{ports::kNumTokens, limits_.tokens},
                 {ports::kNumSequences, limits_.sequences},
                 {ports::kNumPages, limits_.sequences * CeilDiv(limits_.context_length, kPageTokens)},
                 {ports::kQueryTokens, limits_.tokens}});
    const Value ids = entry.Input(ports::kTokenIds, ports::kNumTokens, {kDynamic});
    const Value positions = entry.Input(ports::kPositions, ports::kNumTokens, {kDynamic, kPositionAxes});
    Batch batch;
    batch.slots = entry.Input(ports::kKvSlots, ports::kNumTokens, {kDynamic});
    batch.sequences = entry.Input(ports::kSequences, ports::kNumSequences, {kDynamic, kWordsOf<ports::SequenceRow>});
    batch.pages = entry.Input(ports::kPages, ports::kNumPages, {kDynamic});
    const Value samples =
        entry.Port(ports::kSamples, vlm::kOutputAttr, Words({limits_.sequences, kWordsOf<ports::Sample>}));
    batch.cache =
        entry.Argument(blocks_.Cache(decoder_.layers, decoder_.kv_heads, decoder_.head_size, decoder_.fp8_cache));
    Value visual_rows;
    if (limits_.visual_pools > 0) visual_rows = entry.Input(ports::kVisualRows, ports::kNumTokens, {kDynamic});

    const std::string embed = blocks_.root() + ".embed_tokens";
    const Value tokens = blocks_.Emit<vlm::FeedTokensOp>(embed, Words({kDynamic}), ids, samples);
    ASSIGN_OR_RETURN(const Value table, EmbeddingTable());
    Value hidden = blocks_.Emit<vlm::GatherOp>(embed, blocks_.Activations(decoder_.hidden_size), table, tokens);
    hidden = Overlay(entry, 0, hidden, visual_rows);
    batch.rope_table = blocks_.RopeTable(blocks_.root() + ".rotary_emb", decoder_.rope, positions);
    for (int64_t layer = 0; layer < decoder_.layers; ++layer) {
      ASSIGN_OR_RETURN(hidden, Layer(layer, hidden, batch));
      hidden = Overlay(entry, layer + 1, hidden, visual_rows);
    }
    entry.Return({{ports::kHidden, hidden}});
    return absl::OkStatus();
  }

  absl::Status AddLogits() {
    Entry entry(builder_, module_, ports::kLogits,
                {{ports::kNumTokens, limits_.tokens}, {ports::kNumRows, limits_.sequences}});
    const Value hidden = entry.EarlierOutput(ports::kHidden, ports::kNumTokens, decoder_.hidden_size);
    const Value rows = entry.Input(ports::kLogitRows, ports::kNumRows, {kDynamic});
    const std::string norm = blocks_.root() + ".norm";
    const Value picked = blocks_.Emit<vlm::GatherOp>(norm, blocks_.Activations(decoder_.hidden_size), hidden, rows);
    ASSIGN_OR_RETURN(const Value normed, Norm(norm, picked));
    ASSIGN_OR_RETURN(const Value logits, Head(normed));
    entry.Return({{ports::kLogits, logits}});
    return absl::OkStatus();
  }

  void AddSample() {
    constexpr int64_t kLeastAdjustments = 1 << 20;
    Entry entry(builder_, module_, ports::kSample,
                {{ports::kNumRows, limits_.sequences},
                 {ports::kNumAdjustments, std::max(decoder_.vocab_size, kLeastAdjustments)}});
    const Value logits = entry.EarlierOutput(ports::kLogits, ports::kNumRows, decoder_.vocab_size);
    const Value settings = entry.Input(ports::kSampling, ports::kNumRows, {kDynamic, kWordsOf<ports::SamplingRow>});
    const Value adjustments =
        entry.Input(ports::kAdjustments, ports::kNumAdjustments, {kDynamic, kWordsOf<ports::Adjustment>});
    const Value masks = entry.Input(ports::kMasks, ports::kNumRows,
                                    {kDynamic, ports::MaskWords(static_cast<int>(decoder_.vocab_size))});
    const Value samples = blocks_.Emit<vlm::SampleOp>(ports::kSample, Words({kDynamic, kWordsOf<ports::Sample>}),
                                                      logits, settings, adjustments, masks);
    entry.Return({{ports::kSamples, samples}});
  }

 private:
  absl::StatusOr<Value> EmbeddingTable() {
    return blocks_.Parameter(
        blocks_.root() + ".embed_tokens.weight", {decoder_.vocab_size, decoder_.hidden_size},
        decoder_.mixture.layers.empty() ? checkpoint::Role::kMatrix : checkpoint::Role::kRoutedEmbedding);
  }

  // The vision tower's first result replaces embeddings, and the others are added after the first layers.
  Value Overlay(Entry& entry, int64_t pool, Value hidden, Value rows) {
    if (pool >= limits_.visual_pools) return hidden;
    const std::string port = absl::StrCat(ports::kVisualPoolPrefix, pool);
    const Value source =
        entry.Port(port, vlm::kOutputAttr,
                   mlir::RankedTensorType::get({limits_.pool_rows, decoder_.hidden_size}, builder_.getF32Type()));
    const vlm::OverlayKind kind = pool == 0 ? vlm::OverlayKind::replace : vlm::OverlayKind::add;
    return blocks_.Emit<vlm::OverlayOp>(port, hidden.getType(), kind, hidden, source, rows);
  }

  absl::StatusOr<Value> Norm(const std::string& name, Value input) {
    return blocks_.RmsNorm(name, input, decoder_.hidden_size, decoder_.norm_epsilon);
  }

  absl::StatusOr<Value> Layer(int64_t layer, Value hidden, const Batch& batch) {
    const std::string name = absl::StrCat(blocks_.root(), ".layers.", layer);
    ASSIGN_OR_RETURN(const Value normed, Norm(name + ".input_layernorm", hidden));
    ASSIGN_OR_RETURN(const Value attended, Attention(name + ".self_attn", layer, normed, batch));
    hidden = blocks_.Add(name, hidden, attended);
    ASSIGN_OR_RETURN(const Value mixed, FeedForward(name, layer, hidden));
    return blocks_.Add(name, hidden, mixed);
  }

  absl::StatusOr<Value> FeedForward(const std::string& name, int64_t layer, Value hidden) {
    const std::string norm = name + ".post_attention_layernorm";
    if (std::ranges::contains(decoder_.mixture.layers, layer)) return MixExperts(blocks_, decoder_, name, norm, hidden);
    ASSIGN_OR_RETURN(const Value normed, Norm(norm, hidden));
    return blocks_.SwiGlu(name + ".mlp", normed, decoder_.ffn_size, decoder_.mlp_bias);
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
    ASSIGN_OR_RETURN(const Value attended, decoder_.fp8_cache ? AttendInFp8(name, layer, {queries, keys, values}, batch)
                                                              : Attend(name, layer, {queries, keys, values}, batch));
    if (!decoder_.fp8_cache) checkpoint_.SkipKvScales(name);
    return blocks_.Linear(name + ".o_proj", attended, decoder_.hidden_size, decoder_.output_bias);
  }

  Value Attend(const std::string& name, int64_t layer, const Heads& heads, const Batch& batch) {
    const Value cache = blocks_.WriteCache(name, batch.cache, heads.keys, heads.values, batch.slots, layer);
    const llvm::APFloat scale(static_cast<float>(1 / std::sqrt(decoder_.head_size)));
    const int64_t window = decoder_.windows[layer] < limits_.context_length ? decoder_.windows[layer] : 0;
    return blocks_.Emit<vlm::AttentionOp>(name, heads.queries.getType(), heads.queries, cache, batch.sequences,
                                          batch.pages, layer, scale, window);
  }

  // Attention is linear in the values and its scores in the keys, so their scales can go to the result and the queries.
  absl::StatusOr<Value> AttendInFp8(const std::string& name, int64_t layer, Heads heads, const Batch& batch) {
    ASSIGN_OR_RETURN(const auto stored, checkpoint_.KvScalesOf(name, decoder_.kv_heads));
    const checkpoint::KvScales scales = stored.value_or(checkpoint::KvScales());
    if (stored) heads.queries = ScaleHeads(name + ".k_scale", heads.queries, scales.keys);
    heads.keys = blocks_.Quantize(name + ".k_scale", heads.keys, scales.keys);
    heads.values = blocks_.Quantize(name + ".v_scale", heads.values, scales.values);
    const Value attended = Attend(name, layer, heads, batch);
    return stored ? ScaleHeads(name + ".v_scale", attended, scales.values) : attended;
  }

  // Multiplies equal runs of columns by a scale each.
  Value ScaleHeads(const std::string& name, Value input, const std::vector<float>& scales) {
    std::vector<float> by_column;
    for (const float scale : scales) by_column.insert(by_column.end(), vlm::ColumnsOf(input) / scales.size(), scale);
    return blocks_.Multiply(name, input,
                            blocks_.Bind(checkpoint::VectorWeight(name + " by column", std::move(by_column))));
  }

  absl::StatusOr<Value> Head(Value input) {
    checkpoint::Module head{"lm_head", decoder_.vocab_size, decoder_.hidden_size};
    if (decoder_.tied_head) head.tied_to = blocks_.root() + ".embed_tokens";
    if (!decoder_.tied_head || checkpoint_.HasOwnMatrix(head)) return blocks_.Product(head, input);
    ASSIGN_OR_RETURN(const Value table, EmbeddingTable());
    return blocks_.Emit<vlm::MatmulOp>(head.name, blocks_.Activations(head.outputs), input, table);
  }

  mlir::RankedTensorType Words(llvm::ArrayRef<int64_t> shape) {
    return mlir::RankedTensorType::get(shape, builder_.getI32Type());
  }

  const Decoder& decoder_;
  JobLimits limits_;
  checkpoint::Checkpoint& checkpoint_;
  mlir::ModuleOp module_;
  mlir::OpBuilder builder_;
  Blocks blocks_;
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
