#include "runtime/tokenizer/tokenizer_file.h"

#include <array>
#include <string>
#include <utility>

#include "support/json.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc::tokenization {
namespace {

constexpr size_t kMaxFileBytes = size_t{1} << 30;
// Ids index flat tables, so one stray number must not be able to size them.
constexpr uint64_t kMaxTokenId = (1U << 22) - 1;

// Streams the vocabulary and the merges into flat lists, and builds a tree of everything else.
class Reader final : public nlohmann::json::json_sax_t {
 public:
  Reader(nlohmann::json& root, BpeLists& lists) : root_(root), lists_(lists) {}
  const absl::Status& error() const { return error_; }

  bool null() override { return AddToTree(nullptr); }
  bool boolean(bool value) override { return AddToTree(value); }
  bool number_integer(int64_t value) override { return AddToTree(value); }
  bool number_float(double value, const std::string&) override { return AddToTree(value); }
  bool binary(binary_t&) override { return false; }

  bool number_unsigned(uint64_t value) override {
    if (place_ != Place::kVocabulary || value > kMaxTokenId) return AddToTree(value);
    lists_.ids.push_back(static_cast<int32_t>(value));
    return true;
  }

  bool string(std::string& value) override {
    if (place_ == Place::kMerges) return AddJoinedMerge(value);
    if (place_ != Place::kMergePair) return AddToTree(value);
    if (++pair_size_ > 2) return RefuseListEntry();
    pair_[pair_size_ - 1] = value;
    return true;
  }

  bool key(std::string& name) override {
    if (place_ == Place::kVocabulary) {
      lists_.tokens.Add(name);
    } else {
      key_ = name;
      if (open_.size() == 1) in_model_ = name == "model";
    }
    return true;
  }

  bool start_object(size_t) override { return Open(nlohmann::json::object(), "vocab", Place::kVocabulary); }
  bool end_object() override { return Close(); }

  bool start_array(size_t) override {
    if (place_ != Place::kMerges) return Open(nlohmann::json::array(), "merges", Place::kMerges);
    place_ = Place::kMergePair;
    pair_size_ = 0;
    return true;
  }

  bool end_array() override {
    if (place_ != Place::kMergePair) return Close();
    place_ = Place::kMerges;
    return pair_size_ == 2 ? AddMerge(pair_[0], pair_[1]) : RefuseListEntry();
  }

  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    return Fail(JsonSyntaxError(error));
  }

 private:
  enum class Place : uint8_t { kTree, kVocabulary, kMerges, kMergePair };

  bool Fail(absl::Status error) {
    error_ = std::move(error);
    return false;
  }

  bool RefuseListEntry() {
    if (place_ == Place::kVocabulary) {
      return Fail(
          Invalid("model.vocab: \"", lists_.tokens[lists_.ids.size()], "\" needs an id from 0 to ", kMaxTokenId));
    }
    return Fail(Invalid("model.merges[", lists_.merge_parts.size() / 2, R"(] is neither "a b" nor ["a", "b"])"));
  }

  bool AddMerge(std::string_view left, std::string_view right) {
    lists_.merge_parts.Add(left);
    lists_.merge_parts.Add(right);
    return true;
  }

  bool AddJoinedMerge(std::string_view merge) {
    if (merge.starts_with("#version")) return true;  // The heading of a merges.txt.
    const size_t space = merge.find(' ');
    if (space == std::string_view::npos || space != merge.rfind(' ')) return RefuseListEntry();
    return AddMerge(merge.substr(0, space), merge.substr(space + 1));
  }

  nlohmann::json& NewNode() {
    if (open_.empty()) return root_;
    return open_.back()->is_array() ? open_.back()->emplace_back() : (*open_.back())[key_];
  }

  bool AddToTree(nlohmann::json value) {
    if (place_ != Place::kTree) return RefuseListEntry();
    NewNode() = std::move(value);
    return true;
  }

  // Starts a container, whose content goes to `list` instead if it is the model's `list_key`.
  bool Open(nlohmann::json container, std::string_view list_key, Place list) {
    if (place_ != Place::kTree) return RefuseListEntry();
    if (open_.size() >= kMaxJsonDepth) return Fail(Invalid("nested deeper than ", kMaxJsonDepth, " levels"));
    if (in_model_ && open_.size() == 2 && key_ == list_key) place_ = list;
    open_.push_back(&(NewNode() = std::move(container)));
    return true;
  }

  bool Close() {
    place_ = Place::kTree;
    open_.pop_back();
    return true;
  }

  nlohmann::json& root_;
  BpeLists& lists_;
  absl::Status error_;
  Place place_ = Place::kTree;
  std::vector<nlohmann::json*> open_;
  std::string key_;
  bool in_model_ = false;
  std::array<std::string, 2> pair_;
  int pair_size_ = 0;
};

}  // namespace

absl::StatusOr<TokenizerFile> ParseTokenizerFile(std::string_view json) {
  if (json.size() > kMaxFileBytes) {
    return Invalid("the file has ", HumanBytes(json.size()), ", but the limit is ", HumanBytes(kMaxFileBytes));
  }
  const auto settings = std::make_shared<nlohmann::json>();
  TokenizerFile file{.settings = settings};
  Reader reader(*settings, file.lists);
  if (!nlohmann::json::sax_parse(json, &reader)) return reader.error();
  return file;
}

}  // namespace vlmc::tokenization
