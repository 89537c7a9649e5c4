#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/vision/preprocessor.h"
#include "tests/tokenizer/fixtures.h"
#include "tests/vision/families.h"

namespace vlmc {

// Each byte is the token of that number, and the markers of all families follow.
inline const Tokenizer& ByteTokenizer() {
  static const std::unique_ptr<Tokenizer> kTokenizer = [] {
    std::vector<std::string> vocabulary(256);
    for (int byte = 0; byte < 256; ++byte) vocabulary[byte] = absl::StrFormat(R"("<0x%02X>": %d)", byte, byte);
    std::vector<std::string> added;
    for (const char* token : {"<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>", "<|im_end|>",
                              "<image>", "<fake_token_around_image>", "<global-img>", "<row_1_col_1>"}) {
      added.push_back(absl::StrFormat(R"({"id": %d, "content": "%s", "special": true})", 256 + added.size(), token));
    }
    return Load({{"decoder", kSentencePiece.at("decoder")},
                 {"added_tokens", "[" + absl::StrJoin(added, ",") + "]"},
                 {"model.vocab", "{" + absl::StrJoin(vocabulary, ",") + "}"},
                 {"model.merges", "[]"},
                 {"model.byte_fallback", "true"}});
  }();
  return *kTokenizer;
}

inline fb::VisionModelT Settings(std::string_view family) { return ReleasedSettings(family, ByteTokenizer()); }

// A preprocessor, with short ways to feed it.
class Model {
 public:
  explicit Model(const fb::VisionModelT& settings, int64_t max_patches = 65536, int64_t context_tokens = 32768)
      : settings_(settings),
        preprocessor_(Preprocessor::Create(settings_.get(), ByteTokenizer(), max_patches, context_tokens).value()) {}

  const Preprocessor& preprocessor() const { return *preprocessor_; }
  const Sizer& sizer() const { return preprocessor_->sizer(); }

  Visual Still(ImageSize size, const VisualOptions& options = {}) const {
    return WithFrames({.size = sizer().SizeImage(size, options).value()}, 1);
  }

  Visual Video(ImageSize size, int64_t frames, const VisualOptions& options = {}) const {
    const FrameSampling sampling = sizer().SampleList(frames, options).value();
    return WithFrames({.size = sizer().SizeVideo(size, sampling, options).value(), .video = sampling},
                      sampling.indices.size());
  }

  absl::StatusOr<ExpandedPrompt> Expand(std::string_view prompt, std::vector<Visual> visuals = {}) const {
    return preprocessor_->Expand(prompt, std::move(visuals), /*add_special_tokens=*/false);
  }

 private:
  static Visual WithFrames(Visual visual, size_t count) {
    const ImageSize size = visual.size.processed;
    for (size_t frame = 0; frame < count; ++frame) {
      visual.frames.push_back({.size = size, .rgb = PixelBuffer(3 * size.pixels())});
    }
    return visual;
  }

  PackedSettings settings_;
  std::unique_ptr<Preprocessor> preprocessor_;
};

// "ok", or the message of an error that blames the input.
template <typename T>
std::string Refusal(const absl::StatusOr<T>& result) {
  if (result.ok()) return "ok";
  EXPECT_TRUE(absl::IsInvalidArgument(result.status())) << result.status();
  return std::string(result.status().message());
}

}  // namespace vlmc
