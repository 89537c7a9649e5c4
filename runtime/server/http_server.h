#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

namespace vlmc {

struct HttpLimits {
  uint32_t header_bytes = 16 << 10;
  uint64_t body_bytes = 128 << 20;
  size_t unsent_bytes = 64 << 20;  // Of a stream whose client reads too slowly.
  // Each of these may take this long: a header with the idle time before it, a body, and a write.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
};

struct HttpRequest {
  std::string method;
  std::string path;  // Without the query.
  std::string authorization;
  std::string request_id;
  std::string origin;
  std::string wanted_headers;  // Of a CORS preflight.
  std::string body;
  bool draining;  // Whether the server was when this came.
};

// Each has threads of its own, so that slow work holds up none of a quicker kind.
enum class Lane : uint8_t { kText, kReplies, kGrammars, kPixels, kDownloads };

// The way back to one client. Post, Offload and `abandoned` are thread-safe; the rest is for the I/O thread, until the
// response has ended. Sending to a client that has gone does nothing.
class HttpExchange {
 public:
  using Task = absl::AnyInvocable<void()>;

  virtual ~HttpExchange() = default;

  // Runs the task on the I/O thread, after those posted earlier.
  virtual void Post(Task task) = 0;
  // Runs the task on a worker, where it may be slow.
  virtual void Offload(Lane lane, Task task) = 0;
  // Set once the client has gone or the server is stopping.
  virtual const std::atomic<bool>& abandoned() const = 0;

  virtual bool connected() const = 0;
  // For a response that has yet to begin.
  virtual void AddHeader(std::string_view name, std::string_view value) = 0;
  // A whole response.
  virtual void Respond(int status, std::string body, std::string_view type) = 0;
  void Respond(int status, std::string body) { Respond(status, std::move(body), "application/json"); }
  // One server-sent event. The first begins a 200 response.
  virtual void SendEvent(std::string_view data, bool last) = 0;
  // Runs the task if the client goes before the response ends, or has gone.
  virtual void OnDisconnect(Task task) = 0;
};

// HTTP/1.1 with keep-alive, on one I/O thread.
class HttpServer {
 public:
  // Called on the I/O thread.
  using Handler = std::function<void(HttpRequest, const std::shared_ptr<HttpExchange>&)>;

  // Takes the port. Clients that connect before Start wait.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Listen(const std::string& host, uint16_t port,
                                                            const HttpLimits& limits = {});
  // Every exchange must have been let go by then.
  virtual ~HttpServer() = default;

  virtual uint16_t port() const = 0;
  virtual std::string Url() const = 0;

  // Calls `task` on the I/O thread at the first SIGINT or SIGTERM. A second one kills the process.
  virtual void OnSignal(std::function<void(int signal)> task) = 0;
  virtual void Start(Handler handler) = 0;
  // On the I/O thread. Calls `done` there once no response is under way, or after `timeout`. Meanwhile requests are
  // still handled, and each connection closes after its response.
  virtual void Drain(std::chrono::milliseconds timeout, std::function<void()> done) = 0;
  // Gives responses under way a moment to go out, then ends the threads.
  virtual void Stop() = 0;
};

}  // namespace vlmc
