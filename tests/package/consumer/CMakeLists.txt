# A user's project. It is copied out of the tree with the examples that it builds.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(TORCHLAP_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(torchlap GIT_REPOSITORY ${TORCHLAP_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(torchlap)
else()
  find_package(torchlap REQUIRED COMPONENTS models gbench catch2)
endif()

add_executable(example ${EXAMPLE}.cpp)
target_link_libraries(example PRIVATE torchlap::torchlap)
if(EXAMPLE STREQUAL google_benchmark)
  target_link_libraries(example PRIVATE torchlap::gbench)
endif()
