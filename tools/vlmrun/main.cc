#include <chrono>
#include <cstdio>
#include <exception>

#include "runtime/server/api.h"
#include "support/status.h"
#include "tools/exit_code.h"
#include "tools/vlmrun/flags.h"
#include "tools/vlmrun/tower_bench.h"

namespace vlmc {
namespace {

absl::Status Check(const LoadedModel& model) {
  // Loading has verified every checksum. A prompt and a decode step show that the kernels run here.
  RETURN_IF_ERROR(
      model.engine->Generate({{.prompt = {0, 0}, .max_tokens = 2, .ignore_eos = true}}, [](const Output&) {}));
  absl::PrintF("%s is intact and runs on %s\n", model.plan->path(), model.device->Name());
  return absl::OkStatus();
}

absl::StatusOr<LoadedModel> Load(const Flags& flags) {
  ASSIGN_OR_RETURN(LoadedModel model, LoadModel(flags.plan, flags.load));
  RETURN_IF_ERROR(InContext("--mm-processor-kwargs", model.prompter.CheckOptions(flags.visual_options)));
  return model;
}

absl::Status LoadAndServe(const Flags& flags) {
  RETURN_IF_ERROR(CheckMediaPolicy(flags.media_policy));
  // A busy port should fail before the slow part.
  ASSIGN_OR_RETURN(const std::unique_ptr<HttpServer> server, HttpServer::Listen(flags.host, flags.port));
  ASSIGN_OR_RETURN(const LoadedModel model, Load(flags));
  ServedModel served = {.names = flags.served_model_names,
                        .prompter = &model.prompter,
                        .engine = model.engine.get(),
                        .media_policy = flags.media_policy,
                        .visual_options = flags.visual_options};
  if (served.names.empty()) served.names = {model.plan->program().text()->name()->str()};
  return Serve(*server, served, flags.api_key);
}

absl::Status Run(Flags flags) {
  if (!flags.prompt && !flags.prompt_file && !flags.chat && !flags.bench && !flags.check) return LoadAndServe(flags);
  const auto started = std::chrono::steady_clock::now();
  if (flags.prompt_file) {
    ASSIGN_OR_RETURN(flags.prompt, ReadPrompt(*flags.prompt_file));
  }
  ASSIGN_OR_RETURN(const std::vector<Media> media, ReadMedia(flags.media, flags.visual_options));
  // The KV cache need not hold more sequences than will run.
  flags.load.max_sequences = flags.bench_options.batch_size;
  ASSIGN_OR_RETURN(const LoadedModel model, Load(flags));
  if (flags.prompt) return AnswerPrompt(model, *flags.prompt, media, flags.reply);
  if (flags.chat) return Chat(model, media, flags.reply);
  if (flags.bench_options.image_size.pixels() > 0) return BenchTower(model, flags.bench_options, flags.visual_options);
  if (flags.bench) return Bench(model, flags.bench_options, started);
  return Check(model);
}

}  // namespace
}  // namespace vlmc

int main(int argc, char** argv) try {
  const std::variant<vlmc::Flags, int> flags = vlmc::ParseFlags(argc, argv);
  if (const int* exit_code = std::get_if<int>(&flags)) return *exit_code;
  return vlmc::ExitFor(vlmc::kProgram, vlmc::Run(std::get<vlmc::Flags>(flags)));
} catch (const std::exception& error) {
  return vlmc::ExitFor(vlmc::kProgram, absl::InternalError(error.what()));
}
