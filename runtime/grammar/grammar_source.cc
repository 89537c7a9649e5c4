#include "runtime/grammar/grammar_source.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "runtime/grammar/flat_schema.h"
#include "runtime/grammar/regex_rewriter.h"
#include "runtime/grammar/schema_rewriter.h"
#include "support/json.h"
#include "support/status.h"

namespace vlmc {
namespace {

// Between two tokens of JSON. A model that may write whitespace for ever sometimes does.
constexpr int kMaxWhitespace = 40;
constexpr JsonLimits kLimits = {.object_keys = 4096};

class GrammarReader {
 public:
  GrammarReader(const GrammarSpec& spec, const Tokenizer& tokenizer) : spec_(spec), tokenizer_(tokenizer) {}

  absl::StatusOr<GrammarSource> Run() && {
    ASSIGN_OR_RETURN(xgrammar::Grammar rules, Answer());
    if (!spec_.reasoning_end.empty()) {
      ASSIGN_OR_RETURN(const xgrammar::Grammar reasoning, FromFormat(ReasoningFormat()));
      rules = xgrammar::Grammar::Concat({reasoning, rules});
    }
    return GrammarSource{std::move(rules), std::move(named_tokens_)};
  }

 private:
  absl::StatusOr<xgrammar::Grammar> Answer() {
    switch (spec_.kind) {
      case GrammarSpec::Kind::kJsonObject:
        return FromSchema({{"type", "object"}});
      case GrammarSpec::Kind::kJsonSchema: {
        ASSIGN_OR_RETURN(const Json schema, ParseJson(spec_.text, kLimits));
        return FromSchema(schema);
      }
      case GrammarSpec::Kind::kRegex: {
        ASSIGN_OR_RETURN(const std::string regex, RewriteRegex(spec_.text, RegexUse::kText));
        return xgrammar::Grammar::FromRegex(regex);
      }
      case GrammarSpec::Kind::kChoice:
        return FromChoices();
      case GrammarSpec::Kind::kEbnf:
        RETURN_IF_ERROR(CheckEbnf(spec_.text));
        return xgrammar::Grammar::FromEBNF(spec_.text);
      case GrammarSpec::Kind::kStructuralTag: {
        ASSIGN_OR_RETURN(const Json tag, ParseJson(spec_.text, kLimits));
        return FromFormat(ValueOf(tag, "format"));
      }
    }
    std::unreachable();
  }

  static absl::Status CheckEbnf(std::string_view text) {
    if (text.contains('\0')) return Invalid("write a null character as \\x00");
    if (!text.contains("::=")) return Invalid("must be GBNF, as in root ::= \"a\"+; Lark is not supported");
    return absl::OkStatus();
  }

  absl::StatusOr<xgrammar::Grammar> FromSchema(const Json& schema) const {
    ASSIGN_OR_RETURN(const Json rewritten, RewriteSchema(schema, spec_.additional_properties));
    return xgrammar::Grammar::FromJSONSchema(WriteJson(rewritten), spec_.any_whitespace, /*indent=*/std::nullopt,
                                             /*separators=*/std::nullopt, /*strict_mode=*/true,
                                             spec_.any_whitespace ? std::optional(kMaxWhitespace) : std::nullopt);
  }

  absl::StatusOr<xgrammar::Grammar> FromChoices() const {
    ASSIGN_OR_RETURN(const Json choices, ParseJson(spec_.text, kLimits));
    // EBNF's strings have the escapes of JSON's.
    std::string ebnf;
    for (const Json& choice : choices) absl::StrAppend(&ebnf, ebnf.empty() ? "root ::= " : " | ", WriteJson(choice));
    return xgrammar::Grammar::FromEBNF(ebnf);
  }

  // Strings never match a special token, so such a marker is named as a token.
  Json Marker(const std::string& text) const {
    const std::optional<int32_t> token = tokenizer_.TokenId(text);
    return token && tokenizer_.IsSpecial(*token) ? Json{{"type", "token"}, {"token", *token}} : Json(text);
  }

  Json ReasoningFormat() const {
    const Json end = Marker(spec_.reasoning_end);
    const Json thoughts = {{"type", "tag"},
                           {"begin", Marker(spec_.reasoning_start)},
                           {"content", {{"type", end.is_string() ? "any_text" : "any_tokens"}}},
                           {"end", end}};
    const Json blank_line = {{"type", "regex"}, {"pattern", "\n{0,2}"}};
    const Json whole = {{"type", "sequence"}, {"elements", Json::array({thoughts, blank_line})}};
    return spec_.reasoning_start.empty() ? whole : Json{{"type", "optional"}, {"content", whole}};
  }

