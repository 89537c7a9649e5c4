#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "runtime/tokenizer/tokenizer.h"

namespace vlmc {

// The members of a tokenizer.json, as JSON text. Those whose name starts with "model." go inside `model`.
using Members = std::map<std::string, std::string>;

// "Ġ" is a space; "Ã" and "©" are the two bytes of "é"; "â", "Ĥ" and "¬" are the three of "€".
inline const Members kByteLevel = {
    {"pre_tokenizer", R"({"type": "ByteLevel", "add_prefix_space": false})"},
    {"decoder", R"({"type": "ByteLevel"})"},
    {"added_tokens", R"([{"id": 13, "content": "<s>", "special": true}, {"id": 14, "content": "<tool>"}])"},
    {"model.vocab", R"({"a": 0, "b": 1, "c": 2, "Ġ": 3, "bc": 4, "ab": 5, "aa": 6, "abc": 7,
                        "Ã": 8, "©": 9, "â": 10, "Ĥ": 11, "¬": 12})"},
    {"model.merges", R"(["b c", "a b", "a a"])"},
};

inline const Members kSentencePiece = {
    {"pre_tokenizer", R"({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false})"},
    {"decoder", R"({"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0}]})"},
    {"added_tokens", R"([{"id": 1, "content": "<s>", "special": true}])"},
    {"model.vocab", R"({"<unk>": 0, "<s>": 1, "<0xC3>": 2, "<0xA9>": 3, "▁": 4, "a": 5, "▁a": 6})"},
    {"model.merges", R"([["▁", "a"]])"},
    {"model.unk_token", R"("<unk>")"},
    {"model.byte_fallback", "true"},
    {"model.fuse_unk", "true"},
};

inline std::string FileWith(const Members& base, Members changes = {}) {
  changes.insert(base.begin(), base.end());
  std::string file = R"({"version": "1.0")";
  std::string model = R"("model": {"note": 0)";
  for (const auto& [name, value] : changes) {
    const bool in_model = name.starts_with("model.");
    absl::StrAppend(in_model ? &model : &file, ", \"", name.substr(name.find('.') + 1), "\": ", value);
  }
  return absl::StrCat(file, ", ", model, "}}");
}

inline std::unique_ptr<Tokenizer> Load(const Members& base, const Members& changes = {}) {
  return Tokenizer::FromJson(FileWith(base, changes)).value();
}

}  // namespace vlmc
