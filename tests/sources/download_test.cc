#include "runtime/sources/download.h"

#include <zlib.h>

#include "tests/folder.h"
#include "tests/outcome.h"
#include "tests/scoped_variable.h"
#include "tests/sources/loopback_server.h"

// Every URL here names a server that the test itself has started.
namespace vlmc {
namespace {

using Content = absl::StatusOr<std::string>;
using Server = LoopbackServer;

std::string Echo(const std::string& target) { return Server::Reply(target); }
std::string Redirect(const std::string& to) { return Server::Reply("moved", 302, "Location: " + to + "\r\n"); }
MediaPolicy InHouse() { return {.allowed_domains = {"127.0.0.1"}}; }

Content FetchReply(const std::string& reply, const MediaPolicy& policy = InHouse()) {
  const Server server([&](const std::string&) { return reply; });
  return FetchMedia(server.Address(), policy);
}

TEST(DownloadTest, FetchesFromAnAllowedHost) {
  const Server server(Echo);
  EXPECT_EQ(FetchMedia(server.Address("/a%2Fb.png?sig=x%2By%3D&n=1#part"), InHouse()),
            Content("/a%2Fb.png?sig=x%2By%3D&n=1"));
  EXPECT_EQ(FetchMedia(" " + server.Address("/my café.png\n"), InHouse()), Content("/my%20caf%C3%A9.png"));
  const std::string large(5 << 20, 'x');
  EXPECT_TRUE(FetchReply(Server::Reply(large)) == Content(large));
}

TEST(DownloadTest, NeverConnectsToAPrivateAddressByDefault) {
  const Server server(Echo);
  for (const char* host : {"127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]"}) {
    EXPECT_THAT(FetchMedia(absl::StrCat("http://", host, ":", server.port()), {}), IsRefused("has no public address"))
        << host;
  }
  EXPECT_EQ(server.connections(), 0);
}

TEST(DownloadTest, ChecksTheAddressesThatANameResolvesTo) {
  const Server server(Echo);
  Url url;
  ASSERT_TRUE(url.Set(absl::StrCat("http://localhost:", server.port())).ok());
  int asked = 0;
  const auto refuse = [&](const sockaddr&) { return ++asked < 0; };
  EXPECT_THAT(Download(std::move(url), {}, refuse, nullptr), IsRefused("localhost has no public address"));
  EXPECT_GT(asked, 0);
  EXPECT_EQ(server.connections(), 0);
}

TEST(DownloadTest, ChecksEachRedirect) {
  const Server inner(Echo, "127.0.0.2");
  const Server outer([&](const std::string&) { return Redirect(inner.Address("/x")); });
  const auto only_outer = [](const sockaddr& address) {
    return reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr == htonl(INADDR_LOOPBACK);
  };
  Url url;
  ASSERT_TRUE(url.Set(outer.Address()).ok());
  EXPECT_THAT(Download(std::move(url), {}, only_outer, nullptr),
              IsRefused("after a redirect: 127.0.0.2 has no public address"));
  EXPECT_THAT(FetchMedia(outer.Address(), InHouse()), IsRefused("after a redirect: 127.0.0.2 is not among"));
  EXPECT_THAT(FetchMedia(absl::StrCat("http://127.0.0.1@127.0.0.2:", inner.port()), InHouse()),
              IsRefused("127.0.0.2 is not among"));
  EXPECT_EQ(inner.connections(), 0);
  EXPECT_EQ(FetchMedia(outer.Address(), {.allowed_domains = {"127.0.0.1", "127.0.0.2"}}), Content("/x"));
}

TEST(DownloadTest, FollowsTenRedirects) {
  const Server server([](const std::string& target) {
    const int left = std::stoi(target.substr(1));
    return left == 0 ? Server::Reply("end") : Redirect(std::to_string(left - 1));
  });
  EXPECT_EQ(FetchMedia(server.Address("/10"), InHouse()), Content("end"));
  EXPECT_THAT(FetchMedia(server.Address("/11"), InHouse()), IsRefused("redirects more than 10 times"));
}

TEST(DownloadTest, DoesNotRedirectToAFile) {
  const Folder folder;
  folder.Write("a.png", "inside");
  MediaPolicy policy = InHouse();
  policy.allowed_local_path = folder.path();
  EXPECT_THAT(FetchReply(Redirect("file://" + (folder.path() / "a.png").string()), policy),
              IsRefused("but found file:"));
}

TEST(DownloadTest, IgnoresProxies) {
  const Server proxy(Echo);
  const ScopedVariable named("http_proxy", proxy.Address());
  const ScopedVariable no_exceptions("no_proxy", "none.invalid");
  EXPECT_EQ(FetchReply(Server::Reply("direct")), Content("direct"));
  EXPECT_EQ(proxy.connections(), 0);
}

TEST(DownloadTest, ReportsFailures) {
  EXPECT_THAT(FetchReply(Server::Reply("gone", 404)), IsRefused("127.0.0.1 answered with HTTP status 404"));
  EXPECT_THAT(FetchReply(Server::Reply("", 302)), IsRefused("HTTP status 302"));
  EXPECT_THAT(FetchReply(Server::Reply("cut short", 200, Server::kClose).substr(0, 60)),
              IsRefused("cannot fetch from"));
}

TEST(DownloadTest, BoundsTheSizeWhetherDeclaredStreamedOrCompressed) {
  const std::string body(100'000, 'x');
  std::string packed(body.size(), '\0');
  uLongf size = packed.size();
  ASSERT_EQ(compress(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(body.data()),
                     body.size()),
            Z_OK);
  for (const std::string& reply :
       {Server::Reply(body), absl::StrCat("HTTP/1.1 200 OK\r\n", Server::kClose, "\r\n", body),
        Server::Reply(packed.substr(0, size), 200, "Content-Encoding: deflate\r\n")}) {
    MediaPolicy policy = InHouse();
    policy.max_bytes = std::ssize(body);
    EXPECT_TRUE(FetchReply(reply, policy) == Content(body));
    --policy.max_bytes;
    EXPECT_THAT(FetchReply(reply, policy).status(), IsRefused("larger than the limit"));
  }
}

TEST(DownloadTest, GivesUpOnASilentServer) {
  MediaPolicy policy = InHouse();
  policy.timeout = std::chrono::milliseconds(50);
  EXPECT_THAT(FetchReply("", policy), Fails(absl::StatusCode::kDeadlineExceeded, "limit of 0.05 s"));
}

TEST(DownloadTest, CanBeCancelled) {
  std::atomic<bool> cancel = false;
  const Server server([&](const std::string&) {
    cancel = true;
    return "";
  });
  EXPECT_THAT(FetchMedia(server.Address(), InHouse(), &cancel), Fails(absl::StatusCode::kCancelled, "cancelled"));
}

}  // namespace
}  // namespace vlmc
