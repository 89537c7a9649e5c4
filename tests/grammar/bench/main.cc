// Times grammars on a real vocabulary, in CPU time: grammar_bench TOKENIZER_JSON
#include <algorithm>
#include <ctime>
#include <numeric>
#include <print>

#include "runtime/grammar/grammar_compiler.h"
#include "support/file.h"
#include "support/status.h"

namespace vlmc {
namespace {

using enum GrammarSpec::Kind;

struct Case {
  std::string_view name;
  GrammarSpec spec;
  std::string_view reply;
};

constexpr std::string_view kInvoice = R"({"type": "object", "required": ["vendor", "date", "paid", "lines", "note"],
  "properties": {"vendor": {"type": "string", "maxLength": 60}, "date": {"type": "string", "format": "date"},
    "paid": {"type": "boolean"}, "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}},
  "$defs": {"Line": {"type": "object", "required": ["item", "unit", "count", "price"], "properties": {
    "item": {"type": "string"}, "unit": {"enum": ["kg", "piece"]}, "count": {"type": "integer", "minimum": 1},
    "price": {"type": "number"}}}}})";
constexpr std::string_view kInvoiceReply = R"({
  "vendor": "The Harbour Street Bakery and Coffee House",
  "date": "2024-02-29",
  "paid": true,
  "lines": [
    {"item": "Rye bread, sliced", "unit": "piece", "count": 12, "price": 3.75},
    {"item": "Coffee beans from the last harvest", "unit": "kg", "count": 2, "price": 21.5}
  ],
  "note": "Leave the boxes at the back door, and ring twice if nobody comes."
})";
constexpr std::string_view kPage =
    "---\nlanguage: en\nis_table: False\n---\nThe committee met on Tuesday, and agreed to meet again in the spring.";

double CpuMilliseconds() { return 1e3 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

absl::Status Time(const Case& timed, const Tokenizer& tokenizer, const GrammarCompiler& compiler) {
  ASSIGN_OR_RETURN(const std::vector<int32_t> tokens, tokenizer.Encode(timed.reply, /*add_special_tokens=*/false));
  const double start = CpuMilliseconds();
  ASSIGN_OR_RETURN(const std::shared_ptr<const Grammar> grammar, compiler.Compile(timed.spec));
  const double compiled = CpuMilliseconds();

  const std::unique_ptr<Constraint> constraint = grammar->Start();
  std::vector<uint32_t> mask((tokenizer.size() + 31) / 32);
  std::vector<double> times;
  for (const int32_t token : tokens) {
    const double before = CpuMilliseconds();
    constraint->FillMask(mask);
    if (!constraint->Accept(token)) return Invalid("refused ", tokenizer.TokenBytes(token));
    times.push_back(CpuMilliseconds() - before);
  }
  std::println("{:12} compile {:7.1f} ms; token: mean {:6.3f} ms, slowest {:6.3f} ms", timed.name, compiled - start,
               std::reduce(times.begin(), times.end()) / static_cast<double>(times.size()), std::ranges::max(times));
  return absl::OkStatus();
}

absl::Status Run(const char* path) {
  ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  ASSIGN_OR_RETURN(const std::unique_ptr<Tokenizer> tokenizer, Tokenizer::FromJson(file));
  const GrammarCompiler compiler(*tokenizer, tokenizer->size(), /*stop_tokens=*/{0});
  const std::vector<Case> cases = {
      {"first", {kChoice, R"(["a"])"}, "a"},  // Indexes the vocabulary.
      {"choice", {kChoice, R"(["positive", "negative", "neutral"])"}, "negative"},
      {"regex", {kRegex, R"(---\nlanguage: (?:[a-z]{2}|null)\nis_table: (?:True|False)\n(?:---|---\n[\s\S]+))"}, kPage},
      {"counted", {kRegex, R"([\s\S]{1,120})"}, kPage},
      {"json_object", {kJsonObject}, kInvoiceReply},
      {"invoice", {kJsonSchema, std::string(kInvoice)}, kInvoiceReply},
      {"cached", {kJsonSchema, std::string(kInvoice)}, kInvoiceReply}};
  for (const Case& timed : cases) RETURN_IF_ERROR(InContext(timed.name, Time(timed, *tokenizer, compiler)));
  return absl::OkStatus();
}

}  // namespace
}  // namespace vlmc

int main(int argc, char** argv) {
  const absl::Status status = argc == 2 ? vlmc::Run(argv[1]) : vlmc::Invalid("usage: grammar_bench TOKENIZER_JSON");
  if (!status.ok()) std::println(stderr, "{}", status.ToString());
  return status.ok() ? 0 : 1;
}
