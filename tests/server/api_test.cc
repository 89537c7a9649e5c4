#include "runtime/server/json_body.h"
#include "tests/server/test_server.h"

namespace vlmc {
namespace {

using testing::HasSubstr;

void ExpectRefusal(const Response& response, const Json& param, const std::string& text) {
  ASSERT_EQ(response.status, 400) << response.body;
  const Json error = response.json()["error"];
  EXPECT_EQ(error["param"], param);
  EXPECT_EQ(error["type"], "invalid_request_error");
  EXPECT_THAT(error["message"].get<std::string>(), HasSubstr(text));
}

// Compares without regard to the order of keys.
void ExpectJson(const Json& actual, std::string_view expected) {
  EXPECT_EQ(nlohmann::json::parse(actual.dump()).dump(), nlohmann::json::parse(expected).dump());
}

TEST(Api, CompletionLogprobsSpellOutPartialCharacters) {
  TestServer server;
  server.device().script = {0, 8, 9, 5};
  const Json reply = server.Complete(R"({"prompt": [0], "max_tokens": 3, "logprobs": 2})").json();
  ExpectJson(reply["choices"], R"([{"index": 0, "text": "éab", "finish_reason": "length", "logprobs": {
      "tokens": ["bytes:\\xc3", "bytes:\\xa9", "ab"], "token_logprobs": [-0.5, -0.5, -0.5], "text_offset": [0, 1, 1],
      "top_logprobs": [{"bytes:\\xc3": -0.5, "bytes:\\xa9": -9999}, {"bytes:\\xa9": -0.5, "bytes:\\xe2": -9999},
                       {"ab": -0.5, "aa": -9999}]}}])");
  ExpectJson(reply["usage"], R"({"prompt_tokens": 1, "completion_tokens": 3, "total_tokens": 4,
      "prompt_tokens_details": {"cached_tokens": 0}})");
}

TEST(Api, AChatStreamHasARoleThenTextThenUsage) {
  TestServer server;
  server.device().script = {0, 8, 9, 5, toy::kEndToken};
  const std::vector<std::string> events = server
                                              .Chat(R"({"messages": [{"role": "user", "content": "a"}],
      "stream": true, "stream_options": {"include_usage": true}})")
                                              .events();
  ASSERT_EQ(events.size(), 5);
  const auto part = [&](int index, const char* path) { return Json::parse(events[index])[Json::json_pointer(path)]; };
  ExpectJson(part(0, "/choices/0/delta"), R"({"role": "assistant", "content": "é"})");
  ExpectJson(part(1, "/choices/0/delta"), R"({"content": "ab"})");
  EXPECT_EQ(part(2, "/choices/0/finish_reason"), "stop");
  EXPECT_EQ(part(3, "/usage/completion_tokens"), 4);
  EXPECT_EQ(part(3, "/id"), part(0, "/id"));
  EXPECT_EQ(events[4], "[DONE]");
}

TEST(Api, ChoicesComePromptByPromptWithSuccessiveSeeds) {
  const TestServer server;
  const Json all = server.Complete(R"({"prompt": ["c", [1, 2]], "n": 2, "seed": 6, "model": "alias"})").json();
  EXPECT_EQ(all["usage"]["prompt_tokens"], 3);
  EXPECT_EQ(all["usage"]["completion_tokens"], 4 * 16);
  EXPECT_EQ(all["choices"][3]["text"],
            server.Complete(R"({"prompt": [1, 2], "seed": 7})").json()["choices"][0]["text"]);
}

TEST(Api, TheTemplateGetsJoinedPartsAndKwargs) {
  const Json reply = TestServer()
                         .Chat(R"({"max_tokens": 1, "chat_template_kwargs": {"extra": "ccc"}, "messages": [
      {"role": "developer", "content": [{"type": "text", "text": "c"}, {"type": "text", "text": "c"}]},
      {"role": "assistant", "content": null, "tool_calls": []}]})")
                         .json();
  EXPECT_EQ(reply["usage"]["prompt_tokens"], 5);
}

