#include "runtime/server/http_server.h"

#include <malloc.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <optional>
#include <set>
#include <sstream>
#include <thread>
#include <utility>

#include "boost/asio/io_context.hpp"
#include "boost/asio/ip/tcp.hpp"
#include "boost/asio/post.hpp"
#include "boost/asio/signal_set.hpp"
#include "boost/asio/steady_timer.hpp"
#include "boost/asio/thread_pool.hpp"
#include "boost/asio/write.hpp"
#include "boost/beast/core/flat_buffer.hpp"
#include "boost/beast/http.hpp"
#include "runtime/server/api_error.h"
#include "support/parallel.h"
#include "support/status.h"

namespace vlmc {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr std::chrono::seconds kStopGrace(2);
constexpr std::chrono::milliseconds kAcceptRetry(100);
constexpr std::chrono::seconds kIdleTime(1);
constexpr size_t kCrowd = 16;
constexpr size_t kReadBytes = 64 << 10;
constexpr size_t kDownloadThreads = 32;
constexpr unsigned kHttp11 = 11;

// What connections share. Only the I/O thread changes it.
struct Context {
  void OnResponseEnded() {
    if (!responses_under_way.empty()) return;
    EndDrain();
    if (stopping) io.stop();
    if (!had_crowd) return;
    idle.expires_after(kIdleTime);
    idle.async_wait([this](ErrorCode error) {
      // Each thread's heap would otherwise keep its highest size. Lone requests are spared the page faults.
      if (!error && responses_under_way.empty() && std::exchange(had_crowd, false)) malloc_trim(0);
    });
  }
  void EndDrain() {
    if (on_drained) std::exchange(on_drained, nullptr)();
  }

