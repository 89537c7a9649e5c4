#include "runtime/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "runtime/jinja/error.h"
#include "runtime/jinja/limits.h"
#include "runtime/jinja/text.h"

namespace vlmc::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

bool IsNameCharacter(char32_t code) { return code == '_' || IsLetter(code) || IsDigit(code); }
bool StartsWithDigit(std::string_view text) { return !text.empty() && absl::ascii_isdigit(text[0]); }

std::string_view SkipDigits(std::string_view text) {
  return StripLeft(text, [](char32_t code) { return code == '_' || (code >= '0' && code <= '9'); });
}

std::string Normalize(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    FailAt(1, "the template has ", source.size(), " bytes, and the limit is ", kMaxSourceBytes);
  }
  std::string text = absl::StrReplaceAll(absl::StripPrefix(source, "\xEF\xBB\xBF"), {{"\r\n", "\n"}, {"\r", "\n"}});
  int line = 1;
  for (std::string_view rest = text; !rest.empty();) {
    const char32_t code = TakeFirst(rest).code;
    if (code == kMalformed) FailAt(line, "the text is not valid UTF-8; save the template as UTF-8");
    if (code == '\n') ++line;
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// If `text` starts with a tag that holds only `word`, returns the text from its closing delimiter on.
std::optional<std::string_view> MatchBareTag(std::string_view text, std::string_view word) {
  if (!absl::ConsumePrefix(&text, "{%")) return std::nullopt;
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  text = StripLeft(text, IsSpace);
  if (!absl::ConsumePrefix(&text, word)) return std::nullopt;
  text = StripLeft(text, IsSpace);
  if (text.starts_with("%}") || text.starts_with("-%}") || text.starts_with("+%}")) return text;
  return std::nullopt;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> Run() && {
    while (!rest_.empty()) {
      ReadText(FindTag());
      if (const auto closing = MatchBareTag(rest_, "raw")) {
        ReadRaw(*closing);
      } else if (rest_.starts_with("{#")) {
        SkipComment();
      } else if (!rest_.empty()) {
        ReadTag();
      }
    }
    Emit(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void Emit(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, line_, std::string(text)}); }

  std::string_view Advance(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view AdvanceTo(std::string_view rest) { return Advance(rest_.size() - rest.size()); }
  void SkipSpace() { AdvanceTo(StripLeft(rest_, IsSpace)); }
  void SkipOpening() { Advance(rest_.substr(2, 1).find_first_of("-+") == 0 ? 3 : 2); }

  size_t FindTag() const {
    for (size_t at = rest_.find('{'); at != kNotFound; at = rest_.find('{', at + 1)) {
      if (rest_.substr(at + 1, 1).find_first_of("{%#") == 0) return at;
    }
    return rest_.size();
  }

  // Emits the text before the tag at offset `tag`, less the whitespace that the tag removes.
  void ReadText(size_t tag) {
    std::string_view text = rest_.substr(0, tag);
    const std::string_view opening = rest_.substr(tag, 3);
    if (opening.ends_with('-')) {
      text = StripRight(text, IsSpace);
    } else if (!opening.empty() && !opening.starts_with("{{") && !opening.ends_with('+')) {
      const std::string_view kept = StripRight(text, [](char32_t code) { return code != '\n' && IsSpace(code); });
      const size_t end = source_.size() - rest_.size() + kept.size();
      if (end == 0 || source_[end - 1] == '\n') text = kept;
    }
    if (!text.empty()) Emit(Token::Kind::kText, text);
    Advance(tag);
  }

  // Skips `closing`, if it comes next, with its sign and the whitespace that it removes.
  bool SkipClosing(std::string_view closing, bool trims_newline) {
    const char sign = rest_.starts_with('-') || (rest_.starts_with('+') && closing != "}}") ? rest_[0] : '\0';
    const size_t offset = sign == '\0' ? 0 : 1;
    if (!rest_.substr(offset).starts_with(closing)) return false;
    Advance(offset + closing.size());
    if (sign == '-') SkipSpace();
    if (sign == '\0' && trims_newline && rest_.starts_with('\n')) Advance(1);
    return true;
  }

  void ReadRaw(std::string_view closing) {
    const int line = line_;
    AdvanceTo(closing);
    SkipClosing("%}", /*trims_newline=*/false);
    for (size_t at = rest_.find("{%"); at != kNotFound; at = rest_.find("{%", at + 1)) {
      if (const auto end = MatchBareTag(rest_.substr(at), "endraw")) {
        ReadText(at);
        AdvanceTo(*end);
        SkipClosing("%}", /*trims_newline=*/true);
        return;
      }
    }
    FailAt(line, "this 'raw' has no 'endraw'");
  }

  void SkipComment() {
    SkipOpening();
    const size_t end = rest_.find("#}");
    if (end == kNotFound) FailAt(line_, "this comment has no closing '#}'");
    Advance(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    SkipClosing("#}", /*trims_newline=*/true);
  }

  void ReadTag() {
    const int line = line_;
    const bool is_statement = rest_.starts_with("{%");
    const std::string_view closing = is_statement ? "%}" : "}}";
    Emit(Token::Kind::kSymbol, rest_.substr(0, 2));
    SkipOpening();
    open_braces_ = 0;
    for (SkipSpace(); !rest_.empty(); SkipSpace()) {
      const int closing_line = line_;
      if (open_braces_ == 0 && SkipClosing(closing, is_statement)) {
        tokens_.push_back({Token::Kind::kSymbol, closing_line, std::string(closing)});
        return;
      }
      ReadToken();
    }
    FailAt(line, "this tag has no closing '", closing, "'");
  }

  void ReadToken() {
    if (StartsWithDigit(rest_)) return ReadNumber();
    if (rest_[0] == '"' || rest_[0] == '\'') return ReadString();
    const std::string_view name = AdvanceTo(StripLeft(rest_, IsNameCharacter));
    if (!name.empty()) return Emit(Token::Kind::kName, name);
    for (const std::string_view symbol : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (rest_.starts_with(symbol)) return Emit(Token::Kind::kSymbol, Advance(2));
    }
    if (std::string_view("+-*/%~<>=()[]{}.,:|").find(rest_[0]) == kNotFound) {
      FailAt(line_, "unexpected character '", TakeFirst(rest_).bytes, "'");
    }
    if (rest_[0] == '{') ++open_braces_;
    if (rest_[0] == '}' && open_braces_ > 0) --open_braces_;
    Emit(Token::Kind::kSymbol, Advance(1));
  }

  void ReadNumber() {
    const std::string_view after_integer = SkipDigits(rest_);
    std::string_view after = after_integer;
    // `rows.0.1` is two subscripts.
    if (tokens_.back().kind != Token::Kind::kSymbol || tokens_.back().text != ".") {
      if (after.starts_with('.') && StartsWithDigit(after.substr(1))) after = SkipDigits(after.substr(1));
      if (after.starts_with('e') || after.starts_with('E')) {
        const std::string_view exponent = after.substr(after.substr(1, 1).find_first_of("-+") == 0 ? 2 : 1);
        if (StartsWithDigit(exponent)) after = SkipDigits(exponent);
      }
    }
    Emit(after.size() == after_integer.size() ? Token::Kind::kInteger : Token::Kind::kFloat,
         absl::StrReplaceAll(AdvanceTo(after), {{"_", ""}}));
  }

  void ReadString() {
    const int line = line_;
    const std::string_view quote = Advance(1);
    std::string text;
    while (!rest_.starts_with(quote)) {
      if (rest_.size() < 2) FailAt(line, "this string has no closing quote");
      const std::string_view next = Advance(1);
      text += next == "\\" ? ReadEscape() : std::string(next);
    }
    Advance(1);
    tokens_.push_back({Token::Kind::kString, line, std::move(text)});
  }

  // Python's escapes. An unknown one keeps its backslash.
  std::string ReadEscape() {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    if (rest_[0] >= '0' && rest_[0] <= '7') {
      const std::string_view digits = rest_.substr(0, 3);
      return ReadCode(std::min(digits.find_first_not_of("01234567"), digits.size()), 8);
    }
    const char letter = Advance(1)[0];
    if (const size_t index = kLetters.find(letter); index != kNotFound) return {kMeanings[index]};
    if (const size_t index = std::string_view("xuU").find(letter); index != kNotFound) return ReadCode(2 << index, 16);
    if (letter == 'N') FailAt(line_, "\\N escapes are not supported; write the character itself");
    return letter == '\n' ? "" : std::string{'\\', letter};
  }

  std::string ReadCode(size_t count, int base) {
    const std::string_view digits = Advance(count);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    if (end != digits.data() + count || code >= kMalformed || (code >= 0xD800 && code <= 0xDFFF)) {
      FailAt(line_, "an escape needs ", count, " digits that name a character");
    }
    return Encode(code);
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  // Inside a mapping, `}}` does not end the tag.
  int open_braces_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Tokenize(std::string_view source) {
  const std::string text = Normalize(source);
  return Lexer(text).Run();
}

}  // namespace vlmc::jinja
