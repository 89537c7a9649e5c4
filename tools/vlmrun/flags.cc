#include "tools/vlmrun/flags.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

#include "CLI/CLI.hpp"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "plan/limits.h"
#include "runtime/server/media_parts.h"
#include "tools/exit_code.h"

namespace vlmc {
namespace {

constexpr int kMaxThreads = 1024;
constexpr double kMaxSeconds = 1e6;

CLI::Validator AtLeast(int least) { return CLI::Range(least, std::numeric_limits<int>::max()).description(""); }

// Unlike CLI::Range, refuses NaN.
CLI::Validator Between(double least, double most) {
  const auto check = [=](const std::string& text) {
    double value = 0;
    const bool fits = absl::SimpleAtod(text, &value) && value >= least && value <= most;
    return fits ? std::string() : absl::StrCat("must be from ", least, " to ", most, ", not ", text);
  };
  return {check, ""};
}

// CLI11 would leave an optional empty for empty text, and vlmrun would then serve.
CLI::Option* AddText(CLI::App& app, const char* name, std::optional<std::string>& value, const char* description) {
  return app.add_option_function<std::string>(name, [&value](const std::string& text) { value = text; }, description);
}

ImageSize ParseImageSize(const std::string& text) {
  const std::pair<std::string_view, std::string_view> sides = absl::StrSplit(text, absl::MaxSplits('x', 1));
  ImageSize size;
  if (absl::SimpleAtoi(sides.first, &size.width) && absl::SimpleAtoi(sides.second, &size.height) &&
      std::min(size.width, size.height) > 0) {
    return size;
  }
  throw CLI::ValidationError("--image-size", "must be a width and a height, such as 1008x756, not " + text);
}

VisualOptions ParseProcessorKwargs(const std::string& text) {
  absl::StatusOr<Json> kwargs = ParseJson(text);
  const absl::StatusOr<VisualOptions> options =
      kwargs.ok() ? ReadProcessorKwargs(*std::move(kwargs), {}) : kwargs.status();
  if (!options.ok()) throw CLI::ValidationError("--mm-processor-kwargs", std::string(options.status().message()));
  return *options;
}

void AddMediaFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Images and videos");
  const auto add_file = [&](const char* name, Media::Kind kind, const char* description) {
    const auto add = [&flags, kind](const std::string& path) { flags.media.push_back({.path = path, .kind = kind}); };
    app.add_option_function<std::string>(name, add, description)->type_name("FILE")->trigger_on_parse();
  };
  add_file("--image", Media::Kind::kImage, "Show this before the prompt or the first turn; may be repeated");
  add_file("--video", Media::Kind::kVideoFile, "The same for a video, which needs FFmpeg");
  app.add_option_function<std::string>(
         "--mm-processor-kwargs",
         [&flags](const std::string& text) { flags.api.visual_options = ParseProcessorKwargs(text); },
         "Defaults for min_pixels, max_pixels, total_pixels, fps and max_frames")
      ->type_name("JSON");
  app.add_option("--allowed-media-domains", flags.api.media_policy.allowed_domains,
                 "Fetch URLs from these hosts alone, even private ones (default: any public host)");
  app.add_option("--allowed-local-media-path", flags.api.media_policy.allowed_local_path,
                 "Folder that file: URLs may point into (default: none)");
}

void AddLoadFlags(CLI::App& app, LoadOptions& load) {
  app.option_defaults()->group("Loading");
  app.add_option("--max-model-len", load.memory.max_model_len,
                 "Most tokens in a sequence (default: the plan's, or the most that fit)")
      ->check(AtLeast(kMinContext));
  app.add_option("--max-num-seqs", load.max_sequences, "Most sequences in a step (default: the plan's)")
      ->check(AtLeast(1));
  app.add_option("--kv-cache-memory-bytes", load.memory.kv_cache_memory_bytes, "Cap on the KV cache, such as 4G")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""));
  app.add_option("--gpu-memory-utilization", load.memory.gpu_memory_utilization,
                 "Cap on all memory, as a share of the device's")
      ->check(Between(0, 1));
  app.add_option("--threads", load.threads, "Threads of a cpu plan (default: all processors)")
      ->check(CLI::Range(0, kMaxThreads).description(""));
  app.add_flag("--async-scheduling,!--no-async-scheduling", load.run_ahead,
               "Submit the next step while this one runs (default: on a GPU)");
  app.add_option("--max-num-batched-tokens", load.max_batched_tokens, "Most tokens in a step (default: the plan's)")
      ->check(AtLeast(1));
  app.add_flag("--enable-prefix-caching,!--no-enable-prefix-caching", load.prefix_caching,
               "Reuse the work on prompts and images that were seen before (default: on)");
  app.add_option("--prefill-budget-ms", load.prefill_budget_ms,
                 "Time that prompts and images may add to a step of running streams (default: 32; 500 on the CPU)")
      ->check(Between(0, kMaxSeconds));
}

