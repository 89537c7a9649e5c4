#include "runtime/server/tool_options.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace vlmc {
namespace {

constexpr size_t kMaxNameBytes = 256;

// Null if it is absent, or if `object` is none.
const Json& Member(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

// Every format must be able to write it as it is.
bool IsFunctionName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes && std::ranges::none_of(name, [](char character) {
    return absl::ascii_iscntrl(character) || absl::StrContains(R"( "\[{)", character);
  });
}

// A tool and a named choice both start as {"type": "function", "function": {"name": ...}}.
absl::StatusOr<std::string> ReadName(const Json& tool, const std::string& field) {
  if (!tool.is_object()) return InField(field, Mismatch("an object", tool));
  if (const Json& type = Member(tool, "type"); !type.is_null() && type != "function") {
    return InField(field + ".type", Mismatch("function", type));
  }
  const Json& function = Member(tool, "function");
  if (!function.is_object()) return InField(field + ".function", Mismatch("an object", function));
  const Json& name = Member(function, "name");
  if (name.is_string() && IsFunctionName(name.get_ref<const std::string&>())) return name.get<std::string>();
  return InField(field + ".function.name",
                 Mismatch(absl::StrCat("a string of 1 to ", kMaxNameBytes,
                                       " bytes, without white space, quotes, backslashes or opening brackets"),
                          name));
}

absl::StatusOr<Json> ReadParameters(const Json& parameters) {
  // As at OpenAI, a function without them takes no arguments.
  if (parameters.is_null()) {
    return Json{{"type", "object"}, {"properties", Json::object()}, {"additionalProperties", false}};
  }
  if (!parameters.is_object()) return Mismatch("a JSON schema", parameters);
  if (const Json& type = Member(parameters, "type"); !type.is_null() && type != "object") {
    return InContext("its type", Mismatch("object", type));
  }
  Json schema = parameters;
  schema["type"] = "object";
  return schema;
}

class ToolReader {
 public:
  explicit ToolReader(ToolOptions& options) : options_(options) {}

  absl::Status Read(const Json& tool, const std::string& field) {
    ASSIGN_OR_RETURN(std::string name, ReadName(tool, field));
    if (!names_.insert(name).second) return InvalidField(field + ".function.name", "an earlier tool is named ", name);
    const Json& function = Member(tool, "function");
    if (const Json& text = Member(function, "description"); !text.is_null() && !text.is_string()) {
      return InField(field + ".function.description", Mismatch("a string", text));
    }
    bool strict = false;
    if (const Json& flag = Member(function, "strict"); !flag.is_null()) {
      RETURN_IF_ERROR(InField(field + ".function.strict", ReadValue(flag, strict)));
    }
    absl::StatusOr<Json> schema = ReadParameters(Member(function, "parameters"));
    RETURN_IF_ERROR(InField(field + ".function.parameters", schema.status()));
    if (options_.choice == ToolChoice::kAuto && !strict) *schema = {{"type", "object"}, {"additionalProperties", true}};

    options_.strict |= strict;
    options_.callable.push_back({.name = std::move(name), .schema = *std::move(schema)});
    options_.tools.push_back({{"type", "function"}, {"function", ForTemplate(function)}});
    return absl::OkStatus();
  }

 private:
  // Templates print every key, and models have seen only these.
  static Json ForTemplate(const Json& function) {
    Json result = Json::object();
    for (const char* name : {"name", "description", "parameters"}) {
      if (const Json& value = Member(function, name); !value.is_null()) result[name] = value;
    }
    return result;
  }

  ToolOptions& options_;
  absl::flat_hash_set<std::string> names_;
};

absl::StatusOr<ToolChoice> ReadChoice(const Json& choice) {
  if (choice.is_null() || choice == "auto") return ToolChoice::kAuto;
  if (choice == "none") return ToolChoice::kNone;
  if (choice == "required") return ToolChoice::kRequired;
  if (choice.is_object()) return ToolChoice::kNamed;
  return InField("tool_choice", Mismatch("none, auto, required or an object that names a function", choice));
}

absl::Status ReadTools(const Json& tools, ToolOptions& options) {
  if (tools.is_null()) return absl::OkStatus();
  if (!tools.is_array()) return InField("tools", Mismatch("an array", tools));
  if (tools.size() > kMaxTools) return InvalidField("tools", "has ", tools.size(), " items; the limit is ", kMaxTools);
  ToolReader reader(options);
  for (size_t index = 0; index < tools.size(); ++index) {
    RETURN_IF_ERROR(reader.Read(tools[index], absl::StrCat("tools[", index, "]")));
  }
  return absl::OkStatus();
}

absl::Status CheckModelCalls(const ReplySyntax& syntax) {
  if (!syntax.template_prints_tools) {
    return InvalidField("tools",
                        "this model's chat template ignores tools, so the model would never see them; leave them out, "
                        "set tool_choice to none, or start the server with a --chat-template that prints them");
  }
  if (syntax.calls == CallFormat::kNone) {
    return InvalidField("tools",
                        "the server does not know how this model writes tool calls; set tool_choice to none, or start "
                        "the server with --tool-call-parser hermes, llama3_json or mistral");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<GrammarSpec>> ChooseGrammar(const ToolOptions& options, std::optional<GrammarSpec> answer,
                                                         CallFormat format, const Tokenizer& tokenizer) {
  if (options.choice == ToolChoice::kNone) return answer;
  const CallGrammar grammar(format, options.callable, options.parallel && options.choice != ToolChoice::kNamed,
                            tokenizer);
  // A forced call leaves no answer to constrain.
  if (options.choice != ToolChoice::kAuto) return grammar.Calls();
  if (answer) return grammar.CallsOr(*answer);
  return options.strict ? std::optional(grammar.TextAndCalls()) : std::nullopt;
}

}  // namespace

absl::StatusOr<ToolOptions> ReadToolOptions(FieldReader& body, const ReplySyntax& syntax) {
  ToolOptions options;
  const Json choice = body.Take("tool_choice");
  ASSIGN_OR_RETURN(options.choice, ReadChoice(choice));
  RETURN_IF_ERROR(ReadTools(body.Take("tools"), options));
  body.Read("parallel_tool_calls", options.parallel);

  if (options.callable.empty() && options.choice == ToolChoice::kAuto) options.choice = ToolChoice::kNone;
  if (options.choice == ToolChoice::kNone) {
    options.callable.clear();
    return options;
  }
  if (options.callable.empty()) return InvalidField("tool_choice", "asks for a call, but the request has no tools");
  if (options.choice == ToolChoice::kNamed) {
    ASSIGN_OR_RETURN(const std::string name, ReadName(choice, "tool_choice"));
    std::erase_if(options.callable, [&](const ToolFunction& function) { return function.name != name; });
    if (options.callable.empty()) return InvalidField("tool_choice.function.name", "no tool is named ", name);
  }
  RETURN_IF_ERROR(CheckModelCalls(syntax));
  return options;
}

absl::StatusOr<ReplySetup> SetUpReply(const ToolOptions& options, std::optional<GrammarSpec> answer,
                                      const ReplySyntax& syntax, Reasoning reasoning, const Tokenizer& tokenizer) {
  ReplyRules rules = {.syntax = syntax, .reasoning = reasoning, .parallel_calls = options.parallel};
  for (const ToolFunction& function : options.callable) rules.functions.insert(function.name);

  ReplySetup setup = {.shown_special_tokens = ShownSpecialTokens(rules, tokenizer),
                      .calls_are_finish_reason = options.choice != ToolChoice::kNamed};
  setup.rules = std::make_shared<const ReplyRules>(std::move(rules));
  ASSIGN_OR_RETURN(setup.grammar, ChooseGrammar(options, std::move(answer), syntax.calls, tokenizer));
  if (setup.grammar && reasoning != Reasoning::kClosed) {
    setup.grammar->reasoning_end = syntax.reasoning_close;
    if (reasoning == Reasoning::kMayOpen) setup.grammar->reasoning_start = syntax.reasoning_open;
  }
  return setup;
}

}  // namespace vlmc
