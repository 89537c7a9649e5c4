// tests/e2e/test_structured_outputs.py has random replies judged by `jsonschema`.
#include "support/json.h"
#include "tests/grammar/fixtures.h"

namespace vlmc {
namespace {

const TestModel kModel;

void Expect(std::string schema, const std::vector<std::string_view>& good, const std::vector<std::string_view>& bad) {
  kModel.Expect({kJsonSchema, std::move(schema)}, good, bad);
}

TEST(Schema, RandomRepliesAreStrictJson) {
  for (const std::string& reply : kModel.Walks({kJsonObject}, 200)) {
    // A number may be too large for a double.
    const absl::StatusOr<Json> value = ParseJson(reply);
    EXPECT_TRUE(value.ok() ? value->is_object() : value.status().message().contains("overflow")) << reply;
  }
  for (const char* schema : {R"({"type": "string"})", R"({"maxLength": 9})", R"({"pattern": "é?[^a]{0,150}"})"}) {
    for (const std::string& reply : kModel.Walks({kJsonSchema, schema}, 100))
      EXPECT_TRUE(ParseJson(reply).ok()) << reply;
  }
}

TEST(Schema, StringsHoldOnlyWhatJsonAllows) {
  Expect(R"({"type": "string"})", {R"("\n\u00e9\ud83d\ude00")"}, {R"("\ud83d")", R"("\ude00")", "\"\t\""});
  Expect(R"({"minLength": 1, "maxLength": 2})", {R"("é€")"}, {R"("")", R"("abc")", "\"\t\""});
  Expect(R"({"pattern": "^é.$"})", {R"("éa")"}, {R"("é"")", R"("é\")", "\"é\t\""});
}

TEST(Schema, FormatsHoldOnlyRealValues) {
  Expect(R"({"format": "date"})", {R"("2024-02-29")", R"("2000-02-29")", R"("0001-12-31")", R"("2023-04-30")"},
         {R"("2023-02-29")", R"("1900-02-29")", R"("2024-04-31")", R"("0000-01-01")"});
  Expect(R"({"format": "date-time"})", {R"("2024-01-31T23:59:59.5+01:00")"}, {R"("2024-01-31T10:00:60Z")"});
  Expect(R"({"format": "ipv4"})", {R"("192.0.2.255")"}, {R"("192.0.2.01")", R"("192.0.2.256")"});
  Expect(R"({"format": "email"})", {R"("a.b@example.org")"}, {R"("a")"});
  Expect(R"({"type": "integer", "format": "int32"})", {"7"}, {"7.5"});
}

TEST(Schema, KeywordsBesideOthersStillHold) {
  Expect(R"({"$ref": "#/$defs/N", "maximum": 5, "$defs": {"N": {"type": "integer", "minimum": 3}}})", {"3", "5"},
         {"2", "6"});
  Expect(R"({"type": "integer", "anyOf": [{"maximum": 1}, {"minimum": 8}]})", {"1", "8"}, {"5", "0.5", "null"});
  Expect(R"({"type": "string", "enum": ["a/b", 1]})", {R"("a/b")"}, {"1"});
  Expect(R"({"const": 2, "enum": [1, 2]})", {"2"}, {"1"});
  Expect(R"({"minimum": 3})", {"3.5"}, {"2"});
  Expect(R"({"allOf": [{"properties": {"a": {"type": "integer"}}, "required": ["a"]},
                       {"properties": {"a": {"minimum": 5}, "b": {"type": "null"}}, "required": ["b"]}]})",
         {R"({"a": 5, "b": null})"}, {R"({"a": 4, "b": null})", R"({"a": 5})", "1"});
}

TEST(Schema, ObjectsHaveWhatIsRequiredAndNothingUnasked) {
  Expect(R"({"type": "object", "required": ["a"]})", {R"({"a": 1})", R"({"a": [], "b": 2})"}, {"{}"});
  Expect(R"({"properties": {"a": {}, "b": false}})", {"{}", R"({"a": 1})"}, {R"({"b": 1})", R"({"c": 1})"});
  const std::string open = R"({"properties": {"a": {"type": "null"}}, "additionalProperties": {"type": "integer"}})";
  Expect(open, {R"({"a": null, "ab": 1})"}, {R"({"a": 1})", R"({"\u0061": 1})"});
  kModel.Expect({.kind = kJsonSchema, .text = open, .additional_properties = false}, {"{}"}, {R"({"ab": 1})"});
  Expect(R"({"properties": {"é": {"type": "null"}}, "additionalProperties": true})", {R"({"é": null})"},
         {R"({"é": 1})"});
  Expect(R"({"patternProperties": {"^x\\d$": {"type": "null"}}})", {R"({"x1": null})"}, {R"({"x1": 1})"});
  Expect(R"({"propertyNames": {"enum": ["k"]}, "additionalProperties": {"type": "null"}})", {R"({"k": null})"},
         {R"({"j": null})", R"({"k": 1})"});
}