TEST(Api, WorksOnTokenIdsWithoutATokenizer) {
  ServerSettings settings;
  settings.program.text->tokenizer_json.clear();
  settings.program.text->chat_template.clear();
  TestServer server(settings);
  server.device().script = {7};
  const Json reply =
      server.Complete(R"({"prompt": [1], "max_tokens": 2, "return_token_ids": true, "logprobs": 0})").json();
  ExpectJson(reply["choices"][0]["token_ids"], "[7, 7]");
  EXPECT_EQ(reply["choices"][0]["logprobs"]["tokens"][0], "token_id:7");
  ExpectRefusal(server.Complete(R"({"prompt": "a"})"), "prompt", "the plan has no tokenizer");
  ExpectRefusal(server.Complete(R"({"prompt": [1], "stop": "a"})"), "stop", "the plan has no tokenizer");
  ExpectRefusal(server.Chat(R"({"messages": [{"role": "user", "content": "a"}]})"), "messages", "no chat template");
}

TEST(Api, BadLogitsFailTheCallAndNotTheServer) {
  const TestServer server;
  EXPECT_EQ(server.Complete(R"({"prompt": [[1], [14]]})").status, 500);
  EXPECT_EQ(server.Complete(R"({"prompt": [1]})").status, 200);
}

TEST(Api, AcceptsFieldsThatAskForNothing) {
  const Response response = TestServer().Complete(R"({"prompt": "a", "echo": false, "best_of": 1, "tools": [],
      "user": "me", "suffix": null, "unheard_of": null, "max_tokens": 2.0, "top_k": -1, "length_penalty": 1.0})");
  EXPECT_EQ(response.status, 200) << response.body;
}

struct BadField {
  const char* name;
  const char* value;
  const char* message;
  const char* param = name;
};

TEST(Api, NamesTheBadFieldOfACompletion) {
  const TestServer server;
  for (const BadField& field : std::vector<BadField>{
           {"prompt", "null", "must be text, token ids, or a list of either"},
           {"prompt", R"("")", "at least one token"},
           {"prompt", "[]", "at least one token"},
           {"prompt", "[[1], []]", "at least one token"},
           {"prompt", "[15]", "token id 15 is outside the vocabulary"},
           {"prompt", "[1, 4294967297]", "item 1: must be a 32-bit integer"},
           {"prompt", R"([1, "a"])", "item 1: must be a 32-bit integer"},
           {"max_tokens", "0", "at least 1"},
           {"max_tokens", "2147483647", "maximum context length is 64"},
           {"max_tokens", "1.5", "must be a 32-bit integer, not 1.5"},
           {"temperature", "-1", "must be from 0 to 100"},
           {"temperature", "1e300", "must be a 32-bit number"},
           {"temperature", R"("hot")", "not \"hot\""},
           {"top_p", "1.5", "from 0 to 1"},
           {"top_k", "-2", "from -1"},
           {"min_p", "2", "from 0 to 1"},
           {"repetition_penalty", "0", "from 0.01"},
           {"presence_penalty", "3", "from -2 to 2"},
           {"frequency_penalty", "-3", "from -2 to 2"},
           {"seed", "1e30", "64-bit integer"},
           {"n", "0", "from 1 to 1024"},
           {"logprobs", "21", "logprobs: must be from 0 to 20"},
           {"logit_bias", R"({"99": 1})", "token id 99"},
           {"logit_bias", R"({"a": 1})", "keyed by token ids"},
           {"logit_bias", R"({"1": 101})", "from -100 to 100"},
           {"stop", R"([""])", "1 to 1024 bytes"},
           {"stop", "7", "must be an array"},
           {"stop_token_ids", "[-1]", "token id -1"},
           {"stream", "1", "true or false"},
           {"stream_options", "{}", "needs `stream`"},
           {"best_of", "2", "supports only 1"},
           {"tools", "[{}]", "supports only []"},
           {"unheard_of", "1", "does not support the field"},
           {"model", "1", "must be a string"},
           {"no_repeat_ngram_size", "-1", "from 0 to 4096"},
           {"vllm_xargs", "[]", "must be an object"},
           {"vllm_xargs", R"({"ngram_size": 2, "no_repeat_ngram_size": 2})", "not both"},
           {"repetition_detection", R"({"max_pattern_size": 2})", "from 2", "repetition_detection.min_count"},
       }) {
    SCOPED_TRACE(field.value);
    Json body = {{"prompt", "a"}};
    body[field.name] = Json::parse(field.value);
    ExpectRefusal(server.Complete(body.dump()), field.param, field.message);
  }
  EXPECT_EQ(server.Complete(R"({"prompt": "a", "model": "other"})").status, 404);
  ExpectRefusal(server.Complete(R"({"prompt": ["a", "b"], "n": 1000})"), "prompt", "over 1024 choices");
}

