#include <vector>

#include "gmock/gmock.h"
#include "tests/tokenizer/fixtures.h"

namespace vlmc {
namespace {

using ::testing::HasSubstr;

std::string Refusal(std::string_view file) { return std::string(Tokenizer::FromJson(file).status().message()); }

struct Case {
  const char* member;
  const char* value;
  const char* message;
};

void ExpectRefusals(const std::vector<Case>& cases) {
  for (const Case& one : cases) {
    EXPECT_THAT(Refusal(FileWith(kByteLevel, {{one.member, one.value}})), HasSubstr(one.message));
  }
}

TEST(Refusal, NamesAnUnsupportedModel) {
  ExpectRefusals({
      {"model.type", R"("Unigram")", R"(model.type is "Unigram", but only "BPE" is supported)"},
      {"model.dropout", "0.1", "model.dropout is 0.1"},
      {"model.end_of_word_suffix", R"("</w>")", R"(model.end_of_word_suffix is "</w>")"},
      {"model.continuing_subword_prefix", R"("##")", R"(model.continuing_subword_prefix is "##")"},
      {"model.merges", "null", "model.merges is missing"},
      {"model.fuse_unk", "1", "model.fuse_unk is 1, but only true or false is supported"},
      {"model.unk_token", R"("?")", R"(model.unk_token is "?", but only a token of model.vocab)"},
  });
}

TEST(Refusal, NamesABadEntryOfTheVocabularyOrTheMerges) {
  ExpectRefusals({
      {"model.vocab", "{}", "model.vocab has no tokens"},
      {"model.vocab", R"({"a": 0, "b": -1})", R"(model.vocab: "b" needs an id from 0 to 4194303)"},
      {"model.vocab", R"({"a": 4000000000})", R"(model.vocab: "a" needs an id)"},
      {"model.vocab", R"({"a": [0]})", R"(model.vocab: "a" needs an id)"},
      {"model.vocab", R"({"a": 0, "a": 1})", R"(model.vocab lists "a" twice)"},
      {"model.vocab", R"({"a": 0, "b": 0})", R"(model.vocab gives id 0 to both "a" and "b")"},
      {"model.merges", R"(["a b", "c a"])", R"(model.merges[1] needs "ca", which model.vocab lacks)"},
      {"model.merges", R"(["a b c"])", "model.merges[0] is neither"},
      {"model.merges", R"([["a", "b"], ["a"]])", "model.merges[1] is neither"},
      {"model.merges", R"([["a", "b", "c"]])", "model.merges[0] is neither"},
  });
}

TEST(Refusal, NamesAnUnsupportedStage) {
  ExpectRefusals({
      {"normalizer", R"({"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]})",
       R"(normalizer.normalizers[1].type is "Lowercase", but only NFC, Prepend or Replace is supported)"},
      {"pre_tokenizer", R"({"type": "Whitespace"})", R"(pre_tokenizer.type is "Whitespace")"},
      {"pre_tokenizer", R"({"type": "ByteLevel", "add_prefix_space": true})", "pre_tokenizer.add_prefix_space is true"},
      {"pre_tokenizer", R"({"type": "Digits", "individual_digits": false})", "individual_digits is false"},
      {"pre_tokenizer", R"({"type": "Split", "behavior": "Removed"})", R"(pre_tokenizer.behavior is "Removed")"},
      {"pre_tokenizer", R"({"type": "Metaspace", "replacement": "▁", "split": true})", "pre_tokenizer.split is true"},
      {"post_processor", R"({"type": "RobertaProcessing"})", R"(post_processor.type is "RobertaProcessing")"},
      {"post_processor", R"({"type": "TemplateProcessing", "single": []})", "post_processor.single is []"},
      {"post_processor",
       R"({"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "x"}}],
           "special_tokens": {"x": {"ids": [15]}}})",
       "post_processor.special_tokens.x.ids[0] is 15, but only an id from 0 to 14"},
      {"decoder", R"({"type": "WordPiece"})", R"(decoder is {"type":"WordPiece"})"},
      {"decoder", "null", "decoder is missing"},
      {"added_tokens", R"([{"id": 3}])", "added_tokens[0].content is missing"},
  });
}

TEST(Refusal, NamesWhatAPatternMayNotHold) {
  const auto refusal = [](std::string_view pattern) {
    const std::string split =
        absl::StrCat(R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")", pattern, R"("}})");
    return Refusal(FileWith(kByteLevel, {{"pre_tokenizer", split}}));
  };
  EXPECT_EQ(refusal("a$"), "pre_tokenizer.pattern.Regex: `$` is not supported in a pattern");
  EXPECT_THAT(refusal(R"(\\h+)"), HasSubstr(R"(`\h`)"));
  EXPECT_THAT(refusal(R"(\\p{Han})"), HasSubstr(R"(`\p{Han}`)"));
  EXPECT_THAT(refusal("[a-z&&b]"), HasSubstr("`&&`"));
  EXPECT_THAT(refusal("a{1,3}+"), HasSubstr("`}+`"));
  EXPECT_THAT(refusal("(?<=a)b"), HasSubstr("`(?<=`"));
  EXPECT_THAT(refusal("a*"), HasSubstr("matches the empty string"));
  EXPECT_THAT(refusal("(a"), HasSubstr("not a valid pattern: missing closing parenthesis"));
}

TEST(Refusal, ReportsDamagedFiles) {
  const std::string file = FileWith(kSentencePiece);
  for (size_t size = 0; size < file.size(); ++size) {
    ASSERT_THAT(Refusal(file.substr(0, size)), HasSubstr("not valid JSON"));
  }
  EXPECT_THAT(Refusal("[]"), HasSubstr("model.merges is missing"));
  EXPECT_EQ(Refusal(std::string(1000, '[')), "nested deeper than 128 levels");
}

}  // namespace
}  // namespace vlmc
