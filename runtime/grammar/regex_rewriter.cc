#include "runtime/grammar/regex_rewriter.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "support/json.h"
#include "support/status.h"

namespace vlmc {
namespace {

using std::string_view_literals::operator""sv;

// The length of the {n}, {n,}, {,m} or {n,m} that `text` starts with, or 0. Any other brace is a literal.
size_t CountLength(std::string_view text) {
  const size_t end = text.find_first_not_of("0123456789,", 1);
  if (!text.starts_with('{') || end == std::string_view::npos || end == 1 || text[end] != '}') return 0;
  return std::ranges::count(text.substr(0, end), ',') <= 1 ? end + 1 : 0;
}

class RegexRewriter {
 public:
  RegexRewriter(std::string_view regex, RegexUse use) : rest_(regex), use_(use) {}

  absl::StatusOr<std::string> Run() && {
    while (!rest_.empty()) {
      const std::string_view where = rest_;
      if (const absl::Status status = Step(); !status.ok()) {
        return Invalid(status.message(), ", at `", Excerpt(where), "`");
      }
    }
    if (groups_.size() > 1) return Invalid("a parenthesis is not closed");
    return std::move(out_);
  }

 private:
  // The whole reply must match, so an anchor can be dropped where no text can come before or after it.
  struct Group {
    bool opens_at_start = true;
    bool has_anchor = false;
    bool has_end_anchor = false;
  };
  enum class Previous : uint8_t { kNothing, kAtom, kAnchoredGroup };

  bool Consume(std::string_view prefix) { return absl::ConsumePrefix(&rest_, prefix); }

  absl::Status Step() {
    if (Consume("^") || Consume("\\A")) return Anchor(/*is_end=*/false);
    if (Consume("$") || Consume("\\Z") || Consume("\\z")) return Anchor(/*is_end=*/true);
    if (Consume("|")) return Alternative();
    if (Consume(")")) return CloseGroup();
    if ("*+?"sv.contains(rest_[0])) return Quantifier(1);
    if (const size_t length = CountLength(rest_)) return Quantifier(length);

    if (after_end_) return Invalid("text after $ cannot be enforced");
    if (Consume("(")) return OpenGroup();
    at_start_ = false;
    previous_ = Previous::kAtom;
    if (Consume("[")) return CharacterClass();
    if (!Consume(".")) return Character(/*in_class=*/false);
    out_ += R"([^\n\r\u2028\u2029])";
    return absl::OkStatus();
  }

  absl::Status Anchor(bool is_end) {
    if (!is_end && !at_start_) return Invalid("text before ^ cannot be enforced");
    groups_.back().has_anchor = true;
    groups_.back().has_end_anchor |= is_end;
    after_end_ |= is_end;
    previous_ = Previous::kNothing;
    return absl::OkStatus();
  }

  absl::Status Alternative() {
    at_start_ = groups_.back().opens_at_start;
    after_end_ = false;
    previous_ = Previous::kNothing;
    out_ += '|';
    return absl::OkStatus();
  }

  absl::Status OpenGroup() {
    if (groups_.size() > kMaxRegexDepth) return Invalid("groups are nested more than ", kMaxRegexDepth, " deep");
    if (!Consume("?:") && Consume("?")) {
      const bool is_named = (Consume("P<") || Consume("<")) && !rest_.starts_with('=') && !rest_.starts_with('!');
      const size_t end = rest_.find('>');
      if (!is_named || end == std::string_view::npos) return Invalid("lookaround and flags are not supported");
      rest_.remove_prefix(end + 1);
    }
    groups_.push_back({.opens_at_start = at_start_});
    previous_ = Previous::kNothing;
    out_ += '(';
    return absl::OkStatus();
  }

  absl::Status CloseGroup() {
    if (groups_.size() == 1) return Invalid("a parenthesis is not opened");
    const Group group = groups_.back();
    groups_.pop_back();
    groups_.back().has_anchor |= group.has_anchor;
    groups_.back().has_end_anchor |= group.has_end_anchor;
    at_start_ = false;
    after_end_ = group.has_end_anchor;
    previous_ = group.has_anchor ? Previous::kAnchoredGroup : Previous::kAtom;
    out_ += ')';
    return absl::OkStatus();
  }

  absl::Status Quantifier(size_t length) {
    if (previous_ == Previous::kNothing) return Invalid("there is nothing to repeat");
    if (previous_ == Previous::kAnchoredGroup && rest_[0] != '?') return Invalid("an anchor cannot be repeated");
    if (rest_.starts_with("{,")) {
      absl::StrAppend(&out_, "{0", rest_.substr(1, length - 1));
    } else {
      out_ += rest_.substr(0, length);
    }
    rest_.remove_prefix(length);
    Consume("?");  // A lazy quantifier matches the same texts.
    previous_ = Previous::kNothing;
    return absl::OkStatus();
  }

  absl::Status CharacterClass() {
    out_ += Consume("^") ? "[^" : "[";
    if (rest_.starts_with(']')) return Invalid("a character class is empty");
    while (!Consume("]")) {
      if (rest_.empty()) return Invalid("a bracket is not closed");
      RETURN_IF_ERROR(Character(/*in_class=*/true));
    }
    out_ += ']';
    return absl::OkStatus();
  }

  // One byte, with its backslash. What follows an escape such as \x is copied as it comes.
  absl::Status Character(bool in_class) {
    const bool is_escaped = Consume("\\");
    if (rest_.empty()) return Invalid("it ends in a backslash");
    const char byte = rest_[0];
    rest_.remove_prefix(1);
    const bool is_named = is_escaped && absl::ascii_isalnum(byte);
    if (is_named && !"dDwWsStnrfvxuc"sv.contains(byte)) return Invalid("this escape is not supported");
    const bool needs_json_escape =
        is_named ? "tnrfvc"sv.contains(byte) : byte == '"' || byte == '\\' || (byte >= 0 && byte < ' ');
    if (use_ == RegexUse::kJsonString && !in_class && needs_json_escape) {
      return Invalid("a pattern cannot ask for a quote, a backslash or a control character");
    }
    if (is_named && byte == 'u' && rest_.starts_with('{')) return Invalid("write the character itself");
    if (is_escaped || "{}]"sv.contains(byte)) out_ += '\\';
    out_ += byte;
    return absl::OkStatus();
  }

  std::string_view rest_;
  RegexUse use_;
  std::string out_;
  std::vector<Group> groups_ = {Group()};
  bool at_start_ = true;
  bool after_end_ = false;
  Previous previous_ = Previous::kNothing;
};

}  // namespace

absl::StatusOr<std::string> RewriteRegex(std::string_view regex, RegexUse use) {
  return RegexRewriter(regex, use).Run();
}

}  // namespace vlmc
