#include "codegen/cuda/functor.h"

#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "codegen/cuda/weight_layout.h"
#include "support/status.h"

namespace vlmc {
namespace {

// The two columns at which a value is wanted, as expressions.
struct Columns {
  std::string first = "c0";
  std::string second = "c1";
  bool adjacent = false;  // The first is even, and the second follows it.
  int64_t offset = 0;     // What slices have added.
};

// Whether no step of the job writes the value.
bool IsReadyEarly(mlir::Value value) {
  const auto argument = llvm::dyn_cast<mlir::BlockArgument>(value);
  if (!argument) return vlm::IsConstant(value);
  auto function = llvm::cast<mlir::func::FuncOp>(argument.getOwner()->getParentOp());
  return function.getArgAttr(argument.getArgNumber(), vlm::kInputAttr) != nullptr;
}

std::string AddressOf(const std::string& pointer, mlir::Value tensor, const std::string& row,
                      const std::string& column) {
  if (vlm::TensorTypeOf(tensor).getRank() == 1) return absl::StrCat(pointer, " + ", column);
  return absl::StrFormat("InRow<%d>(%s + %s, %s)", vlm::ColumnsOf(tensor), pointer, column, row);
}

// Writes the four functions of one segment, by evaluating its results on demand.
class SegmentWriter {
 public:
  SegmentWriter(mlir::Region& region, const Segment& segment, KernelBuilder& kernel)
      : region_(region), segment_(segment), kernel_(kernel) {}

  absl::Status Write() {
    const Columns own = {.adjacent = segment_.rope_half == 0 && !segment_.one_column() && segment_.width % 2 == 0};
    for (mlir::OpOperand* result : segment_.results) Deliver(*result, own);
    finish = std::exchange(body_, "");
    values_.clear();
    const std::string input = segment_.norm != nullptr ? Evaluate(segment_.norm->getOperand(0), norm_columns_) : "{}";
    norm_input = absl::StrCat(body_, "return ", input, ";\n");
    return status_;
  }

  std::string DeclareColumns() const {
    const std::string index = absl::StrCat("const int index = pair - ", segment_.begin);
    if (segment_.one_column()) return index + ", c0 = index, c1 = index;\n";
    if (segment_.rope_half != 0) {
      return absl::StrFormat("%1$s, c0 = index + index / %2$d * %2$d, c1 = c0 + %2$d;\n", index, segment_.rope_half);
    }
    if (segment_.width % 2 == 0) return index + ", c0 = 2 * index, c1 = c0 + 1;\n";
    return absl::StrCat(index, ", c0 = 2 * index, c1 = min(c0 + 1, ", segment_.width - 1, ");\n");
  }

  // How many members of each type the segment needs in `Fetched`, which the segments share.
  std::map<std::string, int> members;
  int row_registers = 0;
  std::string fetch_early;
  std::string fetch;
  std::string norm_input;
  std::string finish;

  static std::string MemberName(const std::string& type, int index) {
    return absl::StrCat(absl::StrReplaceAll(type, {{"<", "_"}, {">", ""}}), "_", index);
  }

 private:
  std::string Fetch(const std::string& type, const std::string& expression, bool early) {
    std::string& member = fetched_[expression];
    if (member.empty()) {
      member = "fetched." + MemberName(type, members[type]++);
      early &= llvm::none_of(late_, [&](const std::string& other) { return absl::StrContains(expression, other); });
      if (!early) late_.push_back(member);
      absl::StrAppend(early ? &fetch_early : &fetch, member, " = ", expression, ";\n");
      if (absl::StrContains(expression, "row") || absl::StrContains(expression, "fetched.")) {
        row_registers += type == "Adjacent<float>" || type.starts_with("Loose") ? 2 : 1;
      }
    }
    return member;
  }

