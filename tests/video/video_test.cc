#include "runtime/video/video.h"

#include <sys/wait.h>

#include <cstdlib>
#include <numeric>
#include <random>

#include "runtime/video/runs.h"
#include "tests/folder.h"
#include "tests/outcome.h"
#include "tests/scoped_variable.h"
#include "tests/sources/loopback_server.h"

namespace vlmc {
namespace {

using testing::ElementsAre;

// Eight upright stripes spell a frame's number in binary.
constexpr char kNumbered[] =
    "-f lavfi -i \"color=s=64x48:r=25,format=gray,geq='255*mod(floor(N/pow(2,floor(X/8))),2)'\" ";

int NumberOf(const Image& frame) {
  int number = 0;
  for (int bit = 0; bit < 8; ++bit) number |= (frame.rgb[3 * ((2 * bit + 1) * frame.size.width / 16)] > 127) << bit;
  return number;
}

std::vector<int> Range(int first, int end) {
  std::vector<int> numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

absl::Status Ignore(int, const Image&) { return absl::OkStatus(); }

class VideoTest : public testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a process is left"; }

  // The last argument names the file.
  std::string Make(const std::string& arguments) const {
    const std::string command = "cd " + folder_.path().string() + " && ffmpeg -nostdin -y -v error " + arguments;
    // NOLINTNEXTLINE(bugprone-command-processor)
    EXPECT_EQ(std::system(command.c_str()), 0) << "run this test through ./dev run, which has FFmpeg";
    return ReadFile(folder_.path() / arguments.substr(arguments.rfind(' ') + 1)).value();
  }
  std::string MakeNumbered(int frames, const std::string& arguments) const {
    return Make(absl::StrCat(kNumbered, "-frames:v ", frames, " -pix_fmt yuv420p ", arguments));
  }

  static VideoInfo Probe(const std::string& file) { return ProbeVideo(AsBytes(file)).value(); }

  static std::vector<int> Numbers(const std::string& file, const VideoInfo& info, const std::vector<int>& indices) {
    std::vector<int> numbers(indices.size(), -1);
    const auto keep = [&](int position, const Image& frame) {
      EXPECT_EQ(frame.size, info.size);
      EXPECT_EQ(std::exchange(numbers.at(position), NumberOf(frame)), -1);
      return absl::OkStatus();
    };
    EXPECT_EQ(ReadVideoFrames(AsBytes(file), info, indices, keep), absl::OkStatus());
    return numbers;
  }
  static std::vector<int> AllNumbers(const std::string& file) {
    const VideoInfo info = Probe(file);
    return Numbers(file, info, Range(0, info.frame_count()));
  }

  static std::string FirstFrame(const std::string& file) {
    std::string rgb;
    const auto keep = [&](int, const Image& frame) {
      rgb.assign(frame.rgb.begin(), frame.rgb.end());
      return absl::OkStatus();
    };
    EXPECT_EQ(ReadVideoFrames(AsBytes(file), Probe(file), Range(0, 1), keep), absl::OkStatus());
    return rgb;
  }

  Folder folder_;
};

class FormatTest : public VideoTest, public testing::WithParamInterface<const char*> {};

TEST_P(FormatTest, GivesTheFramesAskedFor) {
  const std::string file = MakeNumbered(60, GetParam());
  const VideoInfo info = Probe(file);
  EXPECT_EQ(info.size, (ImageSize{64, 48}));
  ASSERT_EQ(info.frame_count(), 60);
  EXPECT_NEAR(info.fps(), 25, 0.01);
  const std::vector<int> indices = {0, 0, 1, 13, 14, 37, 58, 59, 59};
  EXPECT_EQ(Numbers(file, info, indices), indices);
}

INSTANTIATE_TEST_SUITE_P(All, FormatTest,
                         testing::Values("-c:v libx264 index_at_end.mp4",
                                         "-c:v libx264 -movflags frag_keyframe+empty_moov -g 12 fragments.mp4",
                                         "-c:v libx265 -x265-params log-level=none a.mov", "-c:v libx264 a.mkv",
                                         "-c:v libvpx -live 1 live.webm", "-c:v libaom-av1 -cpu-used 8 av1.mp4",
                                         "-c:v libx264 h264.avi", "-c:v mpeg4 -bf 2 a.avi", "-c:v libx264 a.ts",
                                         "-c:v mpeg2video -bf 2 a.mpg", "-c:v libx264 a.flv", "-c:v libvpx a.ogv",
                                         "-c:v wmv2 a.wmv", "-pix_fmt rgb8 a.gif"));

class SeekTest : public FormatTest {};

TEST_P(SeekTest, LandsOnTheFrameAskedFor) {
  const std::string file = MakeNumbered(100, absl::StrCat("-g 12 ", GetParam()));
  const VideoInfo info = Probe(file);
  ASSERT_GT(info.layout.keyframes.size(), 6);
  // Just before a keyframe, on one, and just after.
  const auto key = [&](int i) { return info.layout.keyframes[i].frame; };
  for (const int frame : {key(2) - 1, key(4), key(6) + 1}) {
    EXPECT_TRUE(PlanRuns(info, {&frame, 1}).front().seek_time);
    EXPECT_THAT(Numbers(file, info, {frame}), ElementsAre(frame));
  }
}

INSTANTIATE_TEST_SUITE_P(All, SeekTest,
                         testing::Values("-c:v libx264 -x264-params open-gop=1:b-adapt=0:bframes=4 open.mp4",
                                         "-c:v libx265 -x265-params log-level=none open.mkv",
                                         "-c:v libvpx-vp9 -output_ts_offset 100 late.webm",
                                         "-c:v libx264 -movflags frag_keyframe+empty_moov fragments.mp4"));

TEST_F(VideoTest, SharesFarFramesAmongProcesses) {
  const std::string file =
      MakeNumbered(240, "-s 1280x720 -sws_flags neighbor -c:v libx264 -preset ultrafast -g 20 a.mp4");
  const VideoInfo info = Probe(file);
  const std::vector<int> indices = {3, 25, 119, 119, 239};
  EXPECT_EQ(PlanRuns(info, indices).size(), 3);
  EXPECT_EQ(Numbers(file, info, indices), indices);
}

TEST_F(VideoTest, ReadsMoreFramesThanOneCommandCanList) {
  constexpr int kFrames = kMaxRunFrames + 50;
  std::vector<int> expected = Range(0, kFrames);
  for (int& number : expected) number %= 256;
  EXPECT_EQ(AllNumbers(MakeNumbered(kFrames, "-c:v libx264 -preset ultrafast a.mp4")), expected);
}

TEST_F(VideoTest, ReadsASingleFrame) { EXPECT_THAT(AllNumbers(MakeNumbered(1, "a.mp4")), ElementsAre(0)); }

TEST_F(VideoTest, FollowsAVariableRate) {
  const std::string file = MakeNumbered(12, "-vf \"select='lt(n,10)+not(mod(n,50))'\" -fps_mode vfr a.mkv");
  const VideoInfo info = Probe(file);
  ASSERT_EQ(info.frame_count(), 12);
  EXPECT_DOUBLE_EQ(info.frame_times[9], 0.36);
  EXPECT_DOUBLE_EQ(info.frame_times[11], 4);
  EXPECT_THAT(Numbers(file, info, {8, 9, 10, 11}), ElementsAre(8, 9, 50, 100));
}

TEST_F(VideoTest, HonoursATrimmedStart) {
  MakeNumbered(50, "-c:v libx264 -g 20 whole.mp4");
  EXPECT_EQ(AllNumbers(Make("-ss 0.4 -i whole.mp4 -c copy trimmed.mp4")), Range(10, 50));
}

TEST_F(VideoTest, ReadsRecordingsThatWereCutOrJoined) {
  const std::string file = MakeNumbered(40, "-c:v libx264 -g 20 -sc_threshold 0 a.ts");
  constexpr int kPacketBytes = 188;
  EXPECT_EQ(AllNumbers(file.substr(file.size() / kPacketBytes / 4 * kPacketBytes)), Range(20, 40));
  const std::string joined = file + MakeNumbered(20, "-c:v libx264 -s 128x32 wider.ts");
  const VideoInfo info = Probe(joined);
  EXPECT_NEAR(info.duration, 2.4, 1e-3);
  EXPECT_THAT(Numbers(joined, info, {0, 39, 40, 59}), ElementsAre(0, 39, 0, 19));
}

TEST_F(VideoTest, KeepsOddSizesAndExactPixels) {
  std::mt19937 random(1);
  std::string rgb(33 * 17 * 3, '\0');
  for (char& byte : rgb) byte = static_cast<char>(random());
  folder_.Write("a.rgb", rgb);
  EXPECT_TRUE(FirstFrame(Make("-f rawvideo -pix_fmt rgb24 -s 33x17 -i a.rgb -c:v png a.mov")) == rgb);
  EXPECT_EQ(AllNumbers(MakeNumbered(3, "-s 65x47 -c:v libvpx-vp9 a.webm")), Range(0, 3));
}

TEST_F(VideoTest, TurnsFramesAsAPlayerDoes) {
  Make("-f lavfi -i testsrc=s=48x32 -frames:v 1 -c:v png a.mov");
  for (const std::string turn : {"90", "180", "270", "0 -display_hflip", "90 -display_hflip"}) {
    const std::string file = Make("-display_rotation " + turn + " -i a.mov -c copy turned.mov");
    EXPECT_TRUE(FirstFrame(file) == Make("-i turned.mov -f rawvideo -pix_fmt rgb24 shown.rgb")) << turn;
  }
  EXPECT_EQ(Probe(ReadFile(folder_.path() / "turned.mov").value()).size, (ImageSize{32, 48}));
}

TEST_F(VideoTest, IgnoresTheContainersCrop) {
  const std::string whole = Make("-f lavfi -i testsrc=s=48x32 -frames:v 1 -c:v v210 a.mov");
  std::string cropped = whole;
  char& width = cropped.at(cropped.rfind("clap") + 7);
  ASSERT_EQ(std::exchange(width, 24), 48);
  EXPECT_TRUE(FirstFrame(cropped) == FirstFrame(whole));
}

TEST_F(VideoTest, RefusesWhatIsNotAVideo) {
  const auto probe = [](const std::string& file) { return ProbeVideo(AsBytes(file)).status(); };
  EXPECT_THAT(probe(""), IsRefused("the video is empty"));
  EXPECT_THAT(probe("<html>Not found</html>"), IsRefused("cannot decode the video: Invalid data"));
  EXPECT_THAT(probe(MakeNumbered(1, "-pix_fmt rgb24 a.png")), IsRefused("still images are not read"));
  EXPECT_THAT(probe(Make("-f lavfi -i sine=d=0.1 -i a.png -map 0 -map 1 -c:v copy -disposition:v attached_pic a.m4a")),
              IsRefused("no video stream"));
  for (const char* arguments : {"a.mp4", "-movflags faststart a.mp4"}) {
    const std::string file = MakeNumbered(200, absl::StrCat("-c:v mpeg4 -g 1 ", arguments));
    EXPECT_THAT(probe(file.substr(0, file.size() / 2)), IsRefused("cut short")) << arguments;
  }
}

TEST_F(VideoTest, RefusesAVideoWhoseFramesAreRuined) {
  std::string file = MakeNumbered(50, "-c:v libx264 -movflags faststart a.mp4");
  std::fill(file.begin() + file.find("mdat") + 4, file.end(), '\xff');
  const absl::StatusOr<VideoInfo> info = ProbeVideo(AsBytes(file));
  EXPECT_THAT(info.ok() ? ReadVideoFrames(AsBytes(file), *info, Range(0, 50), Ignore) : info.status(),
              IsRefused("decode"));
}

TEST_F(VideoTest, FollowsNoPlaylist) {
  const std::string segment = MakeNumbered(5, "a.ts");
  const LoopbackServer server([&](const std::string&) { return LoopbackServer::Reply(segment); });
  for (const std::string& target : {server.Address("/a.ts"), (folder_.path() / "a.ts").string()}) {
    for (const std::string& list : {"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n" + target + "\n#EXT-X-ENDLIST\n",
                                    "ffconcat version 1.0\nfile " + target + "\n"}) {
      EXPECT_TRUE(absl::IsInvalidArgument(ProbeVideo(AsBytes(list)).status())) << list;
    }
  }
  EXPECT_THAT(ProbeVideo(AsBytes("ffconcat version 1.0\nfile a.ts\n")).status(), IsRefused("playlists"));
  EXPECT_EQ(server.connections(), 0);
}

TEST_F(VideoTest, ChecksCountsBeforeDecoding) {
  const std::string file = MakeNumbered(10, "-s 640x480 a.mp4");
  EXPECT_TRUE(ProbeVideo(AsBytes(file), {.max_frame_pixels = 640 * 480, .max_frames = 10}).ok());
  EXPECT_THAT(ProbeVideo(AsBytes(file), {.max_frames = 9}).status(), IsRefused("more than the limit of 9 frames"));
  for (const int pixels : {640 * 480 - 1, 100}) {
    EXPECT_THAT(ProbeVideo(AsBytes(file), {.max_frame_pixels = pixels}).status(),
                IsRefused(absl::StrCat("over the limit of ", pixels, " pixels")));
  }
}

TEST_F(VideoTest, RefusesFramesThatGrowPastTheLimit) {
  const std::string file = MakeNumbered(200, "-c:v libx264 a.ts") + MakeNumbered(5, "-c:v libx264 -s 640x480 b.ts");
  EXPECT_THAT(ReadVideoFrames(AsBytes(file), Probe(file), Range(204, 205), Ignore, {.max_frame_pixels = 64 * 48}),
              IsRefused("over the limit of 3072 pixels"));
}

TEST_F(VideoTest, StopsOnAnErrorACancellationOrTheDeadline) {
  const std::string file = MakeNumbered(50, "-s 640x480 -preset ultrafast a.mp4");
  const VideoInfo info = Probe(file);
  const auto read = [&](const FrameSink& sink, const VideoLimits& limits, const std::atomic<bool>* cancel) {
    return ReadVideoFrames(AsBytes(file), info, Range(0, 50), sink, limits, cancel);
  };
  EXPECT_EQ(read([](int, const Image&) { return absl::AbortedError("enough"); }, {}, nullptr),
            absl::AbortedError("enough"));
  std::atomic<bool> cancel = false;
  const auto leave = [&](int position, const Image&) {
    EXPECT_LT(position, 3);
    cancel = true;
    return absl::OkStatus();
  };
  EXPECT_THAT(read(leave, {}, &cancel), Fails(absl::StatusCode::kCancelled, "cancelled"));
  EXPECT_THAT(read(Ignore, {.timeout = std::chrono::milliseconds(1)}, nullptr),
              Fails(absl::StatusCode::kDeadlineExceeded, "limit of 0.001 s"));
}

TEST_F(VideoTest, SaysWhenFfmpegIsMissing) {
  const ScopedVariable path("PATH", folder_.path());
  EXPECT_THAT(ProbeVideo(AsBytes("video")).status(), Fails(absl::StatusCode::kFailedPrecondition, "install FFmpeg"));
}

TEST(PlanRunsTest, SkipsAllButTheGroupsThatHoldTheFrames) {
  VideoInfo info{.size = {1920, 1080}};
  for (int frame = 0; frame < 100'000; frame += 100) info.layout.keyframes.push_back({frame, frame / 25.0});
  const std::vector<DecodingRun> runs = PlanRuns(info, std::vector{0, 90, 90, 110, 50'099, 99'900});
  ASSERT_EQ(runs.size(), 3);
  EXPECT_THAT(runs[0], testing::FieldsAre(std::nullopt, ElementsAre(0, 90, 110)));
  EXPECT_THAT(runs[1], testing::FieldsAre(2000, ElementsAre(50'099)));
  EXPECT_THAT(runs[2], testing::FieldsAre(3996, ElementsAre(99'900)));
}

}  // namespace
}  // namespace vlmc