  HttpLimits limits;
  HttpServer::Handler handler;
  std::set<std::shared_ptr<std::atomic<bool>>> responses_under_way;  // Whether each has been abandoned.
  bool had_crowd = false;
  bool draining = false;
  std::function<void()> on_drained;
  bool stopping = false;
  asio::io_context io{1};
  asio::steady_timer idle{io};
  // In the order of Lane. Each has several threads, so that one long prompt or video holds up no other.
  std::array<asio::thread_pool, 5> lanes = {
      asio::thread_pool(std::clamp(AvailableProcessors(), 4, 8)), asio::thread_pool(2),
      asio::thread_pool(std::clamp(AvailableProcessors() / 2, 4, 8)),
      asio::thread_pool(std::clamp(AvailableProcessors(), 4, 16)), asio::thread_pool(kDownloadThreads)};
};

// Reads a request, waits for its response and writes it, in turns. Its pending operations keep it alive.
class Connection final : public HttpExchange, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Context& context, tcp::socket socket)
      : context_(context), socket_(std::move(socket)), deadline_(context.io) {}

  void Start() {
    ErrorCode error;
    if (socket_.set_option(tcp::no_delay(true), error) || socket_.non_blocking(true, error)) return;
    ReadHeader();
  }

  void Post(Task task) override { asio::post(context_.io, std::move(task)); }
  void Offload(Lane lane, Task task) override {
    asio::post(context_.lanes[static_cast<size_t>(lane)], std::move(task));
  }
  const std::atomic<bool>& abandoned() const override { return *abandoned_; }

  bool connected() const override { return socket_.is_open(); }

  void AddHeader(std::string_view name, std::string_view value) override { head_.insert(name, value); }

  using HttpExchange::Respond;
  void Respond(int status, std::string body, std::string_view type) override {
    http::response<http::empty_body> head = TakeHead(status, type);
    head.content_length(body.size());
    if (head.result() == http::status::too_many_requests) head.set(http::field::retry_after, "1");
    if (head.result() == http::status::unauthorized) head.set(http::field::www_authenticate, "Bearer");
    unsent_ += Serialize(head);
    if (!head_only_) unsent_ += body;
    EndResponse();
  }

  void SendEvent(std::string_view data, bool last) override {
    if (unsent_.size() > context_.limits.unsent_bytes) Close();
    if (!socket_.is_open()) return;
    // HTTP/1.0 has no chunks, so closing ends the stream.
    const bool chunked = version_ >= kHttp11;
    if (!std::exchange(streaming_, true)) {
      keep_alive_ = keep_alive_ && chunked;
      http::response<http::empty_body> head = TakeHead(200, "text/event-stream");
      head.set(http::field::cache_control, "no-cache");
      head.chunked(chunked);
      unsent_ += Serialize(head);
    }
    const std::string event = absl::StrCat("data: ", data, "\n\n");
    unsent_ += chunked ? absl::StrCat(absl::Hex(event.size()), "\r\n", event, "\r\n", last ? "0\r\n\r\n" : "") : event;
    last ? EndResponse() : Write();
  }

  void OnDisconnect(Task task) override {
    if (!socket_.is_open()) return task();
    on_disconnect_ = std::move(task);
  }

 private:
  // A completion handler that keeps the connection alive, and calls `next` if it is still open.
  auto Then(void (Connection::*next)(ErrorCode)) {
    return [self = shared_from_this(), next](ErrorCode error, size_t = 0) {
      if (self->socket_.is_open()) ((*self).*next)(error);
    };
  }

  void SetDeadline() {
    deadline_.expires_after(context_.limits.timeout);
    deadline_.async_wait(Then(&Connection::OnDeadline));
  }
  void ClearDeadline() { deadline_.expires_at(asio::steady_timer::time_point::max()); }
  void OnDeadline(ErrorCode) {
    // The deadline may have moved since this wait was queued.
    if (deadline_.expiry() <= std::chrono::steady_clock::now()) Close();
  }

  void ReadHeader() {
    http::request_parser<http::string_body>& parser = parser_.emplace();
    parser.header_limit(context_.limits.header_bytes);
    parser.body_limit(context_.limits.body_bytes);
    streaming_ = ended_ = head_only_ = false;
    SetDeadline();
    http::async_read_header(socket_, buffer_, parser, Then(&Connection::OnHeader));
  }

  void OnHeader(ErrorCode error) {
    if (error) return Refuse(error);
    if (boost::beast::iequals(parser_->get()[http::field::expect], "100-continue")) {
      constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
      asio::async_write(socket_, asio::buffer(kContinue), Then(&Connection::ReadBody));
    } else {
      ReadBody({});
    }
  }

  void ReadBody(ErrorCode error) {
    if (error) return Close();
    if (parser_->is_done()) return OnRequest({});
    // Beast reads as much as the buffer can take, which starts at 512 bytes.
    buffer_.reserve(std::min<uint64_t>(parser_->content_length().value_or(kReadBytes), kReadBytes));
    SetDeadline();
    http::async_read(socket_, buffer_, *parser_, Then(&Connection::OnRequest));
  }

  void OnRequest(ErrorCode error) {
    if (error) return Refuse(error);
    http::request<http::string_body> request = parser_->release();
    version_ = request.version();
    keep_alive_ = request.keep_alive();
    head_only_ = request.method() == http::verb::head;
    BeginResponse();
    WatchForDisconnect();
    const std::string_view target = request.target();
    context_.handler({.method = head_only_ ? "GET" : std::string(request.method_string()),
                      .path = std::string(target.substr(0, target.find('?'))),
                      .authorization = std::string(request[http::field::authorization]),
                      .request_id = std::string(request["X-Request-Id"]),
                      .origin = std::string(request[http::field::origin]),
                      .wanted_headers = std::string(request[http::field::access_control_request_headers]),
                      .body = std::move(request.body()),
                      .draining = context_.draining},
                     shared_from_this());
  }

  // Answers what could not be read as a request, if the client is there to hear.
  void Refuse(ErrorCode error) {
    const bool malformed = error.category() == make_error_code(http::error::bad_method).category();
    if (!malformed || error == http::error::end_of_stream || error == http::error::partial_message) return Close();
    keep_alive_ = false;
    BeginResponse();
    const auto refuse = [&](int status, const auto&... parts) {
      Respond(status, ErrorBody(status, Invalid(parts...)));
    };
    if (error == http::error::body_limit) return refuse(413, "the body is over ", context_.limits.body_bytes, " bytes");
    if (error == http::error::header_limit) {
      return refuse(431, "the header is over ", context_.limits.header_bytes, " bytes");
    }
    refuse(400, "not an HTTP request: ", error.message());
  }

  void WatchForDisconnect() { socket_.async_wait(tcp::socket::wait_read, Then(&Connection::OnReadable)); }

  void OnReadable(ErrorCode error) {
    if (error == asio::error::operation_aborted || !under_way_) return;
    // Data would be the client's next request, which waits its turn.
    std::array<char, 1> byte{};
    socket_.receive(asio::buffer(byte), tcp::socket::message_peek, error);
    if (error == asio::error::would_block) return WatchForDisconnect();
    if (error) Close();
  }

  http::response<http::empty_body> TakeHead(int status, std::string_view content_type) {
    http::response<http::empty_body> head = std::exchange(head_, {});
    head.result(status);
    head.version(version_);
    head.set(http::field::content_type, content_type);
    keep_alive_ = keep_alive_ && !context_.draining;
    head.keep_alive(keep_alive_);
    return head;
  }

  static std::string Serialize(const http::response<http::empty_body>& head) {
    std::ostringstream text;
    text << head.base();
    return std::move(text).str();
  }

  void BeginResponse() {
    ClearDeadline();
    under_way_ = true;
    *abandoned_ = context_.stopping;
    context_.responses_under_way.insert(abandoned_);
    context_.had_crowd |= context_.responses_under_way.size() > kCrowd;
  }

  void EndResponse() {
    ended_ = true;
    on_disconnect_ = nullptr;
    Write();
  }

  void LeaveResponse() {
    if (!std::exchange(under_way_, false)) return;
    context_.responses_under_way.erase(abandoned_);
    context_.OnResponseEnded();
  }

  // Events that come during a write leave together in the next.
  void Write() {
    if (!socket_.is_open() || !sending_.empty()) return;
    sending_ = std::exchange(unsent_, {});
    SetDeadline();
    asio::async_write(socket_, asio::buffer(sending_), Then(&Connection::OnWritten));
  }

  void OnWritten(ErrorCode error) {
    if (error) return Close();
    sending_ = std::string();
    if (!unsent_.empty()) return Write();
    if (!ended_) return ClearDeadline();
    LeaveResponse();
    if (socket_.cancel(error)) return Close();
    if (keep_alive_) return ReadHeader();
    SetDeadline();
    DiscardInput(socket_.shutdown(tcp::socket::shutdown_send, error));
  }

  // Closing with input unread would reset the connection, and the client could lose the response.
  void DiscardInput(ErrorCode error) {
    if (error) return Close();
    socket_.async_read_some(buffer_.prepare(kReadBytes), Then(&Connection::DiscardInput));
  }

  void Close() {
    ErrorCode ignored;
    ignored = socket_.close(ignored);
    deadline_.cancel();
    *abandoned_ = true;
    if (on_disconnect_) std::exchange(on_disconnect_, nullptr)();
    LeaveResponse();
  }

  Context& context_;
  tcp::socket socket_;
  asio::steady_timer deadline_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;

  http::response<http::empty_body> head_;
  unsigned version_ = kHttp11;
  bool keep_alive_ = false;
  bool head_only_ = false;
  bool under_way_ = false;  // From the end of a request to the last byte of its response.
  bool streaming_ = false;
  bool ended_ = false;  // Nothing more will be added to `unsent_`.
  std::string unsent_;
  std::string sending_;
  Task on_disconnect_;
  const std::shared_ptr<std::atomic<bool>> abandoned_ = std::make_shared<std::atomic<bool>>(false);
};