  // `address` maps a column to a pointer.
  template <typename Address>
  std::string FetchPair(mlir::Value tensor, const Columns& at, bool early, Address address) {
    const std::string type = DeviceType(vlm::ElementTypeOf(tensor));
    if (at.adjacent && vlm::ColumnsOf(tensor) % 2 == 0) {
      return Fetch("Adjacent<" + type + ">", "LoadAdjacent(" + address(at.first) + ")", early) + ".Floats()";
    }
    const std::string both = absl::StrFormat("{*(%s), *(%s)}", address(at.first), address(at.second));
    return Fetch("Loose<" + type + ">", both, early) + ".Floats()";
  }

  std::string Load(mlir::Value tensor, const std::string& row, const Columns& at, bool early) {
    const std::string pointer = kernel_.Read(tensor);
    return FetchPair(tensor, at, early,
                     [&](const std::string& column) { return AddressOf(pointer, tensor, row, column); });
  }

  std::string Index(mlir::Value indices, const std::string& at) {
    auto feed = indices.getDefiningOp<vlm::FeedTokensOp>();
    const mlir::Value stored = feed ? feed.getIds() : indices;
    std::string index = absl::StrCat(kernel_.Read(stored), "[", at, "]");
    if (feed) {
      index = absl::StrFormat("op::feed_tokens(%s, %s, %d)", index, kernel_.Read(feed.getSamples()),
                              vlm::ColumnsOf(feed.getSamples()));
    }
    return Fetch("int", index, IsReadyEarly(stored));
  }

  std::string Gather(vlm::GatherOp op, const Columns& at) {
    const std::string row = Index(op.getIndices(), "row");
    const mlir::Value source = op.getSource();
    if (!vlm::IsConstant(source)) return Load(source, row, at, false);
    // In a matmul's layout, so that a tied output head is stored once.
    absl::StatusOr<GpuWeights> table = LayOutTable(source, kernel_.steps());
    status_.Update(table.status());
    if (!table.ok()) return "";
    const std::string units = kernel_.Pointer(kernel_.steps().Weight(table->packed), "const " + table->unit_type);
    return FetchPair(source, at, false, [&](const std::string& column) {
      return absl::StrFormat("%s::InTable<%d>(%s, %s, %s)", table->unit_type, vlm::ColumnsOf(source), units, row,
                             column);
    });
  }

  std::string RopeTable(vlm::RopeTableOp op, const Columns& at) {
    const auto turn = [&](const std::string& column) {
      const std::string angle = absl::StrCat("(", column, ") / 2");
      const std::string axis = Index(op.getAxes(), angle);
      const std::string frequency =
          Fetch("float", absl::StrCat(kernel_.Read(op.getFrequencies()), "[", angle, "]"), true);
      return absl::StrFormat("op::rope_table(%s, %s, %s)", Index(op.getPositions(), "row * 3 + " + axis), frequency,
                             FloatLiteral(op.getScale().convertToFloat()));
    };
    if (!at.adjacent) status_.Update(Invalid("a rope table must be alone in its fusion"));
    return turn(at.first);
  }

  template <typename NormOp>
  std::string Norm(NormOp op, const Columns& at) {
    // Any columns do for the sums, as long as the pairs of a group cover it once.
    norm_columns_ = at;
    const int64_t size = vlm::ColumnsOf(op.getGain());
    const auto wrap = [&](const std::string& column) {
      return size == segment_.width ? column : absl::StrCat("(", column, ") % ", size);
    };
    const std::string input = Evaluate(op.getInput(), at);
    return absl::StrFormat(
        "op::norm(%s, %s, norm, %s, %s)", input, Evaluate(op.getGain(), {wrap(at.first), wrap(at.second), at.adjacent}),
        FloatLiteral(1.0F / static_cast<float>(size)), FloatLiteral(op.getEpsilon().convertToFloat()));
  }

  std::string Overlay(vlm::OverlayOp op, const Columns& at) {
    const std::string input = Evaluate(op.getInput(), at);
    const std::string row = Index(op.getIndices(), "row");
    // Row 0 stands in for a missing one, so that the load has no branch.
    const std::string source = Load(op.getSource(), "max(" + row + ", 0)", at, false);
    if (op.getKind() == vlm::OverlayKind::replace) return absl::StrFormat("%s < 0 ? %s : %s", row, input, source);
    return absl::StrFormat("%1$s < 0 ? %2$s : op::add_scaled(%2$s, %3$s, 1)", row, input, source);
  }

