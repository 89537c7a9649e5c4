#include "compiler/driver.h"

#include <mutex>

#include "codegen/cpu/cpu_backend.h"
#include "codegen/cuda/cuda_backend.h"
#include "codegen/cuda/nvrtc.h"
#include "codegen/entries.h"
#include "codegen/plan_writer.h"
#include "mlir/IR/Diagnostics.h"
#include "passes/pipeline.h"
#include "support/file.h"
#include "support/parallel.h"
#include "support/status.h"

namespace vlmc {
namespace {

absl::Status RunPasses(mlir::ModuleOp module, llvm::function_ref<void(mlir::PassManager&)> add) {
  std::string message;
  const mlir::ScopedDiagnosticHandler handler(module.getContext(), [&](mlir::Diagnostic& diagnostic) {
    if (message.empty()) message = absl::StrCat(vlm::NameOf(diagnostic.getLocation()), ": ", diagnostic.str());
  });
  mlir::PassManager manager(module.getContext());
  add(manager);
  return mlir::succeeded(manager.run(module)) ? absl::OkStatus() : Invalid(message);
}

std::string Print(mlir::ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream(text) << module << "\n";
  return text;
}

void DescribePages(mlir::ModuleOp module, fb::ProgramT& program) {
  for (mlir::func::FuncOp function : module.getOps<mlir::func::FuncOp>()) {
    for (const mlir::Type type : function.getArgumentTypes()) {
      if (const auto cache = llvm::dyn_cast<vlm::KvCacheType>(type)) {
        program.page_tokens = cache.getPageTokens();
        program.page_bytes = PageBytes(cache);
        program.kv_cache_dtype = NameOf(ElementOf(cache.getElementType()));
      }
    }
  }
}

void Report(const CompileOptions& options, std::string_view stage, int64_t done, int64_t total) {
  if (options.progress) options.progress(stage, done, total);
}

absl::Status CompileKernels(const KernelSources& sources, const CompileOptions& options, fb::ProgramT& program) {
  for (const auto& [name, source] : sources) program.kernels.emplace_back(std::make_unique<fb::KernelT>())->name = name;
  const KernelForm form = options.emit == Emit::kPtx ? KernelForm::kPtx : KernelForm::kCubin;
  std::mutex mutex;
  int64_t done = 0;
  return ParallelFor(sources.size(), AvailableProcessors(), [&](size_t index, int) -> absl::Status {
    fb::KernelT& kernel = *program.kernels[index];
    ASSIGN_OR_RETURN(const std::string code, CompileKernel(kernel.name, sources.at(kernel.name), form));
    if (form == KernelForm::kPtx) {
      kernel.ptx = code;
    } else {
      kernel.cubin.assign(code.begin(), code.end());
    }
    const std::scoped_lock lock(mutex);
    Report(options, "kernels", ++done, std::ssize(sources));
    return absl::OkStatus();
  });
}

}  // namespace

// Even for an f16 checkpoint: some layers of real models overflow f16.
std::string DtypeOf(const CompileOptions& options) { return options.dtype == "auto" ? "bf16" : options.dtype; }

absl::Status CheckOptions(const CompileOptions& options) {
  const bool cpu = options.target == "cpu";
  if (!cpu && options.target != "sm_90") {
    return Invalid("--target ", options.target, " is not supported; the targets are sm_90 and cpu");
  }
  if (options.dtype != "auto" && options.dtype != "bf16" && options.dtype != "f16" && options.dtype != "f32") {
    return Invalid("--dtype ", options.dtype, " is unknown; choose auto, bf16, f16 or f32");
  }
  if (!cpu && options.dtype == "f32") {
    return Invalid("--dtype f32 is for --target cpu; ", options.target, " takes auto, bf16 or f16");
  }
  if (cpu && (options.emit == Emit::kCuda || options.emit == Emit::kPtx)) {
    return Invalid("--target cpu has no CUDA or PTX to emit; use --target sm_90, or --emit mlir");
  }
  return absl::OkStatus();
}

absl::Status Compile(const ImportedModel& model, const CompileOptions& options, const std::filesystem::path& output) {
  RETURN_IF_ERROR(CheckOptions(options));
  const bool cpu = options.target == "cpu";
  fb::ProgramT program;
  program.target = options.target;
  program.dtype = DtypeOf(options);
  program.dummy_weights = model.dummy_weights;
  if (model.text) program.text = std::make_unique<fb::TextModelT>(*model.text);

  mlir::OwningOpRef<mlir::ModuleOp> module(model.module.get().clone());
  PipelineOptions pipeline = cpu ? PipelineOptions{.inline_fusions = true} : CudaPipeline();
  pipeline.dtype = program.dtype;
  RETURN_IF_ERROR(RunPasses(*module, [&](mlir::PassManager& manager) { AddTensorPasses(manager, pipeline); }));
  if (options.emit == Emit::kMlir) return WriteFile(output, Print(*module));
  DescribePages(*module, program);

  KernelSources sources;
  WeightTable weights;
  const Element dtype = program.dtype == "f32"   ? Element::kF32
                        : program.dtype == "f16" ? Element::kF16
                                                 : Element::kBf16;
  const std::unique_ptr<Backend> backend = cpu ? MakeCpuBackend(dtype) : MakeCudaBackend(sources);
  RETURN_IF_ERROR(LowerToPlan(*module, *backend, *model.weights, weights));
  RETURN_IF_ERROR(RunPasses(*module, [](mlir::PassManager& manager) { AddPlanPasses(manager); }));

  std::string text;
  if (options.emit == Emit::kCuda) {
    for (const auto& [name, source] : sources) absl::StrAppend(&text, "// ==== ", name, "\n", source, "\n");
    return WriteFile(output, text);
  }
  RETURN_IF_ERROR(CompileKernels(sources, options, program));
  if (options.emit == Emit::kPtx) {
    for (const auto& kernel : program.kernels)
      absl::StrAppend(&text, "// ==== ", kernel->name, "\n", kernel->ptx, "\n");
    return WriteFile(output, text);
  }
  AddEntries(*module, program);
  const auto progress = [&](int64_t done, int64_t total) { Report(options, "weights", done, total); };
  return WritePlan(std::move(program), weights, cpu ? 0 : kMinCudaVersion, progress, output);
}

}  // namespace vlmc