class BeastServer final : public HttpServer {
 public:
  BeastServer(const std::string& host, uint16_t port, const HttpLimits& limits)
      : context_{.limits = limits},
        acceptor_(context_.io, Resolve(host, port)),
        endpoint_(acceptor_.local_endpoint()) {}
  BeastServer(const BeastServer&) = delete;
  BeastServer& operator=(const BeastServer&) = delete;
  ~BeastServer() override { context_.io.stop(); }

  uint16_t port() const override { return endpoint_.port(); }

  std::string Url() const override {
    std::ostringstream text;
    text << "http://" << endpoint_;
    return std::move(text).str();
  }

  void OnSignal(std::function<void(int)> task) override {
    signals_.add(SIGINT);
    signals_.add(SIGTERM);
    signals_.async_wait([this, task = std::move(task)](ErrorCode error, int signal) {
      if (error) return;
      signals_.clear();
      task(signal);
    });
  }

  void Start(Handler handler) override {
    context_.handler = std::move(handler);
    Accept();
    thread_ = std::jthread([this] { context_.io.run(); });
  }

  void Drain(std::chrono::milliseconds timeout, std::function<void()> done) override {
    context_.draining = true;
    context_.on_drained = std::move(done);
    drain_timer_.expires_after(timeout);
    drain_timer_.async_wait([this](ErrorCode) { context_.EndDrain(); });
    context_.OnResponseEnded();
  }

  void Stop() override {
    asio::post(context_.io, [this] {
      acceptor_.close();
      timer_.expires_after(kStopGrace);
      timer_.async_wait([this](ErrorCode) { context_.io.stop(); });
      context_.stopping = true;
      for (const auto& abandoned : context_.responses_under_way) *abandoned = true;
      context_.OnResponseEnded();
    });
    thread_.join();
    for (asio::thread_pool& lane : context_.lanes) lane.stop();
    for (asio::thread_pool& lane : context_.lanes) lane.join();
  }

 private:
  tcp::endpoint Resolve(const std::string& host, uint16_t port) {
    return *tcp::resolver(context_.io).resolve(host, std::to_string(port), tcp::resolver::passive).begin();
  }

  void Accept() {
    acceptor_.async_accept([this](ErrorCode error, tcp::socket socket) {
      if (context_.stopping) return;
      if (!error) {
        std::make_shared<Connection>(context_, std::move(socket))->Start();
        return Accept();
      }
      // Likely out of file descriptors, until some connection ends.
      timer_.expires_after(kAcceptRetry);
      timer_.async_wait([this](ErrorCode) { Accept(); });
    });
  }

  Context context_;
  tcp::acceptor acceptor_;
  tcp::endpoint endpoint_;
  asio::signal_set signals_{context_.io};
  asio::steady_timer timer_{context_.io};
  asio::steady_timer drain_timer_{context_.io};
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Listen(const std::string& host, uint16_t port,
                                                               const HttpLimits& limits) {
  try {
    return std::make_unique<BeastServer>(host, port, limits);
  } catch (const boost::system::system_error& error) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", host, " port ", port, ": ", error.code().message(),
                                               "; choose another with --host or --port"));
  }
}

}  // namespace vlmc
