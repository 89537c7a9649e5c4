#include "codegen/entries.h"

#include <algorithm>

#include "absl/log/check.h"
#include "dialects/plan.h"
#include "dialects/vlm.h"
#include "plan/ports.h"

namespace vlmc {
namespace {

template <typename Table>
uint32_t IndexOf(const std::vector<std::unique_ptr<Table>>& tables, llvm::StringRef name) {
  return std::ranges::find_if(tables, [&](const auto& table) { return table->name == name; }) - tables.begin();
}

fb::Buffer Describe(plan::BufferOp buffer, fb::ProgramT& program) {
  static_assert(static_cast<int>(plan::Space::output) == static_cast<int>(fb::Space::Output));
  uint32_t port = 0;
  if (buffer.getSpace() == plan::Space::input || buffer.getSpace() == plan::Space::output) {
    port = IndexOf(program.ports, buffer.getLabel());
    if (port == program.ports.size()) {
      program.ports.emplace_back(std::make_unique<fb::PortT>())->name = buffer.getLabel();
    }
    program.ports[port]->bytes = std::max(program.ports[port]->bytes, buffer.getBytes());
  }
  return {static_cast<fb::Space>(buffer.getSpace()), port, buffer.getOffset(), buffer.getBytes()};
}

fb::LaunchT Describe(plan::LaunchOp op, const fb::ProgramT& program) {
  fb::LaunchT launch;
  launch.kernel = IndexOf(program.kernels, op.getKernel());
  launch.blocks = op.getBlocks();
  launch.cluster = op.getCluster();
  launch.threads = op.getThreads();
  launch.shared_bytes = op.getSharedBytes();
  launch.programmatic = true;
  if (const auto tiled = op.getTiled()) {
    fb::TensorMapT& map = *launch.tensor_maps.emplace_back(std::make_unique<fb::TensorMapT>());
    map.element_bytes = (*tiled)[4];
    map.sizes = {static_cast<uint64_t>((*tiled)[1]), static_cast<uint64_t>((*tiled)[0])};
    map.box = {static_cast<uint32_t>((*tiled)[3]), static_cast<uint32_t>((*tiled)[2])};
  }
  return launch;
}

fb::HostT Describe(plan::HostOp op) {
  const auto& kinds = fb::EnumValuesHostKind();
  const auto* kind =
      std::ranges::find_if(kinds, [&](fb::HostKind each) { return op.getKind() == fb::EnumNameHostKind(each); });
  CHECK(kind != std::end(kinds)) << op.getKind().str();
  fb::HostT host;
  host.kind = *kind;
  host.integers = op.getIntegers().vec();
  host.reals = op.getReals().vec();
  return host;
}

float FlopsOf(mlir::Operation& step, llvm::StringRef name) {
  const auto flops = step.getAttrOfType<mlir::IntegerAttr>(name);
  return flops ? static_cast<float>(flops.getInt()) : 0;
}

}  // namespace

void AddEntries(mlir::ModuleOp module, fb::ProgramT& program) {
  for (mlir::func::FuncOp function : module.getOps<mlir::func::FuncOp>()) {
    fb::EntryT& entry = *program.entries.emplace_back(std::make_unique<fb::EntryT>());
    entry.name = function->getAttrOfType<mlir::StringAttr>(vlm::kEntryAttr).str();
    entry.pauses = entry.name == ports::kVision;
    entry.arena_bytes = function->getAttrOfType<mlir::IntegerAttr>(plan::kArenaBytesAttr).getInt();
    for (const mlir::NamedAttribute bound : function->getAttrOfType<mlir::DictionaryAttr>(vlm::kLimitsAttr)) {
      fb::LimitT& limit = *entry.limits.emplace_back(std::make_unique<fb::LimitT>());
      limit.name = bound.getName().str();
      limit.most = llvm::cast<mlir::IntegerAttr>(bound.getValue()).getInt();
    }
    for (mlir::Operation& op : function.front()) {
      if (!llvm::isa<plan::LaunchOp, plan::HostOp>(op)) continue;
      fb::StepT& step = *entry.steps.emplace_back(std::make_unique<fb::StepT>());
      if (auto launch = llvm::dyn_cast<plan::LaunchOp>(op)) {
        step.label = launch.getLabel();
        step.work.Set(Describe(launch, program));
      } else {
        step.label = llvm::cast<plan::HostOp>(op).getLabel();
        step.work.Set(Describe(llvm::cast<plan::HostOp>(op)));
      }
      step.flops = FlopsOf(op, plan::kFlopsAttr);
      step.pair_flops = FlopsOf(op, plan::kPairFlopsAttr);
      for (const mlir::Value buffer : op.getOperands()) {
        step.arguments.push_back(Describe(buffer.getDefiningOp<plan::BufferOp>(), program));
      }
    }
  }
}

}  // namespace vlmc
