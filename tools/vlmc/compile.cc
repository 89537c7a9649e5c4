#include <chrono>
#include <filesystem>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "compiler/driver.h"
#include "compiler/hub/hub.h"
#include "compiler/models/import.h"
#include "runtime/cuda/cuda_device.h"
#include "support/file.h"
#include "support/json.h"
#include "support/log.h"
#include "support/status.h"
#include "tools/vlmc/commands.h"
#include "tools/vlmc/progress.h"

namespace vlmc {
namespace {

namespace fs = std::filesystem;

constexpr char kTargetField[] = "{target}";

bool IsLocal(const std::string& model) {
  std::error_code ignored;
  return fs::exists(model, ignored);
}

CompileOptions OptionsFor(const CompileCommand& command, const std::string& target) {
  CompileOptions options{.target = target, .dtype = command.dtype};
  if (command.emit == "mlir") options.emit = Emit::kMlir;
  if (command.emit == "cuda") options.emit = Emit::kCuda;
  if (command.emit == "ptx") options.emit = Emit::kPtx;
  return options;
}

fs::path OutputFor(const CompileCommand& command, const std::string& target) {
  return absl::StrReplaceAll(command.output, {{kTargetField, target}});
}

absl::StatusOr<std::vector<std::string>> ChooseTargets(const CompileCommand& command) {
  if (!command.targets.empty()) return command.targets;
  const std::optional<std::string> gpu = LocalGpuTarget();
  const std::string target = gpu.value_or("cpu");
  const char* reason = gpu ? "the local GPU" : "no NVIDIA GPU was found";
  if (const absl::Status status = CheckOptions(OptionsFor(command, target)); !status.ok()) {
    return Invalid("the default target is ", target, " (", reason, "): ", status.message(),
                   gpu ? "; pass --target cpu to compile for this machine's processor" : "");
  }
  Log("Compiling for ", target, " (", reason, "); --target chooses another");
  return std::vector{target};
}

// The hub id where there is one, else the folder's own name, so that a plan does not depend on where the folder is.
std::string NameOf(const std::string& model) {
  if (!IsLocal(model)) return model;
  const fs::path folder = (fs::absolute(model) / "").lexically_normal().parent_path();
  return HubIdOfSnapshot(folder).value_or(folder.filename());
}

ImportOptions ImportOptionsFor(const CompileCommand& command) {
  ImportOptions options{.name = NameOf(command.model), .max_model_len = command.max_model_len};
  options.max_sequences = command.max_num_seqs.value_or(options.max_sequences);
  options.max_batched_tokens = command.max_num_batched_tokens.value_or(options.max_batched_tokens);
  options.max_pixels = command.max_pixels;
  options.allow_long_context = command.allow_long_max_model_len;
  options.adapter = command.lora;
  if (command.quantization == "int4") options.quantization = {.bits = 4};
  if (command.quantization == "int8") options.quantization = {.bits = 8};
  if (command.quantization == "fp8") options.quantization = checkpoint::kFp8ByChannel;
  if (command.kv_cache_dtype != "auto") options.fp8_cache = command.kv_cache_dtype.starts_with("fp8");
  options.dummy_weights = command.load_format == "dummy";
  return options;
}

absl::StatusOr<fs::path> FindCheckpoint(const CompileCommand& command, ImportOptions options,
                                        mlir::MLIRContext& context) {
  if (IsLocal(command.model)) return command.model;
  if (!IsHubId(command.model)) {
    return Invalid(command.model, ": no such folder; name a checkpoint folder or a hub id (ORG/NAME)");
  }
  HubRequest request{.id = command.model, .weights = !options.dummy_weights, .progress = MakeProgressBars()};
  request.revision = command.revision.value_or(request.revision);
  options.dummy_weights = true;
  request.check = [&](const fs::path& folder) { return ImportCheckpoint(folder, options, context).status(); };
  return FetchCheckpoint(request);
}

}  // namespace

absl::Status CompileCommand::CheckUsage() const {
  if (output.empty()) return Invalid("-o: expected the name of a file to write");
  for (const std::string& target : targets) RETURN_IF_ERROR(CheckOptions(OptionsFor(*this, target)));
  if (std::set(targets.begin(), targets.end()).size() < targets.size()) return Invalid("--target names a target twice");
  if (targets.size() > 1 && !absl::StrContains(output, kTargetField)) {
    return Invalid("several targets need ", kTargetField, " in -o, as in -o 'out/", kTargetField, ".plan'");
  }
  if (const std::string activations = DtypeOf({.dtype = dtype});
      kv_cache_dtype != "auto" && !kv_cache_dtype.starts_with("fp8") && kv_cache_dtype != activations) {
    return Invalid("--kv-cache-dtype ", kv_cache_dtype, " needs --dtype ", kv_cache_dtype, "; with ", activations,
                   " activations, choose auto, fp8 or ", activations);
  }
  if (revision && IsLocal(model)) return Invalid("--revision is for a hub id, but ", model, " is a local path");
  return absl::OkStatus();
}

absl::Status CompileCommand::Run() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> chosen, ChooseTargets(*this));
  // An output that cannot be written is better found before a long download.
  for (const std::string& target : chosen) RETURN_IF_ERROR(AtomicFile::Create(OutputFor(*this, target)).status());

  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  const ImportOptions import_options = ImportOptionsFor(*this);
  ASSIGN_OR_RETURN(const fs::path folder, FindCheckpoint(*this, import_options, context));
  auto start = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(const ImportedModel imported, ImportCheckpoint(folder, import_options, context));

  Json outputs = Json::array();
  for (const std::string& target : chosen) {
    const fs::path path = OutputFor(*this, target);
    CompileOptions options = OptionsFor(*this, target);
    options.progress = MakeProgressBars();
    RETURN_IF_ERROR(Compile(imported, options, path));
    const auto end = std::chrono::steady_clock::now();
    const double seconds = std::chrono::duration<double>(end - std::exchange(start, end)).count();
    const uint64_t bytes = fs::file_size(path);
    outputs.push_back({{"target", target}, {"path", path.string()}, {"bytes", bytes}, {"seconds", seconds}});
    if (!json) absl::PrintF("Wrote %s (%s, %s) in %.1f s\n", path.string(), target, HumanBytes(bytes), seconds);
  }
  if (json) {
    const Json report = {{"model", import_options.name}, {"outputs", outputs}};
    absl::PrintF("%s\n", WriteJson(report));
  }
  return absl::OkStatus();
}

}  // namespace vlmc