TEST(Api, RefusesPromptLogprobsThatItCannotGive) {
  const TestServer server;
  ExpectRefusal(server.Complete(R"({"prompt": "a", "echo": true, "logprobs": 21})"), "logprobs", "from 0 to 20");
  ExpectRefusal(server.Complete(R"({"prompt": "a", "prompt_logprobs": 1, "stream": true})"), "prompt_logprobs",
                "needs `stream` to be false");
}

TEST(Api, NamesTheBadFieldOfAChat) {
  const TestServer server;
  for (const BadField& field : std::vector<BadField>{
           {"messages", "[]", "at least one message"},
           {"messages", R"("a")", "must be an array"},
           {"messages", "[1]", "must be an object", "messages[0]"},
           {"messages", R"([{"role": "user", "content": ""}])", "messages: must have at least one token"},
           {"messages", R"([{"role": "cat", "content": "a"}])", "not \"cat\"", "messages[0].role"},
           {"messages", R"([{"role": "user"}])", "a string or an array", "messages[0].content"},
           {"messages", R"([{"role": "user", "content": [{"type": "input_audio"}]}])", "text, image_url or video_url",
            "messages[0].content[0].type"},
           {"messages", R"([{"role": "user", "content": [{"type": "image_url", "image_url": "data:"}]}])",
            "this model reads text alone", "messages[0].content[0].image_url"},
           {"mm_processor_kwargs", R"({"max_pixels": 1.5})", "max_pixels: must be an integer"},
           {"mm_processor_kwargs", R"({"do_resize": false})", "do_resize: this server does not support"},
           {"messages", R"([{"role": "assistant", "audio": {"id": "1"}}])", "not supported", "messages[0].audio"},
           {"messages", R"([{"role": "assistant", "reasoning": 1}])", "must be a string", "messages[0].reasoning"},
           {"max_completion_tokens", "64", "max_completion_tokens: this model's maximum context length"},
           {"top_logprobs", "2", "needs `logprobs`"},
           {"chat_template_kwargs", "[]", "must be an object"},
           {"chat_template_kwargs", R"({"messages": []})", "cannot set"},
           {"documents", "{}", "must be an array"},
           {"echo", "true", "supports only false"},
       }) {
    SCOPED_TRACE(field.value);
    Json body = Json::parse(R"({"messages": [{"role": "user", "content": "a"}]})");
    body[field.name] = Json::parse(field.value);
    ExpectRefusal(server.Chat(body.dump()), field.param, field.message);
  }
}

TEST(Api, RefusesBodiesThatAreNotJsonOrTooCostly) {
  const TestServer server;
  for (const char* body :
       {"", "{", R"({"top_p": NaN})", R"({"top_p": 1e999})", "{\"prompt\": \"\xff\"}", R"(["\ud800"])"}) {
    ExpectRefusal(server.Complete(body), nullptr, "the body: not valid JSON");
  }
  ExpectRefusal(server.Complete("[]"), nullptr, "must be an object, not an array");
  ExpectRefusal(server.Complete(std::string(100000, '[')), nullptr, "nested deeper than 64");
  std::string keys = "{";
  std::string objects = "[";
  for (int index = 0; index < 70000; ++index) {
    absl::StrAppend(&keys, "\"", index, "\": 0,");
    objects += "{},";
  }
  ExpectRefusal(server.Complete(keys), nullptr, "over 4096 keys");
  ExpectRefusal(server.Complete(objects), nullptr, "over 65536 keys, objects and arrays");
}

TEST(Api, OnlyDataUrlsMayMakeABodyLarge) {
  const TestServer server;
  const std::string filler(kMaxBodyTextBytes, 'a');
  EXPECT_EQ(server.Complete(R"({"prompt": "a", "user": ")" + filler + R"("})").status, 413);
  EXPECT_EQ(server.Complete(R"({"prompt": "a", "user": "data:)" + filler + R"("})").status, 200);
}

}  // namespace
}  // namespace vlmc