  std::string Blend(vlm::BlendRowsOp op, const Columns& at) {
    const int64_t terms = vlm::ColumnsOf(op.getIndices());
    std::string sum = "{}";
    for (int64_t term = 0; term < terms; ++term) {
      const std::string place = absl::StrCat("row * ", terms, " + ", term);
      const std::string weight = Fetch("float", absl::StrCat(kernel_.Read(op.getWeights()), "[", place, "]"), false);
      sum = absl::StrFormat("op::add_scaled(%s, %s, %s)", sum,
                            Load(op.getTable(), Index(op.getIndices(), place), at, false), weight);
    }
    return sum;
  }

  // The op's result before it is rounded.
  std::string Unrounded(vlm::QuantizeOp op, const Columns& at) {
    const int64_t count = vlm::ColumnsOf(op.getScales());
    const auto scale_of = [&](const std::string& column) {
      std::string index = count == 1 ? "0" : absl::StrCat("(", column, ") / ", vlm::ColumnsOf(op) / count);
      if (op.getExperts()) index = Index(op.getExperts(), "row");
      return Fetch("float", absl::StrCat(kernel_.Read(op.getScales()), "[", index, "]"), true);
    };
    const std::string input = Evaluate(op.getInput(), at);
    const std::string first = scale_of(at.first);
    return absl::StrFormat("op::quantize(%s, {%s, %s})", input, first, scale_of(at.second));
  }

  std::string Permute(vlm::PermuteColumnsOp op, const Columns& at) {
    const std::string start =
        op.getExperts() ? absl::StrCat(Index(op.getExperts(), "row"), " * ", vlm::ColumnsOf(op), " + ") : "";
    return Evaluate(op.getInput(), {Index(op.getOrder(), start + at.first), Index(op.getOrder(), start + at.second)});
  }

  std::string Compute(mlir::Operation* op, const Columns& at) {
    if (auto quantize = llvm::dyn_cast<vlm::QuantizeOp>(op)) return "op::cast<fp8>(" + Unrounded(quantize, at) + ")";
    if (auto cast = llvm::dyn_cast<vlm::CastOp>(op)) {
      return absl::StrFormat("op::cast<%s>(%s)", DeviceType(vlm::ElementTypeOf(cast)), Evaluate(cast.getInput(), at));
    }
    if (auto unary = llvm::dyn_cast<vlm::UnaryOp>(op)) {
      return absl::StrFormat("{op::%1$s(%2$s.x), op::%1$s(%2$s.y)}", vlm::stringifyEnum(unary.getKind()).str(),
                             Evaluate(unary.getInput(), at));
    }
    if (auto binary = llvm::dyn_cast<vlm::BinaryOp>(op)) {
      const std::string lhs = Evaluate(binary.getLhs(), at);
      return absl::StrFormat("{op::%1$s(%2$s.x, %3$s.x), op::%1$s(%2$s.y, %3$s.y)}",
                             vlm::stringifyEnum(binary.getKind()).str(), lhs, Evaluate(binary.getRhs(), at));
    }
    if (auto slice = llvm::dyn_cast<vlm::SliceOp>(op)) {
      const auto offset = static_cast<int64_t>(slice.getOffset());
      return Evaluate(slice.getInput(), {absl::StrCat(at.first, " + ", offset), absl::StrCat(at.second, " + ", offset),
                                         at.adjacent && offset % 2 == 0, at.offset + offset});
    }
    if (auto permute = llvm::dyn_cast<vlm::PermuteColumnsOp>(op)) return Permute(permute, at);
    if (auto norm = llvm::dyn_cast<vlm::RmsNormOp>(op)) return Norm(norm, at);
    if (auto norm = llvm::dyn_cast<vlm::LayerNormOp>(op)) return Norm(norm, at);
    if (auto overlay = llvm::dyn_cast<vlm::OverlayOp>(op)) return Overlay(overlay, at);
    if (auto blend = llvm::dyn_cast<vlm::BlendRowsOp>(op)) return Blend(blend, at);
    if (auto rope = llvm::dyn_cast<vlm::RopeOp>(op)) {
      const std::string angle = absl::StrCat("index % ", segment_.rope_half, " * 2");
      const std::string input = Evaluate(rope.getInput(), at);
      return absl::StrFormat("op::rope(%s, %s)", input, Evaluate(rope.getTable(), {angle, angle + " + 1", true}));
    }
    if (auto gather = llvm::dyn_cast<vlm::GatherOp>(op)) return Gather(gather, at);
    if (auto table = llvm::dyn_cast<vlm::RopeTableOp>(op)) return RopeTable(table, at);
    status_.Update(Invalid(op->getName().getStringRef().str(), " cannot be part of a prologue or an epilogue"));
    return "";
  }

