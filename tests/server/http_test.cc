#include <thread>

#include "tests/server/test_server.h"

namespace vlmc {
namespace {

using testing::HasSubstr;
using toy::FailsWith;

constexpr std::string_view kShort = R"({"prompt": "a", "max_tokens": 2})";
constexpr std::string_view kStream = R"({"prompt": "a", "max_tokens": 60, "stream": true, "logprobs": 0})";

TEST(Http, KeepsAConnectionAliveAndAnswersPipelinedRequestsInOrder) {
  TestServer server;
  Client client(server.port());
  client.Send(Client::Post("/v1/completions", kStream) + Client::Post("/v1/completions", "{") +
              Client::Post("/v1/completions?x=1", kShort));
  EXPECT_EQ(client.Read().events().size(), 61);
  EXPECT_EQ(client.Read().status, 400);
  EXPECT_EQ(client.Read().status, 200);
  client.Send("HEAD /health HTTP/1.1\r\n\r\nGET /health HTTP/1.1\r\nConnection: close\r\n\r\n");
  EXPECT_THAT(client.ReadThrough("\r\n\r\n"), HasSubstr("200 OK"));
  EXPECT_EQ(client.Read().status, 200);
  EXPECT_EQ(client.Read().status, 0);
}

TEST(Http, StreamsToAnOldClientWithoutChunks) {
  const Response response = TestServer().Ask(
      absl::StrCat("POST /v1/completions HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: ", kStream.size(),
                   "\r\n\r\n", kStream));
  EXPECT_EQ(response.events().back(), "[DONE]");
}

TEST(Http, InvitesABodyAndTakesItInChunks) {
  TestServer server;
  Client client(server.port());
  client.Send("POST /v1/completions HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n");
  EXPECT_EQ(client.ReadThrough("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  client.Send(absl::StrCat(absl::Hex(kShort.size()), "\r\n", kShort, "\r\n0\r\n\r\n"));
  EXPECT_EQ(client.Read().status, 200);
}

TEST(Http, RefusesWhatIsTooLargeOrNotHttp) {
  TestServer server({.limits = {.body_bytes = 100}});
  const Response large = server.Complete(std::string(4 << 20, ' '));
  EXPECT_EQ(large.status, 413);
  EXPECT_EQ(large.json()["error"]["message"], "the body is over 100 bytes");
  EXPECT_EQ(server.Get("/health", "Padding: " + std::string(20000, 'x') + "\r\n").status, 431);
  EXPECT_EQ(server.Ask("\x16\x03\x01 hello\r\n\r\n").status, 400);
  EXPECT_EQ(server.Get("/v2/models").status, 404);
  EXPECT_EQ(server.Get("/v1/completions").status, 405);
}

TEST(Http, ClosesOnAClientThatStalls) {
  TestServer server({.limits = {.timeout = std::chrono::milliseconds(20)}});
  EXPECT_EQ(server.Ask("GET /hea").status, 0);
  EXPECT_EQ(server.Ask("POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{").status, 0);
}

TEST(Http, SaysThatAPortIsBusy) {
  const TestServer server;
  EXPECT_THAT(HttpServer::Listen("127.0.0.1", server.port()), FailsWith("Address already in use; choose another"));
}

TEST(Http, AFullQueueIs429UntilItsClientDisconnects) {
  constexpr int kSteps = 30000;
  BatchLimits limits = toy::kLimits;
  limits.pages = kSteps;
  ServerSettings settings = {.program = toy::Describe(limits)};
  settings.engine.memory = {.kv_pages = kSteps, .context = kSteps};
  settings.engine.max_unfinished = 1;
  for (const bool stream : {false, true}) {
    TestServer server(settings);
    server.device().Allow(1);
    {
      Client leaver(server.port());
      leaver.Send(Client::Post("/v1/completions",
                               Json{{"prompt", "a"}, {"max_tokens", kSteps - 1}, {"stream", stream}}.dump()));
      while (server.device().steps_allowed > 0) std::this_thread::yield();
      const Response refused = server.Complete(kShort);
      EXPECT_EQ(refused.status, 429);
      EXPECT_THAT(refused.head, HasSubstr("Retry-After: 1"));
    }
    server.device().Allow(2 * kSteps);
    while (server.Complete(kShort).status == 429) std::this_thread::yield();
    EXPECT_GT(server.device().steps_allowed, kSteps) << "the first request ran to its end";
  }
}

TEST(Http, ADeviceErrorEndsStreamsWithAnEventAndFailsHealth) {
  TestServer server;
  EXPECT_EQ(server.Get("/health").status, 200);
  server.device().Allow(1);
  Client client(server.port());
  client.Send(Client::Post("/v1/completions", kStream));
  EXPECT_THAT(client.ReadThrough("text_completion"), HasSubstr("200 OK"));
  server.device().broken = true;
  server.device().Allow();
  EXPECT_THAT(client.ReadThrough("[DONE]"),
              HasSubstr(R"(data: {"error":{"message":"the device failed: the toy caught)"));
  EXPECT_EQ(server.Get("/health").status, 503);
  EXPECT_EQ(server.Complete(kShort).status, 503);
}

TEST(Http, HealthFailsWhileAStepHangs) {
  ServerSettings settings;
  settings.engine.hang_timeout = std::chrono::milliseconds(1);
  TestServer server(settings);
  EXPECT_EQ(server.Get("/health").status, 200);
  server.device().Allow(0);
  Client client(server.port());
  client.Send(Client::Post("/v1/completions", kShort));
  Response health;
  while ((health = server.Get("/health")).status == 200) std::this_thread::yield();
  EXPECT_THAT(health.body, HasSubstr("has not finished a step in 0.001 s"));
  server.device().Allow();
  EXPECT_EQ(client.Read().status, 200);
  while (server.Get("/health").status != 200) std::this_thread::yield();
}

TEST(Http, ServingEndsWithTheDevicesError) {
  const auto http = HttpServer::Listen("127.0.0.1", 0).value();
  toy::Model model;
  model.device.broken = true;
  Client client(http->port());
  client.Send(Client::Post("/v1/completions", kShort));
  EXPECT_THAT(Serve(*http, {{"toy"}, &model.prompter, &model.engine}, {}, {}), FailsWith("the toy caught fire"));
  EXPECT_EQ(client.Read().status, 503);
}

TEST(Http, TheKeyGuardsTheApi) {
  const TestServer server({.server = {.api_key = "secret"}});
  EXPECT_EQ(server.Get("/health").status, 200);
  EXPECT_EQ(server.Get("/v1/models", "Authorization: bearer secret\r\n").status, 200);
  for (const char* wrong : {"Bearer secre", "Bearer secrets", "Bearer", "secret"}) {
    EXPECT_EQ(server.Get("/v1/models", absl::StrCat("Authorization: ", wrong, "\r\n")).status, 401) << wrong;
  }
  EXPECT_EQ(server.Complete(kShort).json()["error"]["type"], "authentication_error");
}

}  // namespace
}  // namespace vlmc
