#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "runtime/server/api.h"
#include "tests/engine/toy_model.h"

namespace vlmc {

struct Response {
  Json json() const { return Json::parse(body); }

  // The data of each server-sent event.
  std::vector<std::string> events() const {
    std::vector<std::string> events = absl::StrSplit(body, "\n\n", absl::SkipEmpty());
    for (std::string& event : events) {
      EXPECT_THAT(event, testing::StartsWith("data: "));
      event.erase(0, std::string_view("data: ").size());
    }
    return events;
  }

  int status = 0;  // 0 if the server closed the connection instead.
  std::string head;
  std::string body;
};

// A client that sends bytes as they are given, so that tests can be as wrong as real clients are.
class Client {
 public:
  explicit Client(uint16_t port) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const timeval patience = {.tv_sec = 60};
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    const sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { close(socket_); }

  static std::string Post(std::string_view path, std::string_view body) {
    return absl::StrCat("POST ", path, " HTTP/1.1\r\nContent-Length: ", body.size(), "\r\n\r\n", body);
  }

  void Send(std::string_view bytes) const {
    EXPECT_EQ(send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL), bytes.size());
  }

  // Up to and including `mark`, or else to the end of the connection.
  std::string ReadThrough(std::string_view mark) {
    while (!buffer_.contains(mark)) {
      if (!Fill()) return Take(buffer_.size());
    }
    return Take(buffer_.find(mark) + mark.size());
  }

  Response Read() {
    Response response = {.head = ReadThrough("\r\n\r\n")};
    if (response.head.empty()) return response;
    response.status = std::stoi(response.head.substr(std::string_view("HTTP/1.1 ").size()));
    constexpr std::string_view kLength = "Content-Length: ";
    if (const size_t length = response.head.find(kLength); length != std::string::npos) {
      response.body = Take(std::stoul(response.head.substr(length + kLength.size())));
    } else if (response.head.contains("Transfer-Encoding: chunked")) {
      for (size_t size = 1; size > 0;) {
        size = std::stoul(ReadThrough("\r\n"), nullptr, 16);
        response.body += Take(size);
        EXPECT_EQ(Take(2), "\r\n");
      }
    } else {
      while (Fill()) continue;
      response.body = Take(buffer_.size());
    }
    return response;
  }

 private:
  bool Fill() {
    std::array<char, 4096> bytes{};
    const ssize_t count = recv(socket_, bytes.data(), bytes.size(), 0);
    EXPECT_GE(count, 0) << "the server neither answered nor closed the connection";
    if (count > 0) buffer_.append(bytes.data(), count);
    return count > 0;
  }

  std::string Take(size_t count) {
    while (buffer_.size() < count && Fill()) continue;
    std::string bytes = buffer_.substr(0, count);
    buffer_.erase(0, count);
    return bytes;
  }

  int socket_;
  std::string buffer_;
};

struct ServerSettings {
  EngineOptions engine = toy::Options();
  fb::ProgramT program = toy::Describe();
  HttpLimits limits;
  ServerOptions server;
};

// Serves the toy model on a free port.
class TestServer {
 public:
  explicit TestServer(const ServerSettings& settings = {})
      : http_(HttpServer::Listen("127.0.0.1", 0, settings.limits).value()), model_(settings.engine, settings.program) {
    const ApiOptions options = {.served_model_names = {"toy", "alias"}};
    http_->Start(ApiHandler(MakeServedModel(model_.prompter, model_.engine, options).value(), {}, settings.server));
  }
  TestServer(const TestServer&) = delete;
  TestServer& operator=(const TestServer&) = delete;
  ~TestServer() {
    model_.device.Allow();
    model_.engine.Stop();
    http_->Stop();
  }

  uint16_t port() const { return http_->port(); }
  toy::ToyDevice& device() { return model_.device; }

  Response Ask(std::string_view request) const {
    Client client(port());
    client.Send(request);
    return client.Read();
  }
  Response Get(std::string_view path, std::string_view headers = "") const {
    return Ask(absl::StrCat("GET ", path, " HTTP/1.1\r\n", headers, "\r\n"));
  }
  Response Complete(std::string_view body) const { return Ask(Client::Post("/v1/completions", body)); }
  Response Chat(std::string_view body) const { return Ask(Client::Post("/v1/chat/completions", body)); }

 private:
  std::unique_ptr<HttpServer> http_;
  toy::Model model_;
};

}  // namespace vlmc
