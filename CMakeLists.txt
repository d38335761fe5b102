cmake_minimum_required(VERSION 3.25)
project(
  torchlap
  VERSION 0.1.0
  DESCRIPTION "Benchmarks libtorch pipelines: which backend is faster, and is it still right"
  LANGUAGES CXX)

option(TORCHLAP_MODELS "Build torchlap::models and the torchlap command" ${PROJECT_IS_TOP_LEVEL})
option(TORCHLAP_GBENCH "Build torchlap::gbench" ${PROJECT_IS_TOP_LEVEL})
option(TORCHLAP_CATCH2 "Provide torchlap::catch2" ${PROJECT_IS_TOP_LEVEL})
option(TORCHLAP_CHARTS "Draw charts as PNG too, if Cairo is found" ON)
option(TORCHLAP_TESTS "Build the tests, examples and benchmarks" OFF)
option(TORCHLAP_INSTALL "Add install and CPack rules" ${PROJECT_IS_TOP_LEVEL})
option(TORCHLAP_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(lib)
if(TORCHLAP_MODELS)
  add_subdirectory(bench)
endif()
if(TORCHLAP_TESTS)
  if(NOT (TORCHLAP_MODELS AND TORCHLAP_GBENCH AND TORCHLAP_CATCH2))
    message(FATAL_ERROR "TORCHLAP_TESTS needs TORCHLAP_MODELS, TORCHLAP_GBENCH and TORCHLAP_CATCH2")
  endif()
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
if(TORCHLAP_INSTALL)
  include(cmake/install.cmake)
endif()
