#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "plan/program_generated.h"
#include "runtime/engine/media.h"
#include "runtime/engine/request.h"
#include "runtime/jinja/chat_template.h"
#include "runtime/tokenizer/tokenizer.h"
#include "runtime/vision/preprocessor.h"
#include "support/json.h"

namespace vlmc {

// What became of an image or video.
struct MediaReport {
  VisualSize size;
  int frames = 0;  // Those taken from a video, or 0 for an image.
};

struct Prompt {
  std::vector<int32_t> tokens;
  std::shared_ptr<const VisualPrompt> visuals;  // Null for text alone.
  std::vector<MediaReport> media;
};

// The most patches that one of the program's `vision` jobs takes.
int64_t MaxPatchesOf(const fb::Program& program);

// Turns text and conversations into prompts, by a plan's tokenizer, chat template and image settings. Threads may
// share it.
class Prompter {
 public:
  static absl::StatusOr<Prompter> Load(const fb::TextModel& model);
  // Takes images and videos from now on, if the program has a tower and a tokenizer. The program outlives this.
  absl::Status LoadVision(const fb::Program& program, int context);

  // These three are for before threads share it.
  absl::Status SetTemplate(std::string source);
  // The object's members become defaults for the template's variables.
  void AddTemplateVariables(const Json& variables) { template_variables_.update(variables); }
  // A top_k of 1, often with a tiny top_p, is how some checkpoints spell greedy. Kept as filters, they would cancel a
  // request's temperature, so they become a temperature of 0.
  void SetSamplingDefaults(SamplingSettings defaults);

  // Null for dummy weights that came without one.
  const Tokenizer* tokenizer() const { return tokenizer_.get(); }
  // NotFound if the checkpoint had no template; any other error is why its template cannot be used.
  const absl::Status& chat_status() const { return template_.status(); }
  const std::string& template_source() const { return template_source_; }
  // Not ok if there can be no images or videos.
  absl::Status vision_status() const;
  // For requests to start from.
  const SamplingSettings& sampling_defaults() const { return sampling_defaults_; }
  absl::Status CheckOptions(const VisualOptions& options) const;

  absl::StatusOr<std::vector<int32_t>> EncodeText(std::string_view text, bool add_special_tokens = true) const;
  // Special tokens included. Empty without a tokenizer.
  std::string DecodeTokens(std::span<const int32_t> tokens) const;
  // `variables` holds `messages`, and anything else for the template. By default the prompt opens a reply;
  // with `continue_final_message`, it ends inside the last message.
  // A `content` is a string, or a list of parts whose `type` is text, image or video; `media` has the files of the last
  // two, in order. An error that concerns one of those has it as its field.
  absl::StatusOr<Prompt> EncodeChat(Json variables, std::vector<Media> media, StageTimes& times,
                                    const std::atomic<bool>* cancel = nullptr) const;
  // For text as the template writes it, with a marker for each of `media`.
  absl::StatusOr<Prompt> EncodeRendered(std::string_view text, std::vector<Media> media, StageTimes& times,
                                        const std::atomic<bool>* cancel = nullptr) const;

 private:
  Prompter() = default;

  absl::StatusOr<std::string> Render(Json variables) const;
  absl::StatusOr<std::string> RenderUnfinished(Json variables) const;
  void ProbeTemplate();
  void Protect(Json& value) const;
  void AdaptContent(Json& content) const;

  std::unique_ptr<Tokenizer> tokenizer_;
  std::string template_source_;
  absl::StatusOr<ChatTemplate> template_;
  Json template_variables_ = Json::object();
  SamplingSettings sampling_defaults_;

  std::unique_ptr<Preprocessor> preprocessor_;
  bool has_tower_ = false;
  int context_ = 0;
  bool template_needs_parts_ = false;  // It prints nothing of a `content` that is a string.
};

}  // namespace vlmc
