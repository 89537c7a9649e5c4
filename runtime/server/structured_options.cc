#include "runtime/server/structured_options.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

namespace vlmc {
namespace {

using enum GrammarSpec::Kind;

struct ConstraintField {
  GrammarSpec::Kind kind;
  std::string_view member;    // Of `structured_outputs`.
  std::string_view old_name;  // In the body itself, as vLLM had it before 0.12.
};

constexpr auto kFields = std::to_array<ConstraintField>({{kJsonSchema, "json", "guided_json"},
                                                         {kRegex, "regex", "guided_regex"},
                                                         {kChoice, "choice", "guided_choice"},
                                                         {kEbnf, "grammar", "guided_grammar"},
                                                         {kStructuralTag, "structural_tag", "structural_tag"}});

absl::StatusOr<std::string> TextOf(GrammarSpec::Kind kind, const Json& value) {
  if (kind == kChoice) {
    if (value.is_array() && !value.empty() && std::ranges::all_of(value, &Json::is_string)) return WriteJson(value);
    return Invalid("must be an array of one or more strings");
  }
  if (value.is_string()) return value.get<std::string>();
  if (kind == kRegex || kind == kEbnf) return Mismatch("a string", value);
  if (!value.is_object()) return Mismatch("an object, or its text", value);
  return WriteJson(value);
}

class StructuredReader {
 public:
  absl::StatusOr<std::optional<GrammarSpec>> Read(FieldReader& body) && {
    RETURN_IF_ERROR(ReadResponseFormat(body));
    RETURN_IF_ERROR(body.ReadObject("structured_outputs", [&](FieldReader& members) { return ReadMembers(members); }));
    for (const ConstraintField& field : kFields) {
      RETURN_IF_ERROR(InField(field.old_name, Add(field.kind, body.Take(field.old_name), field.old_name)));
    }
    body.Take("guided_decoding_backend");  // Any backend would hold the reply to the same constraint.
    if (spec_.field.empty()) return std::nullopt;
    return std::move(spec_);
  }

 private:
  absl::Status Choose(GrammarSpec::Kind kind, std::string_view field) {
    if (!spec_.field.empty()) return Invalid("cannot be combined with ", spec_.field, "; give one constraint");
    spec_.kind = kind;
    spec_.field = field;
    return absl::OkStatus();
  }

  absl::Status Add(GrammarSpec::Kind kind, const Json& value, std::string_view field) {
    if (value.is_null()) return absl::OkStatus();
    ASSIGN_OR_RETURN(spec_.text, TextOf(kind, value));
    return Choose(kind, field);
  }

  absl::Status ReadResponseFormat(FieldReader& body) {
    return body.ReadObject("response_format", [&](FieldReader& format) {
      const Json type = format.Take("type");
      if (type == "text") return absl::OkStatus();
      if (type == "json_object") return Choose(kJsonObject, "response_format");
      if (type == "structural_tag") return Add(kStructuralTag, {{"format", format.Take("format")}}, "response_format");
      if (type != "json_schema") {
        return InContext("type", Mismatch("text, json_object, json_schema or structural_tag", type));
      }
      Json schema;
      RETURN_IF_ERROR(format.ReadObject("json_schema", [&](FieldReader& members) {
        // The model never sees these, and every schema is enforced.
        for (const char* name : {"name", "description", "strict"}) members.Take(name);
        schema = members.Take("schema");
        return absl::OkStatus();
      }));
      if (!schema.is_object()) return InContext("json_schema.schema", Mismatch("an object", schema));
      return Add(kJsonSchema, schema, "response_format");
    });
  }

  absl::Status ReadMembers(FieldReader& members) {
    for (const ConstraintField& field : kFields) {
      const std::string name = absl::StrCat("structured_outputs.", field.member);
      RETURN_IF_ERROR(InContext(field.member, Add(field.kind, members.Take(field.member), name)));
    }
    bool json_object = false;
    bool fixed_whitespace = false;
    bool closed_objects = false;
    members.Read("json_object", json_object);
    members.Read("disable_any_whitespace", fixed_whitespace);
    members.Read("disable_additional_properties", closed_objects);
    members.Take("disable_fallback");
    spec_.any_whitespace = !fixed_whitespace;
    spec_.additional_properties = !closed_objects;
    return json_object ? Choose(kJsonObject, "structured_outputs.json_object") : absl::OkStatus();
  }

  GrammarSpec spec_;
};

}  // namespace

absl::StatusOr<std::optional<GrammarSpec>> ReadStructuredOptions(FieldReader& body) {
  return StructuredReader().Read(body);
}

}  // namespace vlmc
