# One program a file. Each is run as a test.
torchlap_sources(examples .)
foreach(example IN LISTS examples)
  cmake_path(GET example STEM name)
  add_executable(example_${name} ${example})
  torchlap_internal(example_${name} PCH aten)
  target_link_libraries(example_${name} PRIVATE torchlap::torchlap)
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES LABELS example)
endforeach()

add_subdirectory(kernels)
