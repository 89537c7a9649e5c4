#include "tools/vlmrun/tower_bench.h"

#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

#include "absl/strings/str_format.h"
#include "runtime/vision/pieces.h"
#include "support/json.h"
#include "support/status.h"

namespace vlmc {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kLeastRuns = 3;
constexpr size_t kMostRuns = 15;
constexpr std::chrono::seconds kEnoughTime(1);

absl::StatusOr<VisualSize> SizeOf(const Sizer& sizer, ImageSize original, std::optional<int> frames,
                                  const VisualOptions& options) {
  if (!frames) return sizer.SizeImage(original, options);
  ASSIGN_OR_RETURN(const FrameSampling sampling, sizer.SampleList(*frames, options));
  return sizer.SizeVideo(original, sampling, options);
}

// The jobs of a visual of that size. They are made without a prompt, since a dummy plan may have no tokenizer.
std::vector<VisualPiece> RandomPieces(const fb::VisionModel& model, const VisualSize& size, int64_t max_patches) {
  Image frame = {.size = size.processed};
  if (const fb::TileSizing* tiles = model.sizing_as_TileSizing()) frame.size = {tiles->tile_edge(), tiles->tile_edge()};
  frame.rgb.resize(3 * frame.size.pixels());
  std::ranges::generate(frame.rgb, std::mt19937(frame.rgb.size()));

  std::vector<Slice> slices;
  for (int64_t token = 0; token < size.tokens; token += slices.back().tokens()) {
    slices.push_back(WholeSlice(model, frame.size, {&frame, 1}));
    slices.back().first_token = static_cast<int32_t>(token);
  }
  return MakePieces(model, slices, std::min(max_patches, Preprocessor::kPiecePatches));
}

absl::StatusOr<double> TimeJobs(const LoadedModel& model, std::span<const VisualPiece> pieces) {
  ASSIGN_OR_RETURN(StepRunner runner, StepRunner::Create(model.plan->program(), *model.device));
  Batch batch;
  for (const VisualPiece& piece : pieces) batch.encodings.push_back({.piece = &piece, .first_row = 0});
  const auto run = [&]() -> absl::StatusOr<double> {
    const Clock::time_point start = Clock::now();
    RETURN_IF_ERROR(runner.Submit(batch));
    RETURN_IF_ERROR(runner.WaitForSamples().status());
    return Milliseconds(Clock::now() - start);
  };
  RETURN_IF_ERROR(run().status());  // Warms up.
  std::vector<double> times;
  const Clock::time_point end = Clock::now() + kEnoughTime;
  while (times.size() < kLeastRuns || (times.size() < kMostRuns && Clock::now() < end)) {
    ASSIGN_OR_RETURN(times.emplace_back(), run());
  }
  return Median(std::move(times));
}

}  // namespace

absl::Status BenchTower(const LoadedModel& model, const BenchOptions& options, const VisualOptions& visual_options) {
  const fb::Program& program = model.plan->program();
  const fb::VisionModel* vision = program.text()->vision();
  if (vision == nullptr) return InContext("--image-size", model.prompter.vision_status());
  const int64_t max_patches = MaxPatchesOf(program);
  const Sizer sizer(*vision, max_patches, model.engine->options().memory.context);
  const absl::StatusOr<VisualSize> size = SizeOf(sizer, options.image_size, options.frames, visual_options);
  RETURN_IF_ERROR(InContext("--image-size", size.status()));
  if (size->tokens >= model.engine->options().memory.context) {
    return Invalid("--image-size and --frames come to ", size->tokens, " tokens, but the context is ",
                   model.engine->options().memory.context, "; lower them");
  }
  const std::vector<VisualPiece> pieces = RandomPieces(*vision, *size, max_patches);
  ASSIGN_OR_RETURN(const double vision_ms, TimeJobs(model, pieces));

  const std::string processed = absl::StrCat(size->processed.width, "x", size->processed.height);
  if (options.json) {
    std::puts(WriteJson({{"model", program.text()->name()->string_view()},
                         {"device", model.device->Name()},
                         {"processed_size", processed},
                         {"visual_tokens", size->tokens},
                         {"vision_jobs", pieces.size()},
                         {"vision_ms", vision_ms}})
                  .c_str());
    return absl::OkStatus();
  }
  absl::PrintF("device   %s\n", model.device->Name());
  absl::PrintF("vision   %9.3f ms for %d tokens at %s, in %d job(s)\n", vision_ms, size->tokens, processed,
               pieces.size());
  return absl::OkStatus();
}

}  // namespace vlmc
