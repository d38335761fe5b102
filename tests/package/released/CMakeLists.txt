# Builds the examples of a release, from the folder EXAMPLES, against an installed torchlap.
cmake_minimum_required(VERSION 3.25)
project(released LANGUAGES CXX)
find_package(torchlap REQUIRED COMPONENTS models gbench catch2)
enable_testing()

# A CUDA libtorch builds the one example that needs it, and leaves the rest to a CPU one.
if(TARGET torch_cuda)
  enable_language(CUDA)
  file(GLOB sources ${EXAMPLES}/kernels/warp_cuda*.c*)
  add_executable(warp_cuda ${sources})
  target_link_libraries(warp_cuda PRIVATE torchlap::catch2 Catch2::Catch2WithMain)
  set_target_properties(warp_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Shared CUDA_STANDARD 17)
  add_test(NAME warp_cuda COMMAND warp_cuda)
  set_tests_properties(warp_cuda PROPERTIES SKIP_RETURN_CODE 4) # without a GPU
  return()
endif()

file(CONFIGURE OUTPUT empty.cpp CONTENT "int main() {}")
add_executable(headers ${CMAKE_BINARY_DIR}/empty.cpp)
target_link_libraries(headers PRIVATE torchlap::torchlap)
target_precompile_headers(headers PRIVATE <ATen/ATen.h>)

set(custom_pipeline_arguments --rounds 2)
set(google_benchmark_arguments --benchmark_min_time=2x)
file(GLOB programs ${EXAMPLES}/*.cpp)
foreach(program IN LISTS programs)
  cmake_path(GET program STEM name)
  add_executable(${name} ${program})
  target_link_libraries(${name} PRIVATE torchlap::torchlap)
  target_precompile_headers(${name} REUSE_FROM headers)
  add_test(NAME ${name} COMMAND ${name} ${${name}_arguments})
endforeach()
target_link_libraries(google_benchmark PRIVATE torchlap::gbench)

add_executable(tiled_cpu ${EXAMPLES}/kernels/tiled_cpu.cpp ${EXAMPLES}/kernels/tiled_cpu_test.cpp)
target_link_libraries(tiled_cpu PRIVATE torchlap::catch2 Catch2::Catch2WithMain)
set_source_files_properties(${EXAMPLES}/kernels/tiled_cpu.cpp PROPERTIES COMPILE_OPTIONS -O2)
add_test(NAME tiled_cpu COMMAND tiled_cpu)
