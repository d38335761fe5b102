# Tests are not optimised, which halves their compile time.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

set(test_headers <filesystem> <fmt/format.h> <nlohmann/json.hpp>)
torchlap_add_pch(base_test ${test_headers} <catch2/catch_all.hpp>)
torchlap_add_pch(aten_test ${test_headers} <ATen/ATen.h> <torch/library.h>)
target_link_libraries(torchlap_pch_aten_test PRIVATE ${TORCH_LIBRARIES})

add_custom_target(unit_tests)
# Those of the layers without libtorch.
add_custom_target(base_tests)

# Tests of sheer size take minutes under the sanitizers.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  set(test_filter ~[large])
endif()

# One Catch2 program a folder. Catch2 exits with 4 when every test was skipped.
function(torchlap_add_tests folder pch)
  torchlap_sources(sources ${folder})
  if(NOT sources)
    return()
  endif()
  string(REPLACE / _ name test_${folder})
  add_executable(${name} ${sources})
  add_dependencies(unit_tests ${name})
  torchlap_internal(${name} PCH ${pch})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE Catch2::Catch2WithMain ${ARGN})
  add_test(NAME ${name} COMMAND ${name} ${test_filter} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS unit SKIP_RETURN_CODE 4)
endfunction()

foreach(folder core results report schedule workers)
  torchlap_add_tests(${folder} base_test torchlap_base)
  add_dependencies(base_tests test_${folder})
  set_property(TEST test_${folder} APPEND PROPERTY LABELS base)
endforeach()
set(library torchlap_base torchlap_objects)
foreach(folder tensors attention conformance timing run pipelines)
  torchlap_add_tests(${folder} aten_test ${library})
endforeach()
foreach(folder models models/batching models/qwen_image fuzz gpu)
  torchlap_add_tests(${folder} aten_test ${library} torchlap_models_objects)
endforeach()

if(TORCHLAP_CUDA)
  get_target_property(cuda_headers torch::cudart INTERFACE_INCLUDE_DIRECTORIES)
  find_path(TORCHLAP_NVML_INCLUDE nvml.h HINTS ${cuda_headers} REQUIRED)
  add_library(nvml_stand_in MODULE timing/cuda/nvml_stand_in.cpp)
  torchlap_defaults(nvml_stand_in)
  target_include_directories(nvml_stand_in SYSTEM PRIVATE ${TORCHLAP_NVML_INCLUDE})
  target_include_directories(test_timing SYSTEM PRIVATE ${TORCHLAP_NVML_INCLUDE})
  target_sources(test_timing PRIVATE timing/cuda/nvml_test.cpp)
  set_source_files_properties(
    timing/cuda/nvml_test.cpp PROPERTIES COMPILE_DEFINITIONS
                                         NVML_STAND_IN="$<TARGET_FILE:nvml_stand_in>")
  add_dependencies(test_timing nvml_stand_in)

  # Preloaded, so its unversioned symbols come before those of CUDA's libraries. Under the driver's
  # soname it is also what a dlopen of the driver finds.
  torchlap_sources(sources cuda/stand_in)
  add_library(cuda_stand_in MODULE ${sources})
  torchlap_defaults(cuda_stand_in)
  target_include_directories(cuda_stand_in PRIVATE ${torchlap_SOURCE_DIR}/lib)
  target_link_libraries(cuda_stand_in PRIVATE c10_cuda)
  target_compile_options(cuda_stand_in PRIVATE -O1)
  target_link_options(cuda_stand_in PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-z,nodelete)

  torchlap_add_tests(cuda aten_test ${library} torchlap_models_objects)
  add_dependencies(test_cuda cuda_stand_in)
  set_tests_properties(test_cuda PROPERTIES ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:cuda_stand_in>)
endif()

add_executable(uneven_calls gbench/uneven_calls.cpp)
torchlap_client(uneven_calls PCH aten_test)
target_link_libraries(uneven_calls PRIVATE torchlap::gbench)

# What the Python tests drive: a shared library for each file in plugins/, and a program for each
# in programs/.
torchlap_sources(plugins plugins)
foreach(plugin IN LISTS plugins)
  cmake_path(GET plugin STEM name)
  add_library(${name} MODULE ${plugin})
  torchlap_internal(${name} PCH aten_test)
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${TORCH_LIBRARIES})
endforeach()
torchlap_sources(programs programs)
foreach(program IN LISTS programs)
  cmake_path(GET program STEM name)
  add_executable(${name} ${program})
  torchlap_internal(${name} PCH aten_test)
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${library} torchlap_models_objects)
endforeach()
