#include "compiler/models/tower_graph.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/models/blocks.h"
#include "compiler/models/entry.h"
#include "plan/ports.h"
#include "support/status.h"

namespace vlmc::models {
namespace {

using checkpoint::Role;
using mlir::Value;

constexpr int64_t kSpanEnds = 2;
constexpr int64_t kTableCorners = 4;
// GPU matmuls take inputs in multiples of this.
constexpr int64_t kAlignedColumns = 8;

struct Columns {
  int64_t first = 0;
  int64_t count = 0;
  int64_t ignored = 0;  // So many at the start count as 0.
};

std::string Below(const std::string& parent, const std::string& child) { return absl::StrCat(parent, ".", child); }

class TowerGraph {
 public:
  TowerGraph(const Tower& tower, checkpoint::Checkpoint& checkpoint, checkpoint::WeightTable& weights,
             mlir::ModuleOp module)
      : tower_(tower),
        names_(tower.names),
        checkpoint_(checkpoint),
        builder_(module.getContext()),
        blocks_(builder_, checkpoint, weights, {.roots = names_.roots, .is_tower = true}),
        entry_(builder_, module, ports::kVision,
               {{ports::kNumPatches, tower.job_tokens * tower.token_patches()},
                {ports::kNumVisualTokens, tower.job_tokens}}) {}

  absl::Status Build() {
    ASSIGN_OR_RETURN(Value hidden, EmbedPatches());
    if (tower_.settings.table_side > 0) {
      ASSIGN_OR_RETURN(hidden, AddLearnedPositions(hidden));
    }
    if (tower_.rope) {
      rope_table_ =
          blocks_.RopeTable(Module("rotary_pos_emb"), *tower_.rope, PatchInput(ports::kPatchPositions, kPositionAxes));
    }
    slots_ = entry_.Input(ports::kPatchSlots, ports::kNumPatches, {kDynamic});
    image_spans_ = PatchInput(ports::kImageSpans, kSpanEnds);
    if (tower_.settings.window_tokens > 0) window_spans_ = PatchInput(ports::kWindowSpans, kSpanEnds);

    std::vector<std::pair<std::string, Value>> outputs = {{absl::StrCat(ports::kVisualPrefix, 0), nullptr}};
    for (int64_t block = 0; block < std::ssize(tower_.windowed); ++block) {
      ASSIGN_OR_RETURN(hidden, Block(block, hidden));
      if (!llvm::is_contained(tower_.taps, block)) continue;
      const std::string name = absl::StrCat(Module(names_.tap_mergers), ".", outputs.size() - 1);
      ASSIGN_OR_RETURN(const Value normed, Norm(Below(name, names_.merger_norm), JoinPatches(name, hidden)));
      ASSIGN_OR_RETURN(const Value tokens, Project(name, normed));
      outputs.emplace_back(absl::StrCat(ports::kVisualPrefix, outputs.size()), tokens);
    }
    const std::string merger = Module(names_.merger);
    ASSIGN_OR_RETURN(const Value normed, Norm(Below(merger, names_.merger_norm), hidden));
    ASSIGN_OR_RETURN(outputs.front().second, Project(merger, JoinPatches(merger, normed)));
    entry_.Return(outputs);
    return absl::OkStatus();
  }

 private:
  // An empty name stands for the root.
  std::string Module(const std::string& name) const {
    return name.empty() ? blocks_.root() : Below(blocks_.root(), name);
  }

  Value PatchInput(const char* port, int64_t columns, mlir::Type element = {}) {
    return entry_.Input(port, ports::kNumPatches, {kDynamic, columns}, element);
  }

