include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/torchlap)

if(SKBUILD)
  set(library_options LIBRARY NAMELINK_SKIP)
endif()

# One export a component, so that a user of the core needs no other package.
foreach(component torchlap models gbench catch2)
  if(TARGET torchlap::${component})
    get_target_property(target torchlap::${component} ALIASED_TARGET)
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${component})
    install(TARGETS ${target} EXPORT torchlap-${component} ${library_options})
    install(EXPORT torchlap-${component} NAMESPACE torchlap:: DESTINATION ${package_folder})
  endif()
endforeach()
if(TARGET torchlap_command)
  install(TARGETS torchlap_command)
endif()
install(DIRECTORY include/torchlap TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})

configure_package_config_file(cmake/torchlap-config.cmake.in torchlap-config.cmake
                              INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(torchlap-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/libtorch.cmake ${PROJECT_BINARY_DIR}/torchlap-config.cmake
              ${PROJECT_BINARY_DIR}/torchlap-config-version.cmake DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME
      torchlap-${PROJECT_VERSION}-torch${Torch_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