  // Returns the name of a float2 that holds the value at those columns.
  std::string Evaluate(mlir::Value value, const Columns& at) {
    const std::pair<void*, std::string> key(value.getAsOpaquePointer(), at.first);
    if (const auto known = values_.find(key); known != values_.end()) return known->second;
    std::string expression = "sums";
    if (value.getParentRegion() != &region_) {
      expression = Load(value, "row", at, IsReadyEarly(value));
    } else if (mlir::Operation* op = value.getDefiningOp()) {
      expression = Compute(op, at);
    } else if (segment_.one_column()) {
      expression = at.offset == segment_.anchor_offsets.front() ? "{sums.x, sums.x}" : "{sums.y, sums.y}";
    }
    const std::string name = absl::StrCat("v", values_.size());
    absl::StrAppend(&body_, "const float2 ", name, " = ", expression, ";\n");
    return values_[key] = name;
  }

  template <typename Address>
  void Store(const std::string& value, const Columns& at, Address address) {
    if (at.adjacent) return absl::StrAppend(&body_, "StoreAdjacent(keep, ", address(at.first), ", ", value, ");\n");
    absl::StrAppend(&body_, "Store(keep, ", address(at.first), ", ", value, ".x);\n");
    if (!segment_.one_column()) absl::StrAppend(&body_, "Store(keep, ", address(at.second), ", ", value, ".y);\n");
  }

  // Leaves out a last rounding, which a store does by itself.
  std::string EvaluateToStore(mlir::Value value, const Columns& at) {
    if (value.getParentRegion() != &region_) return Evaluate(value, at);
    if (auto quantize = value.getDefiningOp<vlm::QuantizeOp>()) return Unrounded(quantize, at);
    auto cast = value.getDefiningOp<vlm::CastOp>();
    return Evaluate(cast ? cast.getInput() : value, at);
  }

  void Deliver(mlir::OpOperand& use, const Columns& at) {
    auto fusion = llvm::cast<vlm::FusionOp>(region_.getParentOp());
    const bool returns = &region_ == &fusion.getPrologue();
    const std::string value = returns ? Evaluate(use.get(), at) : EvaluateToStore(use.get(), at);
    if (returns) return absl::StrAppend(&body_, "return ", value, ";\n");
    if (auto write = llvm::dyn_cast<vlm::KvWriteOp>(use.getOwner())) {
      const vlm::KvCacheType cache = write.getCache().getType();
      const std::string layer =
          kernel_.Pointer(kernel_.steps().KvLayer(write.getCache(), static_cast<int64_t>(write.getLayer())),
                          DeviceType(cache.getElementType()));
      const std::string slot = Index(write.getSlots(), "row");
      return Store(value, at, [&](const std::string& column) {
        return absl::StrFormat("%s::At(%s, %s, %d, %s)", DeviceType(cache), layer, slot,
                               static_cast<int>(write.getPlane()), column);
      });
    }
    const mlir::Value result = fusion.getResult(use.getOperandNumber());
    const std::string pointer = kernel_.Write(result);
    Store(value, at, [&](const std::string& column) { return AddressOf(pointer, result, "row", column); });
  }