void AddReplyFlags(CLI::App& app, ApiOptions& api) {
  app.option_defaults()->group("Prompts and replies");
  app.add_option("--chat-template", api.chat_template, "A template, or its file (default: the plan's)");
  app.add_option("--default-chat-template-kwargs", api.default_chat_template_kwargs, "Variables of the template")
      ->type_name("JSON");
  app.add_option("--generation-config", api.generation_config,
                 "Sampling defaults: auto for the plan's, vllm for none, or a file or its folder")
      ->capture_default_str();
  app.add_option("--override-generation-config", api.override_generation_config, "Defaults on top of those")
      ->type_name("JSON");
  app.add_option("--max-output-tokens", api.max_output_tokens, "Cap on every reply")->check(AtLeast(1));
  app.add_option("--limit-mm-per-prompt", api.limit_mm_per_prompt, R"(Such as {"image": 4, "video": 0})")
      ->type_name("JSON");
  app.add_option("--tool-call-parser", api.tool_call_parser, "The format of tool calls (default: the template's)");
  app.add_option("--reasoning-parser", api.reasoning_parser, "The format of reasoning (default: the template's)");
}

// vLLM's commands often have these, which ask for what is always so here. The empty group hides them.
void AddRedundantFlags(CLI::App& app) {
  app.option_defaults()->group("");
  for (const char* name : {"--enable-auto-tool-choice", "--enable-chunked-prefill", "--enable-prompt-tokens-details",
                           "--enable-request-id-headers"}) {
    app.add_flag(name);
  }
}

void AddServingFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Serving (the default)");
  app.add_option("--host", flags.host, "Address to listen on")->capture_default_str();
  app.add_option("--port", flags.port, "Port to listen on; 0 takes any free one")->capture_default_str();
  const char* vllm_key = std::getenv("VLLM_API_KEY");
  app.add_option("--api-key", flags.server.api_key, "Bearer token that requests must carry")
      ->envname(vllm_key != nullptr && std::getenv("VLMRUN_API_KEY") == nullptr ? "VLLM_API_KEY" : "VLMRUN_API_KEY")
      // `--api-key "$KEY"` with the variable unset must not open the server to all.
      ->check([](const std::string& key) { return std::string(key.empty() ? "must not be empty" : ""); });
  app.add_option("--allowed-origins", flags.server.allowed_origins,
                 "Origins whose pages may call the API, or * (default: none)")
      // CLI11 splits vLLM's form, a JSON list, but leaves its quotes.
      ->transform([](const std::string& origin) { return absl::StrReplaceAll(origin, {{"\"", ""}, {" ", ""}}); });
  app.add_option("--max-queued-requests", flags.load.max_unfinished, "Most sequences that run or wait")
      ->check(AtLeast(1))
      ->capture_default_str();
  app.add_option("--hang-timeout", flags.load.hang_timeout_seconds,
                 "Seconds of one step after which /health fails (default: 60; 3600 on the CPU)")
      ->check(Between(0, kMaxSeconds));
  app.add_option_function<double>(
         "--shutdown-timeout",
         [&flags](double seconds) { flags.server.shutdown_timeout = std::chrono::duration<double>(seconds); },
         "Seconds that requests have to finish after SIGTERM (default: 600)")
      ->check(Between(0, kMaxSeconds));
  app.add_option("--served-model-name", flags.api.served_model_names,
                 "Names of the model in the API (default: the plan's)");
}

