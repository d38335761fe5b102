# One program a file. Each is run as a test.
torchlap_sources(examples .)
foreach(example IN LISTS examples)
  cmake_path(GET example STEM name)
  add_executable(example_${name} ${example})
  torchlap_client(example_${name} PCH aten)
  target_link_libraries(example_${name} PRIVATE torchlap::torchlap)
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES LABELS example)
endforeach()

target_link_libraries(example_google_benchmark PRIVATE torchlap::gbench)
set_tests_properties(example_google_benchmark PROPERTIES ENVIRONMENT BENCHMARK_MIN_TIME=0.02s)

# The server again under ThreadSanitizer. The recorder's own sources are compiled in, and take the
# place of the library's, so that they are watched too. The ASan build cannot have both.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  set(lib ${PROJECT_SOURCE_DIR}/lib)
  add_executable(example_live_server_tsan live_server.cpp ${lib}/timing/recorder.cpp
                                          ${lib}/timing/lap_log.cpp ${lib}/schedule/sample_log.cpp)
  torchlap_internal(example_live_server_tsan)
  set_target_properties(example_live_server_tsan PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE BATCH)
  target_compile_options(example_live_server_tsan PRIVATE -fsanitize=thread -O0 -Wno-tsan)
  target_link_options(example_live_server_tsan PRIVATE -fsanitize=thread)
  target_link_libraries(example_live_server_tsan PRIVATE torchlap::torchlap)
  add_test(NAME example_live_server_tsan COMMAND example_live_server_tsan)
  # libtorch's thread pool is not instrumented.
  set_tests_properties(example_live_server_tsan PROPERTIES LABELS example ENVIRONMENT
                                                           OMP_NUM_THREADS=1)
endif()

add_subdirectory(kernels)
