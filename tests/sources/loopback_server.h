#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <functional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"

namespace vlmc {

// Answers each request with the bytes that `handler` gives for its target, and then waits for the client to hang up.
class LoopbackServer {
 public:
  using Handler = std::function<std::string(const std::string& target)>;

  // A reply with this in it is closed by the server.
  static constexpr std::string_view kClose = "Connection: close\r\n";

  explicit LoopbackServer(Handler handler, std::string host = "127.0.0.1")
      : handler_(std::move(handler)),
        host_(std::move(host)),
        listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {inet_addr(host_.c_str())}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    CHECK(bind(listener_, generic, size) == 0 && listen(listener_, 8) == 0 &&
          getsockname(listener_, generic, &size) == 0);
    port_ = ntohs(address.sin_port);
    thread_ = std::thread([this] {
      for (int client = 0; (client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0; close(client))
        Serve(client);
    });
  }
  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;
  ~LoopbackServer() {
    shutdown(listener_, SHUT_RDWR);
    thread_.join();
    close(listener_);
  }

  static std::string Reply(std::string_view body, int status = 200, std::string_view headers = "") {
    return absl::StrCat("HTTP/1.1 ", status, " X\r\n", headers, "Content-Length: ", body.size(), "\r\n\r\n", body);
  }

  int port() const { return port_; }
  std::string Address(std::string_view target = "/") const {
    return absl::StrCat("http://", host_, ":", port_, target);
  }
  int connections() const { return connections_; }

 private:
  void Serve(int client) {
    ++connections_;
    std::string request;
    std::array<char, 4096> buffer{};
    for (ssize_t size = 0; (size = read(client, buffer.data(), buffer.size())) > 0;) {
      request.append(buffer.data(), size);
      if (!request.ends_with("\r\n\r\n")) continue;
      const size_t start = request.find(' ') + 1;
      const std::string reply = handler_(request.substr(start, request.find(' ', start) - start));
      send(client, reply.data(), reply.size(), MSG_NOSIGNAL);
      if (reply.contains(kClose)) return;
    }
  }

  Handler handler_;
  std::string host_;
  int listener_;
  int port_ = 0;
  std::atomic<int> connections_ = 0;
  std::thread thread_;
};

}  // namespace vlmc
