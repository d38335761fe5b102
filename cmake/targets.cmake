# How every target of this project is compiled.

# Sets `out` to the C++ sources in the given folders, without their subfolders.
function(torchlap_sources out)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${torchlap_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set(${out} ${sources} PARENT_SCOPE)
endfunction()

# The standard, the warnings and the run path.
function(torchlap_defaults target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set(warnings -Wall -Wextra -Wpedantic -Wno-missing-field-initializers)
  if(TORCHLAP_WERROR)
    list(APPEND warnings -Werror)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
  set_target_properties(
    ${target}
    PROPERTIES CXX_EXTENSIONS OFF
               UNITY_BUILD ${TORCHLAP_UNITY}
               UNITY_BUILD_MODE GROUP
               POSITION_INDEPENDENT_CODE ON
               VISIBILITY_INLINES_HIDDEN ON
               INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}"
               INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

# torchlap_client(target [PCH header]): as above, with the public headers, fmt and JSON. Targets that
# name the same precompiled header share it, so their flags must be alike.
function(torchlap_client target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" PCH "")
  torchlap_defaults(${target})
  # An executable would get -fPIE and a library its own macro, and neither could share a header.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fPIC>)
  set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "" CXX_VISIBILITY_PRESET hidden
                                             CUDA_VISIBILITY_PRESET hidden)
  target_include_directories(${target} SYSTEM BEFORE PRIVATE ${TORCHLAP_FMT_FIRST})
  target_include_directories(${target} PRIVATE ${torchlap_SOURCE_DIR}/include)
  target_link_libraries(${target} PRIVATE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
  if(arg_PCH)
    target_precompile_headers(${target} REUSE_FROM torchlap_pch_${arg_PCH})
  endif()
endfunction()

# The same, with the library's internal headers.
function(torchlap_internal target)
  torchlap_client(${target} ${ARGN})
  target_include_directories(${target} PRIVATE ${torchlap_SOURCE_DIR}/lib)
endfunction()

# torchlap_shared_library(target component OBJECT_LIBRARY...). It exports what TORCHLAP_API marks.
# The tests link the objects, and so reach the rest.
function(torchlap_shared_library target component)
  add_library(${target} SHARED)
  add_library(torchlap::${component} ALIAS ${target})
  torchlap_defaults(${target})
  target_link_libraries(${target} PRIVATE "$<BUILD_INTERFACE:${ARGN}>")
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
  # Releases keep the source interface, and not the binary one.
  set_target_properties(${target} PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  if(NOT SKBUILD)  # a wheel holds no links, so each further name would be a copy
    set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION})
  endif()
endfunction()

# A precompiled header of other projects' headers, so that no change here rebuilds it.
function(torchlap_add_pch name)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/pch_${name}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "")
  add_library(torchlap_pch_${name} OBJECT EXCLUDE_FROM_ALL ${source})
  torchlap_internal(torchlap_pch_${name})
  target_precompile_headers(torchlap_pch_${name} PRIVATE ${ARGN})
endfunction()
