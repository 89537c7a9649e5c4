#include "runtime/sources/media_source.h"

#include <sys/stat.h>

#include <random>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "tests/folder.h"
#include "tests/outcome.h"

namespace vlmc {
namespace {

namespace fs = std::filesystem;
using Content = absl::StatusOr<std::string>;

TEST(DataUrlTest, ReadsBase64AsClientsWriteIt) {
  std::mt19937 random(1);
  for (std::string content; content.size() < 200;) {
    content += static_cast<char>(random());
    const std::string text = absl::Base64Escape(content);
    std::string lines;
    for (size_t i = 0; i < text.size(); i += 76) lines += text.substr(i, 76) + "\r\n";
    for (const std::string& payload :
         {text, text + "==", lines, " " + text, text.substr(0, text.find('=')), absl::WebSafeBase64Escape(content),
          absl::StrReplaceAll(lines, {{"+", "%2B"}, {"/", "%2f"}, {"=", "%3D"}, {"\n", "%0A"}})}) {
      ASSERT_EQ(FetchMedia("data:image/png;base64," + payload, {}), Content(content)) << payload;
    }
  }
}

TEST(DataUrlTest, TakesAnyHeader) {
  for (const char* url :
       {"data:;base64,YWJj", "DATA:Image/JPG;BASE64,YWJj", " data:image/png;charset=utf-8; base64 ,YWJj\n",
        "data:application/octet-stream;base64,YWJj", "data:image/png,%61b%63"}) {
    EXPECT_EQ(FetchMedia(url, {}), Content("abc")) << url;
  }
}

TEST(DataUrlTest, NamesWhatIsWrong) {
  EXPECT_THAT(FetchMedia("data:image/png;base64", {}), IsRefused("expected data:TYPE;base64,CONTENT"));
  EXPECT_THAT(FetchMedia("data:image/png,YWJj", {}), IsRefused("expected ;base64 before the comma"));
  EXPECT_THAT(FetchMedia("data:image/png;base64,", {}), IsRefused("no content"));
  EXPECT_THAT(FetchMedia("data:image/png;base64,b'YWJj'", {}), IsRefused("at offset 1"));
  EXPECT_THAT(FetchMedia("data:image/png;base64,data:image/png;base64,YWJj", {}), IsRefused("':image/png"));
  EXPECT_THAT(FetchMedia("data:image/png;base64,YWJjZ", {}), IsRefused("cut short"));
  for (const char* url : {"", "/9j/4AAQ", "cat.jpg", "blob:1234"}) {
    EXPECT_THAT(FetchMedia(url, {}), IsRefused("expected a data:, http:, https: or file: URL"));
  }
}

TEST(DataUrlTest, BoundsTheSize) {
  EXPECT_EQ(FetchMedia("data:;base64,YWJj", {.max_bytes = 3}), Content("abc"));
  EXPECT_THAT(FetchMedia("data:;base64,YWJj", {.max_bytes = 2}), IsRefused("larger than the limit"));
}

TEST(FrameListTest, SplitsAndBoundsFrames) {
  const std::string url = "data:video/jpeg;base64,YWJj,ZA==";
  EXPECT_TRUE(IsFrameList(url));
  EXPECT_FALSE(IsFrameList("data:video/mp4;base64,YWJj"));
  EXPECT_THAT(DecodeFrameList(url, {}).value(), testing::ElementsAre("abc", "d"));
  EXPECT_THAT(DecodeFrameList(url + ",,YWJj", {}), IsRefused("frame 2: the data: URL has no content"));
  EXPECT_THAT(DecodeFrameList(url, {.max_bytes = 3}), IsRefused("larger than the limit"));
  std::string many = url;
  for (int i = 2; i < kMaxListedFrames; ++i) many += ",ZA";
  EXPECT_EQ(DecodeFrameList(many, {}).value().size(), kMaxListedFrames);
  EXPECT_THAT(DecodeFrameList(many + ",ZA", {}), IsRefused("more than 16384 frames"));
}

TEST(PolicyTest, IsCheckedAtStartUp) {
  const Folder folder;
  EXPECT_TRUE(CheckMediaPolicy({{"Store.example", "10.0.0.1", "::1", "[::1]"}, folder.path()}).ok());
  for (const char* domain : {"", "https://store.example", "store.example:80", "*.example", "a@store.example"}) {
    EXPECT_THAT(CheckMediaPolicy({{domain}}), IsRefused("--allowed-media-domains: expected a host name")) << domain;
  }
  EXPECT_THAT(CheckMediaPolicy({{}, folder.path() / "none"}), IsRefused("is not a folder"));
}

class LocalFileTest : public testing::Test {
 protected:
  LocalFileTest() {
    folder_.Write("media/a.png", "inside");
    folder_.Write("media/deep/café 1%.png", "named");
    folder_.Write("media-private/b.png", "outside");
  }

  fs::path Path(const std::string& name) const { return folder_.path() / name; }
  Content Fetch(const std::string& name) const { return FetchMedia("file://" + Path(name).string(), policy_); }

  Folder folder_;
  MediaPolicy policy_{.allowed_local_path = Path("media")};
};

TEST_F(LocalFileTest, ReadsUnderTheFolderHoweverItIsSpelled) {
  fs::create_directory_symlink("media", Path("alias"));
  fs::create_symlink("../a.png", Path("media/deep/link"));
  for (const fs::path& allowed : {Path("media"), Path("media/"), fs::relative(Path("media")), Path("alias")}) {
    policy_.allowed_local_path = allowed;
    for (const char* name : {"media/a.png", "media/deep/../a.png", "media/deep/link"}) {
      EXPECT_EQ(Fetch(name), Content("inside")) << allowed << name;
    }
  }
  EXPECT_EQ(Fetch("alias/a.png"), Content("inside"));
  EXPECT_EQ(Fetch("media/deep/café 1%25.png"), Content("named"));
  EXPECT_EQ(Fetch("media/deep/caf%C3%A9%201%25.png"), Content("named"));
}

TEST_F(LocalFileTest, IsOffByDefault) {
  policy_ = {};
  EXPECT_THAT(Fetch("media/a.png"), IsRefused("unless the server is started with --allowed-local-media-path"));
}

TEST_F(LocalFileTest, RefusesNamesOutside) {
  for (const char* name : {"media-private/b.png", "media-private/none", "media/../media-private/b.png",
                           "media/%2e%2e/media-private/b.png", "media/..%2fmedia-private/b.png"}) {
    EXPECT_THAT(Fetch(name), IsRefused("is outside the server's --allowed-local-media-path")) << name;
  }
  EXPECT_THAT(Fetch("media/a.png%00.jpg"), IsRefused("malformed"));
}

TEST_F(LocalFileTest, RefusesLinksOutAndWhatIsNotAFile) {
  fs::create_symlink("../media-private/b.png", Path("media/link"));
  fs::create_directory_symlink("../media-private", Path("media/door"));
  fs::create_symlink("loop", Path("media/loop"));
  ASSERT_EQ(mkfifo(Path("media/fifo").c_str(), 0600), 0);
  for (const std::string name : {"link", "door/b.png", "door/none", "loop", "fifo", "deep", "none"}) {
    EXPECT_THAT(Fetch("media/" + name), IsRefused("is not a readable regular file")) << name;
  }
}

TEST_F(LocalFileTest, BoundsTheSize) {
  fs::resize_file(Path("media/a.png"), policy_.max_bytes + 1);
  EXPECT_THAT(Fetch("media/a.png"), IsRefused("larger than the limit of 512.0 MiB"));
}

}  // namespace
}  // namespace vlmc