  // The share of a range of a patch's columns in its embedding.
  Value EmbedColumns(const std::string& name, Value pixels, const checkpoint::Weight& kernel, const Columns& range) {
    const Normalization& normalization = tower_.normalization;
    const int64_t all = vlm::ColumnsOf(pixels);
    std::vector<float> scales(range.count);
    std::vector<float> offsets(range.count);
    for (int64_t column = range.ignored; column < range.count; ++column) {
      const int64_t channel = (range.first + column) * kChannels / all;
      scales[column] = static_cast<float>(normalization.rescale / normalization.deviation[channel]);
      offsets[column] = static_cast<float>(-normalization.mean[channel] / normalization.deviation[channel]);
    }
    Value input = pixels;
    if (range.count < all)
      input = blocks_.Emit<vlm::SliceOp>(name, blocks_.Activations(range.count), input, range.first);
    input = blocks_.Multiply(name, input, blocks_.Constant(name, builder_.getF32Type(), scales));
    input = blocks_.Add(name, input, blocks_.Constant(name, builder_.getF32Type(), offsets));
    return blocks_.Emit<vlm::MatmulOp>(name, blocks_.Activations(tower_.width), input,
                                       blocks_.Bind(checkpoint::ColumnRange(kernel, range.first, range.count)));
  }

  // Patches do not overlap, so the convolution is a matmul.
  absl::StatusOr<Value> EmbedPatches() {
    const std::string name = Module(names_.patch_embedding);
    const int64_t side = tower_.settings.patch_size;
    checkpoint::Shape shape = {tower_.width, kChannels, tower_.settings.patch_frames, side, side};
    if (tower_.flat_patches) shape.erase(shape.begin() + 2);
    ASSIGN_OR_RETURN(const checkpoint::Weight kernel, checkpoint_.Floats(name + ".weight", shape, Role::kMatrix));
    const int64_t all = kernel.shape.back();
    const Value bytes = PatchInput(ports::kPixels, all, builder_.getIntegerType(8, /*isSigned=*/false));
    const Value pixels = blocks_.Emit<vlm::CastOp>(name, blocks_.Activations(all), bytes);

    // 3 x 14 x 14 columns leave four over, which go through a second matmul that overlaps the first.
    const int64_t left_over = all > kAlignedColumns ? all % kAlignedColumns : 0;
    Value embedded = EmbedColumns(name, pixels, kernel, {.count = all - left_over});
    if (left_over > 0) {
      const Columns last = {
          .first = all - kAlignedColumns, .count = kAlignedColumns, .ignored = kAlignedColumns - left_over};
      embedded = blocks_.Add(name, embedded, EmbedColumns(name, pixels, kernel, last));
    }
    return tower_.patch_bias ? blocks_.AddBias(name, embedded) : embedded;
  }

  absl::StatusOr<Value> AddLearnedPositions(Value hidden) {
    const std::string name = Module(names_.position_table);
    const int64_t side = tower_.settings.table_side;
    ASSIGN_OR_RETURN(const Value table,
                     blocks_.Parameter(name + ".weight", {side * side, tower_.width}, Role::kMatrix));
    const Value rows = PatchInput(ports::kTableRows, kTableCorners);
    const Value shares = PatchInput(ports::kTableWeights, kTableCorners, builder_.getF32Type());
    return blocks_.Add(name, hidden, blocks_.Emit<vlm::BlendRowsOp>(name, hidden.getType(), table, rows, shares));
  }

  absl::StatusOr<Value> Norm(const std::string& name, Value input) {
    return tower_.rms_norms ? blocks_.RmsNorm(name, input, vlm::ColumnsOf(input), tower_.norm_epsilon)
                            : blocks_.LayerNorm(name, input, tower_.norm_epsilon);
  }

  absl::StatusOr<Value> Mlp(const std::string& parent, const MlpNames& names, Value input, int64_t ffn_size,
                            vlm::UnaryKind activation, int64_t outputs) {
    const std::string up = Below(parent, names.up);
    ASSIGN_OR_RETURN(const Value wide, blocks_.Linear(up, input, ffn_size, /*bias=*/true));
    const Value active = blocks_.Emit<vlm::UnaryOp>(up, wide.getType(), activation, wide);
    return blocks_.Linear(Below(parent, names.down), active, outputs, /*bias=*/true);
  }

