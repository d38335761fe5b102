set(common_headers <algorithm> <chrono> <filesystem> <functional> <map> <memory> <mutex> <optional>
                   <span> <string> <variant> <vector> <fmt/format.h>)
torchlap_add_pch(base ${common_headers} <nlohmann/json.hpp>)
torchlap_add_pch(aten ${common_headers} <ATen/ATen.h>)
target_link_libraries(torchlap_pch_aten PRIVATE ${TORCH_LIBRARIES})

# The layers with no libtorch in them: they compile in seconds, and cannot include it by accident.
torchlap_sources(sources core results report report/charts report/history schedule workers cli/flags)
if(TARGET torchlap_cairo)
  torchlap_sources(drawing report/charts/cairo)
else()
  torchlap_sources(drawing report/charts/no_cairo)
endif()
add_library(torchlap_base OBJECT ${sources} ${drawing})
torchlap_internal(torchlap_base PCH base)
target_link_libraries(
  torchlap_base PRIVATE CLI11::CLI11 pugixml::pugixml torchlap_utf8proc torchlap_csv
                        $<TARGET_NAME_IF_EXISTS:torchlap_iconv> $<TARGET_NAME_IF_EXISTS:torchlap_cairo>)
target_include_directories(torchlap_base SYSTEM PRIVATE ${TORCHLAP_xxhash_INCLUDE})
set_source_files_properties(
  core/machine.cpp
  PROPERTIES COMPILE_DEFINITIONS
             "TORCHLAP_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\"")
set_source_files_properties(core/hub.cpp PROPERTIES COMPILE_DEFINITIONS
                                                    "TORCHLAP_HF_PROGRAM=\"${TORCHLAP_HF_PROGRAM}\"")

torchlap_sources(sources tensors timing calls attention attention/* checks run pipelines/* cli)
add_library(torchlap_objects OBJECT ${sources})
torchlap_internal(torchlap_objects PCH aten)
set_source_files_properties(
  calls/observer.cpp PROPERTIES COMPILE_DEFINITIONS NDEBUG SKIP_PRECOMPILE_HEADERS ON
                              SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(torchlap_objects PUBLIC ${TORCH_LIBRARIES} PRIVATE ${CMAKE_DL_LIBS})
if(TORCHLAP_CUDA)
  torchlap_sources(sources timing/cuda)
else()
  torchlap_sources(sources timing/no_cuda)
endif()
target_sources(torchlap_objects PRIVATE ${sources})

# Shared, because the hook on attention and each thread's choice of kernel must exist once in a
# process.
torchlap_shared_library(torchlap torchlap torchlap_objects torchlap_base)
target_include_directories(torchlap PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(torchlap PUBLIC "$<BUILD_INTERFACE:${TORCH_LIBRARIES}>")

if(TORCHLAP_MODELS)
  torchlap_sources(sources models/*)
  add_library(torchlap_models_objects OBJECT ${sources})
  torchlap_internal(torchlap_models_objects PCH aten)
  target_link_libraries(torchlap_models_objects PRIVATE ${TORCH_LIBRARIES} torchlap_pcre2
                                                        torchlap_utf8proc)
  torchlap_shared_library(torchlap_models models torchlap_models_objects)
  target_link_libraries(torchlap_models PUBLIC torchlap)
endif()

if(TORCHLAP_GBENCH)
  torchlap_sources(sources gbench)
  add_library(torchlap_gbench_objects OBJECT ${sources})
  torchlap_internal(torchlap_gbench_objects PCH aten)
  target_link_libraries(torchlap_gbench_objects PRIVATE ${TORCH_LIBRARIES} benchmark::benchmark)
  torchlap_shared_library(torchlap_gbench gbench torchlap_gbench_objects)
  target_link_libraries(torchlap_gbench PUBLIC torchlap benchmark::benchmark)
endif()

if(TORCHLAP_CATCH2)
  add_library(torchlap_catch2 INTERFACE)
  add_library(torchlap::catch2 ALIAS torchlap_catch2)
  target_link_libraries(torchlap_catch2 INTERFACE torchlap Catch2::Catch2)
endif()
