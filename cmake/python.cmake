# The interpreter for the Python package. Under pip, libtorch is that of the installed torch.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

if(SKBUILD)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE torch_package
    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT torch_package)
    message(FATAL_ERROR "torchlap is built against your torch: install that first, and give pip "
                        "--no-build-isolation")
  endif()
  # conda's torch only links to its libtorch.
  file(REAL_PATH ${torch_package}/share/cmake/Torch torch_config)
  set(Torch_DIR ${torch_config} CACHE PATH "The folder of TorchConfig.cmake" FORCE)
  # This kind of run path comes before LD_LIBRARY_PATH, which may lead to another CUDA than torch's.
  add_link_options(LINKER:--disable-new-dtags)
endif()