  absl::StatusOr<Value> Block(int64_t block, Value hidden) {
    const std::string name = absl::StrCat(Module(names_.blocks), ".", block);
    ASSIGN_OR_RETURN(Value normed, Norm(Below(name, names_.attention_norm), hidden));
    ASSIGN_OR_RETURN(const Value attended, Attention(name, normed, tower_.windowed[block]));
    hidden = blocks_.Add(name, hidden, attended);
    ASSIGN_OR_RETURN(normed, Norm(Below(name, names_.mlp_norm), hidden));
    ASSIGN_OR_RETURN(const Value mixed,
                     names_.mlp ? Mlp(name, *names_.mlp, normed, tower_.ffn_size, tower_.activation, tower_.width)
                                : blocks_.SwiGlu(name + ".mlp", normed, tower_.ffn_size, /*bias=*/true));
    return blocks_.Add(name, hidden, mixed);
  }

  absl::StatusOr<std::array<Value, 3>> Qkv(const std::string& block, Value input) {
    std::array<Value, 3> parts;
    if (names_.qkv.size() == parts.size()) {
      for (size_t part = 0; part < parts.size(); ++part) {
        ASSIGN_OR_RETURN(parts[part],
                         blocks_.Linear(Below(block, names_.qkv[part]), input, tower_.width, /*bias=*/true));
      }
      return parts;
    }
    const std::string name = Below(block, names_.qkv.front());
    ASSIGN_OR_RETURN(const Value all, blocks_.Linear(name, input, std::ssize(parts) * tower_.width, /*bias=*/true));
    for (size_t part = 0; part < parts.size(); ++part) {
      parts[part] = blocks_.Emit<vlm::SliceOp>(name, input.getType(), all, part * tower_.width);
    }
    return parts;
  }

  absl::StatusOr<Value> Attention(const std::string& block, Value input, bool windowed) {
    ASSIGN_OR_RETURN(const auto parts, Qkv(block, input));
    auto [queries, keys, values] = parts;
    if (rope_table_) {
      queries = blocks_.Emit<vlm::RopeOp>(block, input.getType(), queries, rope_table_);
      keys = blocks_.Emit<vlm::RopeOp>(block, input.getType(), keys, rope_table_);
    }
    const int64_t head_size = tower_.width / tower_.heads;
    Value cache = blocks_.Emit<vlm::KvScratchOp>(block, blocks_.Cache(1, tower_.heads, head_size), slots_);
    cache = blocks_.WriteCache(block, cache, keys, values, slots_, /*layer=*/0);
    const llvm::APFloat scale(static_cast<float>(1 / std::sqrt(head_size)));
    const int64_t side = windowed ? tower_.settings.window_tokens : 0;
    const Value attended = blocks_.Emit<vlm::SpanAttentionOp>(block, input.getType(), queries, cache,
                                                              windowed ? window_spans_ : image_spans_, scale,
                                                              side * side * tower_.token_patches());
    return blocks_.Linear(Below(block, names_.attention_output), attended, tower_.width, /*bias=*/true);
  }

  Value JoinPatches(const std::string& name, Value patches) {
    const mlir::Type type =
        TypeWithRows(ports::kNumVisualTokens, {kDynamic, tower_.width * tower_.token_patches()}, builder_.getF32Type());
    return blocks_.Emit<vlm::JoinRowsOp>(name, type, patches);
  }

  absl::StatusOr<Value> Project(const std::string& merger, Value joined) {
    const MlpNames& names = names_.merger_mlp;
    if (names.up.empty()) return blocks_.Linear(Below(merger, names.down), joined, tower_.output_size, /*bias=*/false);
    return Mlp(merger, names, joined, vlm::ColumnsOf(joined), vlm::UnaryKind::gelu, tower_.output_size);
  }

  const Tower& tower_;
  const TowerNames& names_;
  checkpoint::Checkpoint& checkpoint_;
  mlir::OpBuilder builder_;
  Blocks blocks_;
  Entry entry_;
  Value rope_table_;
  Value slots_;
  Value image_spans_;
  Value window_spans_;
};

}  // namespace

absl::Status AddTowerGraph(const Tower& tower, checkpoint::Checkpoint& checkpoint, checkpoint::WeightTable& weights,
                           mlir::ModuleOp module) {
  return TowerGraph(tower, checkpoint, weights, module).Build();
}

}  // namespace vlmc::models
