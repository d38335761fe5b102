set(common_headers <algorithm> <chrono> <filesystem> <functional> <map> <memory> <mutex> <optional>
                   <span> <string> <variant> <vector> <fmt/format.h>)
torchlap_add_pch(base ${common_headers} <nlohmann/json.hpp>)
torchlap_add_pch(aten ${common_headers} <ATen/ATen.h>)
target_link_libraries(torchlap_pch_aten PRIVATE ${TORCH_LIBRARIES})

# The layers with no libtorch in them: they compile in seconds, and cannot include it by accident.
torchlap_sources(sources core results report report/charts schedule cli/flags)
if(TARGET torchlap_cairo)
  torchlap_sources(drawing report/charts/cairo)
else()
  torchlap_sources(drawing report/charts/no_cairo)
endif()
add_library(torchlap_base OBJECT ${sources} ${drawing})
torchlap_internal(torchlap_base PCH base)
target_link_libraries(torchlap_base PRIVATE CLI11::CLI11 $<TARGET_NAME_IF_EXISTS:torchlap_cairo>)
set_source_files_properties(
  core/machine.cpp
  PROPERTIES
    COMPILE_DEFINITIONS
    "TORCHLAP_VERSION=\"${PROJECT_VERSION}\";TORCHLAP_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\""
)
set_source_files_properties(core/hub.cpp PROPERTIES COMPILE_DEFINITIONS
                                                    "TORCHLAP_HF_PROGRAM=\"${TORCHLAP_HF_PROGRAM}\"")

# Shared, because the hook on attention and each thread's choice of kernel must exist once in a
# process.
torchlap_sources(sources attention attention/kernels attention/conformance timing run pipelines/* cli)
add_library(torchlap SHARED ${sources} $<TARGET_OBJECTS:torchlap_base>)
add_library(torchlap::torchlap ALIAS torchlap)
torchlap_internal(torchlap PCH aten)
target_include_directories(torchlap PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(
  torchlap
  PUBLIC "$<BUILD_INTERFACE:${TORCH_LIBRARIES}>"
  PRIVATE ${CMAKE_DL_LIBS} $<TARGET_NAME_IF_EXISTS:torchlap_cairo>)
if(TORCHLAP_CUDA)
  torchlap_sources(sources timing/cuda)
  file(GLOB kernels CONFIGURE_DEPENDS timing/cuda/*.cu)
  target_sources(torchlap PRIVATE ${sources} ${kernels})
  set_target_properties(torchlap PROPERTIES CUDA_RUNTIME_LIBRARY Shared CUDA_STANDARD 17)
else()
  torchlap_sources(sources timing/no_cuda)
  target_sources(torchlap PRIVATE ${sources})
endif()

torchlap_sources(sources models models/*)
if(TORCHLAP_MODELS AND sources)
  add_library(torchlap_models SHARED ${sources})
  add_library(torchlap::models ALIAS torchlap_models)
  torchlap_internal(torchlap_models PCH aten)
  target_link_libraries(torchlap_models PUBLIC torchlap PRIVATE torchlap_pcre2 torchlap_utf8proc)
endif()

torchlap_sources(sources gbench)
if(TORCHLAP_GBENCH AND sources)
  add_library(torchlap_gbench SHARED ${sources})
  add_library(torchlap::gbench ALIAS torchlap_gbench)
  torchlap_internal(torchlap_gbench PCH aten)
  target_link_libraries(torchlap_gbench PUBLIC torchlap benchmark::benchmark)
endif()

if(TORCHLAP_CATCH2)
  add_library(torchlap_catch2 INTERFACE)
  add_library(torchlap::catch2 ALIAS torchlap_catch2)
  target_link_libraries(torchlap_catch2 INTERFACE torchlap Catch2::Catch2)
endif()
