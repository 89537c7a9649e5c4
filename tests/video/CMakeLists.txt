vlmc_test(video_test vlmc_video)
# FFmpeg is in the check environment.
set_target_properties(video_test PROPERTIES TEST_LAUNCHER "${PROJECT_SOURCE_DIR}/dev;run")
