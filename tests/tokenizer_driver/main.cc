// Lets Python tests and timings use the tokenizer: `tokenizer_driver tokenizer.json < requests.json`.
// The requests are a list of {"text", "add_special_tokens"} or {"ids", "skip_special_tokens"}.

#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include "runtime/tokenizer/tokenizer.h"
#include "support/file.h"
#include "support/json.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc {
namespace {

using Clock = std::chrono::steady_clock;

double SecondsSince(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

absl::StatusOr<Json> Encode(const Tokenizer& tokenizer, const Json& request) {
  const Clock::time_point start = Clock::now();
  ASSIGN_OR_RETURN(const std::vector<int32_t> ids, tokenizer.Encode(request.at("text").get_ref<const std::string&>(),
                                                                    request.at("add_special_tokens")));
  return Json{{"seconds", SecondsSince(start)}, {"ids", ids}};
}

Json Decode(const Tokenizer& tokenizer, const Json& request) {
  StreamDecoder decoder(tokenizer, request.at("skip_special_tokens"), /*starts_text=*/true);
  Json pieces = Json::array();
  for (const Json& id : request.at("ids")) pieces.push_back(decoder.Push(id));
  pieces.push_back(decoder.Flush());
  return {{"pieces", pieces}};
}

absl::Status Run(const char* path) {
  ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  const Clock::time_point start = Clock::now();
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::FromJson(file));
  Json report = {{"load_seconds", SecondsSince(start)}, {"size", tokenizer->size()}, {"answers", Json::array()}};
  ASSIGN_OR_RETURN(const std::string input, ReadFile("/dev/stdin"));
  for (const Json& request : Json::parse(input)) {
    ASSIGN_OR_RETURN(Json answer, request.contains("text") ? Encode(*tokenizer, request) : Decode(*tokenizer, request));
    report["answers"].push_back(std::move(answer));
  }
  // `dump` throws on a piece that is not valid UTF-8.
  std::puts(report.dump().c_str());
  return absl::OkStatus();
}

}  // namespace
}  // namespace vlmc

int main(int argc, char** argv) try {
  const absl::Status status =
      argc == 2 ? vlmc::Run(argv[1]) : vlmc::Invalid("usage: tokenizer_driver tokenizer.json < requests.json");
  if (!status.ok()) vlmc::Log(status.message());
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  vlmc::Log(error.what());
  return 1;
}
