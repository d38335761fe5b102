torchlap_sources(sources command)
add_executable(torchlap_command ${sources})
torchlap_internal(torchlap_command PCH aten)
target_link_libraries(torchlap_command PRIVATE torchlap $<TARGET_NAME_IF_EXISTS:torchlap_models>)
set_target_properties(torchlap_command PROPERTIES OUTPUT_NAME torchlap)

# Benchmarks of torchlap itself: one program a file, built on request.
if(TORCHLAP_TESTS)
  torchlap_sources(programs trials)
  foreach(program IN LISTS programs)
    cmake_path(GET program STEM name)
    add_executable(${name} EXCLUDE_FROM_ALL ${program})
    torchlap_internal(${name} PCH aten)
    target_link_libraries(${name} PRIVATE torchlap $<TARGET_NAME_IF_EXISTS:torchlap_models>
                                          benchmark::benchmark)
  endforeach()
endif()
