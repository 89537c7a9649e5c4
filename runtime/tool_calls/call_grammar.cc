#include "runtime/tool_calls/call_grammar.h"

#include <optional>
#include <utility>

#include "support/status.h"

namespace vlmc {
namespace {

Json Text(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }
Json Regex(std::string_view pattern) { return {{"type", "regex"}, {"pattern", pattern}}; }
Json Sequence(Json::array_t elements) { return {{"type", "sequence"}, {"elements", std::move(elements)}}; }
Json OneOf(Json::array_t elements) { return {{"type", "or"}, {"elements", std::move(elements)}}; }
Json Optional(Json content) { return {{"type", "optional"}, {"content", std::move(content)}}; }
Json Instance(Json schema) { return {{"type", "json_schema"}, {"json_schema", std::move(schema)}}; }

Json Arguments(const ToolFunction& function) {
  Json format = Instance(function.schema);
  format["max_whitespace_cnt"] = 1;  // As templates write them. A model that is made to call can loop on blanks.
  return format;
}

absl::StatusOr<Json> FormatOf(const GrammarSpec& spec) {
  using enum GrammarSpec::Kind;
  if (spec.kind == kJsonObject) return Instance({{"type", "object"}, {"additionalProperties", true}});
  if (spec.kind == kRegex) return Regex(spec.text);
  if (spec.kind == kEbnf) return Json{{"type", "grammar"}, {"grammar", spec.text}};
  ASSIGN_OR_RETURN(Json value, ParseJson(spec.text));
  if (spec.kind == kJsonSchema) return Instance(std::move(value));
  if (spec.kind == kStructuralTag) return value.is_object() ? value.value("format", Json()) : Json();
  Json::array_t choices;
  for (const Json& choice : value) choices.push_back({{"type", "const_string"}, {"value", choice}});
  return OneOf(std::move(choices));
}

GrammarSpec SpecOf(Json format) {
  return {.kind = GrammarSpec::Kind::kStructuralTag,
          .text = WriteJson({{"type", "structural_tag"}, {"format", std::move(format)}}),
          .field = "tools"};
}

}  // namespace

GrammarSpec CallGrammar::Calls() const { return SpecOf(AllCalls()); }

GrammarSpec CallGrammar::TextAndCalls() const {
  const Json text = {{"type", "any_text"}, {"excludes", Json::array({CallOpener(format_)})}};
  if (format_ != CallFormat::kLlama) return SpecOf(Sequence({text, Optional(AllCalls())}));
  // Here a brace at the start opens a call.
  return SpecOf(OneOf({Sequence({Regex(R"([ \t\r\n]*[^{ \t\r\n])"), text}), AllCalls()}));
}

absl::StatusOr<GrammarSpec> CallGrammar::CallsOr(const GrammarSpec& answer) const {
  ASSIGN_OR_RETURN(Json format, FormatOf(answer));
  GrammarSpec spec = SpecOf(OneOf({AllCalls(), std::move(format)}));
  spec.field = absl::StrCat(answer.field, " or tools");
  return spec;
}

Json CallGrammar::Marker(std::string_view text) const {
  const std::optional<int32_t> token = SpecialToken(text, tokenizer_);
  return token ? Json{{"type", "token"}, {"token", *token}} : Text(text);
}

Json CallGrammar::OneCall() const {
  const std::string_view key = format_ == CallFormat::kLlama ? "parameters" : "arguments";
  Json::array_t calls;
  for (const ToolFunction& function : functions_) {
    if (format_ == CallFormat::kMistralArgs) {
      const Json id = Optional(Sequence({Marker(kMistralId), Regex("[0-9A-Za-z]{9}")}));
      calls.push_back(Sequence({Text(function.name), id, Marker(kMistralArguments), Arguments(function)}));
    } else {
      const std::string head = absl::StrCat(R"({"name": ")", function.name, R"(", ")", key, R"(": )");
      calls.push_back(Sequence({Text(head), Arguments(function), Text("}")}));
    }
  }
  return OneOf(std::move(calls));
}

Json CallGrammar::Several(const Json& call, std::string_view separator) const {
  if (!parallel_) return call;
  if (separator.empty()) return {{"type", "plus"}, {"content", call}};
  // Unlike a sequence with a star, this states each schema once.
  const Json tag = {{"type", "tag"}, {"begin", ""}, {"content", call}, {"end", ""}};
  return {
      {"type", "tags_with_separator"}, {"tags", Json::array({tag})}, {"separator", separator}, {"at_least_one", true}};
}

Json CallGrammar::AllCalls() const {
  const Json open = Marker(CallOpener(format_));
  switch (format_) {
    case CallFormat::kLlama:  // These models make one call a turn.
      return Sequence({Optional(open), OneCall()});
    case CallFormat::kMistralArray:  // Those with SentencePiece write a space.
      return Sequence({open, Regex(R"( ?\[)"), Several(OneCall(), ", "), Text("]")});
    case CallFormat::kMistralArgs:
      return Several(Sequence({open, OneCall()}), "");
    default:
      return Several(Sequence({open, Text("\n"), OneCall(), Text("\n"), Marker(kHermesClose)}), "\n");
  }
}

}  // namespace vlmc