  absl::StatusOr<xgrammar::Grammar> FromFormat(Json format) {
    if (!format.is_object()) return Invalid("a structural tag's `format` must be an object");
    RETURN_IF_ERROR(RewriteFormats(format));
    auto result =
        xgrammar::Grammar::FromStructuralTag(WriteJson({{"type", "structural_tag"}, {"format", std::move(format)}}));
    if (auto* grammar = std::get_if<xgrammar::Grammar>(&result)) return std::move(*grammar);
    return std::visit([](const auto& error) { return Invalid(error.what()); }, std::get<1>(result));
  }

  // Rewrites each schema, regex and token of a structural tag, wherever it is. XGrammar checks the rest.
  absl::Status RewriteFormats(Json& format) {
    if (!format.is_structured()) return absl::OkStatus();
    if (format.contains("json_schema")) return RewriteSchemaFormat(format);
    if (ValueOf(format, "pattern").is_string()) {
      ASSIGN_OR_RETURN(format["pattern"], RewriteRegex(format["pattern"].get<std::string>(), RegexUse::kText));
    }
    if (ValueOf(format, "syntax") == "lark") return Invalid("Lark is not supported; write the grammar in GBNF");
    if (ValueOf(format, "grammar").is_string()) RETURN_IF_ERROR(CheckEbnf(format["grammar"].get<std::string>()));
    RETURN_IF_ERROR(ResolveTokens(format));
    for (Json& part : format) RETURN_IF_ERROR(RewriteFormats(part));
    return absl::OkStatus();
  }

  absl::Status RewriteSchemaFormat(Json& format) const {
    if (format.value("type", Json("json_schema")) != "json_schema" || format.value("style", Json("json")) != "json" ||
        ValueOf(format, "any_order") == true || !ValueOf(format, "excludes").empty()) {
      return Invalid("a schema in a structural tag supports only the style json, without `any_order` or `excludes`");
    }
    const Json& asked = ValueOf(format, "max_whitespace_cnt");
    const int most = spec_.any_whitespace ? kMaxWhitespace : 1;
    const int whitespace = asked.is_number_integer() && asked >= 0 && asked < most ? asked.get<int>() : most;
    ASSIGN_OR_RETURN(Json schema, RewriteSchema(format["json_schema"], spec_.additional_properties));
    format = {{"type", "json_schema"}, {"json_schema", std::move(schema)}, {"max_whitespace_cnt", whitespace}};
    return absl::OkStatus();
  }

  absl::Status ResolveTokens(Json& format) {
    std::vector<Json*> tokens;
    if (format.contains("token")) tokens.push_back(&format["token"]);
    if (ValueOf(format, "trigger_tokens").is_array()) {
      for (Json& token : format["trigger_tokens"]) tokens.push_back(&token);
    }
    if (ValueOf(format, "type") == "token_dispatch" && ValueOf(format, "rules").is_array()) {
      for (Json& rule : format["rules"]) {
        if (rule.is_array() && !rule.empty()) tokens.push_back(&rule[0]);
      }
    }
    for (Json* token : tokens) {
      RETURN_IF_ERROR(ResolveToken(*token));
      named_tokens_.push_back(token->get<int32_t>());
    }
    if (!ValueOf(format, "exclude_tokens").is_array()) return absl::OkStatus();
    for (Json& token : format["exclude_tokens"]) RETURN_IF_ERROR(ResolveToken(token));
    return absl::OkStatus();
  }

  absl::Status ResolveToken(Json& token) const {
    const Json id = token.is_string() ? Json(tokenizer_.TokenId(token.get<std::string>()).value_or(-1)) : token;
    if (!id.is_number_integer() || id < 0 || id >= tokenizer_.size()) {
      return Invalid("the tokenizer has no token ", Excerpt(WriteJson(token)));
    }
    token = id;
    return absl::OkStatus();
  }

  const GrammarSpec& spec_;
  const Tokenizer& tokenizer_;
  std::vector<int32_t> named_tokens_;
};

}  // namespace

absl::StatusOr<GrammarSource> ReadGrammar(const GrammarSpec& spec, const Tokenizer& tokenizer) {
  return GrammarReader(spec, tokenizer).Run();
}

}  // namespace vlmc
