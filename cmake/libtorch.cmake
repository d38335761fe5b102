# Finds libtorch, for torchlap's own build and for find_package(torchlap).
#
# The CMake files of a CUDA libtorch look for nvcc and a whole toolkit, unless the target
# torch::cudart exists already. C++ code needs only CUDA's headers and runtime, so this file makes
# that target, from the CUDA that libtorch itself loads.

# The folders of NVIDIA's wheels that `library` has on its run path. Empty for any other libtorch.
function(_torchlap_nvidia_folders out library)
  cmake_path(GET library PARENT_PATH origin)
  file(STRINGS ${library} run_path REGEX "^[$]ORIGIN.*/nvidia/" LIMIT_COUNT 1)
  string(REGEX MATCHALL "[.][.][^:]*/nvidia/[^:]*" relative_folders "${run_path}")
  set(folders "")
  foreach(folder IN LISTS relative_folders)
    cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${origin} NORMALIZE)
    if(EXISTS ${folder})
      list(APPEND folders ${folder})
    endif()
  endforeach()
  set(${out} "${folders}" PARENT_SCOPE)
endfunction()

# Sets `out` to the first of the folders that has `file`.
function(_torchlap_folder_with out file advice)
  foreach(folder IN LISTS ARGN)
    if(EXISTS ${folder}/${file})
      set(${out} ${folder} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  list(JOIN ARGN "\n  " searched)
  message(FATAL_ERROR "This libtorch uses CUDA, and CUDA's ${file} is in none of\n  ${searched}\n${advice}")
endfunction()

function(_torchlap_fill_cudart)
  get_target_property(c10_cuda c10_cuda LOCATION)
  cmake_path(GET c10_cuda PARENT_PATH torch_lib)
  file(STRINGS ${c10_cuda} runtime REGEX "^libcudart[^ ]*[.]so[.0-9]*$" LIMIT_COUNT 1)
  _torchlap_nvidia_folders(libraries ${c10_cuda})
  if(libraries)
    list(TRANSFORM libraries REPLACE "/lib/?$" /include OUTPUT_VARIABLE headers)
    # The runtime's wheel lacks the folder crt/, which its headers include. Triton has a copy.
    cmake_path(SET triton NORMALIZE ${torch_lib}/../../triton/backends/nvidia/include)
    set(searched ${headers} ${triton})
    set(advice "Install torch again with its dependencies, Triton among them.")
    # The linker must not meet a toolkit's NCCL or cuDNN before those that libtorch was built with.
    list(JOIN libraries : link_path)
    target_link_options(torch::cudart INTERFACE $<HOST_LINK:LINKER:-rpath-link,${link_path}>)
  else()
    # A libtorch from conda has CUDA in its prefix. Any other needs a toolkit.
    set(roots ${TORCH_INSTALL_PREFIX}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux ${CUDAToolkit_ROOT}
              $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda /usr)
    list(TRANSFORM roots APPEND /include OUTPUT_VARIABLE searched)
    set(libraries "")
    foreach(root IN LISTS roots)
      list(APPEND libraries ${root}/lib64 ${root}/lib ${root}/lib/${CMAKE_LIBRARY_ARCHITECTURE})
    endforeach()
    set(advice "Set CUDA_HOME to a toolkit of libtorch's CUDA version, or use the torch wheel.")
  endif()
  _torchlap_folder_with(api cuda_runtime_api.h ${advice} ${searched})
  _torchlap_folder_with(crt crt/host_defines.h ${advice} ${api} ${searched})
  _torchlap_folder_with(runtime_folder ${runtime} ${advice} ${torch_lib} ${libraries})
  foreach(folder IN LISTS api headers crt)
    if(EXISTS ${folder})
      target_include_directories(torch::cudart INTERFACE ${folder})
    endif()
  endforeach()
  target_link_libraries(torch::cudart INTERFACE ${runtime_folder}/${runtime})
endfunction()

# The arguments are those of find_package. A libtorch that the project has found already is kept.
macro(torchlap_find_libtorch)
  if(NOT TARGET torch::cudart)
    add_library(torch::cudart INTERFACE IMPORTED GLOBAL)
    set(_torchlap_makes_cudart ON)
  endif()
  if(NOT TARGET torch OR NOT TORCH_LIBRARIES)
    find_package(Torch ${ARGN})
  endif()
  if(_torchlap_makes_cudart AND TARGET torch_cuda)
    _torchlap_fill_cudart()
  endif()
  unset(_torchlap_makes_cudart)
endmacro()
