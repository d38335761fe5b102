# A user's project with a CUDA libtorch and no toolkit, and the stand-in for that libtorch's CUDA.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)
find_package(torchlap REQUIRED)

add_executable(embed ${CHECKOUT}/examples/embed.cpp)
target_link_libraries(embed PRIVATE torchlap::torchlap)

file(GLOB sources ${CHECKOUT}/tests/cuda/stand_in/*.cpp)
add_library(cuda_stand_in MODULE ${sources})
target_compile_features(cuda_stand_in PRIVATE cxx_std_20)
target_include_directories(cuda_stand_in PRIVATE ${CHECKOUT}/lib)
target_link_libraries(cuda_stand_in PRIVATE c10_cuda)
target_link_options(cuda_stand_in PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-z,nodelete)
set_target_properties(cuda_stand_in PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
