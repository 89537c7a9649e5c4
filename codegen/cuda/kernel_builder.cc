#include "codegen/cuda/kernel_builder.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "plan/header.h"
#include "support/status.h"

namespace vlmc {
namespace {

// "rms_norm cast | dequantize matmul | slice add rope kv_write": each op once, region by region.
std::string LabelOf(mlir::Operation* origin) {
  std::vector<std::string> parts;
  for (mlir::Region& region : origin->getRegions()) {
    std::vector<std::string> names;
    region.walk([&](mlir::Operation* op) {
      std::string name = op->getName().stripDialect().str();
      if (auto unary = llvm::dyn_cast<vlm::UnaryOp>(op)) name = vlm::stringifyEnum(unary.getKind());
      if (auto binary = llvm::dyn_cast<vlm::BinaryOp>(op)) name = vlm::stringifyEnum(binary.getKind());
      if (!llvm::isa<vlm::YieldOp>(op) && !llvm::is_contained(names, name)) names.push_back(name);
    });
    if (!names.empty()) parts.push_back(absl::StrJoin(names, " "));
  }
  return parts.empty() ? origin->getName().stripDialect().str() : absl::StrJoin(parts, " | ");
}

}  // namespace

std::string DeviceType(mlir::Type element) {
  if (element.isF32()) return "float";
  if (element.isInteger(8)) return "u8";
  return element.isInteger() ? "int" : std::string(NameOf(ElementOf(element)));
}

std::string DeviceType(vlm::KvCacheType cache) {
  return absl::StrFormat("KvCache<%s, %d, %d, %d>", DeviceType(cache.getElementType()), cache.getHeads(),
                         cache.getHeadSize(), PageBytes(cache) / BytesOf(ElementOf(cache.getElementType())));
}

std::string FloatLiteral(float value) { return absl::StrFormat("%.9eF", value); }

std::string KernelCall(std::string_view function, const std::vector<std::string>& operands) {
  return absl::StrCat(function, "(args, ", absl::StrJoin(operands, ", "), ")");
}

std::string KernelBuilder::Pointer(mlir::Value buffer, std::string_view pointee) {
  const auto same = [&](const Argument& argument) { return argument.buffer == buffer && argument.pointee == pointee; };
  const auto index = std::ranges::find_if(arguments_, same) - arguments_.begin();
  if (index == std::ssize(arguments_)) arguments_.push_back({buffer, std::string(pointee)});
  return absl::StrCat("args.p", index);
}

std::string KernelBuilder::Read(mlir::Value tensor) {
  // Never `__restrict__`, which would let the compiler move loads ahead of the wait for earlier steps.
  return Pointer(steps_.BufferOf(tensor), "const " + DeviceType(vlm::ElementTypeOf(tensor)));
}

std::string KernelBuilder::Write(mlir::Value tensor) {
  return Pointer(steps_.BufferOf(tensor), DeviceType(vlm::ElementTypeOf(tensor)));
}

std::string KernelBuilder::RowCount(mlir::Value tensor) {
  const int64_t times = vlm::RowsOf(tensor).getTimes();
  return absl::StrCat("*", Pointer(steps_.RowCountOf(tensor), "const int"),
                      times == 1 ? "" : absl::StrCat(" * ", times));
}

std::string KernelBuilder::Tiled(mlir::Value buffer, int64_t rows, int64_t columns, Element element, int64_t box_rows) {
  tiled_buffer_ = buffer;
  tiled_ = steps_.builder().getDenseI64ArrayAttr({rows, columns, box_rows, 128 / BytesOf(element), BytesOf(element)});
  return "tiled";
}

void KernelBuilder::Define(std::string_view name, std::string_view code) {
  definitions_.append(code);
  Alias(name, absl::StrCat("::", name));
}

void KernelBuilder::Alias(std::string_view name, std::string_view type) {
  absl::StrAppend(&config_, "  using ", name, " = ", type, ";\n");
}

void KernelBuilder::Set(std::string_view name, int64_t value) { Set(name, absl::StrCat(value)); }

void KernelBuilder::Set(std::string_view name, std::string_view expression) {
  absl::StrAppend(&config_, "  static constexpr auto ", name, " = ", expression, ";\n");
}

absl::Status KernelBuilder::Launch(std::string_view call, const Geometry& geometry, mlir::Operation* origin) {
  if (geometry.shared_bytes > kMaxSharedBytes) {
    return Invalid("its kernel needs ", geometry.shared_bytes, " bytes of shared memory, and there are ",
                   kMaxSharedBytes);
  }
  const auto index_bits = origin->getParentOp()->getAttrOfType<mlir::IntegerAttr>(vlm::kIndexBitsAttr);
  Alias("Index", index_bits.getInt() == 32 ? "int" : "i64");
  Set("kThreads", geometry.threads);
  Set("kSharedBytes", geometry.shared_bytes);
  llvm::SmallVector<mlir::Value> buffers;
  std::vector<std::string> parameters;
  if (tiled_) {
    buffers.push_back(tiled_buffer_);
    parameters.emplace_back("const __grid_constant__ TensorMap tiled");
  }
  std::string members;
  std::vector<std::string> names;
  for (const Argument& argument : arguments_) {
    buffers.push_back(argument.buffer);
    names.push_back(absl::StrCat("p", names.size()));
    parameters.push_back(absl::StrCat(argument.pointee, "* ", names.back()));
    absl::StrAppend(&members, "  ", parameters.back(), ";\n");
  }
  const std::string before_name = absl::StrFormat(
      "#include \"codegen/cuda/kernels/%s.cuh\"\nusing namespace vlmc;\n\nstruct Args {\n%s};\n\n%s"
      "struct Config {\n%s};\n\nextern \"C\" __global__ __launch_bounds__(%d, %d) void ",
      header_, members, definitions_, config_, geometry.threads, geometry.blocks_per_sm);
  const std::string after_name = absl::StrFormat("(\n    %s) {\n  const Args args = {%s};\n  %s;\n}\n",
                                                 absl::StrJoin(parameters, ", "), absl::StrJoin(names, ", "), call);
  const std::string name = absl::StrFormat("%s_%016x", header_, Checksum(AsBytes(before_name + after_name)));
  kernels_.try_emplace(name, before_name + name + after_name);
  plan::LaunchOp::create(steps_.builder(), origin->getLoc(), name, LabelOf(origin), buffers, geometry.blocks,
                         geometry.cluster, geometry.threads, geometry.shared_bytes, tiled_);
  return absl::OkStatus();
}

}  // namespace vlmc
