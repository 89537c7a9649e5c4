// Lets Python tests and timings use the vision preprocessor: `vision_driver FAMILY tokenizer.json < requests.json`.
//
// The requests are a list of {"visuals"}, to get sizes alone, or {"visuals", "prompt", "pixels"}. The patches are
// written to the file `pixels`. A request may add "max_patches", "context_tokens", and "runs" to time Expand.
// A visual has "width", "height" and any VisualOptions. A video adds "frames", and "source_fps" if it is a file.
// For a prompt, "rgb" names a file of all its frames' bytes.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#include "runtime/vision/preprocessor.h"
#include "support/file.h"
#include "support/json.h"
#include "support/log.h"
#include "support/status.h"
#include "tests/vision/families.h"

namespace vlmc {
namespace {

VisualOptions ReadOptions(const Json& item) {
  VisualOptions options = {.low_detail = item.value("low_detail", false)};
  const auto read = [&]<typename T>(const char* name, std::optional<T>& option) {
    if (item.contains(name)) option = item.at(name).get<T>();
  };
  read("min_pixels", options.min_pixels);
  read("max_pixels", options.max_pixels);
  read("total_pixels", options.total_pixels);
  read("fps", options.fps);
  read("max_frames", options.max_frames);
  return options;
}

absl::StatusOr<Visual> Measure(const Sizer& sizer, const Json& item) {
  const VisualOptions options = ReadOptions(item);
  const ImageSize original = {.width = item.at("width"), .height = item.at("height")};
  Visual visual;
  if (!item.contains("frames")) {
    ASSIGN_OR_RETURN(visual.size, sizer.SizeImage(original, options));
    return visual;
  }
  ASSIGN_OR_RETURN(const FrameSampling sampling,
                   item.contains("source_fps") ? sizer.SampleFile(item.at("frames"), item.at("source_fps"), options)
                                               : sizer.SampleList(item.at("frames"), options));
  ASSIGN_OR_RETURN(visual.size, sizer.SizeVideo(original, sampling, options));
  visual.video = sampling;
  return visual;
}

absl::Status LoadFrames(const Sizer& sizer, const std::string& path, Visual& visual) {
  ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  const size_t bytes = 3 * visual.size.original.pixels();
  for (const int64_t index : visual.video ? visual.video->indices : std::vector<int64_t>{0}) {
    if ((index + 1) * bytes > file.size()) return Invalid(path, " ends before frame ", index);
    Image frame = {.size = visual.size.original, .rgb = PixelBuffer(bytes)};
    std::memcpy(frame.rgb.data(), &file[index * bytes], bytes);
    visual.frames.push_back(sizer.Fit(std::move(frame), visual.size, visual.video.has_value()));
  }
  return absl::OkStatus();
}

double LeastMilliseconds(const Preprocessor& preprocessor, const std::string& prompt,
                         const std::vector<Visual>& visuals, int runs) {
  using Clock = std::chrono::steady_clock;
  Clock::duration least = Clock::duration::max();
  for (int run = 0; run < runs; ++run) {
    std::vector<Visual> copy = visuals;
    const Clock::time_point start = Clock::now();
    const auto expanded = preprocessor.Expand(prompt, std::move(copy), /*add_special_tokens=*/false);
    least = std::min(least, Clock::now() - start);
  }
  return std::chrono::duration<double, std::milli>(least).count();
}

absl::Status Expand(const Preprocessor& preprocessor, const Json& request, std::vector<Visual> visuals, Json& answer) {
  const std::string prompt = request.at("prompt");
  for (size_t index = 0; index < visuals.size(); ++index) {
    RETURN_IF_ERROR(LoadFrames(preprocessor.sizer(), request.at("visuals").at(index).at("rgb"), visuals[index]));
  }
  if (request.contains("runs")) {
    answer["milliseconds"] = LeastMilliseconds(preprocessor, prompt, visuals, request.at("runs"));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const ExpandedPrompt expanded,
                   preprocessor.Expand(prompt, std::move(visuals), /*add_special_tokens=*/false));
  answer["tokens"] = expanded.tokens;
  answer["positions"] = expanded.visual.positions;
  answer["position_shift"] = expanded.visual.position_shift;
  std::string pixels;
  for (const VisualPiece& piece : expanded.visual.pieces) {
    pixels += AsText(std::as_bytes(std::span(piece.pixels)));
    answer["pieces"].push_back({{"patches", piece.patches},
                                {"first_token", piece.first_token},
                                {"rows", piece.rows},
                                {"patch_positions", piece.patch_positions},
                                {"image_spans", piece.image_spans},
                                {"window_spans", piece.window_spans},
                                {"table_rows", piece.table_rows},
                                {"table_weights", piece.table_weights}});
  }
  return WriteFile(request.at("pixels").get<std::string>(), pixels);
}

absl::StatusOr<Json> Answer(const fb::VisionModel& model, const Tokenizer& tokenizer, const Json& request) {
  ASSIGN_OR_RETURN(const auto preprocessor,
                   Preprocessor::Create(model, tokenizer, request.value("max_patches", 1 << 20),
                                        request.value("context_tokens", 128000)));
  Json answer = Json::object();
  std::vector<Visual> visuals;
  for (const Json& item : request.at("visuals")) {
    ASSIGN_OR_RETURN(const Visual visual, Measure(preprocessor->sizer(), item));
    answer["visuals"].push_back({{"width", visual.size.processed.width},
                                 {"height", visual.size.processed.height},
                                 {"tokens", visual.size.tokens},
                                 {"indices", visual.video.value_or(FrameSampling()).indices}});
    visuals.push_back(visual);
  }
  if (request.contains("prompt")) RETURN_IF_ERROR(Expand(*preprocessor, request, std::move(visuals), answer));
  return answer;
}

absl::Status Run(const char* family, const char* tokenizer_path) {
  ASSIGN_OR_RETURN(const std::string file, ReadFile(tokenizer_path));
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::FromJson(file));
  const PackedSettings model(ReleasedSettings(family, *tokenizer));
  ASSIGN_OR_RETURN(const std::string input, ReadFile("/dev/stdin"));
  ASSIGN_OR_RETURN(const Json requests, ParseJson(input));
  for (const Json& request : requests) {
    const absl::StatusOr<Json> answer = Answer(model.get(), *tokenizer, request);
    std::puts(WriteJson(answer.ok() ? *answer : Json{{"error", answer.status().message()}}).c_str());
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace vlmc

int main(int argc, char** argv) try {
  const absl::Status status = argc == 3 ? vlmc::Run(argv[1], argv[2])
                                        : vlmc::Invalid("usage: vision_driver FAMILY tokenizer.json < requests.json");
  if (!status.ok()) vlmc::Log(status.message());
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  vlmc::Log(error.what());
  return 1;
}
