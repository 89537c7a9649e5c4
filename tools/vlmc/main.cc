#include <exception>
#include <limits>

#include "CLI/CLI.hpp"
#include "plan/limits.h"
#include "tools/exit_code.h"
#include "tools/vlmc/commands.h"

namespace vlmc {
namespace {

constexpr char kProgram[] = "vlmc";

CLI::Validator AtLeast(int least) { return CLI::Range(least, std::numeric_limits<int>::max()).description(""); }

CLI::App* AddCompile(CLI::App& app, CompileCommand& command) {
  CLI::App* flags = app.add_subcommand("compile", "Compile a checkpoint to a plan");
  flags->add_option("MODEL", command.model, "A checkpoint folder or a hub id (ORG/NAME)")->required();
  flags->add_option("-o,--output", command.output, "The file to write; {target} stands for the target")->required();
  flags->add_option("--target", command.targets, "sm_90, cpu, or both with a comma (default: the local GPU, else cpu)")
      ->delimiter(',')
      ->allow_extra_args(false);
  flags->add_option("--dtype", command.dtype, "The type of activations")
      ->check(CLI::IsMember({"auto", "bf16", "f16", "f32"}));
  flags
      ->add_option("--kv-cache-dtype", command.kv_cache_dtype,
                   "fp8, or the type of activations (auto: fp8 if the checkpoint declares it)")
      ->check(CLI::IsMember({"auto", "fp8", "fp8_e4m3", "bf16", "f16", "f32"}));
  flags->add_option("--max-model-len", command.max_model_len, "The context in tokens (default: the model's)")
      ->check(AtLeast(kMinContext));
  flags->add_flag("--allow-long-max-model-len", command.allow_long_max_model_len, "Let the context pass the model's");
  flags->add_option("--quantization", command.quantization, "Round float weights to this type")
      ->check(CLI::IsMember({"int4", "int8", "fp8"}));
  flags->add_option("--lora", command.lora, "The folder of a PEFT adapter to compile in")
      ->check(CLI::ExistingDirectory.description(""));
  flags->add_option("--max-num-seqs", command.max_num_seqs, "The most sequences in a step (default: 256)")
      ->check(AtLeast(1));
  flags
      ->add_option("--max-num-batched-tokens", command.max_num_batched_tokens,
                   "The most tokens in a step (default: 2048)")
      ->check(AtLeast(1));
  flags->add_option("--max-pixels", command.max_pixels, "The most pixels of one image (default: the checkpoint's)")
      ->check(AtLeast(1));
  flags->add_option("--revision", command.revision, "The hub branch, tag or commit (default: main)");
  flags->add_option("--load-format", command.load_format, "dummy makes random weights from config.json alone")
      ->check(CLI::IsMember({"auto", "dummy"}));
  flags->add_option("--emit", command.emit, "What to write (default: plan)")
      ->check(CLI::IsMember({"plan", "mlir", "cuda", "ptx"}));
  flags->add_flag("--json", command.json, "Report what was written as JSON");
  return flags;
}

void AddInspect(CLI::App& app, InspectCommand& command) {
  CLI::App* flags = app.add_subcommand("inspect", "Show a plan's model, memory need, fusions and kernels");
  flags->add_option("PLAN", command.plan, "A file that `vlmc compile` wrote")->required();
  flags->add_flag("--json", command.json, "Report as JSON");
}

int Main(int argc, char** argv) {
  CLI::App app("Compiles a language model ahead of time to a plan that vlmrun serves.", kProgram);
  app.set_version_flag("--version", "vlmc " VLMC_VERSION);
  app.require_subcommand(0, 1);
  CompileCommand compile;
  InspectCommand inspect;
  const CLI::App* compile_flags = AddCompile(app, compile);
  AddInspect(app, inspect);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return ExitForBadUsage(kProgram, error.what());
  }
  if (app.get_subcommands().empty()) return ExitForBadUsage(kProgram, "expected compile or inspect");
  if (compile_flags->parsed()) {
    if (const absl::Status usage = compile.CheckUsage(); !usage.ok()) return ExitForBadUsage(kProgram, usage.message());
  }
  return ExitFor(kProgram, compile_flags->parsed() ? compile.Run() : inspect.Run());
}

}  // namespace
}  // namespace vlmc

int main(int argc, char** argv) {
  try {
    return vlmc::Main(argc, argv);
  } catch (const std::exception& error) {
    return vlmc::ExitFor(vlmc::kProgram, absl::InternalError(error.what()));
  }
}