TEST(Schema, ArraysTakeTuplesInBothSpellings) {
  Expect(R"({"type": "array", "minItems": 1})", {R"([1, "a"])"}, {"[]"});
  Expect(R"({"prefixItems": [{"type": "null"}], "items": {"type": "integer"}})", {"[null, 1]"}, {"[1]"});
  Expect(R"({"items": [{"type": "null"}], "additionalItems": false})", {"[null]"}, {"[1]", "[null, null]"});
}

TEST(Schema, NoReplyMatchesTwoSchemasOfOneOf) {
  Expect(R"({"oneOf": [{"type": "string"}, {"type": "integer"}]})", {"1", R"("a")"}, {"null"});
  Expect(R"({"oneOf": [{"$ref": "#/$defs/Cat"}, {"properties": {"kind": {"const": "dog"}}}],
             "$defs": {"Cat": {"properties": {"kind": {"const": "cat"}}}}})",
         {R"({"kind": "cat"})", R"({"kind": "dog"})"}, {"{}"});
}

TEST(Schema, ReferencesMayRecurse) { Expect(R"({"type": "array", "items": {"$ref": "#"}})", {"[[], [[]]]"}, {"[1]"}); }

TEST(Schema, WhiteSpaceIsBoundedOrFixed) {
  kModel.Expect({kJsonObject}, {"{" + Repeated("\n", 40) + "}"}, {"{" + Repeated("\n", 41) + "}", "[]", " {}"});
  kModel.Expect({.any_whitespace = false}, {R"({"a": 1, "b": [1, 2]})"}, {R"({"a":1})", R"({ "a": 1})"});
}

TEST(Schema, RefusesByNameWhatItCannotEnforce) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"properties": {"tags": {"items": {"uniqueItems": true}}}})", "at /tags/items: `uniqueItems` cannot be"},
      {R"({"not": {}})", "`not`"},
      {R"({"if": {}, "then": {}})", "`if`"},
      {R"({"contains": {}})", "`contains`"},
      {R"({"dependentRequired": {}})", "`dependentRequired`"},
      {R"({"unevaluatedProperties": false})", "`unevaluatedProperties`"},
      {R"({"type": "number", "multipleOf": 0.5})", "multipleOf"},
      {R"({"type": "integer", "multipleOf": 2, "minimum": 0})", "multipleOf"},
      {R"({"pattern": "a+", "maxLength": 3})", "`pattern` cannot be enforced beside"},
      {R"({"pattern": "a\"b"})", "`pattern`: a pattern cannot ask for a quote"},
      {R"({"format": "uri", "maxLength": 30})", "`format` cannot be enforced beside"},
      {R"({"format": "isbn"})", "`format` isbn cannot be enforced"},
      {R"({"enum": [1, 5], "minimum": 2})", "`minimum` cannot be enforced beside `enum`"},
      {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", "`oneOf`"},
      {R"({"allOf": [{"pattern": "a"}, {"pattern": "b"}]})", "two values of `pattern`"},
      {R"({"minProperties": 2})", "`minProperties`"},
      {R"({"properties": {"ab": {}}, "patternProperties": {"a.": {}}})", "`patternProperties`"},
      {R"({"$ref": "other.json"})", "`$ref` must point into this schema"},
      {R"({"$ref": "#/$defs/Missing"})", "`$ref` must point into this schema"},
      {R"({"$ref": "#"})", "form a loop"},
      {R"({"anyOf": [{"$ref": "#"}]})", "no reply matches"},
      {R"({"type": "text"})", "`type` cannot be \"text\""},
      {R"({"required": "a"})", "`required` must be an array of strings"},
      {R"({"type": "string", "const": 1})", "no value matches"},
      {R"({"type": "integer", "minimum": 2, "maximum": 1})", "minimum greater than maximum"},
      {"[1]", "a schema must be an object"}};
  for (const auto& [schema, message] : cases) EXPECT_THAT(kModel.Refusal({kJsonSchema, schema}), HasSubstr(message));
}

}  // namespace
}  // namespace vlmc
