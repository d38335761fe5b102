# The package is put together in the build folder's python/, which can go on PYTHONPATH.
set(package ${CMAKE_CURRENT_BINARY_DIR}/torchlap)

# pybind11 is torch's own, which its casters of tensors need.
find_library(TORCHLAP_TORCH_PYTHON torch_python HINTS ${TORCH_INSTALL_PREFIX}/lib REQUIRED)
torchlap_sources(sources native)
Python_add_library(torchlap_python MODULE WITH_SOABI ${sources})
torchlap_client(torchlap_python PCH aten)
target_link_libraries(torchlap_python PRIVATE torchlap::torchlap ${TORCHLAP_TORCH_PYTHON})
set_target_properties(
  torchlap_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                             INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")

# As _check_torch.py words it.
set(built_for "${Torch_VERSION_MAJOR}.${Torch_VERSION_MINOR} without CUDA")
if(TORCHLAP_CUDA)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -W ignore -c "import torch; print(torch.version.cuda.split('.')[0])"
    OUTPUT_VARIABLE cuda_major
    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(built_for "${Torch_VERSION_MAJOR}.${Torch_VERSION_MINOR} with CUDA ${cuda_major}")
endif()
file(CONFIGURE OUTPUT ${package}/torch_version.txt CONTENT "${built_for}\n")
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/torchlap torchlap/*.py*
     torchlap/py.typed)
foreach(file IN LISTS files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/torchlap/${file} ${package}/${file} SYMBOLIC)
endforeach()

# In a wheel, the package's folder is the prefix of the whole install.
if(SKBUILD)
  install(TARGETS torchlap_python DESTINATION .)
  install(FILES ${package}/torch_version.txt DESTINATION .)
endif()