void AddOtherModes(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Instead of serving");
  CLI::Option* bench = app.add_flag("--bench", flags.bench, "Time prefill and decode on random tokens");
  const auto add_batch_file = [&](const char* name, std::filesystem::path BatchFiles::* file, const char* description) {
    const auto set = [&batch = flags.batch, file](const std::string& path) {
      (batch ? *batch : batch.emplace()).*file = path;
    };
    return app.add_option_function<std::string>(name, set, description)->type_name("FILE");
  };
  CLI::Option* batch = add_batch_file("--batch", &BatchFiles::input, "Answer a file of OpenAI batch lines");
  batch->needs(add_batch_file("-o,--output", &BatchFiles::output, "Where --batch writes, or resumes")->needs(batch));
  const std::vector<CLI::Option*> modes = {
      AddText(app, "--prompt", flags.prompt, "Answer this text"),
      AddText(app, "--prompt-file", flags.prompt_file, "Answer the text in this file"),
      app.add_flag("--chat", flags.chat, "Talk, one line a turn"),
      app.add_flag("--check", flags.check, "Verify the plan and that this host can run it"),
      bench,
      batch};
  for (size_t first = 0; first < modes.size(); ++first) {
    for (size_t second = 0; second < first; ++second) modes[first]->excludes(modes[second]);
  }

  app.option_defaults()->group("With --prompt, --prompt-file or --chat");
  app.add_option("--max-tokens", flags.reply.max_tokens, "Most tokens in a reply")->check(AtLeast(1));
  app.add_option("--temperature", flags.reply.temperature, "0 is greedy (default: the model's; 0 with --bench)")
      ->check(Between(0, kMaxTemperature));
  app.add_option("--seed", flags.reply.seed, "Makes sampling repeatable");

  app.option_defaults()->group("With --bench")->always_capture_default();
  BenchOptions& options = flags.bench_options;
  app.add_option("--input-len", options.input_len, "Tokens in each prompt")->check(AtLeast(1))->needs(bench);
  app.add_option("--output-len", options.output_len, "Tokens to generate")->check(AtLeast(2))->needs(bench);
  app.add_option("--batch-size", options.batch_size, "Sequences that decode together")->check(AtLeast(1))->needs(bench);
  CLI::Option* image_size =
      app.add_option_function<std::string>(
             "--image-size", [&options](const std::string& text) { options.image_size = ParseImageSize(text); },
             "Time the vision tower instead, on an image of this size")
          ->type_name("WxH")
          ->needs(bench);
  app.add_option("--frames", options.frames, "On a video of this many such frames")
      ->check(AtLeast(1))
      ->needs(image_size);
  app.add_flag("--json", options.json, "Print one JSON object")->needs(bench);
}

// The arguments, last first as CLI11 takes them, with underscores in the names of flags turned to dashes.
std::vector<std::string> Arguments(const CLI::App& app, int argc, char** argv) {
  std::vector<std::string> arguments;
  for (int index = argc - 1; index > 0; --index) {
    std::string& argument = arguments.emplace_back(argv[index]);
    const std::string name = absl::StrReplaceAll(argument.substr(0, argument.find('=')), {{"_", "-"}});
    if (name.starts_with("--") && app.get_option_no_throw(name) != nullptr) argument.replace(0, name.size(), name);
  }
  return arguments;
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, char** argv) {
  Flags flags;
  CLI::App app("Runs a plan from vlmc. By default, serves the OpenAI API.", kProgram);
  app.set_version_flag("--version", "vlmrun " VLMC_VERSION);
  app.add_option("plan", flags.plan, "The file from `vlmc compile`")->required();
  AddServingFlags(app, flags);
  AddLoadFlags(app, flags.load);
  AddMediaFlags(app, flags);
  AddReplyFlags(app, flags.api);
  AddOtherModes(app, flags);
  AddRedundantFlags(app);
  try {
    app.parse(Arguments(app, argc, argv));
    if (!flags.prompt && !flags.prompt_file && !flags.chat) {
      if (!flags.media.empty())
        throw CLI::ValidationError("--image and --video need --prompt, --prompt-file or --chat");
      if (flags.reply.max_tokens || flags.reply.seed || (flags.reply.temperature && !flags.bench)) {
        throw CLI::ValidationError("--max-tokens, --temperature and --seed need --prompt, --prompt-file or --chat");
      }
    }
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return ExitForBadUsage(kProgram, error.what());
  }
  flags.bench_options.temperature = flags.reply.temperature.value_or(0);
  return flags;
}

}  // namespace vlmc
