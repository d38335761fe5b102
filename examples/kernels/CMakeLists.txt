# Each kernel is a library for `torchlap conform --load` and `--backends`, and has a test.
function(add_example_kernel name)
  add_library(example_${name} SHARED ${ARGN})
  torchlap_defaults(example_${name})
  target_link_libraries(example_${name} PRIVATE ${TORCH_LIBRARIES})

  add_executable(example_${name}_test ${name}_test.cpp)
  torchlap_defaults(example_${name}_test)
  target_link_libraries(example_${name}_test PRIVATE example_${name} torchlap::catch2
                                                     Catch2::Catch2WithMain)
  add_test(NAME example_${name} COMMAND example_${name}_test)
  # Catch2 exits with 4 when every test was skipped.
  set_tests_properties(example_${name} PROPERTIES LABELS example SKIP_RETURN_CODE 4)
endfunction()

add_example_kernel(tiled_cpu tiled_cpu.cpp)
add_example_kernel(int8_cpu int8_cpu.cpp)
# docs/guides/trying-a-kernel.md tests this one.
add_library(example_silu_cpu SHARED silu_cpu.cpp)
torchlap_defaults(example_silu_cpu)
target_link_libraries(example_silu_cpu PRIVATE ${TORCH_LIBRARIES})
if(TORCHLAP_CUDA AND CMAKE_CUDA_COMPILER)
  add_example_kernel(warp_cuda warp_cuda.cpp warp_cuda_launch.cu)
  set_target_properties(example_warp_cuda PROPERTIES CUDA_RUNTIME_LIBRARY None CUDA_STANDARD 17)
endif()
