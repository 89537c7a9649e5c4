#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <limits>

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

// Each connection is a file, and the usual soft limit is 1024.
void RaiseFileLimit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

absl::Status LoadAndServe(const Flags& flags) {
  RaiseFileLimit();
  // A busy port should fail before the slow part.
  ASSIGN_OR_RETURN(const std::unique_ptr<HttpServer> server, HttpServer::Listen(flags.host, flags.port));
  ASSIGN_OR_RETURN(LoadedModel model, LoadModel(flags.plan, flags.load));
  ASSIGN_OR_RETURN(const ServedModel served, MakeServedModel(model, flags.api));
  return Serve(*server, served, model.plan->header(), flags.server);
}

absl::Status LoadAndRunBatch(const Flags& flags, const BatchFiles& files) {
  RETURN_IF_ERROR(CheckBatchFiles(files));
  ASSIGN_OR_RETURN(LoadedModel model, LoadModel(flags.plan, flags.load));
  ASSIGN_OR_RETURN(const ServedModel served, MakeServedModel(model, flags.api));
  return RunBatch(files, served);
}

absl::Status RunInTerminal(Flags flags) {
  const auto started = std::chrono::steady_clock::now();
  if (flags.prompt_file) {
    ASSIGN_OR_RETURN(flags.prompt, ReadPrompt(*flags.prompt_file));
  }
  const VisualOptions& sizes = flags.api.visual_options;
  ASSIGN_OR_RETURN(const std::vector<Media> media, ReadMedia(flags.media, sizes));
  // The KV cache need not hold more sequences than will run.
  const int batch_size = flags.bench_options.batch_size;
  flags.load.max_sequences = std::min(batch_size, flags.load.max_sequences.value_or(batch_size));
  if (flags.bench) {
    flags.load.prefix_caching = false;
    // It reckons how many steps the prompts take from their tokens alone.
    flags.load.prefill_budget_ms = std::numeric_limits<double>::infinity();
  }
  ASSIGN_OR_RETURN(LoadedModel model, LoadModel(flags.plan, flags.load));
  ASSIGN_OR_RETURN(const ServedModel served, MakeServedModel(model, flags.api));
  flags.reply.cap = served.max_output_tokens;
  if (flags.prompt) return AnswerPrompt(model, *flags.prompt, media, flags.reply);
  if (flags.chat) return Chat(model, media, flags.reply);
  if (flags.bench_options.image_size.pixels() > 0) return BenchTower(model, flags.bench_options, sizes);
  if (flags.bench) return Bench(model, flags.bench_options, started);
  return Check(model);
}

absl::Status Run(const Flags& flags) {
  if (flags.prompt || flags.prompt_file || flags.chat || flags.bench || flags.check) return RunInTerminal(flags);
  RETURN_IF_ERROR(CheckMediaPolicy(flags.api.media_policy));
  return flags.batch ? LoadAndRunBatch(flags, *flags.batch) : LoadAndServe(flags);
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
