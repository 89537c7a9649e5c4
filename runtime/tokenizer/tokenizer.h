#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace vlmc {
namespace tokenization {
class Decoder;
}  // namespace tokenization

// A BPE tokenizer that gives the same results as Hugging Face's `tokenizers`. Immutable, so threads may share it.
class Tokenizer {
 public:
  static constexpr size_t kMaxTextBytes = size_t{64} << 20;

  // Reads a tokenizer.json, refusing by name any setting that it cannot reproduce. Keeps no reference to the text.
  // `truncation` and `padding` are left over from whoever saved the file; like transformers, it does not apply them.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> FromJson(std::string_view tokenizer_json);
  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;
  ~Tokenizer();

  // `add_special_tokens` applies the post-processor (BOS); special tokens written in `text` are always recognised.
  // Invalid UTF-8 is an error, and so is more than kMaxTextBytes.
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text, bool add_special_tokens) const;
  // The same for a text in which some spellings of added tokens have been disguised. `unescape` is given each stretch
  // between the added tokens, and its result is encoded as ordinary text.
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text, bool add_special_tokens,
                                              absl::FunctionRef<std::string(std::string_view)> unescape) const;

  // Looks a token up as tokenizer.json spells it, such as "<|im_end|>".
  std::optional<int32_t> TokenId(std::string_view token) const;
  // The bytes that a token stands for, which need not be whole characters. Empty for an id that is not defined.
  std::string_view TokenBytes(int32_t id) const;
  bool IsSpecial(int32_t id) const;
  // One more than the largest id.
  int32_t size() const;

 private:
  friend class StreamDecoder;
  struct Stages;

  explicit Tokenizer(std::unique_ptr<const Stages> stages);
  const tokenization::Decoder& decoder() const;

  std::unique_ptr<const Stages> stages_;
};

// Turns ids into text one at a time. Each piece is valid UTF-8, and the pieces joined equal `tokenizers`' decode.
class StreamDecoder {
 public:
  // `starts_text` is false when the ids continue a prompt, whose first space the decoder must then keep.
  StreamDecoder(const Tokenizer& tokenizer, bool skip_special_tokens, bool starts_text);

  // Returns the text that later ids can no longer change. A run of <0xNN> tokens is held until it ends, because
  // one bad byte turns the whole run into U+FFFD.
  std::string Push(int32_t id);
  // Returns what was held back, with U+FFFD for bytes that form no character.
  std::string Flush();

 private:
  std::string StripFirstSpace(std::string text);

  const tokenization::Decoder* decoder_;
  bool skip_special_tokens_;
  bool strip_space_;
  std::string held_;
};

}  // namespace vlmc