  mlir::Region& region_;
  const Segment& segment_;
  KernelBuilder& kernel_;
  std::map<std::string, std::string> fetched_;
  std::vector<std::string> late_;  // The members that are not fetched early.
  std::map<std::pair<void*, std::string>, std::string> values_;
  std::string body_;
  Columns norm_columns_;
  absl::Status status_;
};

// A member template with one branch for each segment.
std::string Function(std::string_view signature, const std::vector<SegmentWriter>& segments,
                     std::string SegmentWriter::* body) {
  std::string text = absl::StrCat("  template <int kSegment>\n  static ", signature, " {\n");
  for (size_t index = 0; index < segments.size(); ++index) {
    const std::string& statements = segments[index].*body;
    if (statements.empty()) continue;
    const std::string lines =
        absl::StrReplaceAll("\n" + segments[index].DeclareColumns() + statements, {{"\n", "\n      "}});
    absl::StrAppend(&text, "    if constexpr (kSegment == ", index, ") {", lines.substr(0, lines.size() - 2), "}\n");
  }
  return text + "  }\n";
}

}  // namespace

absl::Status DefineFunctor(std::string_view name, mlir::Region& region, const ColumnPairs& pairs,
                           KernelBuilder& kernel) {
  std::vector<SegmentWriter> segments;
  std::map<std::string, int> members;
  int row_registers = 0;
  std::string begins;
  std::string ends;
  for (const Segment& segment : pairs.segments) {
    absl::StrAppend(&begins, "segment == ", segments.size(), " ? ", segment.begin, " : ");
    absl::StrAppend(&ends, "segment == ", segments.size(), " ? ", segment.end(), " : ");
    RETURN_IF_ERROR(segments.emplace_back(region, segment, kernel).Write());
    for (const auto& [type, count] : segments.back().members) members[type] = std::max(members[type], count);
    row_registers = std::max(row_registers, segments.back().row_registers);
  }
  const char* norm = pairs.centres ? "kLayer" : "kRms";
  std::string text = absl::StrFormat(
      "struct %s {\n"
      "  static constexpr int kSegments = %d;\n"
      "  static constexpr Norm kNorm = Norm::%s;\n"
      "  static constexpr int kNormSize = %d;\n"
      "  static constexpr int kRowRegisters = %d;\n"
      "  static constexpr int Begin(int segment) { return %s0; }\n"
      "  static constexpr int End(int segment) { return %s0; }\n"
      "  struct Fetched {\n",
      name, segments.size(), pairs.norm_size == 0 ? "kNone" : norm, pairs.norm_size, row_registers, begins, ends);
  for (const auto& [type, count] : members) {
    for (int index = 0; index < count; ++index) {
      absl::StrAppend(&text, "    ", type, " ", SegmentWriter::MemberName(type, index), ";\n");
    }
  }
  const bool returns = &region == &llvm::cast<vlm::FusionOp>(region.getParentOp()).getPrologue();
  absl::StrAppend(
      &text, "  };\n",
      Function("void FetchEarly(const Args& args, int row, int pair, Fetched& fetched)", segments,
               &SegmentWriter::fetch_early),
      Function("void Fetch(const Args& args, int row, int pair, Fetched& fetched)", segments, &SegmentWriter::fetch),
      pairs.norm_size == 0
          ? ""
          : Function("float2 NormInput(const Fetched& fetched, int pair)", segments, &SegmentWriter::norm_input),
      Function(absl::StrCat(returns ? "float2" : "void",
                            " Finish(const Args& args, int row, int pair, const Fetched& fetched, float2 sums, "
                            "NormSums norm, bool keep)"),
               segments, &SegmentWriter::finish),
      "};\n\n");
  kernel.Define(name, text);
  return absl::OkStatus();
}

}  // namespace vlmc
